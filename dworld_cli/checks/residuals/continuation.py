"""What an executed chunk showed, and whether a listed chunk may follow it unplanned (App. A)."""

from collections.abc import Iterator, Sequence

import numpy as np

from dworld_cli.checks import belief, predicates
from dworld_cli.checks.residuals import metrics
from dworld_cli.checks.residuals.replay import Replay, replay
from dworld_cli.checks.situation import Executed
from dworld_cli.formats.observation import Observation
from dworld_cli.formats.records.decision import Chunk
from dworld_cli.formats.records.reports import Execution, Outcome, Residuals, Resistance, amount
from dworld_cli.formats.records.twin import Twin
from dworld_cli.formats.settings import Settings
from dworld_cli.robot import geometry
from dworld_cli.robot.model import Robot
from dworld_cli.twin.world import World

BYSTANDER_EXCESS = 4
"""In tolerances: how far off the outline of a body may be that no chunk of the trajectory deals with.
Such a body is only roughly drawn, so each new view shows another error."""
PASSING_EXCESS = 2
"""In tolerances: how far an arm or its fingers may stray in mid-chunk, if they end where the twin has them."""


def assess(
    executed: Executed, later: Sequence[Chunk], before: Observation, robot: Robot, settings: Settings
) -> tuple[Twin, Execution]:
    """The twin advanced over the chunk, and the report. `before` is the observation that it started from."""
    world, motion = World(executed.twin, robot), executed.motion
    again = replay(world, executed, settings)
    measured, predicted, free = again.paths
    felt, expected = (metrics.resisted(path, free, settings) for path in (measured, predicted))
    decidable = [p for p in executed.chunk.expect if predicates.measurable(p, robot.arms)]
    rows = (world.qpos(joints=joints) for joints in motion.joints[motion.ends])
    outcomes = predicates.outcomes(world, rows, decidable, settings)
    earlier = metrics.static_residuals(world, before.views, settings)
    playing = {name for chunk in (executed.chunk, *later) for name in belief.dealt_with(world, chunk)}
    report = Execution(
        stopped=motion.stopped,
        alerts=motion.alerts,
        residuals=again.residuals,
        resistance={
            arm: Resistance(measured=metrics.first(felt[:, a]), predicted=metrics.first(expected[:, a]))
            for a, arm in enumerate(robot.arms)
        },
        expectations=outcomes,
        advanced_along="prediction" if again.agrees else "measurement",
        discrepancies=[
            *filter(None, [motion.stopped]),
            *motion.alerts,
            *_discrepancies(again, earlier, outcomes, playing),
        ],
    )
    return executed.twin.replace(state=again.advanced()), report


def _discrepancies(
    again: Replay, earlier: Residuals, outcomes: list[Outcome], playing: set[str]
) -> Iterator[str]:
    world, settings = again.world, again.settings
    assert world.robot
    for outcome in outcomes:
        if outcome.margin <= 0:
            yield f"{predicates.describe(outcome.predicate)} failed by {-outcome.margin:.4f}"
    measured, predicted, _ = again.paths
    for arm, turn in zip(
        world.robot.arms, geometry.angle_between(measured.quat[-1], predicted.quat[-1]), strict=True
    ):
        if turn > settings.continuation_rad:
            yield f"arm {arm} ended {np.degrees(turn):.1f} degrees from its prediction"
    at_end = {
        "position": np.linalg.norm(measured.pos[-1] - predicted.pos[-1], axis=-1),
        "closure": np.abs(measured.closure[-1] - predicted.closure[-1]),
    }
    for name, entry in again.residuals.items():
        signal, _, subject = name.partition(":")
        # How much of a table's outline is wrong depends on the view alone.
        if signal == "resistance" or (signal == "silhouette" and world.is_fixed(subject)):
            continue
        if (
            signal in at_end
            and entry.excess <= PASSING_EXCESS
            and at_end[signal][world.robot.arms.index(subject)] <= entry.tolerance
        ):
            continue
        was = earlier[name].value if name in earlier else 0.0
        standing_by = signal == "silhouette" and world.top_level(subject) not in playing
        allowed = entry.tolerance * (BYSTANDER_EXCESS if standing_by else 1)
        if entry.value > was + allowed:
            change = f"grew from {amount(name, was)} by" if name in earlier else "is"
            size, tolerance = amount(name, entry.value - was), amount(name, allowed)
            yield f"{name} {change} {size}, past its tolerance of {tolerance}"
