"""Recorded frames of a simulated arm, for calibration."""

import json

import numpy as np

from dworld_cli.formats.robot import Calibration
from dworld_cli.robot.model import Robot
from dworld_cli.simulator import unit
from dworld_cli.simulator.world import SimulatedRobot
from dworld_cli.toolkit.calibration import pose_selection

SCALE, OFFSET_M = 1.03, -0.008


def record(robot, scene, folder, count):
    """Frames of a simulated robot whose depth is off, in a folder for each camera."""
    world, rng, shown = SimulatedRobot.create(scene, 0, robot.file), np.random.default_rng(5), [robot.home]
    truth = Robot(robot.file.replace(calibration=Calibration(cameras=world.hidden.mounts)))
    for i in range(count):
        shown.append(next(pose_selection.spread(truth, robot, shown, {}, rng)))
        world.rig.place(world.data.qpos, shown[-1])
        world._images.clear()
        for name in (name for name, camera in robot.profile.cameras.items() if camera.depth):
            frame, lens = world.capture(name, False), dict(robot.profile.cameras[name].intrinsics)
            (here := folder / name / f"{i:02}").mkdir(parents=True)
            np.save(
                here / "depth.npy", (frame.depth > 0) * (frame.depth * frame.depth_unit - OFFSET_M) / SCALE
            )
            (here / "joints.json").write_text(
                json.dumps({"joints": dict(zip(robot.joints, world.read(), strict=True))})
            )
            (here.parent / "camera.json").write_text(json.dumps(lens))
    robot.file.replace(calibration=Calibration()).save(folder / "robot.json")
    return unit.stored(robot)
