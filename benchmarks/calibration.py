"""How near `calibrate` comes to the truth of simulated robots, in poses that it never took.

python benchmarks/calibration.py --robot so101 --robot-model so101_new_calib.xml --seeds 1000 1005
"""

import argparse
import time
from pathlib import Path

import mujoco
import numpy as np

from dworld_cli.formats.errors import Refused
from dworld_cli.formats.robot import Flaws
from dworld_cli.robot import corrections
from dworld_cli.robot.consent import Consent
from dworld_cli.robot.model import Robot
from dworld_cli.simulator.world import World
from dworld_cli.stages.calibrate import calibrate, connect
from dworld_cli.toolkit.calibrating import posing


def true_errors(robot: Robot, poses: int = 12) -> np.ndarray:
    """[m] for each pose, arm and depth camera: the tool as the camera truly has it, and as `robot` believes.

    This is by how much the tool would miss a point that the camera has measured. Backlash counts.
    """
    world, rng, errors = World.create("table", 0, robot.file), np.random.default_rng(77), []
    shown = [robot.home]
    for _ in range(poses):
        shown.append(next(posing.spread(robot, robot, shown, {}, rng)))
        mujoco.mj_resetData(world.model, world.data)
        world.rig.place(world.data.qpos, shown[-1])
        for _ in range(25):
            world.step(corrections.raw_targets(robot, shown[-1]))
        truly, believed = world.posed(), robot.posed(corrections.model_joints(robot, world.read()))
        for name in (name for name, camera in robot.profile.cameras.items() if camera.depth):
            for arm in robot.profile.arms.values():
                seen = np.linalg.inv(world.rig.frame(truly, world.hidden.mounts[name]))
                placed = (
                    robot.rig.frame(believed, robot.mount(name)) @ seen @ world.rig.frame(truly, arm.tool)
                )
                errors.append(np.linalg.norm((placed - robot.rig.frame(believed, arm.tool))[:3, 3]))
    return np.array(errors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--robot", default="so101")
    parser.add_argument("--robot-model", type=Path)
    parser.add_argument(
        "--seeds", type=int, nargs=2, default=(1000, 1010), help="the first, and one past the last"
    )
    parser.add_argument("--reversed", type=int, default=0, help="how many joints count the other way")
    parser.add_argument("--backlash-deg", type=float, default=1.0)
    parser.add_argument("--out", type=Path, help="a folder for the robot files")
    options = parser.parse_args()
    flaws = Flaws(
        camera_m=0.1,
        camera_deg=20,
        offset_deg=5,
        backlash_deg=options.backlash_deg,
        reversed=options.reversed,
    )
    for seed in range(*options.seeds):
        began = time.process_time()
        try:
            result = calibrate(connect(options.robot, options.robot_model, seed, flaws), Consent())
        except Refused as refusal:
            print(f"seed {seed}: refused: {refusal}", flush=True)
            continue
        spent, errors = time.process_time() - began, 1e3 * true_errors(result.robot)
        print(
            f"seed {seed}: {'accepted' if result.good else 'rejected'} at {result.error_m * 1e3:.1f} mm and "
            f"{result.explained:.0%}; truly {errors.mean():.1f} mm on average and "
            f"{errors.max():.1f} mm at worst; {spent:.1f} CPU-s",
            flush=True,
        )
        if options.out and result.good:
            result.robot.file.save(options.out / f"{options.robot}-{seed}.json")


if __name__ == "__main__":
    main()
