"""RSI of Algorithm 1: which of a decision's revisions the latest record admits (Eq. 2)."""

from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from dworld_cli.checks import revision
from dworld_cli.checks.gate import occupancy
from dworld_cli.checks.residuals.replay import Replay, replay, replay_latest
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.records.decision import Change
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.reports import Acceptance, Effect, Residuals, Ruling, amount
from dworld_cli.formats.records.twin import Twin
from dworld_cli.twin.world import World

_selections: WeakKeyDictionary[Record, dict[tuple[str, ...], tuple[Twin, Acceptance]]] = WeakKeyDictionary()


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
        self._moved = self.baseline.moved()
        cloud = occupancy.standing(situation)
        self._explained = cloud[
            np.setdiff1d(np.arange(len(cloud)), occupancy.unexplained(self.baseline.world, cloud))
        ]

    def replayed(self, change: Change) -> bool:
        """Corrections to joints, and to bodies that the chunk moved, synchronise and do not explain."""
        body = change.field.removeprefix(revision.BODY).removeprefix(revision.CLOTH)
        return not change.field.startswith(revision.JOINT) and not (
            revision.is_state(change) and body in self._moved
        )

    def attempt(self, changes: Sequence[Change]) -> _Trial:
        if changes and (feedback := self.situation.settings.feedback) != "revision":
            return _Trial(self.twin, self.baseline, [f"this episode runs with feedback={feedback}"])
        replayed = [change for change in changes if self.replayed(change)]
        twin, again, state = revision.with_parameters(self.twin, changes), self.baseline, self.twin.state
        try:
            if replayed:
                again = replay_latest(
                    self.situation, twin, revision.with_corrections(self.baseline.start, replayed)
                )
                state = again.advanced()
        except BadInput as error:
            return _Trial(self.twin, self.baseline, [f"the twin would not compile: {error}"])
        twin = twin.replace(state=revision.with_corrections(state, [c for c in changes if c not in replayed]))
        if again.diverged:
            return _Trial(twin, again, ["the replay diverges"])
        return _Trial(
            twin, again, regressions(self.baseline.residuals, again.residuals) + self._abandoned(twin)
        )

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
    known = _selections.setdefault(situation.record, {})
    if key not in known:
        known[key] = _select(situation, changes)
    return known[key]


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
