"""Lift a body with two arms, one on each side, and keep holding it."""

import itertools

import numpy as np

from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.formats.records.decision import Attempt, Chunk, Manoeuvre
from dworld_cli.formats.records.predicates import Held, Position, Predicate, Upright
from dworld_cli.toolkit.motion import grasping, poses
from dworld_cli.toolkit.motion.grasping import Grasp
from dworld_cli.toolkit.motion.path import CAREFUL_SPEED, Path
from dworld_cli.toolkit.motion.poses import UP
from dworld_cli.toolkit.motion.search import Search
from dworld_cli.toolkit.skills import Skill, Step, pick
from dworld_cli.twin.world import World

LIFT_M = 0.15
GRASPS_AN_END = 3
BALANCE_M = 0.02
"""Pairs whose middles are about this near to the body's count as equally well balanced."""


def goal(world: World, step: Step) -> list[Predicate]:
    """Clear of everything else, and level, so that nothing spills."""
    return [*pick.goal(world, step), Upright(body=step.object, within=0.3)]


def _pairs(start: ChunkStart, body: str, centre: np.ndarray) -> list[tuple[Grasp, Grasp]]:
    """Best balanced first, and of those the ones least likely to slip."""

    def cost(pair: tuple[Grasp, Grasp]) -> tuple[int, float]:
        first, second = (grasp.pose[:2, 3] for grasp in pair)
        off_centre = np.linalg.norm((first + second) / 2 - centre[:2])
        return int(off_centre / BALANCE_M), sum(grasp.risk for grasp in pair)

    def uncrossed(one: Grasp, other: Grasp) -> bool:
        bases = poses.base_of(start.robot, one.arm) - poses.base_of(start.robot, other.arm)
        return bool(bases @ (one.pose[:3, 3] - other.pose[:3, 3]) > 0)

    def at_an_end(arm: str, axis: int) -> list[Grasp]:
        outwards = box.axes[:, axis] * box.half[axis]
        end = centre + outwards * np.sign(outwards @ (poses.base_of(start.robot, arm) - middle))
        return list(itertools.islice(grasping.grasps(start, body, [arm], near=end), GRASPS_AN_END))

    box, pairs = poses.body_box(start.world, start.world.posed(start.qpos), body), list[tuple[Grasp, Grasp]]()
    for (one, other), axis in itertools.product(itertools.combinations(start.robot.arms, 2), (1, 0)):
        middle = (poses.base_of(start.robot, one) + poses.base_of(start.robot, other)) / 2
        pairs += itertools.product(at_an_end(one, axis), at_an_end(other, axis))
    return sorted((pair for pair in pairs if uncrossed(*pair)), key=cost)


def plan(search: Search, start: ChunkStart, step: Step) -> list[GateTrial]:
    body, label = step.object, f"lift {step.object} with two arms"
    attempt = Attempt(manoeuvre=Manoeuvre.TWO_ARM_LIFT, body=body)
    centre = poses.body_box(start.world, start.world.posed(start.qpos), body).centre

    def write(pair: tuple[Grasp, Grasp]) -> Chunk:
        def raised(height: float) -> dict[str, np.ndarray]:
            return {grasp.arm: poses.shifted(grasp.pose, UP * height) for grasp in pair}

        path = Path(start).park_others(*raised(0))
        for grasp in pair:
            path.grip(grasp.arm, min(grasp.closure, path.closure(grasp.arm)))
        for grasp in pair:
            path.travel(grasp.arm, grasp.hover, grasp.closure)
        path.lines(raised(0), 2 * CAREFUL_SPEED)
        for grasp in pair:
            path.grip(grasp.arm, 1.0)
        path.wait().lines(raised(LIFT_M), 1.5 * CAREFUL_SPEED)
        expect: list[Predicate] = [Held(body=body, arm=grasp.arm) for grasp in pair]
        expect.append(Position(subject=body, axis="z", min=round(centre[2] + 0.8 * LIFT_M, 4)))
        return Chunk(label=label, actions=path.actions, expect=expect, moves=[body], attempt=attempt)

    if not (pairs := _pairs(start, body, centre)):
        search.failures[f"two arms cannot each reach a part of {body} that fits their grippers"] += 1
    return [search.first(start, search.in_turn(attempt, pairs), write, label)]


SKILL = Skill(goal, plan, keeps_hold=True)
