"""Cases: upright boxes, found by their flat tops, on whose faces there may be handles."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot import geometry
from dworld_cli.toolkit.perception.mapping.point_cloud import PointCloud, clumps
from dworld_cli.toolkit.perception.mechanisms import boxes
from dworld_cli.toolkit.perception.mechanisms.boxes import CELL

LOWEST = 0.03
NARROWEST = 0.06
THIN = 0.03
"""What is level with a top and narrower than this [m] is a handle or the edge of an open door."""
PROUD = 0.025
"""How far a front may stand out from under the top."""
_UP = np.array([0.0, 0.0, 1.0])


@dataclass(frozen=True, eq=False)
class Face:
    frame: Array
    """(4, 4) in the world, with z outwards. On a side, y is up from the table."""
    bulk: Array
    """The case in that frame."""

    @property
    def is_top(self) -> bool:
        return bool(self.frame[2, 2] > 0.5)


@dataclass(frozen=True, eq=False)
class Case:
    frame: Array
    """(4, 4) in the world, on the table."""
    bulk: Array
    rgb: tuple[float, ...]
    """Of its top."""
    tones: list[tuple[float, ...]]
    """Of each side in sight, the best lit first."""

    @property
    def summit(self) -> Array:
        return boxes.moved(self.frame, (*self.bulk.mean(0)[:2], self.bulk[1, 2]))

    @property
    def top(self) -> Face:
        return self._face(geometry.matrix(_UP * self.bulk[1, 2], np.eye(3)))

    @property
    def sides(self) -> list[Face]:
        ways = [
            (sign * np.eye(3)[axis], self.bulk[int(sign > 0), axis]) for axis in (0, 1) for sign in (1, -1)
        ]
        return [
            self._face(geometry.matrix(np.abs(out) * at, np.c_[np.cross(_UP, out), _UP, out]))
            for out, at in ways
        ]

    def _face(self, local: Array) -> Face:
        return Face(self.frame @ local, boxes.around(np.linalg.inv(local), self.bulk))


def find_cases(cloud: PointCloud, table: float, narrowest: float = NARROWEST) -> Iterator[Case]:
    """The highest first. A shelf under a top, or the floor of a drawer that stands out of one, is none."""
    level, found = cloud[(cloud.up > 0.85) & (cloud.z > table + LOWEST)], list[Case]()
    tops = [
        patch[np.abs(patch.z - height) < boxes.LEVEL + 2 * patch.noise]
        for patch in (level[members] for members in clumps(level, 60, 0.006))
        for height, _ in boxes.levels(patch.z, 50)[:1]
    ]
    for top in sorted(tops, key=lambda each: -np.median(each.z)):
        if not any(_belongs(top, case) for case in found) and (case := _under(top, cloud, table, narrowest)):
            found.append(case)
            yield case


def _belongs(top: PointCloud, case: Case) -> bool:
    return bool(
        boxes.inside(boxes.grown(case.bulk, 0.02), boxes.seen_from(case.frame, top).points).sum() > 10
    )


def _under(top: PointCloud, cloud: PointCloud, table: float, narrowest: float) -> Case | None:
    filled, origin = boxes.raster(top.points, 0.012)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (round(min(THIN, narrowest / 2) / CELL) | 1,) * 2)
    solid = np.zeros(filled.shape, np.uint8)
    cv2.fillPoly(
        solid, cv2.findContours(filled.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0], 1
    )
    solid[:] = cv2.morphologyEx(solid, cv2.MORPH_OPEN, disc)
    if len(broad := np.argwhere(solid) * CELL + origin) < 0.5 * (narrowest / CELL) ** 2:
        return None
    yaw = boxes.grain(np.argwhere(solid > cv2.erode(solid, np.ones((3, 3), np.uint8))) * CELL)
    middle, height = broad.mean(0), float(np.median(top.z))
    frame = geometry.matrix((*middle, table), geometry.turn_about(_UP * yaw))
    near = cloud[np.linalg.norm(cloud.points[:, :2] - middle, axis=1) < np.ptp(broad, axis=0).max() + PROUD]
    near = near[(np.abs(near.up) < 0.4) & (near.z < height - 0.004) & (near.z > table + 0.008)]
    for _ in range(2):
        outline = np.transpose([_broad_stretch(along) for along in ((broad - middle) @ frame[:2, :2]).T])
        bulk, twist = _to_the_sides(outline, boxes.seen_from(frame, near))
        frame = frame @ boxes.about_z(twist)
    if np.ptp(bulk, axis=0).min() < narrowest or len(broad) * CELL**2 < 0.4 * np.ptp(bulk, axis=0).prod():
        return None
    walls = boxes.seen_from(frame, near)
    walls = walls[boxes.inside(boxes.grown(bulk, 2 * boxes.LEVEL), walls.points[:, :2])]
    sides = (
        walls[np.abs(walls.points[:, axis] - bulk[end, axis]) < 2 * boxes.LEVEL]
        for axis, end in np.ndindex(2, 2)
    )
    tones = sorted((side.colour() for side in sides if len(side) > 30), key=sum, reverse=True)
    return Case(frame, boxes.upright(bulk, 0, height - table), top.colour(), tones)


def _broad_stretch(along: Array) -> Array:
    """The ends of a top along one axis, without a tab that is level with it."""
    counts, edges = np.histogram(along, round(np.ptp(along) / CELL / 2))
    full = np.flatnonzero(counts > 0.45 * counts.max())
    return edges[[full[0], full[-1] + 1]]


def _to_the_sides(outline: Array, walls: PointCloud) -> tuple[Array, float]:
    """The (2, 2) outline moved to the outermost broad plane seen at each side, and the turn that suits those."""
    fitted, moments = outline.copy(), np.zeros(2)
    for axis, end in np.ndindex(2, 2):
        sign, across = 2 * end - 1, walls.points[:, 1 - axis]
        out = sign * (walls.points[:, axis] - outline[end, axis])
        own = (sign * walls.normals[:, axis] > 0.8) & (out > -PROUD) & (out < PROUD)
        own &= (across > outline[0, 1 - axis]) & (across < outline[1, 1 - axis])
        if not (planes := boxes.levels(out[own], 80)):
            continue
        offset = max(at for at, count in planes if count > 0.4 * planes[0][1])
        # A lid or a top may overhang its sides.
        fitted[end, axis] += sign * (offset if offset > -2 * boxes.LEVEL else 0)
        own &= np.abs(out - offset) < 2 * boxes.LEVEL
        arms, weights = across[own] - across[own].mean(), walls.noise[own] ** -2.0
        moments += (
            (2 * axis - 1) * np.sum(weights * arms * sign * (out[own] - offset)),
            np.sum(weights * arms**2),
        )
    return fitted, float(moments[0] / (moments[1] + 1e5))


def largest(cases: Sequence[Case], count: int) -> list[Case]:
    return sorted(cases, key=lambda case: -np.ptp(case.bulk, axis=0).prod())[:count]
