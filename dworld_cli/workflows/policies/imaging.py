"""The robot's cameras in a twin."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from dworld_cli.formats.appearance import Appearance
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput, unknown
from dworld_cli.formats.exports.environment import Variation
from dworld_cli.formats.observation import Intrinsics, View
from dworld_cli.formats.robot import Camera
from dworld_cli.robot import geometry
from dworld_cli.robot.model import Robot
from dworld_cli.twin.world import World
from dworld_cli.workflows.appearance.dressing import dressed_model
from dworld_cli.workflows.appearance.renderer import Renderer

WIDTHS = range(16, 4097)


def calibrated_cameras(robot: Robot) -> dict[str, Camera]:
    own = robot.profile.cameras
    return {name: Camera(mount=robot.mount(name), intrinsics=own[name].intrinsics) for name in own}


def chosen_cameras(
    robot: Robot, recorded: Mapping[str, Camera], wanted: Sequence[str] = (), width: int | None = None
) -> dict[str, Camera]:
    """By default all of the robot's. With a `width` [pixels], each keeps its field of view at that size."""
    known = calibrated_cameras(robot) | dict(recorded)
    for name in set(wanted) - known.keys():
        raise unknown("camera", name, known)
    if width is not None and width not in WIDTHS:
        raise BadInput(f"an image's width is {WIDTHS[0]} to {WIDTHS[-1]} pixels, not {width}")
    return {
        name: known[name].replace(intrinsics=_resized(known[name].intrinsics, width))
        for name in wanted or robot.profile.cameras
    }


def _resized(lens: Intrinsics, width: int | None) -> Intrinsics:
    """To even sides, which video needs."""
    scale = (width or lens.width) / lens.width
    size = [max(2, 2 * round(side * scale / 2)) for side in (lens.width, lens.height)]
    x, y = size[0] / lens.width, size[1] / lens.height
    cx, cy = (lens.cx + 0.5) * x - 0.5, (lens.cy + 0.5) * y - 0.5
    return Intrinsics(width=size[0], height=size[1], fx=lens.fx * x, fy=lens.fy * y, cx=cx, cy=cy)


class TwinCameras:
    """For one episode, over which the light and the errors of the mounts stay as they were drawn."""

    def __init__(
        self,
        world: World,
        appearance: Appearance,
        cameras: Mapping[str, Camera],
        variation: Variation,
        rng: np.random.Generator,
    ) -> None:
        self.model = dressed_model(world.twin, world.robot, appearance)
        self._world, self._cameras, light = world, cameras, variation.light
        aims = self.model.light_dir + rng.uniform(-2 * light, 2 * light, (self.model.nlight, 3)) * (1, 1, 0)
        self.model.light_dir[:] = self.model.light_dir0[:] = aims / np.linalg.norm(
            aims, axis=1, keepdims=True
        )
        self._errors, self._gains = {}, {}
        for name in cameras:
            shift, turn = rng.uniform(-1, 1, (2, 3)) * [[variation.camera_m], [variation.camera_rad]]
            self._errors[name] = geometry.matrix(shift, geometry.turn_about(turn))
            self._gains[name] = (1 + rng.uniform(-light, light)) * (1 + rng.uniform(-light, light, 3) / 5)

    def image(self, renderer: Renderer, name: str, qpos: Array) -> Array:
        """(H, W, 3) uint8 RGB."""
        world, camera = self._world, self._cameras[name]
        assert world.rig
        pose = world.rig.frame(world.posed(qpos, world.scratch), camera.mount) @ self._errors[name]
        image = renderer.image(self.model, qpos, View(name, camera.intrinsics, pose))
        return cv2.transform(image, np.diag(self._gains[name]))

    def images(self, renderer: Renderer, qpos: Array) -> dict[str, Array]:
        return {name: self.image(renderer, name, qpos) for name in self._cameras}
