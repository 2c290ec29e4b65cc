"""Ways for a hand to move a part: by its handle, by any other piece of it, or by pushing."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot import geometry
from dworld_cli.toolkit.mechanisms import parts
from dworld_cli.toolkit.mechanisms.travel import Hold, Travel
from dworld_cli.toolkit.motion import grasping, poses
from dworld_cli.toolkit.motion.grasping import HOVER_M, Grasp
from dworld_cli.twin import distance
from dworld_cli.twin.polytopes import Polytopes

SPARES_M = (0.011, 0.006)
"""Between each open finger and the handle."""
ADVANCES_M = (0.006, 0.0, -0.006)
"""Of the tool past the handle's middle."""
ROOM_M = 0.003
END_M = 0.011
"""From a bar's end to the middle of a pad."""
FINER = np.tile((0.0, 1.0, 0.6, 1.0), 12)
"""The cost of each approach around a handle. Those between every twelfth of a turn are for tight places."""
FOLLOWS = (1.0, 0.5, 0.0)
LEAST_SHARE = 0.3
MOST_TRIED = 90
"""Grasps whose way is worked out."""
STAND_OFF_M = 0.012
RIVALS = 4
LEVER_M = 0.035
"""A knob is held this far from its axis if it can be, as the pads alone give little torque."""
LONG_LEVER_M = 0.12
"""Up to here, a hold that is farther out is better."""


def _outward(travel: Travel) -> Array:
    """The way in which Sense's handles stand out."""
    site = parts.handle_of(world := travel.start.world, travel.part)
    return world.posed(travel.start.qpos).site(site).xmat[2::3].copy() if site else poses.UP


def _grip_geoms(travel: Travel) -> list[tuple[Array, Array, Array]]:
    """The centre, axes and half sizes of each piece in the part's control site."""
    world = travel.start.world
    if not (name := parts.handle_of(world, travel.part)):
        return []
    model, data, geoms = world.model, world.posed(travel.start.qpos), world.geoms_of(travel.part)
    local = (data.geom_xpos[geoms] - travel.handle) @ data.site(name).xmat.reshape(3, 3)
    own = (np.abs(local) <= model.site(name).size).all(1)
    own |= distance.point_distances(model, data, geoms, travel.handle[None])[:, 0] <= 0
    return [
        (data.geom_xpos[g].copy(), data.geom_xmat[g].reshape(3, 3).copy(), model.geom_aabb[g, 3:])
        for g in geoms[own]
    ]


def _closings(axes: Array, half: Array) -> Iterator[tuple[Array, float]]:
    """The lines on which the pads may close, each with a cost: a piece's own axes, and any across a bar."""
    yield from ((axis, 0.0) for axis in axes.T)
    thin, thick, long = np.argsort(half)
    if half[long] > 2 * half[thick] and half[thick] < 1.6 * half[thin]:
        for step in (step for step in range(1, 16) if step != 8):
            yield (
                geometry.turn_about(step * np.pi / 16 * axes[:, long]) @ axes[:, thin],
                0.8 if step % 2 else 0.5,
            )


def _handle_grasps(travel: Travel, probing: bool) -> list[tuple[float, Grasp]]:
    """Across each piece of the handle, from all round; with a cost, and before any test for room.

    For `probing`, a hand that faces the part is better, as its camera then shows what that does.
    """
    outward = _outward(travel)
    robot, found = travel.start.robot, []
    now = {arm: poses.tool_of(robot, arm, travel.start.targets) for arm in robot.arms}
    lines = ((*piece, *line) for piece in _grip_geoms(travel) for line in _closings(*piece[1:]))
    for (middle, axes, half, closing, askew), arm in itertools.product(lines, robot.arms):
        long, opening = int(half.argmax()), robot.profile.arms[arm].gripper.opening_m
        if (width := 2 * float(np.abs(closing @ axes) @ half)) + 2 * SPARES_M[-1] > opening:
            continue
        end = max(half[long] - END_M, 0) * (abs(closing @ axes[:, long]) < 0.5)
        offsets = [0.0, *((end, -end) if end > END_M else ())]
        first = np.cross(closing, axes[:, long if askew else np.abs(closing @ axes).argmin()])
        around = (
            geometry.turn_about(np.outer(np.linspace(0, 2 * np.pi, len(FINER), endpoint=False), closing))
            @ first
        )
        offset, turn, sign = map(
            np.ravel,
            np.meshgrid(
                offsets, np.flatnonzero((around[:, 2] < 0.1) & ((FINER == 0) | (not askew))), (1, -1)
            ),
        )
        places, approaches, closings = (
            middle + np.outer(offset, axes[:, long]),
            around[turn],
            np.outer(sign, closing),
        )
        frames = np.stack([np.cross(closings, approaches), closings, approaches], -1)
        levers = (
            LEVER_M
            if travel.slides
            else np.linalg.norm(np.cross(travel.axis, places - travel.anchor), axis=1)
        )
        costs = (
            0.08 * poses.efforts(robot, arm, now[arm], places, frames)
            + 0.3 * np.abs(np.arccos(np.clip(-approaches[:, 2], -1, 1)) - 0.3)
            + 0.15 * (offset != 0)
            + width / 2 / opening
            + askew
            + np.maximum(1 - levers / LEVER_M, 0)
            + 0.6 * np.maximum(1 - levers / LONG_LEVER_M, 0) * (not travel.slides)
            + probing * (1 + approaches @ outward)
            + FINER[turn]
        )
        found += [
            (float(costs[i]), Grasp(arm, geometry.matrix(places[i], frames[i]), width, 0.0))
            for i in np.flatnonzero(poses.within_span(robot, arm, places, frames))
        ]
    return sorted(found, key=lambda each: each[0])


def _fitted(travel: Travel, grasp: Grasp) -> tuple[float, Grasp] | None:
    """As deep and as wide open as there is room for, with what that adds to its cost."""
    checker, approach = travel.checker(grasp.arm), grasp.pose[:3, 2]
    for (shallow, advance), (narrow, spare) in itertools.product(enumerate(ADVANCES_M), enumerate(SPARES_M)):
        pose = poses.shifted(grasp.pose, approach * advance)
        closure = grasping.closure_for(travel.start, grasp.arm, grasp.width + 2 * spare)
        way = (poses.shifted(pose, -approach * back) for back in (0, HOVER_M / 2, HOVER_M + END_M))
        if all(checker.hand_room(each, closure) > ROOM_M for each in way):
            fitted = replace(grasp, pose=pose, closure=closure, run_in=HOVER_M + END_M)
            return 0.15 * shallow**2 + 0.25 * narrow, fitted
    return None


def _may_pivot(travel: Travel, grasp: Grasp) -> bool:
    """Between the pads. One that is held near its axis has to be turned, and a bar across the axis would jam."""
    if travel.slides or travel.lever(grasp.pose[:3, 3]) < 1.5 * LEVER_M:
        return False
    _, axes, half = _grip_geoms(travel)[0]
    across = np.abs(np.cross(travel.axis, grasp.pose[:3, 1]) @ axes) @ half
    return bool(2 * across < 2.5 * grasp.width)


def _by_the_handle(travel: Travel, probing: bool) -> Iterator[Hold]:
    """Each with the share of the way that it lasts, in the order of their costs."""
    fits = ((cost, _fitted(travel, grasp)) for cost, grasp in _handle_grasps(travel, probing))
    grasps = itertools.islice(((cost + fit[0], fit[1]) for cost, fit in fits if fit), MOST_TRIED)
    rated = [
        (cost + 0.5 * (1 - follow), Hold(grasp, follow))
        for cost, grasp in grasps
        for follow in (FOLLOWS if _may_pivot(travel, grasp) else FOLLOWS[:1])
    ]
    hopeless = set[Grasp]()
    for _, hold in sorted(rated, key=lambda each: each[0]):
        if hold.grasp not in hopeless:
            if (
                poses.reach(travel.start.robot, hold.grasp.arm, hold.grasp.hover, travel.start.targets)
                is None
            ):
                hopeless.add(hold.grasp)
            else:
                yield replace(hold, share=travel.share(hold))


def _anywhere(travel: Travel) -> Iterator[Hold]:
    """The antipodal grasps of the whole part that are nearest to its handle."""
    shares: dict[Grasp, float] = {}

    def shortfall(grasp: Grasp) -> float:
        shares[grasp] = travel.share(Hold(grasp))
        return 3 * (1 - shares[grasp]) if shares[grasp] >= LEAST_SHARE else np.inf

    grasps = grasping.grasps(travel.start, travel.part, near=travel.handle, sequel=shortfall)
    return (Hold(grasp, share=shares[grasp]) for grasp in itertools.islice(grasps, RIVALS))


def _pushes(travel: Travel) -> Iterator[Hold]:
    """Closed finger tips against faces that trail, at the handle and around it."""
    start, robot, world = travel.start, travel.start.robot, travel.start.world
    data = world.posed(start.qpos)
    box, shape = (
        poses.body_box(world, data, travel.part),
        Polytopes(world.model, data, world.own_geoms(travel.part)),
    )
    around = [box.centre + box.axes[:, i] * box.half[i] * share for i in range(3) for share in (0.7, -0.7)]
    points = np.array([p for p in (travel.handle, *around) if travel.lever(p) > STAND_OFF_M])
    if not len(points):
        return
    ways, far = (
        np.array([poses.unit(travel.velocity(p)) for p in points]),
        2 * np.linalg.norm(box.half) + 0.01,
    )
    lengths, normals = shape.cast(points - ways * far, ways, np.full(len(points), 2 * far))
    square = np.vecdot(normals, ways) < -0.7
    faces = (points + ways * np.where(square, lengths - far, 0)[:, None])[square]
    for (face, way), slant, arm in itertools.product(
        zip(faces, ways[square], strict=True), (0.8, 0.0, 1.4), robot.arms
    ):
        across = np.cross(poses.UP, way if abs(way[2]) < 0.95 else face - poses.base_of(robot, arm))
        approach = geometry.turn_about(poses.unit(across) * slant * np.sqrt(1 - min(way[2] ** 2, 1))) @ way
        for closing in (across, -across):
            tips = approach * robot.profile.arms[arm].gripper.reach_m
            pose = poses.tool_pose(face - tips - way * STAND_OFF_M, closing, approach)
            if (room := travel.checker(arm).hand_room(pose, 1.0)) > 0.001:
                hold = Hold(Grasp(arm, poses.shifted(pose, way * min(room, STAND_OFF_M)), 0.0, 1.0))
                yield replace(hold, share=travel.share(hold))


def holds_for(travel: Travel, probing: bool = False) -> Iterator[Hold]:
    """First those that last all the way: on the handle, then pushes, then anywhere. Then the longest of the rest.

    A knob is pushed last of all: a finger tip soon slips off it.
    """
    partial: list[Hold] = []

    def lasting(holds: Iterator[Hold], most: int) -> Iterator[Hold]:
        for hold in holds:
            if hold.share < 1:
                partial.append(hold)
                continue
            yield hold
            if not (most := most - 1):
                return

    # A button is not for holding.
    pressed = (
        travel.slides
        and travel.velocity(travel.handle) @ _outward(travel) < -0.9
        and travel.part not in travel.start.world.twin.things
    )
    if not pressed:
        yield from lasting(_by_the_handle(travel, probing), RIVALS)
    pushes = lasting(_pushes(travel), 2) if not probing else iter(())
    if travel.slides or travel.lever(travel.handle) > LEVER_M:
        yield from pushes
    if not any(hold.share >= LEAST_SHARE and hold.grasp.width for hold in partial):
        yield from lasting(_anywhere(travel), 2)
    yield from sorted((hold for hold in partial if hold.share >= LEAST_SHARE), key=lambda hold: -hold.share)
    yield from pushes
