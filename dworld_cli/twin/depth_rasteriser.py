"""Rasterising a twin's depth image for one view.

Across a flat face, inverse depth is linear in the pixel's coordinates, so a box takes a few array operations
over its own rectangle. Other shapes get MuJoCo's rays, in their rectangles alone.
"""

from dataclasses import dataclass

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View
from dworld_cli.twin import distance, render
from dworld_cli.twin.world import World

NOTHING, UNREAD = -1, -2
"""In place of a body: the ray meets none; the camera has no reading there."""
_BOX = mujoco.mjtGeom.mjGEOM_BOX.value
_NEAREST_M = 1e-6
Window = tuple[slice, slice]


@dataclass(frozen=True, eq=False)
class Picture:
    nearness: Array
    """(H, W) inverse depth along z [1/m]: 0 for `NOTHING`, and infinite for `UNREAD`."""
    body: Array
    """(H, W) `World.seen_as`."""
    frames: Array
    """(G + cloths, 4) the first column and row at which each geom and cloth can be, and those past the last."""
    owners: Array
    """(G + cloths,) the body of each frame."""

    def window(self, body: int) -> Window:
        """Around all of a body's pixels."""
        frames = self.frames[(self.owners == body) & (self.frames[:, :2] < self.frames[:, 2:]).all(1)]
        if not len(frames):
            return np.s_[0:0, 0:0]
        (left, top), (right, bottom) = frames[:, :2].min(0), frames[:, 2:].max(0)
        return np.s_[top:bottom, left:right]


class Canvas:
    """Pixel for pixel with `view.depth[::stride, ::stride]`. Pixels without a reading are not drawn."""

    def __init__(self, view: View, stride: int) -> None:
        camera, turn = view.camera, view.camera_to_world[:3, :3]
        self.measured = np.ascontiguousarray(view.depth[::stride, ::stride])
        self.read = np.isfinite(self.measured)
        height, width = self.read.shape
        self._size, self._origin = np.array([width, height]), view.origin.copy()
        self._columns, self._rows = np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)
        lens = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, stride]]) / stride
        self._to_ray = turn @ np.linalg.inv(lens)
        self._to_pixel = np.linalg.inv(self._to_ray)

    def draw(self, world: World, data: mujoco.MjData) -> Picture:
        model, ids = world.model, world.geoms
        corners, owners = distance.corners(model, data, ids).reshape(-1, 8, 3), model.geom_bodyid[ids]
        frames = self._frames(corners)
        for name, flex in world.cloths.items():
            vertices = data.flexvert_xpos[model.flex_vertadr[flex] :][: model.flex_vertnum[flex]]
            frames, owners = (
                np.vstack([frames, self._frames(vertices[None])]),
                np.r_[owners, world.seen_as[name]],
            )
        nearness = np.where(self.read, np.float32(0), np.float32("inf"))
        picture = Picture(nearness, np.where(self.read, np.int16(NOTHING), np.int16(UNREAD)), frames, owners)
        self._fill(picture, world, data)
        return picture

    def _frames(self, corners: Array) -> Array:
        """(N, 4) around the convex hulls of (N, corners, 3) points."""
        projected = (corners - self._origin) @ self._to_pixel.T
        across, z = projected[..., :2], projected[..., 2:]
        pixels = across / np.maximum(z, _NEAREST_M)
        low, high = np.floor(pixels.min(1)), np.floor(pixels.max(1)) + 2
        if (z < _NEAREST_M).any():
            # What reaches behind the camera can be anywhere, unless all of it lies beyond one side.
            behind = z < _NEAREST_M
            beyond = ((across < -z).all(1) | (across > z * self._size).all(1) | behind.all(1)).any(1)
            crossing = behind.any((1, 2))
            low[crossing], high[crossing], high[beyond] = 0, self._size, 0
        return np.hstack([low.clip(0, self._size), high.clip(0, self._size)]).astype(int)

    def _fill(self, picture: Picture, world: World, data: mujoco.MjData) -> None:
        frames = picture.frames
        shown, boxes = (frames[:, :2] < frames[:, 2:]).all(1), np.zeros(len(frames), bool)
        boxes[: len(world.geoms)] = world.model.geom_type[world.geoms] == _BOX
        drawn = np.flatnonzero(shown & boxes)
        ids = world.geoms[drawn]
        geoms = np.hstack([data.geom_xpos[ids], data.geom_xmat[ids], world.model.geom_size[ids]])
        self._boxes(picture, geoms, frames[drawn].tolist(), picture.owners[drawn].tolist())
        if others := frames[shown & ~boxes].tolist():
            wanted = np.zeros_like(self.read)
            for left, top, right, bottom in others:
                wanted[top:bottom, left:right] = self.read[top:bottom, left:right]
            pixels = np.flatnonzero(wanted)
            rows, columns = np.divmod(pixels, self._size[0])
            across, down, ahead = self._to_ray.T
            rays = columns[:, None] * across + rows[:, None] * down + ahead
            met = render.cast(world, data, self._origin, rays)
            picture.nearness.ravel()[pixels], picture.body.ravel()[pixels] = 1 / met.depth, met.body

    def _boxes(self, picture: Picture, geoms: Array, frames: list[list[int]], bodies: list[int]) -> None:
        """A ray enters a box at the farthest face that is turned to it, if that is before every other."""
        normals = geoms[:, 3:12].reshape(-1, 3, 3).swapaxes(1, 2)
        eye, slopes = (normals @ (self._origin - geoms[:, :3])[..., None])[..., 0], normals @ self._to_ray
        # How far inside each of the six faces the camera is.
        inside = np.hstack([geoms[:, 12:] - eye, geoms[:, 12:] + eye])
        inside[inside == 0] = _NEAREST_M
        planes = (np.hstack([slopes, -slopes]) / inside[..., None]).astype(np.float32)
        planes = planes[np.arange(len(planes))[:, None], inside.argsort(1)]
        across, down = planes[..., :1] * self._columns, planes[..., 1:2] * self._rows + planes[..., 2:]
        for i, facing in enumerate((inside < 0).sum(1).tolist()):
            left, top, right, bottom = frames[i]
            faces = across[i, :, None, left:right] + down[i, :, top:bottom, None]
            leaves = np.maximum.reduce(faces[facing:])
            enters = np.minimum.reduce(faces[:facing]) if facing else leaves
            nearness = picture.nearness[top:bottom, left:right]
            met = (enters >= leaves) & (enters > nearness)
            np.copyto(nearness, enters, where=met)
            np.copyto(picture.body[top:bottom, left:right], bodies[i], where=met)
