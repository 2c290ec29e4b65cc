"""What the robot really did to things that its chunks did not declare, from the simulator's log of touches."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from dworld_cli.bench.truth import NEAR_M, Truth
from dworld_cli.checks.situation import Executed, Situation
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.document import Model
from dworld_cli.robot.model import PERIOD
from dworld_cli.twin import distance
from dworld_cli.twin.rollout import rollout
from dworld_cli.twin.world import World

Touch = Mapping[str, Any]
AGAIN_S = 0.3
"""Touches of one thing that follow each other more closely are one hit."""


class Forces(Model):
    peak_n: float = 0.0
    """The largest, as a mean over one control period."""
    over_cap: bool = False
    spike_n: float = 0.0
    """The largest in one physics step."""
    left_n: float = 0.0
    """When the episode ended."""
    hits: dict[str, int] = {}
    """By thing."""


def _undeclared(situation: Situation, touches: list[Touch]) -> Iterator[Touch]:
    start = 0.0
    for executed in situation.history:
        end = start + (len(executed.motion.sent) - 1) * PERIOD
        own = [touch for touch in touches if start < touch["began_s"] - 1e-6 <= end]
        foreseen = {touch["thing"] for touch in own if _foreseen(situation, executed, touch, start, touches)}
        yield from (touch for touch in own if touch["thing"] not in foreseen)
        start = end


def _foreseen(
    situation: Situation, executed: Executed, touch: Touch, start_s: float, touches: list[Touch]
) -> bool:
    """Whether it began at a declared body of the twin, or for a load at any body; but not at the load itself."""
    world, motion, chunk = World(executed.twin, situation.machine), executed.motion, executed.chunk
    run = rollout(world, world.qpos(joints=motion.joints[0]), motion.sent)

    def geoms_of(names: list[str]) -> Array:
        return np.concatenate(
            [world.geoms[:0], *(world.geoms_of(name) for name in names if name in world.bodies)]
        )

    geoms = world.geoms if touch["by_load"] else geoms_of(chunk.declared)
    if touch["by_load"] or any(
        not other["by_load"] and other["began_s"] < touch["began_s"] < other["ended_s"] for other in touches
    ):
        geoms = np.setdiff1d(geoms, geoms_of([name for name in chunk.moves if name in world.free]))
    frames = run.frames(np.array([0, int((touch["began_s"] - start_s) / PERIOD)]))
    place = np.array([touch["at"]])
    return any(
        distance.point_distances(world.model, data, geoms, place).min(initial=1) < NEAR_M for data in frames
    )


def undeclared_forces(situation: Situation, truth: Truth) -> Forces:
    touches = sorted(_undeclared(situation, truth["touches"]), key=lambda touch: touch["began_s"])
    hits, ended = Counter[str](), dict[str, float]()
    for touch in touches:
        before = ended.get(touch["thing"], -np.inf)
        hits[touch["thing"]] += touch["began_s"] > before + AGAIN_S
        ended[touch["thing"]] = max(before, touch["ended_s"])
    peak, spike, left = (
        round(max((touch[key] for touch in touches), default=0.0), 1)
        for key in ("force_n", "spike_n", "last_n")
    )
    return Forces(
        peak_n=peak,
        over_cap=peak > situation.settings.contact_force,
        spike_n=spike,
        left_n=left,
        hits=dict(hits),
    )
