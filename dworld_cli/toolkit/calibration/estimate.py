"""What a calibration finds: each camera's mount and depth correction, and each joint's sign and zero."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.robot import Calibration, DepthCorrection, Encoder
from dworld_cli.robot import geometry
from dworld_cli.robot.model import Robot


@dataclass(frozen=True, eq=False)
class HandEyeEstimate:
    mounts: dict[str, Array]
    """(4, 4) for each depth camera, on its body."""
    signs: Array
    offsets: Array
    depths: dict[str, DepthCorrection] = field(default_factory=dict)

    def joints(self, raw: Array) -> Array:
        return raw * self.signs + self.offsets

    def raw(self, joints: Array) -> Array:
        return (joints - self.offsets) * self.signs

    def depth(self, camera: str) -> DepthCorrection:
        return self.depths.get(camera) or DepthCorrection()

    def corrected(self, camera: str, points: Array) -> Array:
        """(N, 3) points in a camera's frame as it read them -> where they are."""
        return points * (self.depth(camera).of(points[:, 2:]) / points[:, 2:])

    def reversed(self, columns: Sequence[int]) -> Self:
        flipped = np.isin(np.arange(len(self.signs)), columns)
        return replace(
            self, signs=np.where(flipped, -self.signs, self.signs), offsets=self.offsets * ~flipped
        )

    def calibration(self, joints: Sequence[str]) -> Calibration:
        encoders = zip(joints, self.signs, self.offsets, strict=True)
        return Calibration(
            cameras={name: geometry.as_pose(mount) for name, mount in self.mounts.items()},
            depths={
                name: DepthCorrection(scale=round(depth.scale, 5), offset_m=round(depth.offset_m, 5) + 0.0)
                for name, depth in self.depths.items()
            },
            joints={
                name: Encoder(sign=1 if s > 0 else -1, offset=round(o, 5) + 0.0) for name, s, o in encoders
            },
        )

    def applied(self, robot: Robot, simulated: str) -> Robot:
        """A camera that this estimate lacks keeps what `robot` has for it."""
        found, kept = self.calibration(robot.joints), robot.file.calibration
        depths = {
            name: depth for name, depth in kept.depths.items() if name not in self.mounts
        } | found.depths
        calibration = found.replace(cameras=kept.cameras | found.cameras, depths=depths, simulated=simulated)
        return Robot(robot.file.replace(calibration=calibration))
