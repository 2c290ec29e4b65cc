"""Serve robosuite to dworld as a real robot, and let robosuite judge. `just robosuite` runs this."""

import argparse
import json
import queue
import subprocess
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from arms import Pandas, make_env, misplace_cameras, write_profile

from dworld_cli.robot.wire.description import Description
from dworld_cli.robot.wire.listener import Listener
from dworld_cli.robot.wire.service import Service


@dataclass(frozen=True)
class Task:
    sentence: str
    table_height: float = 0.8
    arms: int = 1
    workspace: dict = field(default_factory=lambda: {"low": [-0.4, -0.4, -0.01], "high": [0.35, 0.4, 0.7]})


TASKS = {
    "Lift": Task("pick up the red cube"),
    "Stack": Task("stack the red cube on the green cube"),
    "PickPlaceCan": Task(
        "put the can in the far left compartment",
        table_height=0.82,
        workspace={"low": [-0.3, -0.52, -0.01], "high": [0.32, 0.55, 0.7]},
    ),
    "TwoArmLift": Task("lift the pot with both arms", arms=2),
    "NutAssemblySquare": Task("fit the nut over the square peg", table_height=0.82),
    "NutAssemblyRound": Task("fit the nut over the round peg", table_height=0.82),
    "TwoArmHandover": Task(
        "hand the object to the other arm",
        arms=2,
        workspace={"low": [-0.4, -0.7, -0.01], "high": [0.35, 0.5, 0.7]},
    ),
    "Door": Task("open the door", workspace={"low": [-0.55, -0.55, -0.01], "high": [0.25, 0.3, 0.8]}),
}


def described(
    env: object, task: Task, dworld: str, folder: Path, driver: type[Pandas] = Pandas
) -> Description:
    """The poses that robosuite's model gives its cameras serve as the calibration."""
    profile, path = folder / "profile.json", folder / "description.json"
    write_profile(env, task.table_height, task.workspace, profile, driver)
    subprocess.run(
        [dworld, "serve", "--robot", profile, "--describe", path], check=True, stdout=subprocess.DEVNULL
    )
    description = Description.parse(path.read_bytes())
    robot = json.loads(description.robot)
    mounts = {name: camera["mount"] for name, camera in robot["profile"]["cameras"].items()}
    robot["calibration"]["cameras"] = {
        name: {"pos": m["pos"], "quat": m["quat"]} for name, m in mounts.items()
    }
    return replace(description, robot=json.dumps(robot))


def episode(env: object, driver: Pandas, description: Description, command: list[str], record: Path) -> dict:
    with Listener(port=0) as listener, record.with_suffix(".log").open("w") as log:
        arguments = ["--robot", listener.url, "--out", str(record), "--yes", "--json"]
        client = subprocess.Popen([*command, *arguments], stdout=subprocess.PIPE, stderr=log)
        while client.poll() is None:
            try:
                with listener.client(timeout_s=0.2) as channel:
                    Service(channel, driver, description).run()
            except queue.Empty:
                continue
    said = json.loads(client.communicate()[0] or "{}")
    solved = bool(env._check_success())
    driver.close()
    np.savetxt(record.with_suffix(".newtons"), driver.forces.newtons, "%.1f")
    peak = max(driver.forces.newtons, default=0.0)
    return {"solved": solved, "status": said.get("status", "error"), "peak_n": peak, "dworld": said}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `dworld episode`.")
    parser.add_argument("--task", action="append", choices=TASKS, help="default: all")
    parser.add_argument("--first-seed", type=int, default=2000)
    parser.add_argument("--seeds", type=int, default=25, help="how many")
    parser.add_argument("--out", type=Path, default=Path("records/robosuite"), help="finished seeds are kept")
    parser.add_argument("--dworld", default="dworld", help="the command, in its own environment")
    parser.add_argument("--stereo", action="store_true", help="give depth a stereo camera's errors")
    parser.add_argument(
        "--mounts-mm",
        type=float,
        default=0.0,
        help="put each camera this far off, and 0.1 degrees for each mm",
    )
    options, passed_on = parser.parse_known_args()
    if not 0 <= options.mounts_mm <= 50:
        parser.error("--mounts-mm takes 0 to 50")
    # Seeds that were finished under other conditions must not count.
    conditions = "-stereo" * options.stereo + f"-{options.mounts_mm:g}mm" * bool(options.mounts_mm)
    for name in options.task or TASKS:
        task, folder, description, results = TASKS[name], options.out / (name + conditions), None, []
        folder.mkdir(parents=True, exist_ok=True)
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            if not (saved := folder / f"{seed}.json").exists():
                env = make_env(name, task.arms, seed)
                description = description or described(env, task, options.dworld, folder)
                command = [options.dworld, "episode", "--task", task.sentence, *passed_on]
                record = folder / f"{seed}-{len(list(folder.glob(f'{seed}-*.log')))}"
                mounts, errors = np.random.default_rng(seed).spawn(2)
                misplace_cameras(env, options.mounts_mm, mounts)
                driver = Pandas(env, description.limits.joints, errors if options.stereo else None)
                saved.write_text(json.dumps(episode(env, driver, description, command, record)))
            results.append(result := json.loads(saved.read_text()))
            verdict = "solved" if result["solved"] else "NOT solved"
            print(
                f"{name} seed {seed}: {verdict}; dworld says {result['status']}", file=sys.stderr, flush=True
            )
        solved = sum(result["solved"] for result in results)
        false = sum(result["status"] == "success" and not result["solved"] for result in results)
        print(
            f"{name}: {solved} of {len(results)} solved by robosuite's check; {false} false claims of success"
        )
    return 0


if __name__ == "__main__":
    sys.exit(main())
