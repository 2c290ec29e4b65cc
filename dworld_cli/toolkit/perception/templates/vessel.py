"""An open container, round or rectangular: around a hollow that segmentation found, or under a ring."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dworld_cli.checks.residuals.colour_similarity import alike_or_shaded
from dworld_cli.formats.arrays import Array
from dworld_cli.robot.geometry import rotation
from dworld_cli.toolkit.perception.fitting import sizing
from dworld_cli.toolkit.perception.fitting.hypothesis import WHOLE, Hypothesis, Subject
from dworld_cli.toolkit.perception.fitting.refinement import STANDING, refine
from dworld_cli.toolkit.perception.geometry.solids import Solid, yawed
from dworld_cli.toolkit.perception.geometry.surface_samples import CREASE, sample_surface
from dworld_cli.toolkit.perception.geometry.upright import circle, directions, footprint, span, top_of
from dworld_cli.toolkit.perception.geometry.vessel import WALL, Vessel, recess
from dworld_cli.toolkit.perception.mapping.point_cloud import PointCloud, joined_to
from dworld_cli.toolkit.perception.segmentation.vessels import revolved

PRICES = {"container": -0.15, "tray": -0.08}
"""Its rim and its hollow have been checked, and its inside may hold other things."""


def propose(subject: Subject) -> Iterator[Hypothesis]:
    evidence = subject.evidence
    found = [patch.vessel for patch in evidence.segment.patches if patch.vessel][:2]
    if basket := _basket(subject):
        yield Hypothesis("tray", basket, evidence, basket.rgb, WHOLE + PRICES["container"])
    if not found and (nest := _nest(subject)):
        rgb = evidence.cloud.colour()
        yield Hypothesis(
            "container",
            nest.solid(subject.table).replace(rgb=rgb),
            evidence,
            rgb,
            WHOLE + PRICES["container"],
        )
    for vessel in found or _under_ring(subject):
        kind, rgb = "container" if vessel.yaw is None else "tray", evidence.cloud.colour()
        base = _base(vessel, subject)
        yield Hypothesis(kind, solid := vessel.solid(base).replace(rgb=rgb), evidence, rgb, PRICES[kind])
        if vessel.axes is None and evidence.edges_count:
            yield _refined(Hypothesis(kind, solid, evidence, rgb, PRICES[kind]), vessel, base)


def _basket(subject: Subject) -> Solid | None:
    """A deep rectangular one whose walls are thick, uneven or leaning."""
    around, top = subject.around, top_of(subject.top.points)
    band = around[np.abs(around.z - top) < 0.2 * (height := top - subject.table)]
    if height < 0.04 or len(band) < 200 or len(rim := band[joined_to(subject.top, band, 0.01)]) < 200:
        return None
    centre, size, yaw = footprint(rim.points)
    axes = rotation(yawed(yaw))[:2, :2]
    flat = (rim.points[:, :2] - centre) @ axes
    thickest = np.percentile((size / 2 - np.abs(flat)).min(1), 85)
    cornered = np.mean(np.linalg.norm(flat / (size / 2), axis=1) > 1.1) > 0.05
    if not (thickest < 0.16 * size[1] > 0.012 and cornered and _sectors(flat) > 13):
        return None
    if not _open(subject, np.r_[centre, top - 0.01], size[1] / 2):
        return None
    flat = (around.points[:, :2] - centre) @ axes
    insets, rows = size / 2 - np.abs(flat), np.arange(len(flat))
    outward = ((around.normals[:, :2] @ axes) * np.sign(flat))[rows, insets.argmin(1)]
    inset, rise = insets.min(1), around.z - (top + subject.table) / 2
    wall = (inset > -WALL) & (inset < thickest + 0.15 * (top - around.z)) & (np.abs(outward) > 0.6)
    if min(np.sum(wall & (outward > 0)), np.sum(wall & (outward < 0))) < 50:
        return None
    terms = np.c_[outward > 0, outward < 0, -rise][wall]
    outer, inner, taper = fit = np.linalg.lstsq(terms, inset[wall])[0]
    roughness = float(np.percentile(np.abs(terms @ fit - inset[wall]), 97)) - 2 * around[wall].sigma
    if max(inner - outer - WALL, abs(taper) * height, 2 * roughness) < WALL:
        return None
    floor = _floor(around[around.z < top - height / 2], centre, 1.3 * size[1] / 2)
    deepest = floor or float(np.percentile(around.z[wall & (outward < 0)], 1))
    vessel = Vessel(centre, deepest, top, size / 2 - inner, yaw, bool(floor))
    thick = replace(vessel, wall=max(inner - outer, WALL), taper=max(taper, 0))
    # The foot of its wall is lost in the table's noise, or curves in under it.
    base = (
        subject.table
        if (lowest := around.z[wall].min()) < subject.table + 0.03
        else min(lowest, deepest - WALL)
    )
    return thick.solid(base).replace(rgb=around[wall].colour(), roughness=max(roughness, 0))


def _nest(subject: Subject) -> Vessel | None:
    """An arc of upright wall around the foot of another vessel, which hides its mouth and the rest of it."""
    cloud, around = subject.evidence.cloud, subject.around
    if cloud.z.min() > subject.table + 0.012:
        return None
    rim = top_of(cloud.points)
    for load in (each.shape for each in subject.found if each.kind == "container"):
        assert isinstance(load, Solid)
        low, high = span(load.corners(), 0)
        under = ((around.points > low) & (around.points < high))[:, :2].all(1)
        wall = around[under & (around.z < low[2]) & (np.abs(around.up) < 0.5)]
        sunk = subject.table + WALL < low[2] < rim - WALL < high[2] - 2 * WALL
        if not sunk or len(wall) < 40:
            continue
        centre, radius = circle(wall.points[:, :2])
        spokes = cloud.points[:, :2] - centre
        on_arc = np.abs(np.linalg.norm(spokes, axis=1) - radius) < WALL + cloud.noise
        round_ = np.mean(on_arc & (np.vecdot(spokes, cloud.normals[:, :2]) > 0)) > 0.7
        centred = np.linalg.norm(load.pos[:2] - centre) < 0.6 * radius
        if round_ and centred and _sectors(wall.points[:, :2] - centre) > 5:
            mouth = max(np.percentile(np.linalg.norm(spokes, axis=1), 97), radius) - 0.7 * WALL
            profile = np.array([0, (mouth + WALL - radius) / (rim - wall.z.mean()), mouth])
            return Vessel(centre, subject.table + 0.003, rim, profile, None, True)
    return None


def _sectors(spokes: Array) -> int:
    """In how many sixteenths of a turn (N, 2) offsets lie."""
    return len(np.unique(np.arctan2(*spokes.T) * 8 // np.pi))


def _open(subject: Subject, middle: Array, radius: float) -> bool:
    """Whether the views see in through the middle of a mouth."""
    mouth = middle + directions(40) * [0.6 * radius, 0.6 * radius, 0]
    clear = [each.clearance(mouth) > 0.004 + 2 * each.noise_at(middle) for each in subject.evidence.images]
    return bool(np.any(clear, 0).mean() >= 0.4)


def _floor(cloud: PointCloud, centre: Array, radius: float) -> float | None:
    level = cloud.z[(np.linalg.norm(cloud.points[:, :2] - centre, axis=1) < 0.6 * radius) & (cloud.up > 0.85)]
    return float(np.percentile(level, 30)) if len(level) > 15 else None


def _under_ring(subject: Subject) -> list[Vessel]:
    """If the segment's highest points are part of a level circle or rectangle around an opening."""
    rim = subject.level
    if len(rim) < 40 or (top := top_of(rim.points)) < subject.table + 0.012:
        return []
    (centre, radius), (middle, size, yaw) = circle(rim.points[:, :2]), footprint(rim.points)
    off_circle = np.abs(np.linalg.norm(rim.points[:, :2] - centre, axis=1) - radius)
    inset = (size / 2 - np.abs((rim.points[:, :2] - middle) @ rotation(yawed(yaw))[:2, :2])).min(1)
    off_square = np.abs(inset - np.median(inset))
    if square := np.percentile(off_square, 85) < 0.8 * np.percentile(off_circle, 85):
        centre, radius = middle, size[1] / 2
    on_ring = (inset if square else off_circle) < 0.15 * radius + rim.slack
    ringed = on_ring.mean() > 0.85 and _sectors(rim.points[on_ring, :2] - centre) > 8 + 2 * square
    if not (
        0.02 < radius < 0.25
        and ringed
        and _open(subject, np.r_[centre, top + 2 * (0.01 - recess(radius))], radius)
    ):
        return []
    around = subject.around[alike_or_shaded(subject.around.rgb, rim.colour()) & (subject.around.z < top)]
    floor = (seen := _floor(around, centre, radius)) or subject.table + WALL
    if square:
        return [Vessel(centre, floor, top, size / 2 - WALL, yaw, bool(seen))]
    return _of_revolution(Vessel(centre, floor, top, np.array([0, 0, radius]), None, bool(seen)), around)


def _of_revolution(ring: Vessel, around: PointCloud) -> list[Vessel]:
    """With the profile that the points of its wall give, unless that has nothing to do with its rim."""
    centre, floor, top, radius = ring.centre, ring.floor, ring.rim, ring.profile[2]
    spokes = around.points[:, :2] - centre
    reach = np.linalg.norm(spokes, axis=1)
    outward = np.vecdot(spokes, around.normals[:, :2]) / (reach + 1e-9)
    if (wall := (reach < radius + 2 * WALL) & (np.abs(outward) > 0.2) & (around.z > floor)).sum() < 30:
        return []
    points = around.points[wall].astype(float)
    points[:, :2] -= (WALL * (outward > 0) / (reach + 1e-9))[wall, None] * spokes[wall]
    centre, profile = revolved(points, np.vander(points[:, 2] - top, 3), centre, np.ones(len(points)))
    vessel = replace(ring, centre=centre, profile=profile)
    return [vessel] if abs(vessel.radius(top) - radius) < 0.3 * radius else []


def _base(vessel: Vessel, subject: Subject) -> float:
    points = subject.evidence.points if vessel.axes is None else subject.evidence.points @ vessel.axes
    lowest = min(float(np.percentile(points[:, 2], 1)), vessel.floor - WALL)
    if vessel.axes is not None:
        # What shows far below its floor is what it leans on.
        return max(lowest, vessel.floor - 1.4 * WALL) if vessel.floor_seen else lowest
    # It stands on the table, or on what is known to be there, unless something shows under its wall.
    around = subject.around
    under = around[(around.z < lowest - around.slack) & (vessel.outside(around.points) < 4 * WALL)]
    tops = under.z[(under.up > 0.85) & (under.z > subject.table + 0.012)]
    if not subject.alone and len(tops) >= 15:
        return float(np.percentile(tops, 80))
    # It may hide all of its support's top, and then only its own floor tells how high that is.
    reach = np.linalg.norm(around.points[:, :2] - vessel.centre, axis=1)
    below = around[(around.z < vessel.floor - 1.5 * WALL) & (reach < vessel.profile[-1])]
    foreign = len(below) >= 30 and alike_or_shaded(below.rgb, subject.top.colour()).mean() < 0.5
    if foreign and vessel.floor_seen and vessel.floor > subject.table + 0.018:
        return vessel.floor - 1.4 * WALL
    carried = vessel.floor_seen and lowest > subject.table + 0.012 and not subject.alone
    return lowest if carried else subject.ground(vessel.centre, vessel.floor)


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
