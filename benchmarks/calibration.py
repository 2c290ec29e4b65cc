"""How near `calibrate` comes to the truth of simulated robots, in poses that it never took.

python benchmarks/calibration.py --robot so101 --robot-model so101_new_calib.xml --seeds 1000 1005
"""

import argparse
import time
from itertools import product
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from dworld_cli.formats.errors import Refused
from dworld_cli.formats.robot import Calibration, Flaws
from dworld_cli.robot.client.connect import Opened
from dworld_cli.robot.control import joint_mapping
from dworld_cli.robot.control.consent import Consent
from dworld_cli.robot.model import Robot
from dworld_cli.simulator import unit
from dworld_cli.simulator.world import SimulatedRobot
from dworld_cli.toolkit.calibration import pose_selection
from dworld_cli.workflows.calibrate import calibrate, connect


def true_errors(robot: Robot, poses: int = 12) -> np.ndarray:
    """[m] by which a tool would miss a point that a camera measured in the pose before. Backlash counts.

    There is one for each pose, arm and depth camera.
    """
    world, rng, errors = SimulatedRobot.create("table", 0, robot.file), np.random.default_rng(77), []
    shown, placings = [robot.home], []
    for _ in range(poses + 1):
        shown.append(next(pose_selection.spread(robot, robot, shown, {}, rng)))
        mujoco.mj_resetData(world.model, world.data)
        world.rig.place(world.data.qpos, shown[-1])
        for _ in range(25):
            world.step(joint_mapping.raw_targets(robot, shown[-1]))
        truly, believed = world.posed(), robot.posed(joint_mapping.model_joints(robot, world.read()))
        for (believed_camera, true_camera, name), arm in product(placings, robot.profile.arms.values()):
            seen = np.linalg.solve(true_camera, world.rig.frame(truly, arm.tool)[:, 3])[:3]
            distance = np.linalg.norm(seen)
            seen *= (
                robot.file.calibration.depths[name].of(world.hidden.depths[name].inverse().of(distance))
                / distance
            )
            errors.append(
                np.linalg.norm(believed_camera[:3] @ (*seen, 1) - robot.rig.frame(believed, arm.tool)[:3, 3])
            )
        placings = [
            (
                robot.rig.frame(believed, robot.mount(name)),
                world.rig.frame(truly, world.hidden.mounts[name]),
                name,
            )
            for name in robot.file.calibration.depths
        ]
    return np.array(errors)


def watched(opened: Opened) -> list[np.ndarray]:
    """A list that fills with the raw targets that the robot is sent."""
    rows, send = [], opened.link.send

    def sending(op: str, **fields: Any) -> None:
        rows.extend(fields.get("targets", []))
        send(op, **fields)

    opened.link.send = sending
    return rows


def true_motion(robot: Robot, raw: list[np.ndarray]) -> str:
    """How low the tools were truly sent, and how far each arm's first joint turned from its start."""
    truth = Robot(robot.file.replace(calibration=Calibration(joints=unit.stored(robot).encoders)))
    joints = joint_mapping.model_targets(truth, np.array(raw[::5]))
    turns = np.abs(joints - joints[0])[:, [robot.columns(arm)[0] for arm in robot.arms]]
    return (
        f"lowest tool {truth.tools(joints)[0][..., 2].min() * 1e3:.0f} mm, first joint {turns.max():.2f} rad"
    )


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
        depth_scale=1.02,
        offset_deg=5,
        backlash_deg=options.backlash_deg,
        reversed=options.reversed,
    )
    for seed in range(*options.seeds):
        began, opened = time.process_time(), connect(options.robot, options.robot_model, seed, flaws)
        sent = watched(opened)
        try:
            result = calibrate(opened, Consent())
        except Refused as refusal:
            motion = true_motion(opened.robot, sent) if sent else "nothing moved"
            print(f"seed {seed}: refused: {refusal}; {motion}", flush=True)
            continue
        spent, errors = time.process_time() - began, 1e3 * true_errors(result.robot)
        truth, found = unit.stored(result.robot).encoders, result.robot.file.calibration.joints
        wrong = sum(found[joint].sign != truth[joint].sign for joint in truth)
        zeros = {joint: np.degrees(abs(found[joint].offset - truth[joint].offset)) for joint in truth}
        worst = max(zeros, key=zeros.get)
        print(
            f"seed {seed}: {'accepted' if result.good else 'rejected'} at {result.error_m * 1e3:.1f} mm and "
            f"{result.explained:.0%}; truly {errors.mean():.1f} mm on average and {errors.max():.1f} mm at "
            f"worst; {wrong} wrong signs; worst zero {zeros[worst]:.1f} degrees ({worst}); "
            f"loose: {', '.join(result.loose) or 'none'}; {true_motion(opened.robot, sent)}; {spent:.1f} CPU-s",
            flush=True,
        )
        if options.out and result.good:
            result.robot.file.save(options.out / f"{options.robot}-{seed}.json")


if __name__ == "__main__":
    main()
