"""A simulated scene in this process, whose arms and bodies a test may put anywhere, and its truth."""

import mujoco
import numpy as np

from dworld_cli.formats.observation import Intrinsics, Observation
from dworld_cli.formats.records.twin import Pose
from dworld_cli.formats.robot import Camera, LinkPose
from dworld_cli.robot import cameras, geometry
from dworld_cli.robot.control import ik
from dworld_cli.robot.conversion.loading import load_robot
from dworld_cli.robot.model import Robot
from dworld_cli.simulator.world import SimulatedRobot
from dworld_cli.toolkit.perception.active.viewpoints import wanted_viewpoints
from dworld_cli.toolkit.perception.pipeline import build_twin
from dworld_cli.twin import distance
from dworld_cli.twin.world import World


def with_fixed_camera(robot, eye=(0, -0.42, 0.55), pixels=256, focal=300):
    """The robot with one depth camera that stands still and looks at the middle of the table."""
    forward = np.subtract((0, 0, 0.04), eye) / np.linalg.norm(np.subtract((0, 0, 0.04), eye))
    right = np.cross(forward, (0, 0, 1)) / np.linalg.norm(forward[:2])
    mount = LinkPose(
        pos=eye, quat=geometry.quat4(geometry.quaternion(np.c_[right, np.cross(forward, right), forward]))
    )
    middle = (pixels - 1) / 2
    lens = Intrinsics(width=pixels, height=pixels, fx=focal, fy=focal, cx=middle, cy=middle)
    profile = robot.profile.replace(cameras={"front": Camera(mount=mount, intrinsics=lens)})
    return Robot(robot.file.replace(profile=profile))


def believing(twin, **state):
    """The twin with bodies at (position, quaternion) and joints at values."""
    poses = {name: value for name, value in state.items() if isinstance(value, tuple)}
    bodies = {
        name: Pose(pos=geometry.vec3(pos), quat=geometry.quat4(quat)) for name, (pos, quat) in poses.items()
    }
    joints = {name: value for name, value in state.items() if name not in poses}
    return twin.replace(
        state=twin.state.replace(bodies=twin.state.bodies | bodies, joints=twin.state.joints | joints)
    )


class Stage:
    def __init__(self, scene, seed, robot=None):
        self.robot = robot or load_robot()
        self.world = SimulatedRobot.create(str(scene), seed, self.robot.file)
        self.model, self.data = self.world.model, self.world.data

    @classmethod
    def of(cls, scene, seed, folder):
        """`scene` is a bundled one's name, or a function from a random generator to MJCF."""
        if callable(scene):
            (folder / "scene.xml").write_text(scene(np.random.default_rng(seed)))
        return cls(folder / "scene.xml" if callable(scene) else scene, seed)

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
                solution = ik.solve(robot, arm, tuple(joints[columns]), target.pos, target.quat)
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

    def sensed(self, task):
        """The twin after the looks that Sense asks for, and all the views."""
        views = self.observe().views
        twin = build_twin(views)
        for _ in range(2):
            if wanted := wanted_viewpoints(twin, views, task, self.robot.profile.workspace)[:4]:
                views = views + [view for viewpoint in wanted if (view := self.look(viewpoint))]
                twin = build_twin(views, twin)
        return twin, views

    def _carriage_top(self, index):
        """Of the carriage's support (0) or handle (1)."""
        geom = self.model.body("carriage").geomadr + index
        if self.model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_BOX:
            return distance.corners(self.model, self.truth, geom)[:, 2].max()
        return self.truth.geom(geom[0]).xpos[2] + self.model.geom_size[geom[0], 0]

    def insert_bread(self):
        """Stands it in the slot, and returns the support's height."""
        slot, bread, support = self.truth.site("slot"), self.model.geom("bread"), self._carriage_top(0)
        turn = slot.xmat.reshape(3, 3) @ geometry.rotation(bread.quat).T
        middle = np.r_[slot.xpos[:2], support + bread.size[2] + 0.001]
        self.put("bread", middle - turn @ bread.pos, geometry.quaternion(turn))
        return support

    def toast_errors(self, twin):
        """Of what toasting depends on [m, rad]."""
        world, truth = World(twin), self.truth
        data, true_slot = world.posed(), truth.site("slot")
        cavities = [data.site(name) for name in twin.things["toaster"].cavities]
        slot = min(cavities, key=lambda site: np.linalg.norm((site.xpos - true_slot.xpos)[:2]))
        return {
            "slot centre": np.linalg.norm((slot.xpos - true_slot.xpos)[:2]),
            "slot width": 2 * abs(world.model.site(slot.name).size[1] - self.model.site("slot").size[1]),
            "slot yaw": np.arcsin(abs(slot.xmat[::3] @ true_slot.xmat[1::3])),
            "bread centre": np.linalg.norm((data.geom("bread").xpos - truth.geom("bread").xpos)[:2]),
            "bread thickness": abs(twin.values["bread.thickness"] - 2 * self.model.geom("bread").size[1]),
            "lever top": abs(twin.values["toaster.lever_height"] - self._carriage_top(1)),
        }
