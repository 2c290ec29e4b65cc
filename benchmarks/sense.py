"""Accuracy and CPU time of the built-in Sense against the simulator's truth.

python benchmarks/sense.py [FIRST_SEED [COUNT]]
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))

import kitchens
from staging import Stage

from dworld_cli.toolkit.perception.pipeline import build_twin
from dworld_cli.toolkit.perception.tracking import locate


def measure(scene: object, seed: int, folder: Path) -> dict[str, float]:
    stage = Stage.of(scene, seed, folder)
    twin, views = stage.sensed("toast bread")
    figures = {
        f"{name} [{'deg' if 'yaw' in name else 'mm'}]": np.degrees(error) if "yaw" in name else 1e3 * error
        for name, error in stage.toast_errors(twin).items()
    }
    figures["extra views"] = len(views) - len(stage.robot.profile.cameras)
    for name, work in (("reconstruct", build_twin), ("locate", lambda fresh: locate(twin, fresh))):
        fresh, start = stage.observe().views, time.process_time()
        work(fresh)
        figures[f"{name} [CPU s]"] = time.process_time() - start
    return figures


def main(first: int = 0, count: int = 20) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DWORLD_HOME"] = folder
        for title, scene in (("bundled toasters", "toaster"), ("other toasters", kitchens.toaster)):
            rows = []
            for seed in range(first, first + count):
                try:
                    rows.append(measure(scene, seed, Path(folder)))
                except KeyError as missing:
                    print(f"  seed {seed}: not found: {missing}")
            print(f"{title}: all found in {len(rows)} of {count}; median and worst")
            for name in rows[0]:
                values = [row[name] for row in rows]
                print(f"  {name:24}{np.median(values):7.2f}{max(values):7.2f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
