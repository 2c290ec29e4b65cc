"""Where a chunk that was cut off has probably left things. It is Sense's first guess, not a measurement."""

import numpy as np

from dworld_cli.checks.review import start_of
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.records.twin import Twin
from dworld_cli.twin.rollout import rollout
from dworld_cli.twin.world import World


def likely_twin(situation: Situation) -> Twin | None:
    """The current twin; after a cut-off chunk, the gated one, advanced to the targets that the servos hold.

    Without this, a body that was lifted meanwhile is looked for on the table, and not in the hand.
    """
    recent = situation.since("intent")
    if len(recent) == len(situation.entries) or any("twin" in entry.files for entry in recent):
        return situation.twin
    then, robot = Situation(situation.record, len(situation.entries) - len(recent)), situation.machine
    gated = then.required("gated", Twin, "execute")
    chunk, _ = Situation(
        situation.record, len(then.entries) + sum(e.stage == "splice" for e in recent)
    ).intended()
    targets = start_of(then, gated).stream(chunk).targets
    apart = np.linalg.norm((targets - situation.targets) / robot.speed_limits, axis=1)
    reached = int(np.flatnonzero(apart <= apart.min() + 1e-9)[-1])
    if not reached:
        return gated
    world = World(gated, robot)
    run = rollout(world, world.qpos(joints=then.joints), targets[: reached + 1])
    return gated if run.diverged else gated.replace(state=run.end)
