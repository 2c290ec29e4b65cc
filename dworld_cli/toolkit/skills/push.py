"""Slide a body up to another one, to one side of it or between two, in one stroke or in two."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dworld_cli.checks import predicates
from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import Ungrounded
from dworld_cli.formats.records.decision import Chunk
from dworld_cli.formats.records.predicates import Beside, Near, Predicate
from dworld_cli.robot import geometry
from dworld_cli.toolkit.motion import free_placement, handover, poses, pushing
from dworld_cli.toolkit.motion.pushing import Stroke
from dworld_cli.toolkit.motion.search import Search, held_by, surely_loose
from dworld_cli.toolkit.skills import Skill, Step, set_down
from dworld_cli.twin.world import World

NEXT_TO_M = 0.018
GAP_M = 0.009
"""Left between the two, so that an error does not shove the target."""
EDGE_M = 0.012
"""The least way from a finger to the end of the side that it pushes."""
LEAST_STROKE_M = 0.013
MOST_PLACES = 4
VEERS_RAD = 0.5, -0.5
LEANS_RAD = 0.35, 0.6
OFF_THE_WAY_M = 0.04
"""Room for a way that bends."""


def goal(world: World, step: Step) -> list[Predicate]:
    step.require_loose(world)
    if (target := world.twin.things.get(step.target)) and target.category == "table":
        raise Ungrounded(f"{step.object} can be pushed up to another object, not to a place on the table")
    if step.direction or step.other:
        return set_down.goal(world, step)
    return [Beside(body=step.object, other=step.target, within=NEXT_TO_M)]


def hidden(world: World, step: Step) -> list[str]:
    return pushing.balance_parameters(world, step.object)


def _stroke(start: ChunkStart, body: str, box: poses.OrientedBox, way: Array) -> Stroke:
    """That moves the body by `way`, which is at right angles to one of its sides unless it is round."""
    direction, weight = poses.unit(way), pushing.weight_offset(start, body)
    across = np.cross(poses.UP, direction)
    opening, half = (
        min(arm.gripper.opening_m for arm in start.robot.profile.arms.values()),
        box.extent(across),
    )
    spread = float(np.clip(2 * (half - EDGE_M), 0, opening))
    room = max(0.0, half - EDGE_M - spread / 2)
    offset = across * np.clip(across @ weight, -room, room)
    return Stroke(body, direction, float(np.linalg.norm(way)), offset, spread)


def _strokes(start: ChunkStart, step: Step) -> Iterator[tuple[Stroke, bool]]:
    """Each with whether it is the last: those that arrive, then those that line the body up."""
    box = poses.body_box(start.world, start.world.posed(start.qpos), step.object)
    ways = _to_a_place if step.direction or step.other else _up_to
    axes = np.array([poses.level(box.axes[:, i]) for i in (0, 1)])
    return ((_stroke(start, step.object, box, way), last) for way, last in ways(start, step, box, axes))


def _to_a_place(
    start: ChunkStart, step: Step, box: poses.OrientedBox, axes: Array
) -> Iterator[tuple[Array, bool]]:
    for place in set_down.places_for(start, step, box.radius)[:MOST_PLACES]:
        way = (place - box.centre) * (1, 1, 0)
        if box.round:
            yield way, True
            corners = free_placement.waypoints(start, step.object, box.radius, place - way, place)
            # The shortest ways all begin alike, and what stands behind the body may bar just that.
            legs = [poses.turned(way, angle) * np.cos(angle) for angle in VEERS_RAD]
            legs += [(corner - box.centre) * (1, 1, 0) for corner in corners[:MOST_PLACES]]
            yield from ((leg, False) for leg in legs if np.linalg.norm(leg) > LEAST_STROKE_M)
        else:
            sides = [leg for leg in axes * (axes @ way)[:, None] if np.linalg.norm(leg) > LEAST_STROKE_M]
            yield from ((leg, len(sides) == 1) for leg in sides)


def _up_to(
    start: ChunkStart, step: Step, box: poses.OrientedBox, axes: Array
) -> Iterator[tuple[Array, bool]]:
    points = (
        predicates.points_of(start.world, start.world.posed(start.qpos), step.target) - box.centre
    ) @ axes.T
    target = points.mean(0)
    towards = axes * np.where(target < 0, -1, 1)[:, None]

    for axis in (0, 1):
        # The target's nearest corner has to lie in front of the side, or only just off it.
        ahead = points[:, axis] * np.sign(target[axis]) - box.half[axis]
        if ahead.min() > 0 and abs(target[1 - axis]) < box.half[1 - axis]:
            yield towards[axis] * max(ahead.min() - GAP_M, min(LEAST_STROKE_M, ahead.min())), True
    for inside in (0.4, 0.0, 0.75):
        for axis in np.argsort(np.abs(target) - box.half[:2]):
            if (length := abs(target[axis]) - inside * box.half[axis]) > LEAST_STROKE_M:
                yield towards[axis] * length, False


def _passing(search: Search, start: ChunkStart, step: Step, stroke: Stroke, last: bool) -> GateTrial | None:
    centre = predicates.centre(start.world, start.world.posed(start.qpos), step.object)
    there = geometry.vec3(centre + stroke.direction * stroke.length)
    arrival: list[Predicate] = [Near(subject=step.object, point=there, within=0.02)]
    # A place is a wide goal, which a body that slips off the fingers may still reach the edge of.
    expect = arrival if not last or step.direction or step.other else []
    expect += goal(start.world, step) if last else []

    def write(option: Stroke) -> Chunk:
        label = f"push {step.object} {'to' if last else 'in line with'} {step.target}"
        actions = list(pushing.actions(start, option))
        return Chunk(label=label, actions=actions, expect=expect, may_touch=[step.object])

    # With its weight near one end, the body goes straight only for closer fingers that stand there.
    weight = pushing.weight_offset(start, step.object)
    variants = [stroke, replace(stroke, offset=weight, spread=stroke.spread / 3)]
    variants += [replace(stroke, lean=lean) for lean in LEANS_RAD]
    options = (option for variant in variants for option in pushing.reachable(start, variant)[:2])
    return next(search.passing(start, options, write), None)


def clearings(start: ChunkStart, step: Step) -> list[Step]:
    """For each loose body on the table that is in the way of the body or the hand, or in a hand, the step that sets
    it down off that way. The largest is first, as it has the fewest places."""
    world, data = start.world, start.world.posed(start.qpos)
    box = poses.body_box(world, data, step.object)
    others = sorted(world.free.keys() - {step.object, step.target, step.other})
    bare = replace(
        start, qpos=poses.with_moved(world, start.qpos, others, geometry.matrix(poses.UP, np.eye(3)))
    )
    if not ((step.direction or step.other) and (places := set_down.places_for(bare, step, box.radius))):
        return []
    behind = box.along_height(-1) - poses.level(places[0] - box.centre) * box.radius
    way, found = np.linspace(behind, places[0], free_placement.SAMPLES), []
    lane = max(box.radius, pushing.half_width(start))
    for name in others:
        own, room = (
            poses.body_box(world, data, name),
            free_placement.room_at(start, step.object, way, world.geoms_of(name)),
        )
        if (room.min() < lane and own.bottom < box.bottom + GAP_M and surely_loose(world, name)) or held_by(
            start, name
        ):
            free = free_placement.free_places(start, name, handover.room_for(own), own.centre)
            off = (
                p for p in free if np.linalg.norm(way - p, axis=1).min() > lane + own.radius + OFF_THE_WAY_M
            )
            if (point := next(off, None)) is not None:
                there = Step("set_down", name, free_placement.table_of(world), point=geometry.vec3(point))
                found.append((-own.radius, there))
    return [there for _, there in sorted(found, key=lambda pair: pair[0])]


def plan(search: Search, start: ChunkStart, step: Step) -> list[GateTrial]:
    for stroke, last in _strokes(start, step):
        if not (first := _passing(search, start, step, stroke, last)):
            continue
        if last:
            return [first]
        for second, arrives in _strokes(first.end, step):
            if arrives and (final := _passing(search, first.end, step, second, True)):
                return [first, final]
    if not search.failures:
        search.failures[f"no hand gets behind {step.object}"] += 1
    raise search.no_plan(f"push {step.object} to {step.target}")


def unfinished(search: Search, step: Step) -> bool:
    """A stroke that only lines the body up may bring it to the edge of a wide goal."""
    purposes = (ran.chunk.purpose for ran in reversed(search.history))
    return next((bool(p.left) for p in purposes if p and (p.skill, p.body) == ("push", step.object)), False)


SKILL = Skill(goal, plan, unfinished=unfinished, hidden=hidden, clearings=clearings)
