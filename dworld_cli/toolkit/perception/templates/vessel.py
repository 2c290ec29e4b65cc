"""An open container, round or rectangular, around a hollow that segmentation found."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.toolkit.perception.fitting import sizing
from dworld_cli.toolkit.perception.fitting.hypothesis import Hypothesis, Subject
from dworld_cli.toolkit.perception.fitting.refinement import STANDING, refine
from dworld_cli.toolkit.perception.geometry.solids import Solid
from dworld_cli.toolkit.perception.geometry.surface_samples import CREASE, sample_surface
from dworld_cli.toolkit.perception.geometry.vessel import WALL, Vessel

PRICE = -0.15
"""Segmentation has checked its rim and its hollow, and its inside may hold other things."""


def propose(subject: Subject) -> Iterator[Hypothesis]:
    evidence = subject.evidence
    for vessel in [patch.vessel for patch in evidence.segment.patches if patch.vessel][:2]:
        kind, rgb = "container" if vessel.yaw is None else "tray", evidence.cloud.colour()
        base = _base(vessel, subject)
        yield Hypothesis(kind, solid := vessel.solid(base).replace(rgb=rgb), evidence, rgb, PRICE)
        if vessel.axes is None:
            yield _refined(Hypothesis(kind, solid, evidence, rgb, PRICE), vessel, base)


def _base(vessel: Vessel, subject: Subject) -> float:
    points = subject.evidence.points if vessel.axes is None else subject.evidence.points @ vessel.axes
    lowest = min(float(np.percentile(points[:, 2], 1)), vessel.floor - WALL)
    if vessel.axes is not None:
        return lowest
    # It stands on the table unless something shows under its wall.
    around = subject.around
    under = (around.z < lowest - around.slack) & (vessel.outside(around.points) < 4 * WALL)
    under &= (around.up > 0.85) & (around.z > subject.table + 0.012)
    if subject.alone or under.sum() < 15:
        return subject.table
    return float(np.percentile(around.z[under], 80))


def _refined(start: Hypothesis, vessel: Vessel, base: float) -> Hypothesis:
    """With its rim, and how much narrower it is lower down, where the images have them."""
    assert isinstance(start.shape, Solid)

    def changed(by: Array) -> Solid:
        if vessel.yaw is not None:
            profile = vessel.profile + by[:2] / 2
        else:
            profile = vessel.profile + np.array([0, by[1] / (vessel.rim - base), by[0]])
        return replace(vessel, profile=profile, rim=vessel.rim + by[2]).solid(base, like=vessel)

    # Below the rim, the creases between staves are the twin's own and not the bowl's.
    every = sample_surface(start.shape.parts)
    real = (every.kind != CREASE) | (every.on(start.shape.parts)[:, 2] > 0.85 * (vessel.rim - base))
    images, round_ = start.evidence.images, vessel.yaw is None
    fit = refine(
        start.shape,
        images,
        lambda by: changed(by - 1).parts,
        np.ones(3),
        STANDING[: 3 - round_],
        samples=every[real] if round_ else every,
    )
    solid = changed(fit.sizes - 1).replace(pos=fit.solid.pos, quat=fit.solid.quat, rgb=start.rgb)
    noise, error = (
        min(image.noise_at(np.asarray(solid.pos)) for image in images),
        float(fit.errors[[0, 2]].max()),
    )
    dimensions = [d if d.name == "floor" else sizing.ranged(d, error, noise) for d in solid.dimensions]
    return replace(start, shape=solid.replace(dimensions=tuple(dimensions)), outline=fit.outline)
