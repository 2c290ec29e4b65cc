"""Put a body into one named compartment of a bin."""

import numpy as np

from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.formats.records.predicates import Inside, Predicate
from dworld_cli.toolkit.motion import poses
from dworld_cli.toolkit.motion.carrying import Spot, carry
from dworld_cli.toolkit.motion.search import Search
from dworld_cli.toolkit.skills import Skill, Step, insert
from dworld_cli.twin.world import World

FINGER_ROOM_M = 0.015


def goal(world: World, step: Step) -> list[Predicate]:
    return [Inside(body=step.object, container=step.cavity) for _ in insert.goal(world, step)]


def plan(search: Search, start: ChunkStart, step: Step) -> list[GateTrial]:
    def spots(held: ChunkStart, box: poses.OrientedBox) -> list[list[Spot]]:
        """The middle, and then nearer to an arm, since a bin may be larger than its reach."""
        cavity = poses.site_box(held.world, held.world.posed(held.qpos), step.cavity)
        floor, axes = cavity.along_height(-1), cavity.axes[:, :2]
        room = np.maximum(cavity.half[:2] - box.half[1] - FINGER_ROOM_M, 0)
        inwards = axes @ np.clip(poses.near_side(held.robot, floor) @ axes, -room, room)
        directions = [
            poses.turned(cavity.narrow, turn) for turn in np.arange(0, 8, 2 - box.round) * np.pi / 4
        ]
        return [
            [Spot(floor + share * inwards + poses.UP * height, narrow) for narrow in directions]
            for height in insert.DROP_M + np.array([0, 0.25, 0.5]) * 2 * cavity.half[2]
            for share in (0, 0.7, 1)
        ]

    return carry(
        search, start, step.object, spots, goal(start.world, step), f"put {step.object} in {step.cavity}"
    )


SKILL = Skill(goal, plan)
