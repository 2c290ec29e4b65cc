"""Model selection among explanations of the latest record: the least misfit, with a price on each fitted value."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dworld_cli.checks import acceptance
from dworld_cli.checks.fitting import softened
from dworld_cli.checks.residuals.replay import Replay
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.records.decision import Change
from dworld_cli.formats.records.reports import Residuals
from dworld_cli.formats.records.twin import Twin

FITTED_PRICE = 0.3
"""In squared tolerances. A value that was free to take up any error has to take up more than noise."""


@dataclass(frozen=True)
class Explanation:
    changes: tuple[Change, ...] = ()
    lost: tuple[str, ...] = ()
    """The bodies that the cameras find nowhere."""
    explains: frozenset[str] = frozenset()
    """Arms and bodies whose residuals it accounts for although no replay shows that, as a missed grasp does."""
    doubts: frozenset[str] = frozenset()
    """Bodies that have to be looked for again if it is right."""
    fitted: int = 0

    def plus(self, changes: Sequence[Change], lost: Sequence[str] = (), fitted: int = 0) -> Self:
        by_field = {change.field: change for change in (*self.changes, *changes)}
        return replace(
            self, changes=(*by_field.values(),), lost=(*self.lost, *lost), fitted=self.fitted + fitted
        )


@dataclass(frozen=True, eq=False)
class Ranking:
    situation: Situation
    latest: Replay
    """In the current twin."""
    subjects: frozenset[str]
    """The arms and top-level bodies whose residuals count."""

    def outcome(self, hypothesis: Explanation) -> tuple[Twin, Residuals]:
        """The twin with those of its changes that Eq. 2 admits, and the residuals that it leaves unexplained."""
        twin, residuals = self.situation.current, self.latest.residuals
        if hypothesis.changes:
            twin, report = acceptance.select(self.situation, hypothesis.changes)
            residuals = report.after
        return twin, {
            name: entry for name, entry in residuals.items() if self._subject(name) not in hypothesis.explains
        }

    def score(self, hypothesis: Explanation) -> float:
        """Lower is better."""
        left = self.outcome(hypothesis)[1]
        excesses = np.array(
            [entry.excess for name, entry in left.items() if self._subject(name) in self.subjects]
        )
        return float(np.sum(softened(excesses) ** 2)) + FITTED_PRICE * hypothesis.fitted

    def best(self, hypotheses: Iterable[Explanation]) -> Explanation:
        """Of equals, the first."""
        return min(hypotheses, key=self.score)

    def _subject(self, entry: str) -> str:
        name, world = entry.partition(":")[2], self.latest.world
        return world.top_level(name) if name in world.seen_as else name
