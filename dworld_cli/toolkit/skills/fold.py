"""Fold a spread cloth in half: two arms take one hem to the opposite one."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from dworld_cli.checks import predicates
from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput, Ungrounded
from dworld_cli.formats.records.decision import Attempt, Chunk, Manoeuvre
from dworld_cli.formats.records.predicates import Folded, Predicate
from dworld_cli.formats.records.twin import Viewpoint
from dworld_cli.toolkit.motion import grasping, looking, pinching, poses
from dworld_cli.toolkit.motion.collision import CollisionChecker
from dworld_cli.toolkit.motion.path import CAREFUL_SPEED, Path
from dworld_cli.toolkit.motion.poses import UP
from dworld_cli.toolkit.motion.search import Search, held_by, ranked
from dworld_cli.toolkit.perception.cloth.folds import viewing_distance
from dworld_cli.toolkit.skills import Skill, Step
from dworld_cli.twin import cloth
from dworld_cli.twin.cloth import Material
from dworld_cli.twin.world import World

INSET_M = 0.002
"""From the hem to the middle of the jaws: one tip comes down on the cloth, and one beside it."""
BITE, BITES_M = 3.6, (0.018, 0.025)
"""How much cloth then turns up between the pads, in thicknesses, and its limits. Less twists a thick cloth, and
more turns over the corner of a thin one."""
CORNER_M = 0.028
"""From a corner to the hand that takes it. A nearer pinch crumples the corner, and from a farther one it droops
and is turned over."""
SHORT_M = 0.012
"""By which the hem is aimed short: the crease stands as a loop, which takes up that much."""
SLACK_M, LOWEST_ARC_M = 0.045, 0.055
"""The arc is this much lower than the half is long. With more slack the cloth lies down, and creases where it may."""
ABOVE_M = 0.003
"""Of the tips over the two layers, where they let go."""
RELEASE_M, BRUSH_M = 0.028, 0.03
"""The opening then, and how far the hands go on, to brush the standing hem down."""
ARC_SPEED = 0.12
_TWISTS = "a hem that is held at one point twists, and its corners do not meet"


@dataclass(frozen=True, eq=False)
class _Way:
    """Of taking one hem to the opposite one."""

    pinches: dict[str, Array]
    """Each arm's tool pose."""
    travel: Array
    """From the hem to where it belongs."""
    thickness: float

    @property
    def bite(self) -> float:
        return float(np.clip(BITE * self.thickness, *BITES_M))

    @property
    def opening(self) -> float:
        return 2 * (self.bite - INSET_M)

    def shifted(self, along: float, up: float) -> dict[str, Array]:
        offset = along * poses.unit(self.travel) + up * UP
        return {arm: poses.shifted(pose, offset) for arm, pose in self.pinches.items()}

    @property
    def arc(self) -> list[tuple[float, float]]:
        """Distances along and up from the pinch, the last being where the hands let go."""
        length = float(np.linalg.norm(self.travel))
        span, down = length - self.bite - SHORT_M, 2 * self.thickness + ABOVE_M
        apex = max(length / 2 - SLACK_M, LOWEST_ARC_M)
        return [(0.15 * span, 0.7 * apex), (0.5 * span, apex), (0.8 * span, 0.8 * apex), (span, down)]


def goal(world: World, step: Step) -> list[Predicate]:
    if step.object not in world.cloths:
        raise Ungrounded(f"{step.object} is not cloth, and cannot be folded")
    if step.arms or step.hands == 1:
        raise BadInput(f"the built-in planner cannot fold {step.object} with one arm: {_TWISTS}")
    return [Folded(body=step.object)]


def _ways(start: ChunkStart, name: str, press: float) -> Iterator[_Way]:
    """The best way for each hem, the short ones first: less of them hangs free."""
    world, robot = start.world, start.robot
    material, vertices = Material.of(world, name), pinching.vertices_of(start, name)
    corners, support = vertices[material.corners], pinching.support_of(start, vertices.mean(0))

    @cache
    def checker(arm: str) -> CollisionChecker:
        return CollisionChecker(start, arm, ignoring=[support.body], ample=0.03)

    def option(
        hem: Array, travel: Array, team: tuple[str, ...], signs: tuple[int, ...]
    ) -> Iterator[tuple[_Way, float, Array]]:
        inward = CORNER_M * poses.unit(hem[1] - hem[0])
        places = [hem[0] + inward, hem[1] - inward]
        way = _Way({}, travel, material.thickness)
        for arm, place, sign in zip(team, places, signs, strict=True):
            height = support.height + robot.profile.arms[arm].gripper.reach_m - press
            tool = np.r_[(place + INSET_M * poses.unit(travel))[:2], height]
            way.pinches[arm] = poses.tool_pose(tool, sign * travel)
        joints, rows = start.targets, []
        for along, up in ((0, 0), way.arc[1], (way.arc[-1][0] + BRUSH_M, way.arc[-1][1])):
            for arm, pose in way.shifted(along, up).items():
                if (reached := poses.reach(robot, arm, pose, joints)) is None:
                    return
                robot.set_closure(joints := reached, arm, grasping.closure_for(start, arm, way.opening))
            rows.append(joints)
        # A wrist that has to unwind on the way cannot follow the arc.
        if np.abs(np.diff(rows, axis=0)).max() < np.pi / 2:
            yield way, min(checker(arm).arm_room(row) for arm in team for row in rows), rows[0]

    for first in (0, 1):
        best = []
        for turns in (first, first + 2):
            near, far = np.roll(corners, -turns, axis=0).reshape(2, 2, 3)
            travel = (far - near).mean(0) * (1, 1, 0)
            options = [
                each
                for team in itertools.permutations(robot.arms, 2)
                for signs in itertools.product((1, -1), repeat=2)
                for each in option(near, travel, team, signs)
            ]
            best += [each for way in ranked(start, options)[:1] for each in options if each[0] is way]
        yield from ranked(start, best)


def _chunk(start: ChunkStart, name: str, way: _Way, label: str) -> Chunk:
    arms, path = list(way.pinches), Path(start).park_others(*way.pinches)

    def jaws(width: float) -> dict[str, float]:
        return {arm: grasping.closure_for(start, arm, width) for arm in arms}

    for arm, pose in way.shifted(0, way.thickness + 0.025).items():
        path.travel(arm, pose, jaws(way.opening)[arm])
    path.lines(way.pinches, CAREFUL_SPEED).wait()
    for width in (way.opening / 2, 0):
        path.add({arm: (way.pinches[arm], closure) for arm, closure in jaws(width).items()})
    path.settle(1)
    for along, up in way.arc:
        path.lines(way.shifted(along, up), ARC_SPEED)
    # The finger behind the hem stays where it is while the other opens.
    along += (RELEASE_M - way.thickness) / 2
    path.add({arm: (pose, jaws(RELEASE_M)[arm]) for arm, pose in way.shifted(along, up).items()})
    along += BRUSH_M
    path.lines(way.shifted(along, up), CAREFUL_SPEED).wait().lines(way.shifted(along, up + 0.06))
    support = pinching.support_of(start, pinching.vertices_of(start, name).mean(0)).body
    return Chunk(
        label=label, actions=path.actions, expect=[Folded(body=name)], moves=[name], touches=[support]
    )


def plan(search: Search, start: ChunkStart, step: Step) -> list[GateTrial]:
    name, label = step.object, f"fold {step.object}"
    if held_by(start, name) or not cloth.is_spread(start.world, name, pinching.vertices_of(start, name)):
        search.failures[f"{name} does not lie spread out"] += 1
        raise search.no_plan(label)
    if len(start.robot.arms) < 2:
        search.failures[f"it takes two arms: {_TWISTS}"] += 1
    attempt = Attempt(manoeuvre=Manoeuvre.FOLD, body=name)
    ways = search.in_turn(attempt, _ways(start, name, pinching.pressing(search, attempt)))
    for trial in search.passing(
        start, ways, lambda way: _chunk(start, name, way, label).replace(attempt=attempt)
    ):
        return [trial]
    if not search.failures:
        search.failures[f"the arms cannot take any hem of {name} to the opposite one"] += 1
    raise search.no_plan(label)


def viewpoint(start: ChunkStart, step: Step) -> Viewpoint:
    """From above, and near enough to count its layers."""
    point = predicates.centre(start.world, start.world.posed(start.qpos), step.object)
    distance = viewing_distance(pinching.vertices_of(start, step.object))
    return looking.viewpoint_on(point, poses.near_side(start.robot, point), distance, 0.15)


SKILL = Skill(goal, plan, viewpoint=viewpoint, takes_cloth=True)
