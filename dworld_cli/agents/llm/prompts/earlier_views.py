"""The earlier photos that a completion check needs: how things began, and what has since gone out of sight."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dworld_cli.checks.situation import Situation
from dworld_cli.formats.observation import View
from dworld_cli.twin import render
from dworld_cli.twin.world import World

MOST_HIDDEN = 3
STRIDE, FEWEST_PIXELS = 4, 10
"""A body is in sight with that many of the pixels that are sampled."""


@dataclass(frozen=True, eq=False)
class _Moment:
    situation: Situation

    @cached_property
    def _seen(self) -> list[tuple[View, dict[str, int]]]:
        """Each photo, with the pixels that each body fills according to the twin of that time."""
        world, seen = World(self.situation.current), []
        for view in (view for view in self.situation.observation.views if view.image):
            bodies = render.render(world, world.posed(), view, STRIDE).body
            shown = bodies if view.robot is None else bodies[~view.robot[::STRIDE, ::STRIDE]]
            seen.append((view, {name: int(np.sum(shown == i)) for name, i in world.seen_as.items()}))
        return seen

    def best_view(self, names: Collection[str]) -> View | None:
        """The one that shows most of these bodies, and then shows them largest; None if none is in sight."""

        def merit(pixels: dict[str, int]) -> tuple[int, int]:
            counts = [pixels.get(name, 0) for name in names]
            return sum(count >= FEWEST_PIXELS for count in counts), sum(counts)

        best = max(self._seen, key=lambda each: merit(each[1]), default=None)
        return best[0] if best and merit(best[1])[0] else None


def earlier_views(situation: Situation) -> Iterator[tuple[str, View]]:
    """With their captions: one from before anything was moved, and the last of each moved body that is hidden now."""
    history, entries = situation.history, situation.entries
    if not (moved := list(dict.fromkeys(name for executed in history for name in executed.chunk.moves))):
        return
    ran = [i for i, entry in enumerate(entries) if "execution" in entry.files]
    first = next(i for i, executed in zip(ran, history, strict=True) if executed.chunk.moves)
    outset = Situation(situation.record, first)
    if view := _Moment(outset).best_view(moved) or next(
        (v for v in outset.observation.views if v.image), None
    ):
        yield f"{view.name} before anything was moved", view
    now = _Moment(situation)
    moments = [
        (_Moment(Situation(situation.record, i + 1)), each)
        for i, each in zip(ran, history, strict=True)
        if i >= first
    ]
    for name in [name for name in moved if not now.best_view([name])][-MOST_HIDDEN:]:
        for moment, executed in reversed(moments):
            if view := moment.best_view([name]):
                yield f"{view.name} after {executed.chunk.label!r}, the last to show {name}", view
                break
