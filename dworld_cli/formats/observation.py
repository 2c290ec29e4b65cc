"""What the robot's cameras and encoders report at one moment."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt

from dworld_cli.formats import arrays
from dworld_cli.formats.arrays import Array, Arrays
from dworld_cli.formats.document import Model, Positive, Vec3
from dworld_cli.formats.errors import BadInput


class Intrinsics(Model):
    """A pinhole camera in OpenCV's convention: x right, y down, z forward, pixel centres at integers."""

    width: PositiveInt
    height: PositiveInt
    fx: Positive
    fy: Positive
    cx: float
    cy: float


@lru_cache(maxsize=16)
def pixel_rays(camera: Intrinsics, stride: int = 1) -> Array:
    """(H, W, 3) rays with z = 1 in the camera frame, for `image[::stride, ::stride]`."""
    u, v = np.meshgrid(np.arange(0, camera.width, stride), np.arange(0, camera.height, stride))
    rays = np.stack([(u - camera.cx) / camera.fx, (v - camera.cy) / camera.fy, np.ones(u.shape)], -1)
    rays.flags.writeable = False
    return rays


class SensorModel(Model):
    """A view's errors, as measured on the view itself. Each is a standard deviation unless it says otherwise."""

    kappa: NonNegativeFloat = 0.0
    """Of depth over a flat surface, per z^2 [1/m]. Most of it is the same in every frame."""
    edge_px: NonNegativeFloat = 0.0
    """The width of the band at a jump in depth in which readings belong to the wrong side."""
    position_m: NonNegativeFloat = 0.0
    angle_rad: NonNegativeFloat = 0.0
    """Of the camera's pose, once it is registered."""
    shift: Vec3 = (0, 0, 0)
    turn: Vec3 = (0, 0, 0)
    """How far registration moved the camera from its calibrated pose, in its own frame [m, rad]."""

    @property
    def registered(self) -> bool:
        """Whether its pose is that of the colour image. Otherwise the depth defines it, and colour may be off."""
        return self.position_m > 0


@dataclass(frozen=True, eq=False)
class View:
    name: str
    camera: Intrinsics
    camera_to_world: Array
    """(4, 4), for the camera frame of `Intrinsics`."""
    image: bytes = b""
    """The colour image as a JPEG or PNG file; empty for none."""
    counts: Array | None = None
    """(H, W) unsigned depth along z in units of `depth_unit`; 0 is no reading."""
    depth_unit: float = 0.001
    robot: Array | None = None
    """(H, W) true where the robot itself fills the pixel."""
    noise: float = 0.0
    """Kappa of App. C [1/m]; 0 where it was not measured."""
    sensor: SensorModel | None = None
    """None for a view that is still as the camera gave it."""
    rejected: Array | None = None
    """(H, W) true where a reading is of no surface: flying pixels and speckles."""

    @cached_property
    def rgb(self) -> Array:
        """(H, W, 3) uint8."""
        import cv2

        flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
        rgb = cv2.imdecode(np.frombuffer(self.image, np.uint8), flags) if self.image else None
        if rgb is None:
            raise BadInput(f"view {self.name!r} has no readable colour image")
        return rgb

    @cached_property
    def depth(self) -> Array:
        """(H, W) depth of the scene along z [m]; NaN where there is no true reading or the robot is."""
        if self.counts is None:
            return np.full((self.camera.height, self.camera.width), np.nan, np.float32)
        valid = self.counts > 0
        for mask in self.robot, self.rejected:
            if mask is not None:
                valid &= ~mask
        return np.where(valid, self.counts * np.float32(self.depth_unit), np.nan).astype(np.float32)

    def sigma(self, depth: Array | np.floating | float) -> Array:
        """The standard deviation [m] of a reading at this depth [m]."""
        return max(self.noise, self.sensor.kappa if self.sensor else 0) * np.square(depth)

    def pose_error(self, depth: Array | np.floating | float) -> Array:
        """The standard deviation [m] that the camera's pose gives a point at this depth [m]."""
        sensor = self.sensor or SensorModel()
        return np.hypot(sensor.position_m, np.multiply(sensor.angle_rad, depth))

    def edge_error(self, depth: Array | np.floating | float) -> Array:
        """How far sideways [m] a jump in depth may be from the true outline."""
        return np.multiply(self.sensor.edge_px / self.camera.fx if self.sensor else 0, depth)

    def margin(self, depth: Array | np.floating | float) -> Array:
        """How far [m] a reading may lie from its surface by all of these; 0 if they were not measured."""
        noise = 3 * self.sigma(depth) if self.sensor else 0
        return noise + self.edge_error(depth) + self.pose_error(depth)

    @cached_property
    def derived(self) -> dict[Hashable, Any]:
        """What has been computed from this view alone. It lives as long as the view does."""
        return {}

    @property
    def origin(self) -> Array:
        return self.camera_to_world[:3, 3]

    def rays(self, stride: int = 1) -> Array:
        """(H, W, 3) in the world frame; `origin + depth * ray` is the point that a pixel sees."""
        rays = pixel_rays(self.camera, stride)
        return (rays.reshape(-1, 3) @ self.camera_to_world[:3, :3].T).reshape(rays.shape)

    def points(self, stride: int = 1) -> Array:
        """(H, W, 3) measured points in the world frame; NaN as in `depth`."""
        return self.origin + self.depth[::stride, ::stride, None] * self.rays(stride)

    def project(self, points: Array) -> Array:
        """(..., 3) world points -> (..., 3) of column, row and depth."""
        return np.stack(self.projected(points), -1)

    def projected(self, points: Array) -> tuple[Array, Array, Array]:
        """The same as three arrays, which is faster."""
        turn, shape = np.ascontiguousarray(self.camera_to_world[:3, :3].T), np.shape(points)[:-1]
        local = turn @ np.reshape(points, (-1, 3)).T - (turn @ self.origin)[:, None]
        x, y, z = local.reshape(3, *shape)
        ahead, camera = np.maximum(z, 1e-6), self.camera
        return camera.fx * x / ahead + camera.cx, camera.fy * y / ahead + camera.cy, z

    def depth_at(self, points: Array) -> tuple[Array, Array]:
        """For (N, 3) world points: their own depth, and the measured one there (NaN out of sight)."""
        u, v, z = self.project(points).T
        seen = (
            (z > 0) & (u > -0.5) & (v > -0.5) & (u < self.camera.width - 0.5) & (v < self.camera.height - 0.5)
        )
        measured = np.full(len(points), np.nan)
        measured[seen] = self.depth[np.rint(v[seen]).astype(int), np.rint(u[seen]).astype(int)]
        return z, measured


def with_depth(views: Iterable[View]) -> list[View]:
    return [view for view in views if view.counts is not None]


def encode_image(rgb: Array, quality: int = 88) -> bytes:
    import cv2

    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


class Reading(Model):
    """The robot's joints at one moment, by joint name."""

    joints: dict[str, float] = {}
    targets: dict[str, float] = {}
    """What was last commanded. The next stream starts from here, so a grip is not let go."""


class ViewHeader(Model):
    name: str
    camera: Intrinsics
    depth_unit: Positive
    noise: float
    sensor: SensorModel | None = None


class _Header(Model):
    reading: Reading
    views: list[ViewHeader]


def flatten_views(views: list[View]) -> tuple[list[ViewHeader], dict[str, Array]]:
    content: dict[str, Array] = {}
    for i, view in enumerate(views):
        parts = {"camera_to_world": view.camera_to_world, "depth": view.counts, "robot": view.robot}
        parts |= {"rejected": view.rejected, "image": np.frombuffer(view.image, np.uint8)}
        content |= {f"views/{i}/{name}": part for name, part in parts.items() if part is not None}
    headers = [ViewHeader(**{key: getattr(view, key) for key in ViewHeader.model_fields}) for view in views]
    return headers, content


def restore_views(headers: list[ViewHeader], content: Arrays) -> list[View]:
    views = []
    for i, header in enumerate(headers):
        size = header.camera.height, header.camera.width
        depth, robot, rejected = (f"views/{i}/{name}" for name in ("depth", "robot", "rejected"))
        view = View(
            **dict(header),
            camera_to_world=content.take(f"views/{i}/camera_to_world", 4, 4),
            image=content.take(f"views/{i}/image", None).tobytes(),
            counts=content.take(depth, *size) if depth in content else None,
            robot=content.take(robot, *size).astype(bool) if robot in content else None,
            rejected=content.take(rejected, *size).astype(bool) if rejected in content else None,
        )
        views.append(view)
    return views


@dataclass(frozen=True, eq=False)
class Observation:
    views: list[View]
    reading: Reading = field(default_factory=Reading)

    @property
    def depth_views(self) -> list[View]:
        return with_depth(self.views)

    def encode(self) -> bytes:
        headers, content = flatten_views(self.views)
        return arrays.pack("observation", _Header(reading=self.reading, views=headers), content)

    @classmethod
    def parse(cls, content: bytes, source: Path) -> Self:
        header, stored = arrays.unpack(content, "observation", _Header, source)
        return cls(restore_views(header.views, stored), header.reading)
