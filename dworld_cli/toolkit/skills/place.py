"""Set a body down on top of another."""

import numpy as np

from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.formats.records.predicates import On, Predicate
from dworld_cli.toolkit.motion import poses
from dworld_cli.toolkit.motion.carrying import Spot
from dworld_cli.toolkit.motion.handover import deliver
from dworld_cli.toolkit.motion.search import Search
from dworld_cli.toolkit.skills import Skill, Step
from dworld_cli.twin.world import World

DROP_M = 0.003
"""Let go this far up, so that an error in height does not press one body into the other."""
SPACING_M = 0.07


def goal(world: World, step: Step) -> list[Predicate]:
    step.require_loose(world)
    return [On(body=step.object, support=step.target)]


def plan(search: Search, start: ChunkStart, step: Step) -> list[GateTrial]:
    def spots(held: ChunkStart, box: poses.OrientedBox) -> list[list[Spot]]:
        support = poses.body_box(held.world, held.world.posed(held.qpos), step.target)
        top = np.array([*support.along_height(1)[:2], support.top + DROP_M])
        square = [poses.turned(support.narrow, i * np.pi / 2) for i in range(4)]
        groups = [
            [Spot(top, narrow) for narrow in square],
            [Spot(top, poses.turned(narrow, np.pi / 4)) for narrow in square],
        ]
        # On something as wide as a table, the middle may be taken.
        around = [
            top + ring * SPACING_M * poses.turned(support.narrow, i * np.pi / 3)
            for ring in (1, 2)
            for i in range(6)
        ]
        room = support.half[0] - box.half[1]
        return groups + [[Spot(point, box.narrow)] for point in around if np.linalg.norm(point - top) < room]

    return deliver(
        search, start, step.object, spots, goal(start.world, step), f"place {step.object} on {step.target}"
    )


SKILL = Skill(goal, plan)
