"""A stereo camera's frames in motion: only the pixels that the server would pass on."""

from dataclasses import replace

import numpy as np

from dworld_cli.formats.observation import Intrinsics, pixel_rays
from dworld_cli.robot.wire.service import WIDEST_GLANCE
from dworld_cli.simulator.imaging.stereo import StereoCamera, StereoErrors


class ThinnedSensor:
    """It has the whole sensor's errors in metres. Its holes and false matches are larger, which is harsher."""

    def __init__(self, lens: Intrinsics, errors: StereoErrors, rng: np.random.Generator) -> None:
        stride = -(-lens.width // WIDEST_GLANCE)
        size = {name: -(-getattr(lens, name) // stride) for name in ("width", "height")}
        self.lens = lens.replace(
            **size, **{name: getattr(lens, name) / stride for name in ("fx", "fy", "cx", "cy")}
        )
        self.rays = pixel_rays(self.lens)
        scaled = {
            name: value / stride for name, value in vars(errors).items() if name.endswith(("_px", "_width"))
        }
        self.stereo = StereoCamera(replace(errors, **scaled), self.rays.shape[:2], self.lens.fx, rng)
