"""The simulated robot's cameras: what they see of the true world, and what their sensors make of it."""

import itertools
from dataclasses import dataclass

import cv2
import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import pixel_rays
from dworld_cli.formats.robot import Camera, Profile
from dworld_cli.robot import rays
from dworld_cli.robot.wire.driver import Frame
from dworld_cli.simulator import sensors
from dworld_cli.simulator.imaging import visibility
from dworld_cli.simulator.imaging.glances import ThinnedSensor
from dworld_cli.simulator.imaging.lighting import Lighting
from dworld_cli.simulator.imaging.stereo import StereoCamera, StereoErrors
from dworld_cli.simulator.imaging.textures import Textures
from dworld_cli.simulator.imaging.visibility import Layer

VOID = (0.4, 0.42, 0.46)
_VOID_M = 20.0
_GLARE = 0.35
"""A highlight this bright is in another place for each imager, and cannot be matched."""
_METERED = 0.45
"""The mean brightness that automatic exposure aims at."""


class Sensor:
    """One camera's own vignetting, white balance, exposure and stereo errors."""

    def __init__(self, camera: Camera, rng: np.random.Generator) -> None:
        self.lens = lens = camera.intrinsics
        self.rays = pixel_rays(lens)
        spread = np.square(self.rays[..., :2]).sum(-1)
        self.sight = (self.rays / np.sqrt(1 + spread)[..., None]).astype(np.float32)
        self.vignette = (1 - rng.uniform(0.08, 0.3) * spread / spread.max()).astype(np.float32)
        self._gains = 255 * rng.uniform(0.9, 1.15) * rng.uniform(0.98, 1.02, 3)
        shape = lens.height, lens.width
        self.stereo = StereoCamera(StereoErrors.drawn(rng), shape, lens.fx, rng) if camera.depth else None

    def expose(self, radiance: Array) -> Array:
        """uint8 colours. Exposure goes part of the way to a middle grey, so bright things may burn out."""
        gain = np.clip(_METERED / max(radiance[::8, ::8].mean(), 1e-3), 0.5, 2.5) ** 0.5
        return cv2.convertScaleAbs(cv2.transform(radiance, np.diag(gain * self._gains)))


@dataclass(frozen=True, eq=False)
class Exposure:
    """What all the frames of one camera share while nothing moves."""

    sensor: Sensor
    rgb: Array
    disparity: Array | None

    def frame(self, colour: bool, rng: np.random.Generator) -> Frame:
        counts = None
        if self.sensor.stereo and self.disparity is not None:
            depth = self.sensor.stereo.frame(self.disparity, rng)
            counts = np.rint(depth / sensors.DEPTH_UNIT).astype(np.uint16)
        rgb = sensors.noisy_colour(self.rgb, rng) if colour else None
        return Frame(**dict(self.sensor.lens), depth=counts, depth_unit=sensors.DEPTH_UNIT, rgb=rgb)


class Cameras:
    """Everything that is drawn comes from the seed, so a resumed world looks as it did."""

    def __init__(self, model: mujoco.MjModel, robot: Array, profile: Profile, seed: int) -> None:
        """`robot` flags the robot's geoms."""
        self.model = visibility.sorted_into_layers(model, robot)
        surfaces, lights, *cameras = np.random.default_rng([seed, 0, 1]).spawn(2 + len(profile.cameras))
        self._textures = Textures(self.model, surfaces)
        self._lighting = Lighting(self.model, profile.workspace, lights)
        self.sensors = {
            name: Sensor(camera, rng)
            for (name, camera), rng in zip(profile.cameras.items(), cameras, strict=True)
        }
        self._thinned = {
            name: ThinnedSensor(sensor.lens, sensor.stereo.errors, rng)
            for (name, sensor), rng in zip(self.sensors.items(), cameras, strict=True)
            if sensor.stereo
        }
        planes = model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
        self._endless = np.r_[planes, np.zeros(model.nflex, bool), True]
        self._shadows: tuple[bytes, Array] | None = None

    def expose(self, name: str, data: mujoco.MjData, pose: Array) -> Exposure:
        """`pose` is camera to world, and `data` has been through kinematics."""
        sensor, (origin, turn) = self.sensors[name], (pose[:3, 3], pose[:3, :3])
        directions = cv2.transform(sensor.rays, turn)
        hits = self._cast(data, origin, directions)
        assert hits.normal is not None
        depth, normals = np.minimum(hits.depth, _VOID_M).astype(np.float32), hits.normal.astype(np.float32)
        points = cv2.multiply(directions.astype(np.float32), cv2.merge([depth] * 3))
        points = cv2.transform(points, np.c_[np.eye(3), origin])
        sight = cv2.transform(sensor.sight, turn)
        diffuse, glare = self._lighting.shade(self._shadow_map(data), hits.geom, points, normals, sight)
        radiance: Array = cv2.multiply(self._albedo(data, hits.geom, points), cv2.merge([diffuse] * 3))
        radiance += cv2.merge([glare] * 3)
        unmatchable = glare > _GLARE
        if (self.model.geom_group == Layer.GLASS).any():
            unmatchable |= self._glaze(radiance, depth, data, origin, directions, sight)
        rgb = sensor.expose(cv2.multiply(radiance, cv2.merge([sensor.vignette] * 3)))
        return Exposure(sensor, rgb, sensor.stereo.match(depth, unmatchable) if sensor.stereo else None)

    def glance(self, name: str, data: mujoco.MjData, pose: Array, rng: np.random.Generator) -> Frame:
        """Depth alone, and small. It passes through glass."""
        sensor = self._thinned[name]
        depth = self._cast(data, pose[:3, 3], cv2.transform(sensor.rays, pose[:3, :3])).depth
        counts = np.rint(sensor.stereo.frame(sensor.stereo.match(depth), rng) / sensors.DEPTH_UNIT)
        return Frame(**dict(sensor.lens), depth=counts.astype(np.uint16), depth_unit=sensors.DEPTH_UNIT)

    def _cast(self, data: mujoco.MjData, origin: Array, directions: Array) -> rays.Hits:
        """The room stands clear of all but endless planes, so only rays that meet nothing else can see it."""
        hits = rays.cast(self.model, data, origin, directions, True, (Layer.OPAQUE,))
        onward = self._endless.take(hits.geom)
        room = rays.cast(self.model, data, origin, directions[onward], True, (Layer.ROOM,))
        assert hits.normal is not None and room.normal is not None
        nearer = room.depth < hits.depth[onward]
        onward[onward] = nearer
        for whole, part in ((hits.depth, room.depth), (hits.geom, room.geom), (hits.normal, room.normal)):
            whole[onward] = part[nearer]
        return hits

    def _shadow_map(self, data: mujoco.MjData) -> Array:
        state = data.qpos.tobytes()
        if self._shadows is None or self._shadows[0] != state:
            self._shadows = state, self._lighting.shadow_map(data)
        return self._shadows[1]

    def _albedo(self, data: mujoco.MjData, geoms: Array, points: Array) -> Array:
        """(H, W, 3), a geom at a time."""
        model, flat = self.model, geoms.ravel()
        order = np.argsort(flat.astype(np.int16) if model.ngeom < 2**14 else flat, kind="stable")
        ordered, colours = flat.take(order), points.reshape(-1, 3).take(order, 0)
        starts = np.r_[0, np.flatnonzero(np.diff(ordered)) + 1, len(order)].tolist()
        for start, end in itertools.pairwise(starts):
            if 0 <= (geom := int(ordered[start])) < model.ngeom:
                axes = data.geom_xmat[geom].reshape(3, 3)
                local = cv2.transform(colours[None, start:end], np.c_[axes.T, -data.geom_xpos[geom] @ axes])
                colours[start:end] = self._textures.albedo(geom, local[0])
            elif geom >= 0:
                colours[start:end] = self._textures.cloth_albedo(data, geom - model.ngeom, colours[start:end])
            else:
                colours[start:end] = VOID
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        return colours.take(places, 0).reshape(points.shape)

    def _glaze(
        self,
        radiance: Array,
        depth: Array,
        data: mujoco.MjData,
        origin: Array,
        directions: Array,
        sight: Array,
    ) -> Array:
        """Tint `radiance` where glass is in front, and flag where that spoils the match.

        Seen squarely, glass lets stereo measure what is behind it. At a slant it bends and mirrors the rays.
        """
        glass = rays.cast(self.model, data, origin, directions, True, (Layer.GLASS,))
        assert glass.normal is not None
        front = glass.depth < depth
        tint = rays.geom_rgba(self.model)[glass.geom[front]]
        slant = 1 - np.abs(np.einsum("ij,ij->i", glass.normal[front], sight[front]))
        opacity = (tint[:, 3] + (1 - tint[:, 3]) * 0.5 * slant**3)[:, None]
        radiance[front] = (1 - opacity) * radiance[front] + opacity * 0.8 * tint[:, :3]
        front[front] = slant + tint[:, 3] > 0.6
        return front
