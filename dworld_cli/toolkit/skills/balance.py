"""Lay a long body on a narrow one, with its centre of mass over the support."""

from collections.abc import Iterator, Sequence
from itertools import islice, product

import numpy as np

from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.checks.identification.consistency import Values
from dworld_cli.formats.records.decision import Chunk
from dworld_cli.formats.records.predicates import Beside, Position, Predicate, Upright
from dworld_cli.formats.records.twin import Viewpoint
from dworld_cli.robot import geometry
from dworld_cli.toolkit.motion import looking, poses, pushing
from dworld_cli.toolkit.motion.carrying import Spot, carry
from dworld_cli.toolkit.motion.placement import DROP_M
from dworld_cli.toolkit.motion.pushing import Stroke
from dworld_cli.toolkit.motion.search import Search
from dworld_cli.toolkit.skills import Skill, Step
from dworld_cli.twin.world import World

NUDGE_M = 0.03
LONG = 2.0
SAG_M = 0.005
"""How far below its place the body's middle may be. One that has tipped off leans much lower."""


def goal(world: World, step: Step) -> list[Predicate]:
    step.require_loose(world)
    data = world.posed()
    box, support = (poses.body_box(world, data, name) for name in (step.object, step.target))
    # A bar that has ended up on its end is not balanced.
    on_end = not box.round and box.half[2] > LONG * box.half[1]
    up = int(np.abs(box.axes[2, :2]).argmax()) if on_end else 2
    upright = np.round(
        np.copysign(1, box.axes[2, up]) * box.axes[:, up] @ data.xmat[world.body(step.object)].reshape(3, 3),
        3,
    )
    return [
        Beside(body=step.object, other=step.target, within=0.005),
        Position(subject=step.object, axis="z", min=round(support.top + box.half[up] - SAG_M, 4)),
        Upright(body=step.object, axis=geometry.vec3(upright), within=0.1),
    ]


def hidden(world: World, step: Step) -> list[str]:
    return pushing.balance_parameters(world, step.object)


def viewpoint(start: ChunkStart, step: Step) -> Viewpoint:
    """From the side, since from above the body hides its support."""
    data = start.world.posed(start.qpos)
    across = poses.body_box(start.world, data, step.object).narrow
    point = poses.body_box(start.world, data, step.target).centre
    side = poses.near_side(start.robot, point)
    return looking.viewpoint_on(point, across * np.copysign(1, across @ side), slant=0.8)


def plan(search: Search, start: ChunkStart, step: Step) -> list[GateTrial]:
    def spots(held: ChunkStart, box: poses.OrientedBox) -> list[list[Spot]]:
        support = poses.body_box(held.world, held.world.posed(held.qpos), step.target)
        top = np.array([*support.along_height(1)[:2], support.top + DROP_M])
        along = pushing.weight_offset(held, step.object) @ poses.turned(box.narrow, np.pi / 2)
        ways = [
            [poses.turned(support.narrow, i * np.pi / 2 + skew) for i in range(4)] for skew in (0, np.pi / 4)
        ]
        return [
            [Spot(top - along * poses.turned(narrow, np.pi / 2), narrow) for narrow in way] for way in ways
        ]

    label = f"balance {step.object} on {step.target}"
    return carry(search, start, step.object, spots, goal(start.world, step), label)


def probes(search: Search, start: ChunkStart, step: Step, twins: Sequence[Values]) -> Iterator[GateTrial]:
    """Nudges from the side with closed fingers. The heavy end lags, the more so the heavier it is."""
    world, body = start.world, start.world.body(step.object)
    data = world.posed(start.qpos)
    box = poses.body_box(world, data, step.object)
    along, axes = poses.turned(box.narrow, np.pi / 2), data.xmat[body].reshape(3, 3)
    weights = [World(world.twin.with_values(values)).model.body(step.object).ipos for values in twins]
    places = [(data.xpos[body] + axes @ ipos - box.centre) @ along for ipos in weights]

    def write(stroke: Stroke) -> Chunk:
        actions = list(pushing.actions(start, stroke))
        return Chunk(label=f"nudge {step.object}", actions=actions, may_touch=[step.object])

    for place, direction in product(np.quantile(places, (0.5, 0.25, 0.75)), (box.narrow, -box.narrow)):
        stroke = Stroke(step.object, direction, NUDGE_M, along * place, spread=0.0)
        yield from islice(search.passing(start, pushing.reachable(start, stroke)[:2], write), 1)


SKILL = Skill(goal, plan, viewpoint=viewpoint, hidden=hidden, probes=probes)
