"""When the twin expects each arm to feel something, so that the monitor can tell that from a collision."""

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.decision import Chunk
from dworld_cli.robot.control.collision_detection import Prediction
from dworld_cli.twin import distance
from dworld_cli.twin.rollout import STEPS_PER_TICK, Rollout

NEAR_M = 0.015
"""A declared contact may come this much sooner, or last this much longer, than in the twin."""
_HELD_M = 0.002
_EVERY = 3


def predicted_contacts(run: Rollout, chunk: Chunk) -> Prediction:
    """`run` is the chunk's rollout in a twin that senses contact."""
    world, model = run.world, run.world.model
    assert world.robot and run.contacts
    force = run.contacts.force.reshape(len(run.qpos) - 1, STEPS_PER_TICK, -1).mean(1)
    arms = [world.geoms_of(arm) for arm in world.robot.arms]
    declared = {name: world.geoms_of(name) for name in chunk.declared if name in world.bodies}
    ticks = np.arange(0, len(run.qpos), _EVERY)
    near, held = np.zeros((2, len(ticks), len(arms)), bool)
    for row, data in enumerate(run.frames(ticks) if declared else ()):
        for a, arm in enumerate(arms):
            for name, geoms in declared.items():
                if (gap := distance.gap(model, data, arm, geoms, NEAR_M)) < _HELD_M and name in world.free:
                    # Through a load, the arm feels whatever that meets. In the open it feels only its weight.
                    rest = np.concatenate([np.setdiff1d(world.geoms, geoms), *arms[:a], *arms[a + 1 :]])
                    gap, held[row, a] = distance.gap(model, data, geoms, rest, NEAR_M), True
                near[row, a] |= gap < NEAR_M
    rows = len(run.qpos)
    return Prediction(np.vstack([force[:1], force]), _widened(near, rows), _widened(held, rows))


def _widened(near: Array, rows: int) -> Array:
    """A row for each tick, set if the sample before or after it is."""
    return (near | np.vstack([near[1:], near[-1:]])).repeat(_EVERY, 0)[:rows]
