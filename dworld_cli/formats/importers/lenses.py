"""Lens distortion, under the names that OpenCV, ROS, RealSense, Kalibr and MATLAB give it."""

import re
from dataclasses import dataclass, field
from enum import Enum

import cv2
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.importers.camera_fields import Fields

LENS_SECTIONS = (
    "distortion_coefficients", "D", "dist_coeffs", "dist_coefs", "dist_coeff", "dist_coef", "distortion_coeffs",
    "distortion_parameters", "distortion", "dist", "coeffs", "coefficients", "kc", "lens", "lens_distortion",
)  # fmt: skip
"""Names of the list of coefficients, or of a section that holds them."""
_SINGLE = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6", "s1", "s2", "s3", "s4", "tau_x", "tau_y")
"""In OpenCV's order."""
_OTHER_MODELS = re.compile("theta|omni|equirect|sphere|fisheye|radial|brown|^(3|ds|e?ucm|mei|fov)$")


class LensModel(Enum):
    """With a pattern of its names."""

    NONE = "none|0"
    # librealsense projects with the same polynomial under all three of its names, numbered 1, 2 and 4.
    BROWN_CONRADY = "plumbbob|rational(polynomial)?|radtan|radialtangential|(inverse|modified)?brownconrady|(full)?opencv|[124]"
    KANNALA_BRANDT = "equidistant|equi|(opencv)?fisheye|kannalabrandt[48]?|kb4|5"


@dataclass(frozen=True, eq=False)
class Lens:
    coefficients: Array = field(default_factory=lambda: np.zeros(14))
    """In OpenCV's order; a fisheye's are the first four."""
    fisheye: bool = False

    @property
    def bends(self) -> bool:
        return self.fisheye or bool(self.coefficients.any())

    def sources(self, matrix: Array, size: tuple[int, int]) -> tuple[Array, Array]:
        """For `cv2.remap`: where the raw image has each pixel of a pinhole camera with `matrix`, less its skew."""
        square = matrix * [[1, 0, 1], [1, 1, 1], [1, 1, 1]]
        build = cv2.fisheye.initUndistortRectifyMap if self.fisheye else cv2.initUndistortRectifyMap
        x, y = build(
            square, self.coefficients[: 4 if self.fisheye else 14], np.eye(3), square, size, cv2.CV_32FC1
        )
        return (x + matrix[0, 1] * (y - matrix[1, 2]) / matrix[1, 1]).astype(np.float32), y


def read_lens(fields: Fields) -> Lens:
    name, model = _model(fields)
    fisheye = model == LensModel.KANNALA_BRANDT
    found = {own: fields.numbers(own, *range(15)) for own in fields.every(*LENS_SECTIONS)}
    if singles := fields.every(*_SINGLE):
        values = {own: fields.number(own) if fields.first(own) else 0.0 for own in _SINGLE}
        if model is None and values["k4"] and not fields.first("p1", "p2", "k5"):
            raise fields.error(
                "k4",
                "k1 to k4 alone may be a fisheye's; add distortion_model: equidistant or rational_polynomial",
            )
        radial = ("k1", "k2", "k3", "k4")
        order = (*radial, *(own for own in _SINGLE if own not in radial)) if fisheye else _SINGLE
        found[singles[0]] = np.array([values[own] for own in order])
    if own_radial := fields.first("radial_distortion"):
        k = np.pad(fields.numbers(own_radial, 2, 3), (0, 1))
        p = (
            fields.numbers(own_tangential, 2)
            if (own_tangential := fields.first("tangential_distortion"))
            else (0, 0)
        )
        found[own_radial] = np.r_[k[:2], p, k[2]]
    padded = [np.pad(numbers, (0, 14 - len(numbers))) for numbers in found.values()] or [np.zeros(14)]
    if not np.allclose(padded, padded[0]):
        raise fields.error(" and ".join(found), "give different lenses")
    if padded[0].any() and model == LensModel.NONE:
        raise fields.error(name, f"says that there is no distortion, but {next(iter(found))} is not zero")
    if fisheye and padded[0][4:].any():
        raise fields.error(next(iter(found)), f"a fisheye, as {name} says, has four coefficients")
    return Lens(padded[0], fisheye)


def _model(fields: Fields) -> tuple[str, LensModel | None]:
    """The field that names the lens's model, and that model."""
    found = [
        (name, LensModel.KANNALA_BRANDT)
        for name in fields.every("fisheye_model", "fisheye", "is_fisheye")
        if fields.take(name) in (1, "1")
    ]
    for name in fields.every("distortion_model", "distortion_type", "camera_model", "model"):
        text = str(fields.take(name))
        word = re.sub(r"^(rs2)?distortion", "", re.sub(r"[\W_]", "", text.casefold().partition(":")[0]))
        if word in ("", "pinhole"):
            continue
        if model := next((model for model in LensModel if re.fullmatch(model.value, word)), None):
            found.append((name, model))
        # `model` may as well name the product, such as D435.
        elif "dist" in name.casefold() or _OTHER_MODELS.search(word):
            raise fields.error(
                name, f"{text!r} is none of plumb_bob, rational_polynomial, brown_conrady and equidistant"
            )
    if len({model for _, model in found}) > 1:
        raise fields.error(" and ".join(name for name, _ in found), "name different lenses")
    return found[0] if found else ("", None)
