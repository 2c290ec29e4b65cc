"""Write the golden files beside this script from records/ep12."""

import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
RECORD = HERE.parents[1] / "records/ep12"
SCANNED = ["toaster.support", "toaster.travel", "bread.thickness", "bread.friction"]

# Name -> the command, and the file of its result that is kept.
CASES = {
    "revise": (["revise", "--round", "3"], "acceptance.json"),
    "candidate": (["revise", "--round", "3"], "candidate.json"),
    "gate": (["gate", "--round", "1"], "verdict.json"),
    "scan": (["scan", *(word for name in SCANNED for word in ("--param", name))], "scan.json"),
}

if __name__ == "__main__":
    for name, ((command, *options), kept) in CASES.items():
        out = HERE / "out"
        subprocess.run(
            [sys.executable, "-m", "dworld_cli", command, RECORD, *options, "--out", out], check=True
        )
        (out / kept).replace(HERE / f"{name}.json")
        shutil.rmtree(out)
