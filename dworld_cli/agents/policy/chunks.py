"""A policy's joint targets as a chunk, with the contacts that its task implies."""

from collections.abc import Sequence

import numpy as np

from dworld_cli.checks import predicates
from dworld_cli.checks.gate.joint_limits import least_periods
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.decision import LONGEST_ACTION, Action, Aim, Chunk, Purpose
from dworld_cli.formats.records.predicates import (
    Apart,
    Beside,
    Between,
    Held,
    Inside,
    Near,
    On,
    Predicate,
    Side,
)
from dworld_cli.formats.settings import Settings
from dworld_cli.robot.model import PERIOD, Robot
from dworld_cli.twin import distance
from dworld_cli.twin.world import World


def joint_actions(robot: Robot, start: Array, targets: Array, fps: float, settings: Settings) -> list[Action]:
    """The (T, joints) `targets` as they are. One gets longer than its frame where a tool would be too fast."""
    targets = targets[: settings.max_actions]
    frames = np.diff(np.rint(np.arange(len(targets) + 1) / fps / PERIOD))
    needed = np.ceil(least_periods(robot, np.vstack([start, targets]), settings).max(1))
    periods = np.fmax(frames, needed).clip(1, LONGEST_ACTION).astype(int)
    return [
        Action(joints=dict(zip(robot.joints, row, strict=True)), periods=count)
        for row, count in zip(targets.tolist(), periods.tolist(), strict=True)
    ]


def with_release(goal: Sequence[Predicate], arms: Sequence[str]) -> list[Predicate]:
    """The goal, and that the robot has let go of what it was to put somewhere: held inside a bowl is not in it."""
    kept = {predicate.body for predicate in goal if isinstance(predicate, Held)}
    placing = (
        p for p in goal if isinstance(p, On | Inside | Beside | Side | Between | Near) and p.when == "end"
    )
    placed = {predicates.names(predicate)[0] for predicate in placing} - kept - set(arms)
    return [*goal, *(Apart(body=body, other=arm) for body in sorted(placed) for arm in arms)]


def goal_holds(world: World, qpos: Array, goal: Sequence[Predicate], settings: Settings) -> bool:
    assert world.robot
    outcomes = predicates.outcomes(world, [qpos], with_release(goal, world.robot.arms), settings)
    return all(each.margin > 0 for each in outcomes)


def implied_contacts(world: World, goal: Sequence[Predicate]) -> Chunk:
    """A chunk with no actions yet. It may move what the goal names, and touch what that rests on or in."""
    owners = world.twin.cavity_owners | {joint: world.moved_by(joint) for joint in world.joints}
    mentioned = {owners.get(name, name) for predicate in goal for name in predicates.names(predicate)}
    named = {world.top_level(name) for name in mentioned & world.seen_as.keys()}
    solids = [name for name in world.bodies if world.top_level(name) == name]
    data = world.posed()

    def meets(name: str, other: str) -> bool:
        if name in world.cloths:
            points = predicates.points_of(world, data, name)
            apart = distance.point_distances(world.model, data, world.geoms_of(other), points).min(initial=1)
            return bool(apart - world.model.flex_radius[world.cloths[name]] < predicates.TOUCHING_M)
        gap = distance.gap(world.model, data, world.geoms_of(name), world.geoms_of(other))
        return gap < predicates.TOUCHING_M

    loose = [name for name in named if not world.is_fixed(name)]
    beside = [other for other in solids if other not in named and any(meets(name, other) for name in loose)]
    return Chunk(
        label="policy", purpose=Purpose(aim=Aim.POLICY), may_touch=sorted(named), touches=sorted(beside)
    )
