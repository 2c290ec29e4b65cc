"""Upright walls at right angles that divide a container, as in a desk organiser. Each has a height of its own."""

from collections.abc import Iterator
from itertools import pairwise, product

import cv2
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot.geometry import rotation
from dworld_cli.toolkit.perception.fitting.hypothesis import WHOLE, Hypothesis, Subject
from dworld_cli.toolkit.perception.geometry.solids import Part, Site, Solid, between, yawed
from dworld_cli.toolkit.perception.geometry.upright import span
from dworld_cli.toolkit.perception.geometry.vessel import WALL
from dworld_cli.toolkit.perception.mapping.point_cloud import PointCloud, joined_to

PRICE = WHOLE - 0.2
CELL = 0.004
SHORTEST, THICKEST, LOWEST = 0.044, 0.024, 0.025
"""Of a wall [m]. Points lower than the last may be of the floor."""
PANEL = 0.05
"""A wall whose top slopes is drawn in steps this long [m]."""
SQUARE = 0.7
"""The least mean resultant length of the walls' azimuths, modulo a right angle."""


def propose(subject: Subject) -> Iterator[Hypothesis]:
    own = subject.evidence.cloud
    if np.ptp(own.points[:, :2], axis=0).max() < 2 * SHORTEST or _yaw(own) is None:
        return
    cloud = subject.around[joined_to(own, subject.around, 2 * CELL)]
    if (yaw := _yaw(cloud)) is None:
        return
    frame = Solid("tray", (), (*cloud.points[:, :2].mean(0), subject.table), yawed(yaw), cloud.colour())
    points = frame.local(cloud.points)
    raised = points[points[:, 2] > LOWEST]
    lines = [_wall_lines(raised[:, [axis, 1 - axis]]) for axis in (0, 1)]
    if min(map(len, lines)) < 2 or max(map(len, lines)) < 3:
        return
    walls = {
        (axis, i, j): _wall(raised, axis, line, (before[1], after[0]), (before[0], after[1]))
        for axis in (0, 1)
        for (i, line), (j, (before, after)) in product(
            enumerate(lines[axis]), enumerate(pairwise(lines[1 - axis]))
        )
    }
    level = points[(cloud.up > 0.85) & (points[:, 2] < LOWEST), 2]
    floor = max(float(np.median(level)), WALL) if len(level) > 30 else WALL
    sites = [site for site in _cavities(lines, walls, floor) if _open(subject, frame, site)]
    if len(sites) > 1:
        base = between(
            [(lines[0][0][0], lines[1][0][0], 0), (lines[0][-1][1], lines[1][-1][1], floor)], "floor"
        )
        panels = [
            between(box, f"wall{i}") for i, box in enumerate(b for wall in walls.values() for b in wall)
        ]
        parts: tuple[Part, ...] = (base, *panels)
        yield Hypothesis(
            "walls", frame.replace(parts=parts, sites=tuple(sites)), subject.evidence, frame.rgb, PRICE
        )


def _yaw(cloud: PointCloud) -> float | None:
    """Of upright faces, if they are most of the points and meet at right angles."""
    if (steep := np.abs(cloud.up) < 0.3).mean() < 0.4:
        return None
    mean = np.exp(4j * np.arctan2(cloud.normals[steep, 1], cloud.normals[steep, 0])).mean()
    return float(np.angle(mean) / 4) if abs(mean) > SQUARE else None


def _wall_lines(flat: Array) -> list[Array]:
    """The two faces of each wall along the second coordinate of (N, 2) points; none if one is too thick."""
    if not len(flat):
        return []
    rows, columns = ((flat - flat.min(0)) // CELL).astype(int).T
    plan = np.zeros((rows.max() + 1, columns.max() + 1), np.uint8)
    plan[rows, columns] = 1
    plan = cv2.morphologyEx(plan, cv2.MORPH_CLOSE, np.ones((1, 3), np.uint8))
    long = cv2.erode(plan, np.ones((1, int(SHORTEST / CELL) | 1), np.uint8), borderValue=0)
    edges = np.flatnonzero(np.diff(np.r_[0, long.any(1), 0])).reshape(-1, 2)
    # The closing may have made up all that is left of a row.
    faces = (flat[(rows >= a) & (rows < b) & (long[rows, columns] > 0), 0] for a, b in edges)
    lines = [span(each, 5) for each in faces if len(each)]
    for i in reversed(range(1, len(lines))):
        # The two faces of a thick wall, or the top and foot of one that leans.
        if lines[i][1] - lines[i - 1][0] < THICKEST:
            lines[i - 1 : i + 1] = [np.array([lines[i - 1][0], lines[i][1]])]
    if any(np.ptp(line) > THICKEST for line in lines):
        return []
    # Where the crossing walls go on, an outer one may have gone unseen.
    first, last = span(flat[:, 0], 0.2)
    before = [np.full(2, first)] if lines and lines[0][0] - first > SHORTEST else []
    after = [np.full(2, last)] if lines and last - lines[-1][1] > SHORTEST else []
    return [line.mean() + np.array([-0.5, 0.5]) * max(np.ptp(line), WALL) for line in before + lines + after]


def _wall(
    points: Array, axis: int, line: Array, clear: tuple[float, float], ends: tuple[float, float]
) -> list[Array]:
    """(2, 3) boxes on a line, from one crossing wall to the next; none unless points show most of it.

    It is measured where it is `clear` of those two, and reaches through them to its `ends`.
    """
    along = points[:, 1 - axis]
    own = (np.abs(points[:, axis] - line.mean()) < np.ptp(line) / 2 + CELL / 2) & (
        (along > clear[0] + 2 * CELL) & (along < clear[1] - 2 * CELL)
    )
    if (
        len(np.unique(along[own] // (2 * CELL))) * 2 * CELL < (clear[1] - clear[0] - 4 * CELL) / 2
        or not own.any()
    ):
        return []
    cuts = np.linspace(*ends, int((ends[1] - ends[0]) / PANEL) + 2)
    panels = [points[own & (along >= a) & (along < b), 2] for a, b in pairwise(cuts)]
    tops = [float(np.percentile(z if len(z) > 5 else points[own, 2], 97)) for z in panels]
    if np.ptp(tops) < 2 * CELL:
        cuts, tops = cuts[[0, -1]], [max(tops)]
    order = [0, 1, 2] if axis == 0 else [1, 0, 2]
    return [np.c_[line, cut, (0, top)][:, order] for cut, top in zip(pairwise(cuts), tops, strict=True)]


def _cavities(
    lines: list[list[Array]], walls: dict[tuple[int, int, int], list[Array]], floor: float
) -> Iterator[Site]:
    """Each rectangle that has walls all round and none inside, as high as its lowest wall."""
    xs, ys = ([(a, b) for a in range(len(own)) for b in range(a + 1, len(own))] for own in lines)
    count = 0
    for extent in product(xs, ys):
        around, within = list[list[Array]](), list[list[Array]]()
        for axis in (0, 1):
            (first, last), across = extent[axis], range(*extent[1 - axis])
            around += [walls[axis, i, j] for i, j in product((first, last), across)]
            within += [walls[axis, i, j] for i, j in product(range(first + 1, last), across)]
        if all(around) and not any(within):
            low = np.array([*(lines[axis][extent[axis][0]][1] for axis in (0, 1)), floor])
            top = min(box[1, 2] for wall in around for box in wall)
            high = np.array([*(lines[axis][extent[axis][1]][0] for axis in (0, 1)), top])
            count += 1
            yield Site(f"cavity{count}", "cavity", "box", (high - low) / 2, (high + low) / 2)


def _open(subject: Subject, frame: Solid, site: Site) -> bool:
    """Whether the views see in through its mouth."""
    shares = np.array([*product(np.linspace(-0.6, 0.6, 5), np.linspace(-0.6, 0.6, 5), [0.9])])
    mouth = (site.pos + shares * site.size) @ rotation(frame.quat).T + frame.pos
    clear = [each.clearance(mouth) > CELL + 2 * each.noise_at(mouth[0]) for each in subject.images]
    return bool(np.any(clear, 0).mean() > 0.4)
