"""What a refit replays of an episode: the chunks of one structure, and the bodies they dealt with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import mujoco
import numpy as np

from dworld_cli.checks import predicates
from dworld_cli.checks.belief import dealt_with, parameters_of
from dworld_cli.checks.fitting import softened
from dworld_cli.checks.residuals.replay import Replay, replay
from dworld_cli.checks.situation import Executed, Situation
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.observation import View, with_depth
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.reports import Residual, amount
from dworld_cli.formats.records.twin import Twin
from dworld_cli.toolkit.perception.tracking import locate
from dworld_cli.twin import distance, render
from dworld_cli.twin.world import World

FAR_M = 0.01
"""Nearer than this to its predicted place, a body is judged by its depth alone."""
EXPLAINED = 3.0
"""An error of more tolerances than this is not the scatter of one grasp or slide."""
STRIDE, BORDER = 4, 3
"""Depth is kept within `BORDER` times `STRIDE` pixels of a body."""


@dataclass(frozen=True, eq=False)
class Piece:
    """One record, with depth around the bodies that matter alone."""

    label: str
    baseline: Replay
    found: dict[str, Array]
    """The centres of moved bodies that the cameras show elsewhere than the baseline has them."""

    def errors(self, replayed: Replay) -> Array:
        """App. C's signals, and the way to each found body: depth cannot tell a near miss from a far one."""
        ways = np.ravel(list(self._ways(replayed).values()))
        return softened(np.append(replayed.errors(self.baseline), ways / replayed.settings.position_m))

    def _ways(self, replayed: Replay) -> dict[str, Array]:
        data = _at_end(replayed) if self.found else None
        return {
            name: predicates.centre(replayed.world, data, name) - centre
            for name, centre in self.found.items()
            if data
        }

    def unexplained(self, replayed: Replay, bodies: set[str]) -> str:
        """The worst error of the arms and of these bodies, if it is far past its tolerance; else empty."""
        if replayed.diverged:
            return ""
        entries = {
            key: entry
            for key, entry in replayed.residuals.items()
            if key.startswith(("position:", "closure:"))
            or (key.startswith("depth:") and replayed.world.top_level(key.partition(":")[2]) in bodies)
        }
        for name, way in self._ways(replayed).items():
            entries[f"place:{name}"] = Residual(value=float(np.linalg.norm(way)), tolerance=FAR_M)
        key, worst = max(entries.items(), key=lambda item: item[1].excess)
        if worst.excess <= EXPLAINED:
            return ""
        return f"{amount(key, worst.value)} in {key} (at most {amount(key, EXPLAINED * worst.tolerance)} would do)"


@dataclass(frozen=True, eq=False)
class EpisodeEvidence:
    world: World
    bodies: set[str]
    """The top-level bodies that the chunks dealt with."""
    pieces: list[Piece]
    """The observation that the twin was written from, then each chunk."""
    earlier: int
    """Chunks that ran before the last reconstruction."""

    def replays(self, values: Mapping[str, float]) -> list[Replay]:
        twin = self.world.twin
        world = World(
            twin.with_values({n: v for n, v in values.items() if n in twin.parameters}), self.world.robot
        )
        return [replace(piece.baseline, world=world) for piece in self.pieces]


def evidence_of(record: Record, twin: Twin, named: Sequence[str]) -> EpisodeEvidence:
    """The bodies of the `named` parameters are watched too, whether or not a chunk dealt with them."""
    situation = Situation(record)
    if not (chunks := situation.chunks):
        raise BadInput(
            f"{record.folder}: no chunk has run since its twin was written, so there is nothing to refit"
        )
    world, settings = World(twin, situation.machine), situation.settings
    replays = [replay(world, executed, settings) for executed in chunks]
    bodies = set().union(*map(_involved, chunks, replays))
    bodies |= {body for body in world.seen_as if set(named).intersection(parameters_of(world, [body]))}
    sensed = Situation(record, len(situation.entries) - len(situation.since("sense")))
    static = Replay(world, settings, sensed.observation.views, None, sensed.current.state)
    labels = ["", *(executed.chunk.label for executed in chunks)]
    pieces = [_piece(label, each, bodies) for label, each in zip(labels, (static, *replays), strict=True)]
    return EpisodeEvidence(world, bodies, pieces, len(situation.history) - len(chunks))


def _at_end(replayed: Replay) -> mujoco.MjData:
    world = replayed.world
    return world.posed(replayed.rollout.qpos[-1] if replayed.motion else world.qpos(replayed.start))


def _piece(label: str, replayed: Replay, bodies: set[str]) -> Piece:
    world, places, found = replayed.world, [_at_end(replayed)], {}
    views = with_depth(replayed.views)
    if not replayed.diverged and (moved := sorted(replayed.moved().intersection(world.free))):
        located = locate(world.twin.replace(state=replayed.rollout.end), views, moved)
        places.append(world.posed(world.qpos(located.state)))
        far = [
            n for n in moved if located.findings[n].verdict == "moved" and located.findings[n].shift > FAR_M
        ]
        found = {name: predicates.centre(world, places[-1], name) for name in far}
    return Piece(
        label, replace(replayed, views=[_around(view, world, places, bodies) for view in views]), found
    )


def _involved(executed: Executed, replayed: Replay) -> set[str]:
    """What the chunk moved, touched or spoke of, and what those bodies touch at its start or its end."""
    world = replayed.world
    own = dealt_with(world, executed.chunk) | set(map(world.top_level, replayed.moved()))
    return own.union(*(_touching(world, qpos, own) for qpos in replayed.rollout.qpos[[0, -1]]))


def _touching(world: World, qpos: Array, bodies: set[str]) -> set[str]:
    data, others = world.posed(qpos), {world.top_level(name) for name in world.bodies} - bodies - {"world"}
    return {
        other
        for other in others
        for name in bodies.intersection(world.bodies)
        if distance.gap(world.model, data, world.geoms_of(name), world.geoms_of(other), 0.01)
        < predicates.TOUCHING_M
    }


def _around(view: View, world: World, places: list[mujoco.MjData], bodies: set[str]) -> View:
    """The view with all but the bodies' surroundings masked, so that a candidate needs few rays."""
    ids = [i for name, i in world.seen_as.items() if world.top_level(name) in bodies and name != "table"]
    seen = np.any([np.isin(render.render(world, data, view, STRIDE).body, ids) for data in places], axis=0)
    near = np.lib.stride_tricks.sliding_window_view(np.pad(seen, BORDER), (2 * BORDER + 1,) * 2).any(
        axis=(2, 3)
    )
    far = ~near.repeat(STRIDE, 0).repeat(STRIDE, 1)[: view.camera.height, : view.camera.width]
    return replace(view, robot=far if view.robot is None else view.robot | far)
