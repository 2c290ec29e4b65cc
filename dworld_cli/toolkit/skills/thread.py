"""Lower a body that has a hole over a peg."""

import numpy as np

from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import Ungrounded
from dworld_cli.formats.records.predicates import Inside, Position, Predicate
from dworld_cli.toolkit.motion import poses
from dworld_cli.toolkit.motion.carrying import Spot, carry
from dworld_cli.toolkit.motion.search import Search
from dworld_cli.toolkit.skills import Skill, Step
from dworld_cli.twin.world import World

DROP_M = 0.006
LEAST_ENTRY_M = 0.015
"""This far down the peg, a body that is let go slides the rest of the way."""


def goal(world: World, step: Step) -> list[Predicate]:
    """The peg goes through the hole, and the body lies at its foot."""
    thing = world.twin.things.get(step.object)
    if step.object not in world.free or not (thing and thing.cavities):
        raise Ungrounded(f"{step.object} is not a loose thing with a hole in the twin")
    data = world.posed()
    body, peg = (poses.body_box(world, data, name) for name in (step.object, step.target))
    if (poses.site_box(world, data, thing.cavities[0]).half[:2] < peg.half[:2]).any():
        raise Ungrounded(f"{step.target} is wider than the hole in {step.object}")
    return [
        Inside(body=step.target, container=step.object),
        Position(subject=step.object, axis="z", max=round(peg.bottom + 2 * body.half[2], 4)),
    ]


def _handle(start: ChunkStart, body: str) -> Array:
    """The middle of its piece that is farthest from the hole. A finger in the hole would be in the peg's way."""
    world, data = start.world, start.world.posed(start.qpos)
    pieces, hole = data.geom_xpos[world.own_geoms(body)], data.site(world.twin.things[body].cavities[0]).xpos
    return np.array(pieces[np.linalg.norm(pieces - hole, axis=1).argmax()])


def plan(search: Search, start: ChunkStart, step: Step) -> list[GateTrial]:
    def spots(held: ChunkStart, box: poses.OrientedBox) -> list[list[Spot]]:
        data = held.world.posed(held.qpos)
        peg = poses.body_box(held.world, data, step.target)
        hole = poses.site_box(held.world, data, held.world.twin.things[step.object].cavities[0])
        squared = np.arctan2(np.cross(hole.narrow, peg.narrow)[2], hole.narrow @ peg.narrow)
        turns = squared + np.arange(0, 2 * np.pi, np.pi / (4 if peg.round or hole.round else 2))

        def spot(turn: float, height: float) -> Spot:
            middle = peg.along_height(1) - poses.turned(hole.centre - box.along_height(-1), turn)
            return Spot(np.r_[middle[:2], height], poses.turned(box.narrow, turn), peg.top - height + 0.015)

        # The hand may not fit beside the peg all the way down.
        heights = np.linspace(peg.bottom + DROP_M, max(peg.top - LEAST_ENTRY_M, peg.bottom + DROP_M), 4)
        return [[spot(turn, height) for turn in turns] for height in heights]

    label = f"fit {step.object} over {step.target}"
    return carry(
        search, start, step.object, spots, goal(start.world, step), label, _handle(start, step.object)
    )


SKILL = Skill(goal, plan)
