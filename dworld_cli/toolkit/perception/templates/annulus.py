"""A flat ring around a round hole through which the table shows, such as a washer, with a lug if it has one."""

from collections.abc import Iterator

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.toolkit.perception.fitting.hypothesis import WHOLE, Hypothesis, Subject
from dworld_cli.toolkit.perception.geometry import lattice
from dworld_cli.toolkit.perception.geometry.solids import Part, Site, Solid, yawed
from dworld_cli.toolkit.perception.geometry.upright import circle, ring, span
from dworld_cli.toolkit.perception.mapping.point_cloud import SPACING
from dworld_cli.toolkit.perception.templates.pierced import FLAT, NARROWEST_HOLE, THINNEST_BAR

SECTORS = 16
ROUND = 1.2
"""The most by which a hole's radius may vary, as a ratio. An octagon's does by 1.08, and a square's by 1.41."""


def propose(subject: Subject) -> Iterator[Hypothesis]:
    face = subject.level[subject.level.up > 0.8]
    if len(face) < 10 * SECTORS or (height := float(np.median(face.z)) - subject.table) > FLAT:
        return
    if (found := _hole(face.points[:, :2].astype(float))) is None:
        return
    centre, inner, outer = found
    floor = np.r_[centre, subject.table] + 0.5 * inner * ring(12)
    if np.mean(lattice.probed(floor, subject.images) == lattice.FULL) < 0.5 or outer - inner < THINNEST_BAR:
        return
    parts = [
        _bar((inner, outer), outer * np.tan(np.pi / SECTORS) * np.array([-1, 1]), angle, height, f"wall{i}")
        for i, angle in enumerate(np.linspace(0, 2 * np.pi, SECTORS, endpoint=False))
    ]
    spokes = face.points[:, :2] - centre
    if len(lug := spokes[np.linalg.norm(spokes, axis=1) > outer + THINNEST_BAR]) > 15:
        angle = float(np.arctan2(*lug.mean(0)[::-1]))
        along, across = span(lug @ [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]], 1).T
        parts.append(_bar(((inner + outer) / 2, along[1]), across, angle, height, "lug"))
    cavity = Site("cavity", "cavity", "cylinder", (inner, height / 2), (0, 0, height / 2))
    solid = Solid("object", tuple(parts), (*centre, subject.table), rgb=face.colour(), sites=(cavity,))
    yield Hypothesis("ring", solid, subject.evidence, solid.rgb, WHOLE)


def _hole(flat: Array) -> tuple[Array, float, float] | None:
    """The centre, and the inner and outer radius, if (N, 2) points lie all around an empty disc."""
    centre = np.median(flat, axis=0)
    for _ in range(5):
        spokes = flat - centre
        sectors = (np.arctan2(*spokes.T) / (2 * np.pi) % 1 * SECTORS).astype(int) % SECTORS
        if len(np.unique(sectors)) < SECTORS:
            return None
        reach = np.linalg.norm(spokes, axis=1)
        nearest = [np.flatnonzero(own := sectors == i)[reach[own].argmin()] for i in range(SECTORS)]
        centre, inner = circle(flat[nearest])
    # Along thin rays, since a wide sector would pass a square's corner by.
    rays = ring(4 * SECTORS)[:, :2]
    on = (np.abs(spokes @ (rays[:, ::-1] * (1, -1)).T) < SPACING) & (spokes @ rays.T > 0)
    least, most = np.percentile(np.where(on, reach[:, None], 1).min(0), (10, 90))
    if 2 * inner < NARROWEST_HOLE or most > ROUND * least:
        return None
    return centre, float(inner), float(np.median([reach[sectors == i].max() for i in range(SECTORS)]))


def _bar(along: tuple[float, float], across: Array, angle: float, height: float, name: str) -> Part:
    """A box that lies between two radii at a bearing."""
    (x, y), cos, sin = (np.mean(along), np.mean(across)), np.cos(angle), np.sin(angle)
    size = np.ptp(along) / 2, np.ptp(across) / 2, height / 2
    return Part("box", size, (x * cos - y * sin, x * sin + y * cos, height / 2), yawed(angle), name)
