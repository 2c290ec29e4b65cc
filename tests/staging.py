"""A simulated scene in this process, whose arms and bodies a test may put anywhere, and its truth."""

import mujoco
import numpy as np

from dworld_cli.formats.observation import Intrinsics, Observation
from dworld_cli.formats.robot import Camera, Frame
from dworld_cli.robot import cameras, geometry, inverse
from dworld_cli.robot.loading import load_robot
from dworld_cli.robot.model import Robot
from dworld_cli.simulator.world import World


def with_fixed_camera(robot, eye=(0, -0.42, 0.55), pixels=256, focal=300):
    """The robot with one depth camera that stands still and looks at the middle of the table."""
    forward = np.subtract((0, 0, 0.04), eye) / np.linalg.norm(np.subtract((0, 0, 0.04), eye))
    right = np.cross(forward, (0, 0, 1)) / np.linalg.norm(forward[:2])
    mount = Frame(
        pos=eye, quat=geometry.quat4(geometry.quaternion(np.c_[right, np.cross(forward, right), forward]))
    )
    middle = (pixels - 1) / 2
    lens = Intrinsics(width=pixels, height=pixels, fx=focal, fy=focal, cx=middle, cy=middle)
    profile = robot.profile.replace(cameras={"front": Camera(mount=mount, intrinsics=lens)})
    return Robot(robot.file.replace(profile=profile))


class Stage:
    def __init__(self, scene, seed, robot=None):
        self.robot = robot or load_robot()
        self.world = World.create(str(scene), seed, self.robot.file)
        self.model, self.data = self.world.model, self.world.data

    def ask(self, op, camera=None, colour=True):
        """Stands in for the link to the driver."""
        joints = {"joints": self.world.read(), "targets": self.world.read()}
        return joints | (vars(self.world.capture(camera, colour)) if op == "capture" else {})

    def observe(self) -> Observation:
        self.world._images.clear()
        return cameras.observe(self, self.robot)

    def look(self, viewpoint):
        """The view from a wrist camera that is put there and back; None if no arm reaches it."""
        eye, robot = np.array(viewpoint.pos), self.robot
        forward = np.subtract(viewpoint.look_at, eye) / np.linalg.norm(np.subtract(viewpoint.look_at, eye))
        tools = robot.tools(robot.home[None])[0][0]
        for i in np.argsort(np.linalg.norm(tools - eye, axis=1)):
            arm, columns = robot.arms[i], robot.columns(robot.arms[i])
            home = robot.rig.frame(robot.posed(robot.home), robot.mount(f"{arm}_wrist"))
            right = home[:3, 0] - (home[:3, 0] @ forward) * forward
            right /= np.linalg.norm(right)
            camera = geometry.matrix(eye, np.stack([right, np.cross(forward, right), forward], 1))
            tool = robot.rig.frame(robot.posed(robot.home), robot.profile.arms[arm].tool)
            target, joints = geometry.as_pose(camera @ np.linalg.inv(home) @ tool), robot.home.copy()
            for _ in range(4):
                solution = inverse.solve(robot, arm, tuple(joints[columns]), target.pos, target.quat)
                joints[columns] = solution.joints
            if solution.reached:
                self.world.rig.place(self.data.qpos, joints)
                self.world._images.clear()
                view = cameras.capture(self, robot, f"{arm}_wrist")
                self.world.rig.place(self.data.qpos, robot.home)
                return view
        return None

    def put(self, body, pos, quat=None, settle=0.5):
        joint = self.data.joint(self.model.body(body).jntadr[0])
        joint.qpos[:3] = pos
        if quat is not None:
            joint.qpos[3:] = quat
        self.run(settle)

    def run(self, seconds):
        mujoco.mj_step(self.model, self.data, round(seconds / self.model.opt.timestep))
        mujoco.mj_forward(self.model, self.data)

    @property
    def truth(self):
        return self.world.posed()
