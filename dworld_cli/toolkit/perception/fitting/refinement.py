"""Projective ICP with edge-based refinement: a shape's faces against depth, its edges against the image.

Depth at arm's length is off by millimetres over whole patches and is missing at outlines, while an edge in
the image is good to a fraction of a pixel. Each view also gets a small offset of its own, so that the error
between two cameras' poses does not become the thickness of a slice.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dworld_cli.checks.residuals.colour_similarity import DEEP_SHADOW, alike_any
from dworld_cli.formats.arrays import Array
from dworld_cli.robot.geometry import quaternion, rotation, turn_about
from dworld_cli.toolkit.perception.geometry.solids import Part, Solid, Vector
from dworld_cli.toolkit.perception.geometry.surface_samples import (
    CONTOUR,
    CREASE,
    FACE,
    SurfaceSamples,
    sample_surface,
)
from dworld_cli.toolkit.perception.mapping.range_image import RangeImage

STANDING, FREE = np.eye(6)[[0, 1, 5]], np.eye(6)
"""The motions that a fit may use: rows of a translation and a rotation vector, in the world."""
PRIOR_M, PRIOR_RAD = 0.01, 0.2
REACHES = (0.006, 0.004, 0.003, 0.002, 0.002)
"""How far from the shape each round looks for its edges [m]."""
PATCH_PIXELS = 24
"""Depth errors go together over about this distance."""
EDGE_PIXELS = 1.5
"""Standard deviation of one edge sample, large because the samples along an edge err together."""
CONTRAST = 0.035
TOO_NEAR = 0.13


@dataclass(frozen=True, eq=False)
class Refinement:
    solid: Solid
    sizes: Array
    errors: Array
    """Standard deviation of each size [m]; near PRIOR_M for one that no view shows."""
    outline: float
    """The share of its edges in sight that the images have within a pixel."""


@dataclass(frozen=True)
class _PointToPlane:
    """Point-to-plane residuals: each of `samples` is `gaps` [m] short of its plane along `normals`."""

    samples: Array
    normals: Array
    gaps: Array
    weights: Array


def _dot(first: Array, second: Array) -> Array:
    return np.einsum("...i,...i", first, second)


def _cross(a: Array, b: Array) -> Array:
    """Of (N, 3) vectors. For so few, numpy's own takes several times as long."""
    return np.asarray(a[:, [1, 2, 0]] * b[:, [2, 0, 1]] - a[:, [2, 0, 1]] * b[:, [1, 2, 0]])


def _unit(vectors: Array) -> Array:
    return vectors / (np.sqrt(_dot(vectors, vectors))[..., None] + 1e-12)


def _on_depth(
    image: RangeImage, faces: Array, points: Array, normals: Array, rgb: Array, reach: float
) -> _PointToPlane:
    pixel, depths = image.cells(points)
    facing, noise = _dot(_unit(image.origin - points), normals), image.noise(depths)
    with np.errstate(invalid="ignore"):
        near = np.abs(image.depth[pixel] - depths) * np.maximum(facing, 0.4) < reach + 2.5 * noise
    used = np.flatnonzero(faces & near & (facing > 0.2))
    pixel = pixel[0][used], pixel[1][used]
    gaps = _dot(image.points[pixel] - points[used], normals[used])
    cells = PATCH_PIXELS // image.stride
    patches = len(np.unique(pixel[0] // cells * 4096 + pixel[1] // cells))
    sigma = noise[used] * np.maximum(facing[used], 0.5)
    weights = np.where(image.may_show(pixel, rgb[used]), 1, 0.05) * patches / max(len(used), 1) / sigma**2
    return _PointToPlane(
        used, normals[used], gaps, weights / (1 + (gaps / (2 * sigma + reach / 2)) ** 2) ** 2
    )


def _on_edges(
    image: RangeImage, kind: Array, points: Array, normals: Array, rgb: Array, reach: float, grazing: bool
) -> _PointToPlane:
    """Samples whose edge was looked for and not found have no weight."""
    towards = _unit(image.origin - points)
    facing = _dot(normals, towards[:, None])
    pixel, depths = image.cells(points)
    pitch = np.minimum(depths, 9) / image.view.camera.fx
    shown = np.where(kind == CREASE, facing.max(1) > 0.15, (kind == CONTOUR) & (np.abs(facing[:, 0]) < 0.07))
    # A face seen side on puts its two edges on top of one another.
    shown &= (kind == CONTOUR) | (facing.min(1) > 0.15) | (facing.min(1) < 0)
    if grazing:
        shown |= (kind == CREASE) & (facing.max(1) > 0) & (facing.min(1) < -0.15)
    ahead = depths - image.front[pixel]
    shown &= ahead < 0.004 + reach + 2 * image.noise(np.minimum(depths, 9)) + 8 * pitch
    used = np.flatnonzero(shown & bool(image.view.image))
    if not len(used):
        return _PointToPlane(used, np.empty((0, 3)), np.empty(0), np.empty(0))
    towards, pitch, (first, second) = towards[used], pitch[used], normals[used].swapaxes(0, 1)
    along = _cross(first, np.where((kind[used] == CREASE)[:, None], second, towards))
    across = _unit(_cross(along, towards))
    across *= np.sign(_dot(across, first + second))[:, None]

    half = int(np.clip(reach / np.median(pitch), 2, 12)) + 3
    steps = np.arange(-half, half + 1)
    profile = image.colours(points[used, None] + steps[:, None] * (pitch[:, None] * across)[:, None])
    change = profile[:, 2:] - profile[:, :-2]
    slope = np.sqrt(_dot(change, change))
    before, here, after = slope[:, :-2], slope[:, 1:-1], slope[:, 2:]
    peaks = (here > CONTRAST) & (here >= before) & (here > after)
    (at, step), (inner, outer) = np.nonzero(peaks), np.zeros((2, *peaks.shape), bool)
    inner[peaks], outer[peaks] = alike_any(profile[at, step + np.array([[0], [4]])], rgb[used[at]])
    outline = (facing[used].min(1) < 0.1)[:, None]
    merit = np.minimum(here, 0.25) ** 0.5 * np.exp(-((steps[2:-2] / (half - 2)) ** 2))
    merit *= peaks
    merit *= np.where(inner, 1, 0.2) * np.where(outer == outline, 0.5, 1)
    rows, best = np.arange(len(used)), merit.argmax(1)
    before, here, after = before[rows, best], here[rows, best], after[rows, best]
    offsets = steps[2:-2][best] + (after - before) / (2 * np.maximum(2 * here - before - after, 1e-6))
    found = (merit[rows, best] > 0) * np.where(inner[rows, best], 1, 0.3)
    offsets = np.where(found > 0, offsets, 0)
    weights = found / (EDGE_PIXELS * pitch) ** 2 / (1 + (offsets / (0.6 * (half - 2))) ** 2) ** 2
    return _PointToPlane(used, across, offsets * pitch, weights)


def colours_of(solid: Solid, samples: SurfaceSamples) -> Array:
    """(N, K, 3) the colours that each sample may have."""
    tones = [[solid.rgb if part.rgb is None else part.rgb, *solid.palette] for part in solid.parts]
    return np.array(tones)[samples.part]


def refine(
    solid: Solid,
    images: Sequence[RangeImage],
    build: Callable[[Array], Sequence[Part]] | None = None,
    sizes: Sequence[float] | Array = (),
    motions: Array = STANDING,
    above: float = -np.inf,
    samples: SurfaceSamples | None = None,
    reaches: Sequence[float] = REACHES,
    grazing: bool = False,
) -> Refinement:
    """Move a solid, and change the `sizes` [m] from which `build` makes its parts, to fit the views.

    What lies lower than the height `above` is not compared. With `grazing`, the outline counts also along a
    face that is seen nearly side on, where it is easily mistaken for that face's other edge.
    """
    start = np.array(sizes, float)
    parts = build(start) if build else solid.parts
    solid, samples = solid.replace(parts=tuple(parts)), samples or sample_surface(parts)
    turn, pos = rotation(solid.quat), np.array(solid.pos, float)
    samples = samples[samples.on(parts) @ turn[2] + pos[2] > above]
    local, rgb, count = samples.on(parts), colours_of(solid, samples), len(start)
    basis = np.zeros((len(local), 3, count))
    for i in range(count):
        assert build
        basis[..., i] = (samples.on(build(start + 1e-4 * np.eye(count)[i])) - local) / 1e-4
    own = count + len(motions)
    spreads = [*[PRIOR_M] * count, *np.where(motions[:, 3:].any(1), PRIOR_RAD, 3 * PRIOR_M)]
    # Registration on the table leaves less doubt of a view's height.
    spreads += [image.pose_error_at(pos) * share for image in images for share in (1, 1, 0.5)]
    prior = np.array(spreads) ** -2.0
    total, hessian = np.zeros(len(prior)), np.diag(prior)
    sharp: list[bool] = []
    for reach in reaches:
        arms, normals = (local + basis @ total[:count]) @ turn.T, samples.normals @ turn.T
        hessian, gradient, sharp = np.diag(prior), -prior * total, []
        for i, image in enumerate(images):
            offset = slice(own + 3 * i, own + 3 * i + 3)
            points = pos + arms + total[offset]
            edges = _on_edges(image, samples.kind, points, normals, rgb, reach, grazing)
            sharp += list((edges.weights > 0) & (np.abs(edges.gaps) < _pitch(image, pos)))
            for terms in (_on_depth(image, samples.kind == FACE, points, normals[:, 0], rgb, reach), edges):
                rows = np.zeros((len(terms.samples), len(prior)))
                rows[:, :count] = np.einsum("ni,nik->nk", terms.normals @ turn, basis[terms.samples])
                rows[:, count:own] = (
                    np.hstack([terms.normals, _cross(arms[terms.samples], terms.normals)]) @ motions.T
                )
                rows[:, offset] = terms.normals
                hessian += rows.T @ (rows * terms.weights[:, None])
                gradient += rows.T @ (terms.weights * terms.gaps)
        step = np.linalg.solve(hessian, gradient)
        total, moved = total + step, step[count:own] @ motions
        pos, turn = pos + moved[:3], turn_about(moved[3:]) @ turn
    fitted = np.where(start > 0, np.maximum(start + total[:count], start / 3), start + total[:count])
    solid = solid.replace(parts=tuple(build(fitted) if build else parts), pos=pos, quat=quaternion(turn))
    errors = np.sqrt(np.diag(np.linalg.inv(hessian))[:count])
    return Refinement(solid, fitted, errors, float(np.mean(sharp)) if sharp else 0.0)


def _pitch(image: RangeImage, point: Array) -> float:
    return float(np.linalg.norm(point - image.origin) / image.view.camera.fx)


@dataclass(frozen=True)
class Agreement:
    """Areas of a shape's faces [m^2]."""

    shown: float
    """Measured at its depth and in its colour."""
    empty: float
    """Seen through."""
    miscoloured: float
    whole: float

    @property
    def against(self) -> float:
        """Another colour counts less, as it may be that of something that touches the shape."""
        return self.empty + self.miscoloured / 4

    @property
    def share(self) -> float:
        return self.shown / (self.shown + self.against + 1e-9)


def agreement(
    solid: Solid,
    images: Sequence[RangeImage],
    samples: SurfaceSamples | None = None,
    beside: Sequence[Vector] = (),
) -> Agreement:
    """What the views say of a solid where it stands. Each sample is judged by the least noisy that can.

    `beside` are the colours of things that touch it, which hide it and do not speak against it.
    """
    samples = samples or sample_surface(solid.parts)
    samples, turn = samples[samples.kind == FACE], rotation(solid.quat)
    points, normals = samples.on(solid.parts) @ turn.T + solid.pos, samples.normals[:, 0] @ turn.T
    rgb, verdicts = colours_of(solid, samples), np.zeros(len(points), int)
    for image in sorted(images, key=lambda image: -image.noise_at(points.mean(0))):
        pixel, depths = image.cells(points)
        facing = _dot(_unit(image.origin - points), normals)
        slack = (0.002 + solid.roughness) / np.maximum(facing, 0.3) + 2.5 * image.noise(np.minimum(depths, 9))
        there = (np.abs(image.depth[pixel] - depths) < slack) & (facing > 0.25)
        same = image.may_show(pixel, rgb)
        # What is in the fingers is too near for stereo. If it were elsewhere, there would be a reading.
        blind = np.isnan(image.depth[pixel]) & ~image.masked[pixel] & (depths < TOO_NEAR) & (facing > 0.25)
        verdicts[(there | (blind & bool(image.view.image))) & same] = 1
        verdicts[(image.nearest[pixel] > depths + slack) & (facing > 0.1)] = 2
        expected = same | image.may_show(pixel, np.array(beside).reshape(-1, 3))
        expected |= image.may_show(pixel, DEEP_SHADOW * rgb)
        verdicts[there & ~expected & (verdicts == 0)] = 3
    _, shown, empty, miscoloured = np.bincount(verdicts, minlength=4) * samples.spacing**2
    return Agreement(shown, empty, miscoloured, len(points) * samples.spacing**2)
