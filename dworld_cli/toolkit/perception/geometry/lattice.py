"""The outline of a level top face whose edges meet at right angles, as a lattice of full and empty cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot.geometry import rotation
from dworld_cli.toolkit.perception.geometry.solids import yawed
from dworld_cli.toolkit.perception.mapping.range_image import RangeImage

FULL, EMPTY, UNSEEN = 1, -1, 0
SHORTEST_EDGE, THINNEST_CELL = 0.009, 0.005
LINE_PRICE = 6.0
"""What a line has to explain, in patches as wide as the views' error."""
_FINEST, _SURE, _BLURRED, _HIDDEN = 0.001, 0.003, 0.007, 0.03
_REACH, _MOST_GROWTHS = 0.1, 5
_SAMPLES, _COARSE_SAMPLES = 60_000, 25_000
Cells = tuple[slice, slice]


@dataclass(frozen=True, eq=False)
class Lattice:
    yaw: float
    lines: tuple[Array, Array]
    """Of x and of y in the world turned by `yaw` [m]."""
    full: Array
    """One flag for each cell between the lines."""
    misfit: float
    """The area on which the views disagree with it, as a share of its own."""

    def bounds(self, cells: Cells) -> Array:
        """(2, 2) least and greatest corner."""
        return np.array(
            [lines[[span.start, span.stop]] for lines, span in zip(self.lines, cells, strict=True)]
        ).T

    @property
    def middles(self) -> Array:
        """(rows, columns, 2) of the cells."""
        return np.stack(np.meshgrid(*((each[:-1] + each[1:]) / 2 for each in self.lines), indexing="ij"), -1)

    @property
    def areas(self) -> Array:
        return np.outer(*map(np.diff, self.lines))


def _evidence(points: Array, images: Sequence[RangeImage], deepest: float = 0.0) -> Array:
    """For a surface at each of (N, 3) points, and negative where views see past it: votes over their variance [1/m^2].

    Noise wears a thin wall's top away, so a view is asked as much lower down, by up to `deepest` [m].
    """
    total = np.zeros(len(points))
    for image in images:
        lower = min(deepest, image.noise_at(points[len(points) // 2])) if deepest else 0
        own, measured = image.view.depth_at(points - (0, 0, lower))
        noise = image.noise(own)
        slack = 2 * noise + 0.8 * own / image.view.camera.fx
        votes = np.select([measured > own + slack, measured > own - 2 * slack], [EMPTY, FULL], UNSEEN)
        total += votes / (noise**2 + image.view.pose_error(own) ** 2 + _FINEST**2)
    # Views agree more about the air beside a thin wall than about the wall, which must not outvote it.
    return total.clip(-(_SURE**-2), _SURE**-2)


def probed(points: Array, images: Sequence[RangeImage]) -> Array:
    """FULL where a surface was measured at each of (N, 3) points, and EMPTY where a view sees past it."""
    return np.sign(_evidence(points, images)).astype(np.int8)


@dataclass(frozen=True, eq=False)
class _Section:
    """A level grid through one connected face. All else that is full counts as empty."""

    evidence: Array
    """As `_evidence`, times the area of a cell."""
    low: Array
    step: float

    @cached_property
    def state(self) -> Array:
        return np.sign(self.evidence).astype(int)

    @property
    def cut_off(self) -> bool:
        """Whether the face reaches the grid's border."""
        return bool((self.evidence[[0, -1]] > 0).any() or (self.evidence[:, [0, -1]] > 0).any())

    @property
    def places(self) -> Array:
        """(N, 2) of the face's cells."""
        return self.low + self.step * (np.argwhere(self.evidence > 0) + 0.5)


def _section(
    seeds: Array, extent: Array, height: float, yaw: float, images: Sequence[RangeImage], samples: int
) -> _Section:
    """Around the (N, 2) points of `extent`, for the face that holds most of the (M, 2) seeds."""
    axes = rotation(yawed(yaw))[:2, :2]
    low, high = (extent @ axes).min(0) - 0.03, (extent @ axes).max(0) + 0.03
    step = max(0.001, float(np.sqrt(np.prod(high - low) / samples)))
    grid = low + step * (np.moveaxis(np.indices(((high - low) / step).astype(int)), 0, -1) + 0.5)
    points = np.c_[grid.reshape(-1, 2) @ axes.T, np.full(grid.size // 2, height)]
    evidence = (
        cv2.medianBlur(_evidence(points, images, height / 4).reshape(grid.shape[:2]).astype(np.float32), 3)
        * step**2
    )
    # Where the plane cuts a side face it is full for a millimetre or two, and that is no top.
    kept = cv2.morphologyEx((evidence > 0).astype(np.uint8), cv2.MORPH_OPEN, _square(0.003, step))
    # The face goes on behind whatever hides or blurs a stretch of it.
    bridged = cv2.morphologyEx(kept, cv2.MORPH_CLOSE, _square(_HIDDEN, step)) * (
        evidence > -((step / _BLURRED) ** 2)
    )
    labels = cv2.connectedComponents(np.maximum(kept, bridged), connectivity=4)[1]
    cells = ((seeds @ axes - low) / step).astype(int).clip(0, np.subtract(labels.shape, 1))
    face = labels == 1 + np.bincount(labels[tuple(cells.T)], minlength=2)[1:].argmax()
    return _Section(np.where(face, evidence, np.where(kept, -evidence, evidence.clip(max=0))), low, step)


def _square(side: float, step: float) -> Array:
    return np.ones((1 + 2 * round((side / step - 1) / 2 + 1e-6),) * 2, np.uint8)


def _edges(state: Array, axis: int) -> Array:
    """Between each cell and the next along an axis: 1 where the face begins and -1 where it ends."""
    before, after = np.delete(state, -1, axis), np.delete(state, 0, axis)
    return np.where(before * after < 0, after, 0)


def _squarest_yaw(state: Array, step: float) -> float:
    """At which the edges pile up on the fewest lines."""
    points = step * np.concatenate(
        [np.argwhere(_edges(state, axis)) + np.eye(2)[axis] / 2 for axis in (0, 1)]
    )

    def piling(yaw: float) -> float:
        local = points @ rotation(yawed(yaw))[:2, :2] / step
        counts = [np.bincount((column - column.min()).astype(int)) for column in local.T]
        return sum(float(np.square(np.convolve(each, [1, 2, 1])).sum()) for each in counts)

    coarse = max(np.radians(np.arange(-45, 45, 1.0)), key=piling)
    return float(max(coarse + np.radians(np.arange(-1, 1, 0.1)), key=piling))


def _lines(state: Array, axis: int, step: float) -> Array:
    """In cells."""
    found: list[float] = []
    # Beginnings and ends apart, since a wall's inner face may be nearly in line with a handle's outer one.
    for sign in (1, -1):
        edges = (_edges(state, axis) == sign).sum(1 - axis).astype(float)
        places, reach = np.arange(len(edges)) + 1.0, max(2, int(THINNEST_CELL / step))
        while (piles := np.convolve(edges, np.ones(3), "same")).max() * step >= SHORTEST_EDGE:
            peak = int(piles.argmax())
            near = slice(max(0, peak - 2), peak + 3)
            line = float(np.average(places[near], weights=edges[near]))
            found += [line] if all(abs(line - other) > 2.5 for other in found) else []
            edges[max(0, peak - reach) : peak + reach + 1] = 0
    # An end that no view shows is where the face was last seen.
    seen = np.flatnonzero((state == FULL).any(1 - axis))
    ends = [end for end in (seen[0], seen[-1] + 1) if all(abs(end - line) > reach + 1 for line in found)]
    return np.sort([*found, *ends])


def _cell_sums(integral: Array, cuts: Sequence[Array]) -> Array:
    return np.diff(np.diff(integral[np.ix_(*(np.rint(each).astype(int) for each in cuts))], axis=0), axis=1)


def _needed(integral: Array, cuts: list[Array]) -> list[Array]:
    """Backward elimination: a noisy edge wanders, and piles up on more lines than the thing has."""
    while True:
        sums, losses = _cell_sums(integral, cuts), []
        for cells in sums, sums.T:
            # Beyond the outer lines all is empty, so losing one of those loses the full cells beside it.
            inner = np.abs(cells[:-1]) + np.abs(cells[1:]) - np.abs(cells[:-1] + cells[1:])
            outer = cells[[0, -1]].clip(0).sum(1)
            losses.append(np.r_[outer[0], inner.sum(1) / 2, outer[1]])
        axis = int(losses[1].min() < losses[0].min())
        if losses[axis].min() > LINE_PRICE or len(cuts[axis]) < 4:
            return cuts
        cuts[axis] = np.delete(cuts[axis], losses[axis].argmin())


def lattice_at(seeds: Array, level: Array, height: float, images: Sequence[RangeImage]) -> Lattice | None:
    """The face at `height` on which the (N, 2) seeds lie; None unless it is wide and has some gap in it.

    It is looked for around the (M, 2) points of `level`, and as far beyond as it goes on.
    """
    known = np.r_[seeds, level]
    for _ in range(_MOST_GROWTHS):
        rough = _section(seeds, np.r_[known - _REACH, known + _REACH], height, 0.0, images, _COARSE_SAMPLES)
        if not rough.cut_off:
            break
        known = np.r_[known, rough.places]
    extent = np.r_[seeds, rough.places]
    if np.prod(np.ptp(extent, axis=0) + 0.06) < _COARSE_SAMPLES * rough.step**2 / 2:
        rough = _section(seeds, extent, height, 0.0, images, _COARSE_SAMPLES)
    if not _edges(rough.state, 0).any():
        return None
    yaw = _squarest_yaw(rough.state, rough.step)
    section = _section(seeds, extent, height, yaw, images, _SAMPLES)
    if not len(section.places):
        return None
    cuts = [_lines(section.state, axis, section.step) for axis in (0, 1)]
    integral, votes = (
        np.pad(each.cumsum(0, float).cumsum(1), ((1, 0), (1, 0)))
        for each in (section.evidence, section.state)
    )
    if min(map(len, cuts)) < 4 or min(map(len, cuts := _needed(integral, cuts))) < 4:
        return None
    sums = _cell_sums(integral, cuts)
    wrong = section.evidence.clip(0).sum() - sums.clip(0).sum()
    lines = section.low[0] + section.step * cuts[0], section.low[1] + section.step * cuts[1]
    # A wall that was seen only from afar must not be outvoted by a strip of the air beside it, seen from close by.
    covered = _cell_sums(votes, cuts) > np.outer(*map(np.diff, cuts)) / 3
    return Lattice(yaw, lines, (sums > 0) | covered, float(wrong / section.evidence.clip(0).sum()))


def rectangles(cells: Array, lattice: Lattice) -> list[Cells]:
    """Rectangles that tile the flagged cells, the largest first."""
    left, found = cells.copy(), []
    while left.any():
        options = []
        for row, column in np.argwhere(left):
            widths = np.minimum.accumulate(left[row:, column:].cumprod(1).sum(1))
            options += [
                (slice(row, row + 1 + i), slice(column, column + width))
                for i, width in enumerate(widths)
                if width
            ]
        found.append(max(options, key=lambda option: float(np.ptp(lattice.bounds(option), axis=0).prod())))
        left[found[-1]] = False
    return found


def holes(lattice: Lattice) -> list[Cells]:
    """The largest rectangle in each set of empty cells that full ones enclose."""
    count, labels = cv2.connectedComponents(
        np.pad(~lattice.full, 1, constant_values=True).astype(np.uint8), None, 4
    )
    inner = [label for label in range(1, count) if label != labels[0, 0]]
    return [rectangles(labels[1:-1, 1:-1] == label, lattice)[0] for label in inner]
