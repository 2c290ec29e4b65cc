"""Put a body into a cavity: a slot, a bowl, a bin. The target is the container or its cavity's site."""

import numpy as np

from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.checks.predicates import cavities
from dworld_cli.formats.errors import Ungrounded
from dworld_cli.formats.records.predicates import Inside, Predicate
from dworld_cli.toolkit.motion import poses
from dworld_cli.toolkit.motion.carrying import Spot
from dworld_cli.toolkit.motion.handover import deliver
from dworld_cli.toolkit.motion.poses import UP
from dworld_cli.toolkit.motion.search import Search
from dworld_cli.toolkit.skills import Skill, Step
from dworld_cli.twin.world import World

DROP_M = 0.005
UNSEEN_FLOOR_M = 0.025
"""Cameras cannot see the floor of a narrow slot, so the body is let go this far above the twin's."""
LEAST_ENTRY_M = 0.022
"""Deep enough for a slot's walls to guide the fall."""


def goal(world: World, step: Step) -> list[Predicate]:
    step.require_loose(world)
    valid = [
        name for key, thing in world.twin.things.items() if thing.cavities for name in (key, *thing.cavities)
    ]
    if step.target not in valid:
        others = f"; valid: {', '.join(valid)}" if valid else ""
        raise Ungrounded(f"{step.target} has no cavity in the twin to put {step.object} in{others}")
    return [Inside(body=step.object, container=step.target)]


def _spots_in(cavity: poses.OrientedBox, box: poses.OrientedBox) -> list[list[Spot]]:
    depth, mouth = 2 * cavity.half[2], cavity.along_height(1)
    slot = not cavity.round and cavity.half[0] < box.half[1] + 0.01
    if slot:
        # As deep as the fingers allow, since a shorter fall leaves the body more upright.
        entries = [
            *np.arange(min(depth - UNSEEN_FLOOR_M, 1.2 * box.half[2]), LEAST_ENTRY_M, -0.007),
            LEAST_ENTRY_M,
            LEAST_ENTRY_M / 2,
        ]
        directions = [cavity.narrow, -cavity.narrow]
    else:
        entries = [depth - DROP_M, *np.arange(depth - 0.02, -0.015, -0.015)]
        directions = [
            poses.turned(box.narrow if cavity.round else cavity.narrow, i * np.pi / 2) for i in range(4)
        ]
    groups = [
        [Spot(mouth - UP * entry, narrow, max(entry, 0) * slot + 0.02) for narrow in directions]
        for entry in entries
    ]
    # Something may lie in the middle already.
    aside = [poses.turned(cavity.narrow, i * np.pi / 2) * cavity.half[0] / 2 for i in range(0 if slot else 4)]
    return groups + [
        [Spot(mouth + offset - UP * depth / 2, narrow) for narrow in directions] for offset in aside
    ]


def plan(search: Search, start: ChunkStart, step: Step) -> list[GateTrial]:
    def spots(held: ChunkStart, box: poses.OrientedBox) -> list[list[Spot]]:
        data = held.world.posed(held.qpos)
        boxes = [poses.site_box(held.world, data, name) for name in cavities(held.world, step.target)]
        roomiest = sorted(boxes, key=lambda cavity: -cavity.half[0])
        return [group for cavity in roomiest for group in _spots_in(cavity, box)]

    return deliver(
        search, start, step.object, spots, goal(start.world, step), f"insert {step.object} in {step.target}"
    )


SKILL = Skill(goal, plan)
