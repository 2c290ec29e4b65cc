"""Set a body down at a free place of the table: beside the target, or anywhere if that is the table."""

from collections.abc import Iterator

import numpy as np

from dworld_cli.checks import predicates
from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.predicates import Apart, Beside, Between, Near, On, Predicate, Side
from dworld_cli.robot import geometry
from dworld_cli.toolkit.motion import free_placement, handover, pinching, poses
from dworld_cli.toolkit.motion.carrying import Spot
from dworld_cli.toolkit.motion.collision import CollisionChecker
from dworld_cli.toolkit.motion.search import Search
from dworld_cli.toolkit.skills import Skill, Step
from dworld_cli.twin import distance
from dworld_cli.twin.world import World

NEXT_TO_M = 0.05
MIDDLE_M = 0.08
"""From a point that the task names."""
GAP_M = 0.025
"""Aimed for between the body and its target: room for a finger, and plainly next to it."""
SLACK_M = 0.008
"""By which a place meets the goal and clears its neighbours, since the body lands a little off."""
GRID_M = 0.01
REACH_M = 0.16
"""How far beyond the target's outline places are tried. What lies farther off is not at its side."""
PLACES, PLACES_APART_M = 8, 0.03


def goal(world: World, step: Step) -> list[Predicate]:
    step.require_loose(world)
    body, table = step.object, free_placement.table_of(world)
    # On the thin floor of a dish, a body is as near to the table as one that lies on it.
    dishes = [
        name for name, thing in world.twin.things.items() if thing.cavities and name not in (body, table)
    ]
    # A cloth can lie on the table and on something else at once.
    dishes = list(dict.fromkeys([*dishes, *world.free])) if body in world.cloths else dishes
    down: list[Predicate] = [On(body=body, support=table), *(Apart(body=body, other=name) for name in dishes)]
    if step.point:
        point = (*step.point[:2], free_placement.table_top(world))
        height = float(predicates.size(world, world.posed(), body).max()) / 2
        return [
            *down,
            Near(subject=body, point=geometry.vec3(point), within=round(np.hypot(MIDDLE_M, height), 3)),
        ]
    if step.other:
        return [*down, Between(body=body, other=step.target, second=step.other)]
    if step.direction:
        side = Side(body=body, other=step.target, direction=step.direction, aside=_lane(world, step))
        return [*down, side, Beside(body=body, other=step.target, within=REACH_M)]
    return (
        down
        if step.target in ("", table)
        else [*down, Beside(body=body, other=step.target, within=NEXT_TO_M)]
    )


def _lane(world: World, step: Step) -> float:
    """How far a body may lie off the line through its target: no farther than that the two overlap along it."""
    halves = (
        predicates.size(world, world.posed(), name)[:2].max() / 2 for name in (step.object, step.target)
    )
    return round(max(float(sum(halves)), MIDDLE_M), 3)


def places_for(start: ChunkStart, step: Step, radius: float, gap: float = GAP_M) -> list[Array]:
    """Points of the table that meet the goal and have `radius` of room, the best first."""
    world, data = start.world, start.world.posed(start.qpos)
    table, top = free_placement.table_of(world), free_placement.table_top(world)
    target = np.array(step.point) if step.point else predicates.centre(world, data, step.target)
    extent = 0.0 if step.point else float(predicates.size(world, data, step.target).max())
    second = predicates.centre(world, data, step.other) if step.other else target
    middle = np.r_[(target + second)[:2] / 2, top]
    line = np.arange(-1, 1.001, GRID_M / (far := extent / 2 + radius + REACH_M)) * far
    grid = middle + np.stack([*np.meshgrid(line, line, [0.0])], -1).reshape(-1, 3)
    box = start.robot.profile.workspace
    grid = grid[np.all((grid[:, :2] > box.low[:2]) & (grid[:, :2] < box.high[:2]), axis=1)]
    grid = grid[distance.point_distances(world.model, data, world.geoms_of(table), grid).min(0) < 0.005]
    free, offsets = free_placement.room_at(start, step.object, grid) - radius, grid - middle
    if step.point or step.other:
        margins = (
            predicates.betweenness(grid, target, second)
            if step.other
            else MIDDLE_M - np.hypot(*offsets.T[:2])
        )
        costs = np.linalg.norm(offsets, axis=1)
    elif step.direction:
        gaps = free_placement.room_at(start, step.object, grid, world.geoms_of(step.target)) - radius
        margins = np.minimum(
            predicates.sidedness(offsets, np.array(step.direction), _lane(world, step)),
            REACH_M - SLACK_M - gaps,
        )
        costs = np.abs(gaps - gap) + np.abs(np.cross(offsets, step.direction)[:, 2])
    else:
        gaps = free_placement.room_at(start, step.object, grid, world.geoms_of(step.target)) - radius
        # `radius` is to the body's corners, so the gap to its sides may be wider.
        margins = NEXT_TO_M - SLACK_M - gaps
        costs = np.abs(gaps - gap) + 0.05 * np.linalg.norm(grid - step.origin, axis=1)
    usable = (margins > SLACK_M) & (free > SLACK_M)
    costs = costs + 3 * np.maximum(0, gap - free)
    return free_placement.spread(
        grid[usable][np.argsort(costs[usable], kind="stable")], PLACES_APART_M, PLACES
    )


def _close_by(start: ChunkStart, step: Step, box: poses.OrientedBox) -> Iterator[list[Spot]]:
    """Square to the target, a body stands nearer to it than its corners would allow, if the hand fits there."""
    if box.round or step.point or step.other:
        return
    world, checker = start.world, CollisionChecker(start, load=[step.object])
    target = predicates.centre(world, world.posed(start.qpos), step.target)
    for quarters, half in enumerate(box.half[:2]):
        for place in places_for(start, step, float(half), GAP_M / 2)[:1]:
            outwards = np.array(step.direction) if step.direction else poses.level(place - target)
            narrow = poses.turned(outwards, quarters * np.pi / 2)
            spots = [Spot(place + poses.UP * handover.DROP_M, side * narrow) for side in (1, -1)]
            # Raised, so that the table does not count.
            yield [spot for spot in spots if checker.load_room(spot.raised(SLACK_M).motion(box)) > SLACK_M]


def plan(search: Search, start: ChunkStart, step: Step) -> list[GateTrial]:
    anywhere = step.target in ("", free_placement.table_of(start.world)) and not step.point

    def spots(held: ChunkStart, box: poses.OrientedBox) -> list[list[Spot]]:
        if anywhere:
            places = free_placement.free_places(
                held, step.object, handover.room_for(box), np.array(step.origin)
            )
        else:
            places = places_for(held, step, box.radius)
        if not places:
            search.failures[f"the table has no free place for {step.object} there"] += 1
        return [*([] if anywhere else _close_by(held, step, box)), *handover.spots_at(places[:PLACES], box)]

    def for_cloth(held: ChunkStart) -> list[Array]:
        if anywhere:
            return pinching.free_places(held, step.object, np.array(step.origin))
        return places_for(held, step, pinching.footprint(held, step.object))

    expect, label = goal(start.world, step), f"set {step.object} down"
    if step.object in start.world.cloths:
        return pinching.carry(search, start, step.object, for_cloth, expect, label)
    return handover.deliver(search, start, step.object, spots, expect, label)


SKILL = Skill(goal, plan, takes_cloth=True)
