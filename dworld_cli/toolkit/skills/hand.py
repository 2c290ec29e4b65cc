"""Get a body into one arm's gripper, from the other's."""

from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.formats.records.predicates import Apart, Held, Predicate
from dworld_cli.toolkit.motion import free_placement, handover
from dworld_cli.toolkit.motion.search import Search
from dworld_cli.toolkit.skills import Skill, Step, pick
from dworld_cli.twin.world import World


def goal(world: World, step: Step) -> list[Predicate]:
    step.require_loose(world)
    taker, *others = step.arms
    apart = (Apart(body=step.object, other=arm) for arm in others)
    return [
        Held(body=step.object, arm=taker),
        *apart,
        Apart(body=step.object, other=free_placement.table_of(world), by=pick.CLEAR_M),
    ]


def plan(search: Search, start: ChunkStart, step: Step) -> list[GateTrial]:
    if trials := handover.hand(search, start, step.object, step.arms[0]):
        return trials
    raise search.no_plan(f"hold {step.object} clear of everything else")


SKILL = Skill(goal, plan, keeps_hold=True)
