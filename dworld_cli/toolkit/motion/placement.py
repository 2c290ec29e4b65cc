"""Placement sampling: spots at which a body would rest on a support or in a cavity, whatever their shapes."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np

from dworld_cli.checks.gate.verdict import ChunkStart
from dworld_cli.formats.arrays import Array
from dworld_cli.toolkit.motion import free_placement, grasping, poses
from dworld_cli.toolkit.motion.carrying import Spot
from dworld_cli.toolkit.motion.collision import CollisionChecker
from dworld_cli.toolkit.motion.poses import UP, OrientedBox
from dworld_cli.twin.polytopes import Polytopes

DROP_M = 0.003
"""Let go this far up, so that an error in height does not press one body into the other."""
CAVITY_DROP_M = 0.005
"""The same over a cavity's floor, which cameras see less well."""
ROOM_M = 0.002
STEP_M, FALL_STEP_M = 0.004, 0.015
LEVEL_M = 0.003
"""Surfaces this near in height count as one."""
SHARED_M = 0.012
"""From the middle of a support to the side of each of two bodies that share it."""
CELLS, MOST_LEVELS, MOST_PLACES = 41, 3, 6
SLOT_M = 0.05
"""A narrower cavity takes a flat body one way only, and hides its floor from the cameras."""
UNSEEN_FLOOR_M = 0.025
"""How far above the twin's floor of a slot the body is let go."""
LEAST_ENTRY_M = 0.022
"""Deep enough for a slot's walls to guide the fall."""


class _Fitter:
    """Raises spots until the body is free."""

    def __init__(self, start: ChunkStart, body: str, box: OrientedBox) -> None:
        self.box, self.load = box, [body, *grasping.contents(start, body)]
        self.checker = CollisionChecker(start, load=self.load, ample=2 * ROOM_M)

    def free(self, spot: Spot, highest: float, over: str = "") -> Spot | None:
        """With its bottom no higher than `highest`. If a body is named, it may be raised over that one only."""
        motion, rise = spot.motion(self.box), 0.0
        while spot.bottom[2] + rise <= highest:
            if (room := self.checker.load_room(poses.shifted(motion, UP * rise))) >= ROOM_M:
                return spot.raised(rise)
            if over and self.checker.nearest != over:
                return None
            rise += max(STEP_M, -room)
        return None

    def drops(self, spot: Spot, falls: Array) -> Iterator[float]:
        """Those of the heights, in their order, from which it falls to the spot with no roof in between."""
        motion = spot.motion(self.box)
        return itertools.takewhile(
            lambda fall: self.checker.load_room(poses.shifted(motion, UP * fall)) > -STEP_M, falls
        )

    def lowest(self, spots: Sequence[Spot], highest: float, over: str = "") -> list[Spot]:
        """Those that need the least raising."""
        freed: list[Spot] = []
        for spot in spots:
            if found := self.free(spot, highest, over):
                freed.append(found)
                highest = min(highest, found.bottom[2] + STEP_M)
        return [spot for spot in freed if spot.bottom[2] <= highest]


def _turns(direction: Array, askew: bool = False) -> list[Array]:
    return [poses.turned(direction, (i + askew / 2) * np.pi / 2) for i in range(4)]


def _ledges(
    start: ChunkStart, load: Sequence[str], box: OrientedBox, support: str, sharing: bool
) -> Iterator[Array]:
    """Points of a support's level surfaces that have room above them, far from any edge or neighbour first."""
    world, workspace = start.world, start.robot.profile.workspace
    data = world.posed(start.qpos)
    frame = poses.body_box(world, data, support)
    axes = np.array([frame.narrow, np.cross(UP, frame.narrow)])
    corners = np.array(list(itertools.product(*zip(workspace.low, workspace.high, strict=True)))) @ axes.T
    middle, half = axes @ frame.centre, np.abs(axes @ frame.axes) @ frame.half
    low, high = np.maximum(middle - half, corners.min(0)), np.minimum(middle + half, corners.max(0))
    if (high <= low).any():
        return
    cell = (high - low).max() / CELLS
    counts = 2 * ((high - low) / cell / 2).round() + 1
    lines = [(low[i] + high[i]) / 2 + cell * (np.arange(counts[i]) - counts[i] // 2) for i in (0, 1)]
    grid = np.stack(np.meshgrid(*lines), -1) @ axes
    points = grid.reshape(-1, 3)
    geoms = np.setdiff1d(world.geoms, np.concatenate([world.geoms_of(name) for name in load]))
    enter, leave = Polytopes(world.model, data, geoms).spans(points, np.tile(UP, (len(points), 1)))
    tops = leave[np.isin(geoms, world.geoms_of(support))]
    cells = np.nonzero(np.isfinite(tops))[1]
    heights = tops[np.isfinite(tops)]
    covered = (leave[:, cells] > heights + 0.001) & (enter[:, cells] < heights + 2 * box.half[2] + DROP_M)
    reachable = (points[cells, :2] > workspace.low[:2]) & (points[cells, :2] < workspace.high[:2])
    kept = ~covered.any(0) & reachable.all(1) & (heights > workspace.low[2] - 0.05)
    cells, heights, levels = cells[kept], heights[kept], list[tuple[Array, float]]()
    while len(heights) and len(levels) < MOST_LEVELS:
        values, often = np.unique(np.round(heights / LEVEL_M), return_counts=True)
        own = np.abs(heights - values[often.argmax()] * LEVEL_M) <= LEVEL_M
        mask = np.isin(np.arange(len(points)), cells[own]).reshape(grid.shape[:2])
        margins = cv2.distanceTransform(np.pad(mask, 1).astype(np.uint8), cv2.DIST_L2, 0)[1:-1, 1:-1]
        levels.append((margins.ravel() * cell, float(np.quantile(heights[own], 0.9))))
        cells, heights = cells[~own], heights[~own]
    ample = np.hypot(*box.half[:2]) + 0.03
    # Of the surfaces that are wide enough, the highest is the easiest to get at.
    levels.sort(key=lambda level: (-round(min(level[0].max(), box.half[0]) / 0.01), -level[1]))
    widest = min(max((margins.max() for margins, _ in levels), default=0), box.half[0])
    for margins, height in levels:
        if margins.max() < widest / 2:
            continue  # A rim, on which the body would only balance.
        best = margins > margins.max() - cell / 2
        centre, chosen = points[best].mean(0), list[Array]()
        whole = half.max() <= (high - low).max() / 2 + 1e-9
        if whole and not sharing and best[np.linalg.norm(points - centre, axis=1).argmin()]:
            # The least tilt shifts the level part of a shallow dish, whose own middle is the better guide.
            centred = np.linalg.norm(middle @ axes - centre) < margins.max() / 2
            chosen.append(middle @ axes if centred else centre)
        ways = np.linalg.norm((points - box.centre)[:, :2], axis=1)
        usable = margins >= min(0.6 * margins.max(), box.half[0] + cell)
        off_centre = np.abs(np.linalg.norm(points - centre, axis=1) - box.half[0] - SHARED_M)
        costs = 0.1 * ways + (off_centre if sharing else -np.minimum(margins, ample))
        ranked = np.vstack([*chosen, points[usable][np.argsort(costs[usable], kind="stable")]])
        chosen = free_placement.spread(ranked, 0.6 * ample, MOST_PLACES)
        yield from (point + UP * height for point in chosen)


def leaving_room(spots: list[Spot], box: OrientedBox, inwards: Array) -> list[Spot]:
    """Those at which the body reaches least far in a direction, as with its handle turned aside."""
    boxes = [box.moved(spot.motion(box)) for spot in spots]
    reaches = np.array([each.centre @ inwards + each.extent(inwards) for each in boxes])
    return list(itertools.compress(spots, reaches < reaches.min() + SHARED_M))


def on(
    start: ChunkStart, body: str, box: OrientedBox, support: str, sharing: bool = False
) -> Iterator[list[Spot]]:
    """With the body's weight over a level surface of the support: its top, a plate's well, a shelf's board.

    One that is `sharing` it with others still to come keeps off its middle.
    """
    world, fitter = start.world, _Fitter(start, body, box)
    data = world.posed(start.qpos)
    frame, weight = poses.body_box(world, data, support), data.subtree_com[world.body(body)]

    def over(point: Array, narrow: Array) -> Spot:
        motion = Spot(point + UP * DROP_M, narrow).motion(box)
        aside = (motion[:3, :3] @ weight + motion[:3, 3] - point) * (1, 1, 0)
        return Spot(point + UP * DROP_M - aside, narrow)

    groups = []
    for point, askew in itertools.product(_ledges(start, fitter.load, box, support, sharing), (False, True)):
        inwards = poses.level(frame.centre - point)
        spots = [over(point, narrow) for narrow in _turns(inwards if sharing else frame.narrow, askew)]
        spots = leaving_room(spots, box, inwards) if sharing else spots
        groups.append(fitter.lowest(spots, frame.top + DROP_M + STEP_M, world.top_level(support)))
        yield groups[-1]
        # The hand may not fit beside a rim. A short fall at the best place is better than none at a worse one.
        if len(groups) == 2:
            yield from ([spot.raised(1.5 * STEP_M) for spot in group] for group in groups)
    for fall, group in itertools.product((1, 2), groups[:2]):
        yield [spot.raised(fall * FALL_STEP_M) for spot in group]


def _in_slot(cavity: OrientedBox, box: OrientedBox) -> list[list[Spot]]:
    """As deep as the fingers allow, since a shorter fall leaves the body more upright."""
    deepest = min(2 * cavity.half[2] - UNSEEN_FLOOR_M, 1.2 * box.half[2])
    return [
        [Spot(cavity.along_height(1) - UP * entry, side * cavity.narrow, entry + 0.02) for side in (1, -1)]
        for entry in (*np.arange(deepest, LEAST_ENTRY_M, -0.007), LEAST_ENTRY_M, LEAST_ENTRY_M / 2)
    ]


def _floor_points(cavity: OrientedBox, box: OrientedBox, roughness: float) -> list[Array]:
    """Besides the middle, the nearest to it first."""
    spare = cavity.half[:2] - box.half[0] - 0.008 - 3 * roughness
    shares = np.array([*itertools.product((0, -0.5, 0.5, -1, 1), repeat=2)])[1:]
    offsets = shares[np.linalg.norm(shares, axis=1) <= (1 if cavity.round else 2)] * np.maximum(spare, 0)
    kept = [np.zeros(2)]
    for offset in sorted(offsets, key=lambda offset: float(offset @ offset)):
        if all(np.linalg.norm(offset - other) > 0.018 for other in kept):
            kept.append(offset)
    return [cavity.along_height(-1) + cavity.axes[:, :2] @ offset for offset in kept[1:]]


def _in_hollow(
    fitter: _Fitter, cavity: OrientedBox, ups: Sequence[Array | None], sharing: bool, roughness: float
) -> Iterator[list[Spot]]:
    """Where the body gets lowest, with one of the sides `ups` on top; then higher, for the hand's sake."""
    box = fitter.box if ups[0] is None else fitter.box.stance(ups[0])
    # A rough floor may be that much higher, and is seen less well than the walls.
    floor, mouth = cavity.along_height(-1) + 2 * roughness * UP, cavity.along_height(1)[2]
    highest = mouth - min(box.half[2] / 2, cavity.half[2]) + ROOM_M
    narrow = fitter.box.narrow if cavity.round else cavity.narrow
    # In a tight fit, the slow part of the way begins above the mouth.
    tight = bool(cavity.half[0] - box.half[1] < 0.03)

    def group(point: Array) -> list[Spot]:
        ways = _turns(narrow) + _turns(narrow, True) * (tight or ups[0] is not None)
        spots = [Spot(point + UP * CAVITY_DROP_M, way, up=up) for up in ups for way in ways]
        return fitter.lowest(spots, max(highest, floor[2] + CAVITY_DROP_M + STEP_M))

    def entering(spots: list[Spot]) -> list[Spot]:
        return [replace(s, run_in=max(mouth - s.bottom[2], 0) * tight + 0.02) for s in spots]

    middle = group(floor)
    if early := bool(middle) and not sharing and middle[0].bottom[2] < floor[2] + FALL_STEP_M:
        yield entering(middle)
    rests = sorted(
        filter(None, [middle, *map(group, _floor_points(cavity, box, roughness))][:: -1 if sharing else 1]),
        key=lambda spots: round((spots[0].bottom[2] - floor[2]) / (2 * STEP_M + 4 * roughness)),
    )
    ladder = [
        (
            spots[0].bottom[2] + fall + (FALL_STEP_M + 10 * roughness) * rank / len(rests),
            [spot.raised(fall) for spot in spots],
        )
        for rank, spots in enumerate(rests)
        for fall in fitter.drops(
            spots[0], np.arange(0, mouth + FALL_STEP_M - spots[0].bottom[2], FALL_STEP_M)
        )
        if fall or not (early and spots is middle)
    ]
    yield from (entering(spots) for _, spots in sorted(ladder, key=lambda rung: rung[0]))


def inside(
    start: ChunkStart,
    body: str,
    box: OrientedBox,
    cavity: OrientedBox,
    sharing: bool = False,
    roughness: float = 0.0,
) -> Iterator[list[Spot]]:
    """Beside or on what the cavity holds already. A body that does not go in as it stands is stood on end,
    unless it is a vessel.

    One that is `sharing` the cavity with others still to come goes to its side, and not its middle. It keeps
    farther from the walls and the floor by their `roughness`.
    """
    narrow = not cavity.round and 2 * cavity.half[0] < SLOT_M
    if narrow and box.half[0] < cavity.half[0] < box.half[1] + 0.01 and box.half[1] < cavity.half[1]:
        yield from _in_slot(cavity, box)
        return
    fitter = _Fitter(start, body, box)
    yield from _in_hollow(fitter, cavity, [None], sharing, roughness)
    vessel = (thing := start.world.twin.things.get(body)) and thing.cavities
    if box.half[1] > box.half[2] and not vessel:
        yield from _in_hollow(fitter, cavity, [box.axes[:, 1], -box.axes[:, 1]], sharing, roughness)
