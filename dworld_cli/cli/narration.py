"""An episode as it runs: a short line for each entry. `dworld show` has them in full."""

import textwrap
from collections.abc import Callable
from typing import TYPE_CHECKING

from dworld_cli.cli.shell import say
from dworld_cli.formats.records.outcomes import NextStage, StageOutcome

if TYPE_CHECKING:
    from dworld_cli.formats.records.journal import Entry

WIDTH = 90
_DOING = {
    NextStage.OBSERVE: "looking",
    NextStage.SENSE: "writing the twin",
    NextStage.PLAN: "planning",
    NextStage.REVISE: "testing revisions",
    NextStage.GATE: "gating",
    NextStage.EXECUTE: "moving",
    NextStage.CHECK: "checking the result",
}


class Narrator:
    """Nothing is said twice between two motions, so Plan may be refused in one way again and again."""

    def __init__(self, status: Callable[..., None] = lambda label: None) -> None:
        self._status, self._said = status, set[str]()

    def __call__(self, round_number: int, entry: "Entry") -> None:
        if entry.stage == "intent":
            # The entry after it tells what ran.
            self._said.clear()
            return
        detail = entry.outcome if entry.outcome == StageOutcome.CONFIRMED else entry.detail
        # How Plan has read the task is a line of its own, and is never cut short.
        *readings, detail = detail.split("\n", 1) if entry.stage == "plan" else [detail]
        for reading in readings:
            say(f"round {round_number:<2} {entry.stage:<8} {reading}")
        text = textwrap.shorten(detail, WIDTH, placeholder=" ...")
        # The gate's refusal of a decision without a chunk only repeats Plan's notes.
        gist = entry.detail.removeprefix("no chunk: ").removeprefix("refused: no_chunk: ")
        if gist not in self._said or entry.stage in ("operator", "stop"):
            self._said.add(gist)
            say(f"round {round_number:<2} {entry.stage:<8} {text}")

    def starting(self, round_number: int, stage: NextStage) -> None:
        self._status(label=f"round {round_number}: {_DOING[stage]}")
