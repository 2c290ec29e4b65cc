"""Things whose level top has holes through which the table shows: a nut, a bin's walls, a pot's handles.

The top's outline is cut into boxes. Each reaches down to the table, unless the views show air under it.
"""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot.geometry import rotation
from dworld_cli.toolkit.perception.fitting.hypothesis import Hypothesis, Subject
from dworld_cli.toolkit.perception.geometry import lattice as lattices
from dworld_cli.toolkit.perception.geometry.lattice import EMPTY, Cells, Lattice
from dworld_cli.toolkit.perception.geometry.solids import Part, Site, Solid, yawed
from dworld_cli.toolkit.perception.geometry.surface_samples import distance
from dworld_cli.toolkit.perception.mapping.point_cloud import PointCloud
from dworld_cli.toolkit.perception.mapping.range_image import RangeImage

PRICE = -0.05
NARROWEST_HOLE, THINNEST_BAR, WIDEST_BAR = 0.015, 0.008, 0.03
WIDEST_LOOP = 0.12
"""[m] across the hole of a handle, which is made for a hand."""
WIDEST_SCATTER = 0.008
BARE = 0.0025
"""A hole's floor that is lower than this [m] is the table, seen by a camera that is mounted a little off."""
MOST_MISFIT, MOST_CELLS = 0.2, 400
FLAT = 0.04
"""The tallest ring [m]."""
_ASIDE = 0.003 * np.array([(1, 1, 0), (1, -1, 0), (-1, 1, 0), (-1, -1, 0)])


def propose(subject: Subject) -> Iterator[Hypothesis]:
    if fitted := _pierced(subject.level, subject.around, subject.images, subject.table):
        kind, solid, outline = fitted
        yield Hypothesis(kind, solid, subject.evidence, solid.rgb, PRICE, outline)


def _pierced(
    face: PointCloud, around: PointCloud, images: Sequence[RangeImage], table: float
) -> tuple[str, Solid, float] | None:
    """The kind of shape under a level face, the solid, and the share of its top that the views bear out."""
    if len(face) < 60 or np.ptp(face.points[:, :2], axis=0).min() < 2 * NARROWEST_HOLE:
        return None
    flat = face[face.up > 0.9]
    height = float(np.median(flat.z) if len(flat) > 20 else np.percentile(face.z, 75))
    if not _table_shows_within(face, images, table):
        return None
    level = around[np.abs(around.z - height) < around.slack]
    lattice = lattices.lattice_at(face.points[:, :2], level.points[:, :2], height, images)
    if lattice is None or lattice.misfit > MOST_MISFIT or lattice.full.size > MOST_CELLS:
        return None
    frame = Solid("object", (), (0, 0, table), yawed(lattice.yaw), face.colour())
    seen = frame.local(np.concatenate([s.view.points(2).reshape(-1, 3) for s in images]))
    openings = [
        (hole, _floor(lattice.bounds(hole), seen, height - table)) for hole in lattices.holes(lattice)
    ]
    openings = [each for each in openings if np.ptp(lattice.bounds(each[0]), axis=0).min() > NARROWEST_HOLE]
    if not any(floor is not None and floor < BARE for _, floor in openings):
        return None
    return _built(frame, lattice, openings, height - table, around, images)


def _table_shows_within(face: PointCloud, images: Sequence[RangeImage], table: float) -> bool:
    """A quick test, which most things fail: between the face's points, some view reaches the table."""
    rng = np.random.default_rng(0)
    between = face.points[rng.integers(len(face), size=(300, 3))].mean(1)
    between[:, 2] = table
    return bool(
        np.mean([lattices.probed(between, [image]) == lattices.FULL for image in images], 1).max(initial=0)
        > 0.02
    )


def _floor(bounds: Array, seen: Array, height: float) -> float | None:
    """How high the floor of a hole is above the table; None if no view shows it."""
    inside = ((seen[:, :2] > bounds[0] + 0.005) & (seen[:, :2] < bounds[1] - 0.005)).all(1)
    heights = seen[inside & (seen[:, 2] < height - 0.005), 2]
    return float(np.percentile(heights, 40)) if len(heights) > 8 else None


def _over_air(frame: Solid, lattice: Lattice, height: float, images: Sequence[RangeImage]) -> Array:
    """The cells under which some view sees."""
    middles, levels = lattice.middles[lattice.full], np.linspace(0.05, 0.8, 12) * height
    columns = np.c_[middles.repeat(len(levels), 0), np.tile(levels, len(middles))]
    points = columns @ rotation(frame.quat).T + frame.pos
    # A thin wall's middle is only millimetres from the air beside it, so the surfaces' own margins count.
    air = np.any([image.clearance(points) > 0.015 for image in images], axis=0)
    air |= np.all([lattices.probed(points + shift, images) == EMPTY for shift in _ASIDE], axis=0)
    over = np.zeros_like(lattice.full)
    over[lattice.full] = (air.reshape(len(middles), -1).mean(1) > 0.15) & (height > FLAT)
    return over


def _handles(lattice: Lattice, over_air: Array, holes: Sequence[Cells]) -> tuple[Array, list[Cells]]:
    """The cells that hang, and the holes that they surround.

    Depth makes a wall too thick, so there is air under the edge of any wall. A handle has it under most of a loop.
    """
    hanging, loops = np.zeros_like(over_air), list[Cells]()
    for hole in holes:
        low, high = lattice.bounds(hole)
        rim = lattice.full & (
            (lattice.middles > low - WIDEST_BAR) & (lattice.middles < high + WIDEST_BAR)
        ).all(2)
        if min(high - low) < WIDEST_LOOP and np.average(over_air[rim], weights=lattice.areas[rim]) > 1 / 3:
            hanging, loops = hanging | (rim & over_air), [*loops, hole]
    if not loops:
        return hanging, loops
    # A cell whose underside no view shows hangs too, unless it is joined to the main walls.
    labels = cv2.connectedComponents((lattice.full & ~hanging).astype(np.uint8), connectivity=4)[1]
    main = 1 + np.bincount(labels.ravel(), lattice.areas.ravel(), minlength=2)[1:].argmax()
    return lattice.full & (labels != main), loops


def _built(
    frame: Solid,
    lattice: Lattice,
    openings: Sequence[tuple[Cells, float | None]],
    height: float,
    around: PointCloud,
    images: Sequence[RangeImage],
) -> tuple[str, Solid, float] | None:
    hanging, loops = _handles(
        lattice, _over_air(frame, lattice, height, images), [hole for hole, _ in openings]
    )
    standing, local = lattice.full & ~hanging, frame.local(around.points)
    if not standing.any():
        return None
    middle = np.r_[[(lines[0] + lines[-1]) / 2 for lines in lattice.lines], 0]

    def over(cells: Cells, margin: float) -> Array:
        low, high = lattice.bounds(cells)
        return ((local[:, :2] > low - margin) & (local[:, :2] < high + margin)).all(1)

    def box(cells: Cells, bottom: float, top: float) -> tuple[Array, Array]:
        corners = np.c_[lattice.bounds(cells), [bottom, top]]
        return np.ptp(corners, axis=0) / 2, corners.mean(0) - middle

    def part(cells: Cells, bottom: float, top: float, name: str) -> Part:
        own = around[over(cells, 0) & (np.abs(local[:, 2] - top) < 0.004)]
        return Part("box", *box(cells, bottom, top), name=name, rgb=own.colour() if len(own) > 8 else None)

    walls, bars = lattices.rectangles(standing, lattice), lattices.rectangles(hanging, lattice)
    parts = [part(cells, 0, height, f"wall{i}") for i, cells in enumerate(walls)]
    if bars:
        sides = np.any([over(c, 0.003) for c in bars], 0) & ~np.any([over(c, 0.006) for c in walls], 0)
        lowest = np.percentile(np.r_[local[sides & (local[:, 2] > height / 2), 2], height], 1)
        parts += [
            part(c, min(lowest, height - THINNEST_BAR), height, f"handle{i}") for i, c in enumerate(bars)
        ]
    sites: list[Site] = []
    for cells, floor in (opening for opening in openings if opening[0] not in loops):
        number = str(len(sites) + 1) if sites else ""
        if floor and floor >= BARE:
            parts.append(part(cells, 0, floor, f"floor{number}"))
        sites.append(Site(f"cavity{number}", "cavity", "box", *box(cells, max(floor or 0, 0), height)))
    shape = "handled" if bars else "ring" if height < FLAT else "walls"
    pos = frame.pos + rotation(frame.quat) @ middle
    solid = frame.replace(parts=tuple(parts), sites=tuple(sites), pos=pos)
    if shape == "walls":
        solid = solid.replace(roughness=_scatter(solid, around))
    return shape, solid, 1 - lattice.misfit


def _scatter(solid: Solid, around: PointCloud) -> float:
    """How far past their noise the views put its walls. Cameras that are a little askew disagree on a large thing."""
    beyond = distance(solid, around.points) - around.slack
    near = beyond[beyond < 2 * WIDEST_SCATTER]
    return float(np.clip(np.percentile(near, 99), 0, WIDEST_SCATTER)) if len(near) else 0.0
