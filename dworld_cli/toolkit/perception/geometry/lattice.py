"""The outline of a level top face whose edges meet at right angles, as a lattice of full and empty cells."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot.geometry import rotation
from dworld_cli.toolkit.perception.geometry.solids import yawed
from dworld_cli.toolkit.perception.mapping.range_image import RangeImage

FULL, EMPTY, UNSEEN = 1, -1, 0
SHORTEST_EDGE, THINNEST_CELL = 0.009, 0.005
_MOST_SAMPLES = 150_000


@dataclass(frozen=True, eq=False)
class Lattice:
    yaw: float
    lines: tuple[Array, Array]
    """Of x and of y in the world turned by `yaw` [m]."""
    full: Array
    """One flag for each cell between the lines."""
    misfit: float
    """The area on which the views disagree with it, as a share of its own."""

    def bounds(self, cells: tuple[slice, slice]) -> Array:
        """(2, 2) least and greatest corner."""
        return np.array(
            [lines[[span.start, span.stop]] for lines, span in zip(self.lines, cells, strict=True)]
        ).T


def probed(points: Array, images: Sequence[RangeImage]) -> Array:
    """FULL where a surface was measured at each of (N, 3) points, and EMPTY where a view sees past it.

    The first of the images that can tell decides.
    """
    state = np.zeros(len(points), np.int8)
    for image in images:
        open_ = np.flatnonzero(state == UNSEEN)
        own, measured = image.view.depth_at(points[open_])
        slack = 2 * image.noise(own) + 0.8 * own / image.view.camera.fx
        state[open_] = np.select([measured > own + slack, measured > own - 2 * slack], [EMPTY, FULL], UNSEEN)
    return state


def _section(
    seeds: Array, height: float, yaw: float, images: Sequence[RangeImage]
) -> tuple[Array, Array, float]:
    """The piece of the plane at `height` that holds most (N, 2) seeds: its states, corner and cell size."""
    axes = rotation(yawed(yaw))[:2, :2]
    local = seeds @ axes
    low, high = local.min(0) - 0.03, local.max(0) + 0.03
    step = max(0.001, float(np.sqrt(np.prod(high - low) / _MOST_SAMPLES)))
    grid = low + step * (np.moveaxis(np.indices(((high - low) / step).astype(int)), 0, -1) + 0.5)
    points = np.c_[grid.reshape(-1, 2) @ axes.T, np.full(grid.size // 2, height)]
    state = probed(points, images).reshape(grid.shape[:2])
    # Where the plane cuts a side face it is full for a cell or two, and that is no top.
    kept = cv2.morphologyEx((state == FULL).astype(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    labels = cv2.connectedComponents(kept, connectivity=4)[1]
    votes = np.bincount(labels[tuple(((local - low) / step).astype(int).T)], minlength=2)
    return (
        np.where(
            labels == 1 + votes[1:].argmax(), FULL, np.where(kept, EMPTY, -(state == EMPTY).astype(int))
        ),
        low,
        step,
    )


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


def lattice_at(seeds: Array, height: float, images: Sequence[RangeImage]) -> Lattice | None:
    """The face at `height` on which the (N, 2) seeds lie; None unless it is wide and has some gap in it."""
    state, _, step = _section(seeds, height, 0.0, images)
    if not _edges(state, 0).any():
        return None
    yaw = _squarest_yaw(state, step)
    state, low, step = _section(seeds, height, yaw, images)
    if not (state == FULL).any():
        return None
    cuts = [_lines(state, axis, step) for axis in (0, 1)]
    if min(map(len, cuts)) < 4:
        return None
    rows, columns = (np.rint(each).astype(int) for each in cuts)
    sums = np.pad(state.cumsum(0).cumsum(1), ((1, 0), (1, 0)))[np.ix_(rows, columns)]
    full = np.diff(np.diff(sums, axis=0), axis=1) > 0
    painted = np.zeros(state.shape, bool)
    painted[rows[0] : rows[-1], columns[0] : columns[-1]] = full.repeat(np.diff(rows), 0).repeat(
        np.diff(columns), 1
    )
    wrong = np.count_nonzero(np.where(painted, state == EMPTY, state == FULL))
    return Lattice(
        yaw, (low[0] + step * cuts[0], low[1] + step * cuts[1]), full, wrong / max(painted.sum(), 1)
    )


def rectangles(cells: Array, lattice: Lattice) -> list[tuple[slice, slice]]:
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


def holes(lattice: Lattice) -> list[tuple[slice, slice]]:
    """The largest rectangle in each set of empty cells that full ones enclose."""
    count, labels = cv2.connectedComponents(
        np.pad(~lattice.full, 1, constant_values=True).astype(np.uint8), None, 4
    )
    inner = [label for label in range(1, count) if label != labels[0, 0]]
    return [rectangles(labels[1:-1, 1:-1] == label, lattice)[0] for label in inner]
