"""RSI of Algorithm 1: which of a decision's revisions the latest record admits (Eq. 2)."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from dworld_cli.checks import predicates, revision
from dworld_cli.checks.evidence import RevisedTwin, favours, upholds
from dworld_cli.checks.gate import occupancy
from dworld_cli.checks.grips import gripped
from dworld_cli.checks.residuals.replay import Replay, replay, replay_latest
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.records.decision import Change
from dworld_cli.formats.records.reports import Acceptance, Effect, Residuals, Ruling, amount
from dworld_cli.formats.records.twin import Twin
from dworld_cli.twin.scene import declare
from dworld_cli.twin.world import World


@dataclass(frozen=True, eq=False)
class _Trial:
    twin: Twin
    replay: Replay
    objections: list[str]


def regressions(before: Residuals, after: Residuals) -> list[str]:
    """The entries that break Eq. 2. The tolerances are the baseline's, and a missing entry says nothing."""
    return [
        f"{name} would grow from {amount(name, old.value)} to {amount(name, after[name].value)}, "
        f"past its tolerance of {amount(name, old.tolerance)}"
        for name, old in before.items()
        if name in after and after[name].value > old.value + old.tolerance
    ]


class _Judge:
    def __init__(self, situation: Situation) -> None:
        self.situation, self.twin = situation, situation.current
        self.baseline = replay_latest(situation, self.twin)
        world, cloud = self.baseline.world, occupancy.standing(situation)
        loads = set(gripped(situation, world).values())
        self._moved = self.baseline.moved() | loads
        # A load is no obstacle to be revised away, and what its new pose leaves out still bars the way.
        others = np.setdiff1d(world.geoms, np.concatenate([world.geoms[:0], *map(world.geoms_of, loads)]))
        unexplained = occupancy.far_from(world, world.posed(), cloud, others, list(world.cloths))
        self._explained = cloud[np.setdiff1d(np.arange(len(cloud)), unexplained)]

    def replayed(self, change: Change) -> bool:
        """Corrections to joints, and to bodies that the chunk moved or held, synchronise and do not explain."""
        body = change.field.removeprefix(revision.BODY).removeprefix(revision.CLOTH)
        return not change.field.startswith(revision.JOINT) and not (
            revision.is_state(change) and body in self._moved
        )

    def applied(self, changes: Sequence[Change]) -> RevisedTwin:
        """Raises BadInput if the twin does not compile with them."""
        replayed = [change for change in changes if self.replayed(change)]
        twin, again, state = revision.with_parameters(self.twin, changes), self.baseline, self.twin.state
        if replayed:
            again = replay_latest(
                self.situation, twin, revision.with_corrections(self.baseline.start, replayed)
            )
            state = again.advanced()
        state = revision.with_corrections(state, [change for change in changes if change not in replayed])
        return RevisedTwin(self.situation, twin.replace(state=state), again)

    def attempt(self, changes: Sequence[Change]) -> _Trial:
        if changes and (feedback := self.situation.settings.feedback) != "revision":
            return _Trial(self.twin, self.baseline, [f"this episode runs with feedback={feedback}"])
        try:
            revised = self.applied(changes)
        except BadInput as error:
            return _Trial(self.twin, self.baseline, [f"the twin would not compile: {error}"])
        twin, again = revised.twin, revised.replay
        if again.diverged:
            return _Trial(twin, again, ["the replay diverges"])
        objections = regressions(self.baseline.residuals, again.residuals) + self._abandoned(twin)
        if (least := self.situation.settings.evidence) is None:
            return _Trial(twin, again, objections)
        if objections := [*self._restless(revised, changes), *objections]:
            return _Trial(twin, again, objections)
        return self._weighed(revised, changes, least)

    def _restless(self, revised: RevisedTwin, changes: Sequence[Change]) -> Iterator[str]:
        """The corrected bodies and joints that do not stay where they are put while the robot holds still."""
        if not (corrections := [c for c in changes if c.field.startswith((revision.BODY, revision.JOINT))]):
            return
        state = revision.with_corrections(revised.twin.state, corrections)
        corrected = replace(revised, twin=revised.twin.replace(state=state))
        if corrected.still.diverged:
            yield "it cannot rest there: the simulation diverges"
            return
        for name, text in corrected.drifts.items():
            if name in (revision.corrected_body(revised.world, change) for change in corrections):
                yield f"it cannot rest there: {text}"

    def _follows(self, change: Change, without: RevisedTwin) -> bool:
        """Whether the other changes take its support away, so that it has to move with them."""
        name = revision.corrected_body(without.world, change)
        return name in without.drifts and name not in self.applied([]).drifts

    def _weighed(self, revised: RevisedTwin, changes: Sequence[Change], least: float) -> _Trial:
        """Leave-one-out: what the measurements like no better than what it replaces has no evidence.

        Such a parameter keeps its earlier value beside the new one, for the gate. A body has only one place,
        so such a correction is refused, unless it is too small to count as a move.
        """
        parameters, objections = dict(revised.twin.parameters), []
        for change in changes:
            others = [other for other in changes if other is not change]
            # If the others make no twin without it, it stands or falls with them.
            with suppress(BadInput):
                if revision.is_state(change):
                    without = self.applied(others)
                    if (
                        self._moves_far(change, revised, without)
                        and not favours(revised, without, least)
                        and not self._follows(change, without)
                    ):
                        objections.append(
                            f"no measurement shows {change.field} there, or gone from where it was"
                        )
                    continue
                old = declare(self.twin, change.field).parameters[change.field]
                earlier = old.value if old.unrevised is None else old.unrevised
                without = self.applied([*others, change.replace(value=earlier, range=None)])
                if change.value != earlier and not (
                    favours(revised, without, least) or upholds(revised, without)
                ):
                    parameters[change.field] = parameters[change.field].replace(unrevised=earlier)
        return _Trial(revised.twin.replace(parameters=parameters), revised.replay, objections)

    def _moves_far(self, correction: Change, *twins: RevisedTwin) -> bool:
        world = self.baseline.world
        name = revision.corrected_body(world, correction)
        here, there = (
            predicates.points_of(world, world.posed(world.qpos(t.twin.state)), name) for t in twins
        )
        return bool(np.linalg.norm(here - there, axis=1).max() > self.situation.settings.moved_m)

    def _abandoned(self, twin: Twin) -> list[str]:
        """Eq. 2 is silent on a body that has left the view, so an obstacle could be revised away."""
        lost = self._explained.points[occupancy.unexplained(World(twin), self._explained)]
        if len(lost) < occupancy.FEWEST_POINTS:
            return []
        return [
            f"depth still shows something around {np.round(np.median(lost, 0), 3).tolist()}, and the twin would have nothing there"
        ]


def select(situation: Situation, changes: Sequence[Change]) -> tuple[Twin, Acceptance]:
    """The twin with all changes, else with those that pass alone if they pass together, else as it was."""
    # Plan, `revise` and `execute` all ask. The hashes name everything that the answer depends on.
    key = (
        *situation.hashes("twin", "observation").values(),
        *(change.model_dump_json() for change in changes),
    )
    return situation.record.memo.recall(Acceptance, key, lambda: _select(situation, changes), 64)


def _select(situation: Situation, changes: Sequence[Change]) -> tuple[Twin, Acceptance]:
    judge = _Judge(situation)
    old = [revision.current_value(judge.baseline.world, change) for change in changes]
    objections: dict[str, list[str]] = {}
    chosen = judge.attempt(changes)
    if chosen.objections:
        alone = {change.field: judge.attempt([change]).objections for change in changes}
        chosen = judge.attempt([change for change in changes if not alone[change.field]])
        jointly = [f"with the other changes that pass alone, {text}" for text in chosen.objections]
        objections = {field: own or jointly for field, own in alone.items()}
        if jointly:
            chosen = _Trial(judge.twin, judge.baseline, [])
    rulings = [
        Ruling(
            field=change.field,
            old=value,
            new=change.value,
            replayed=judge.replayed(change),
            accepted=not objections.get(change.field),
            objections=objections.get(change.field, []),
        )
        for change, value in zip(changes, old, strict=True)
    ]
    earlier = situation.chunks[:-1] if chosen.twin.values != judge.twin.values else []
    effects = [
        Effect(
            chunk=executed.chunk.label,
            before=replay(judge.baseline.world, executed, situation.settings).residuals,
            after=replay(chosen.replay.world, executed, situation.settings).residuals,
        )
        for executed in earlier
    ]
    report = Acceptance(
        changes=rulings, before=judge.baseline.residuals, after=chosen.replay.residuals, earlier=effects
    )
    return chosen.twin, report
