"""Shut a drawer, a door or a lid. A lid that lifts off is put back as it was."""

from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.formats.records.predicates import Joint, Predicate
from dworld_cli.toolkit.mechanisms import clearing, strokes
from dworld_cli.toolkit.mechanisms.parts import Shutter
from dworld_cli.toolkit.motion import handover, poses
from dworld_cli.toolkit.motion.carrying import Spot
from dworld_cli.toolkit.motion.placement import DROP_M
from dworld_cli.toolkit.motion.search import Search
from dworld_cli.toolkit.skills import Skill, Step
from dworld_cli.twin.world import World


def goal(world: World, step: Step) -> list[Predicate]:
    return Shutter(world, step.object).shut()


def plan(search: Search, start: ChunkStart, step: Step) -> list[GateTrial]:
    world, wanted = start.world, goal(start.world, step)
    if isinstance(wanted[0], Joint):
        return strokes.strokes(search, start, Shutter(world, step.object).closed, wanted[0], seat=True)
    seat = poses.body_box(world, world.posed(world.model.qpos0), step.object)
    spots = [Spot(seat.along_height(-1) + poses.UP * DROP_M, side * seat.narrow) for side in (1, -1)]
    return handover.deliver(
        search, start, step.object, lambda *held: [spots], wanted, f"put {step.object} back on"
    )


SKILL = Skill(goal, plan, viewpoint=clearing.view_of_handle, in_place=True)
