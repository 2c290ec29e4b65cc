"""A robot at home in its workspace, its gripper with the tool frame, and what its camera sees."""

import itertools

import cv2
import mujoco
import numpy as np
from numpy.typing import ArrayLike

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import Intrinsics, pixel_rays
from dworld_cli.robot import geometry, rays
from dworld_cli.robot.conversion.collision_geoms import COLLIDER_GROUP
from dworld_cli.robot.model import Robot

_LENS = Intrinsics(width=480, height=400, fx=520, fy=520, cx=239.5, cy=199.5)
_STRIDE = 2
_AXES = (214, 39, 40), (30, 160, 50), (31, 100, 220)
_WORKSPACE, _SPAN, _INK, _TABLE, _PAPER = (240, 140, 0), (140, 70, 190), (30, 30, 30), (228, 221, 208), 250


class _Panel:
    def __init__(self, pose: Array, lens: Intrinsics = _LENS) -> None:
        self.pose, self.lens = pose, lens
        self.image: Array = np.full((lens.height, lens.width, 3), _PAPER, np.uint8)

    def show(
        self, model: mujoco.MjModel, data: mujoco.MjData, groups: tuple[int, ...], within: float = np.inf
    ) -> None:
        """All of it over the table, or only what is `within` a depth."""
        directions = pixel_rays(self.lens, _STRIDE) @ self.pose[:3, :3].T
        hits = rays.cast(model, data, self.pose[:3, 3], directions, normals=True, groups=groups)
        assert hits.normal is not None
        light = 0.45 + 0.55 * np.abs(hits.normal @ self.pose[:3, :3] @ (0.3, 0.45, 0.84))
        # Lightened, since many robots are black.
        colours = (90 + 130 * rays.geom_colours(model))[hits.geom] * light[..., None]
        behind = np.where(np.isinf(within) & (directions[..., 2:] < 0), _TABLE, _PAPER)
        coarse = np.where(hits.depth[..., None] >= within, behind, colours).astype(np.uint8)
        self.image = cv2.resize(coarse, (self.lens.width, self.lens.height))

    def line(self, points: ArrayLike, colour: tuple[int, int, int], label: str = "", width: int = 1) -> None:
        lens, local = self.lens, (np.asarray(points) - self.pose[:3, 3]) @ self.pose[:3, :3]
        pixels = local[:, :2] / np.maximum(local[:, 2:], 0.01) * (lens.fx, lens.fy) + (lens.cx, lens.cy)
        for i in np.flatnonzero(np.minimum(local[1:, 2], local[:-1, 2]) > 0.01):
            start, end = np.rint(pixels[i : i + 2]).astype(int).tolist()
            cv2.line(self.image, start, end, colour, width, cv2.LINE_AA)
        self.write(label, pixels[-1] + 4, colour)

    def axes(self, frame: Array, length: float, labels: str = "   ") -> None:
        for axis, colour, label in zip(frame[:3, :3].T, _AXES, labels, strict=True):
            self.line([frame[:3, 3], frame[:3, 3] + length * axis], colour, label, 2)

    def write(self, text: str, at: ArrayLike = (6, 18), colour: tuple[int, int, int] = _INK) -> None:
        corner = np.rint(at).astype(int).tolist()
        cv2.putText(self.image, text, corner, cv2.FONT_HERSHEY_SIMPLEX, 0.45, colour, 1, cv2.LINE_AA)


def picture(robot: Robot) -> bytes:
    """A PNG: the whole robot and its first camera's view above, its first gripper open and closed below."""
    profile, (name, camera) = robot.profile, next(iter(robot.profile.cameras.items()))
    low, high = np.array(profile.workspace.low), np.array(profile.workspace.high)
    seen_from = robot.rig.frame(robot.posed(robot.home), camera.mount)
    scale = _LENS.width / camera.intrinsics.width
    view = _Panel(seen_from, _LENS.replace(fx=camera.intrinsics.fx * scale, fy=camera.intrinsics.fy * scale))
    ahead = geometry.turn_about((0, 0, 1.1)) @ (seen_from[:3, 2] * (1, 1, 0))
    ahead = ahead / np.linalg.norm(ahead) - (0, 0, 0.5)
    eye = (low + high) / 2 - 1.35 * np.linalg.norm(high - low) * ahead
    whole = _Panel(geometry.matrix(eye, geometry.upright_camera(ahead)))
    for panel, title in (whole, "at home, with its workspace"), (view, f"from the camera {name}"):
        _survey(robot, panel)
        panel.write(title)
    whole.axes(np.eye(4), 0.12, "xyz")
    whole.line([seen_from[:3, 3] + 0.08 * seen_from[:3, 2], seen_from[:3, 3]], _INK, "camera", 2)
    whole.write("workspace", (6, _LENS.height - 8), _WORKSPACE)
    whole.write("where it grasps from above", (100, _LENS.height - 8), _SPAN)
    rows = [[whole, view], [_gripper(robot, closure) for closure in (0, 1)]]
    image = np.vstack([np.hstack([panel.image for panel in row]) for row in rows])
    return cv2.imencode(".png", cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].tobytes()


def _survey(robot: Robot, panel: _Panel) -> None:
    data, box = robot.posed(robot.home, skinned=True), robot.profile.workspace
    panel.show(robot.skinned, data, rays.VISIBLE)
    for first, second in itertools.combinations(itertools.product(*zip(box.low, box.high, strict=True)), 2):
        if np.count_nonzero(np.subtract(first, second)) == 1:
            panel.line(np.linspace(first, second, 20), _WORKSPACE)
    angles = np.linspace(0, 2 * np.pi, 90)
    circle = np.c_[np.cos(angles), np.sin(angles), 0 * angles]
    for name, arm in robot.profile.arms.items():
        for radius in arm.span_m or ():
            panel.line(data.xpos[robot.rig.shoulders[name]] * (1, 1, 0) + radius * circle, _SPAN)
        panel.axes(robot.rig.frame(data, arm.tool), 0.06)


def _gripper(robot: Robot, closure: int) -> _Panel:
    """As it collides, seen along the tool's x."""
    (name, arm), joints = next(iter(robot.profile.arms.items())), robot.home.copy()
    robot.set_closure(joints, name, closure)
    tool, size = robot.rig.frame(data := robot.posed(joints), arm.tool), max(arm.gripper.opening_m, 0.06)
    facing = geometry.matrix(size * np.array([-3.5, 0, -0.6]), np.array([[0, 0, 1], [1, 0, 0], [0, 1, 0]]))
    panel = _Panel(tool @ facing)
    panel.show(robot.model, data, (*rays.VISIBLE, COLLIDER_GROUP), 4.5 * size)
    panel.axes(tool, 0.3 * size, " yz")
    panel.write(
        "closed" if closure else f"colliders and tool frame, open by {arm.gripper.opening_m * 1e3:.0f} mm"
    )
    return panel
