"""Refitting a twin to every chunk that ran in its structure, in one episode or several."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from statistics import fmean

import numpy as np

from dworld_cli.checks.belief import parameters_of
from dworld_cli.checks.fitting import SIGMAS, Estimate, fit
from dworld_cli.checks.identification.confidence import confirmed
from dworld_cli.checks.residuals.replay import Replay
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.refit import best_twin
from dworld_cli.formats.records.twin import Twin
from dworld_cli.robot.model import PERIOD
from dworld_cli.twin.scene import declare
from dworld_cli.workflows.refit.evidence import evidence_of
from dworld_cli.workflows.refit.problem import Assessment, Curve, Solution, choose

TELLING = SIGMAS**2
"""A parameter is fitted only if its range changes the errors by more than this, in squared tolerances."""
SCANNED = 4
"""So many of the most telling parameters are tried across their ranges."""
SPARE = 0.4
"""Of any parameter's evidence, held-out chunks take at most this share, or one alone leaves as much."""
TAINTED = 0.25
"""A value is unfounded if more than this share of its evidence is from chunks that no values explain."""


class EpisodesProblem:
    def __init__(self, records: Sequence[Record], wanted: Sequence[str], pool: Executor) -> None:
        self.before = best_twin(records[0])[0]
        self._start, names = choose(self.before, wanted)
        self._chosen = bool(wanted)
        twins = [self._start, *(_sharing(best_twin(other)[0], names) for other in records[1:])]
        self._episodes = [
            evidence_of(record, twin, names) for record, twin in zip(records, twins, strict=True)
        ]
        self._pieces = [piece for episode in self._episodes for piece in episode.pieces]
        parameters = self._start.parameters
        self._listed = names or [name for name, p in parameters.items() if p.range[0] < p.range[1]]
        # The table's height goes with the recorded poses of all that stands on it, so it cannot move alone.
        self._bodies = bodies = set().union(*(episode.bodies for episode in self._episodes))
        in_play = [n for n in parameters_of(self._episodes[0].world, bodies) if n != "table.height"]
        self._origin = {name: parameters[name].value for name in names or in_play}

        # The global search: both ends of every range, then across the ranges of those that matter most.
        every = range(len(self._pieces))
        self._at_origin = self._errors({}, every)
        self._probed: dict[tuple[str, float], list[Array]] = {}

        def probe(names: Iterable[str], shares: Sequence[float]) -> None:
            points = [
                (n, float(np.interp(share, (0, 1), parameters[n].range))) for n in names for share in shares
            ]
            self._probed.update(
                zip(points, pool.map(lambda at: self._errors(dict([at]), every), points), strict=True)
            )

        probe(self._origin, (0, 1))
        effects = {name: effect for name in self._origin if (effect := self._effect(name)).sum() > TELLING}
        probe(sorted(effects, key=lambda name: -effects[name].sum())[:SCANNED], (0.2, 0.4, 0.6, 0.8))
        self._telling = {name: parameters[name] for name in effects}
        self._shares = [effect / effect.sum() for effect in effects.values()]
        chunks = [i for i in every if self._pieces[i].baseline.motion]
        self._held_out = _spared(np.reshape(list(effects.values()), (-1, len(every))), chunks)
        self._used = [i for i in every if i not in self._held_out]

        self.evidence = f"{len(chunks) - len(self._held_out)} of {len(chunks)} chunks"
        self.notes = []
        if earlier := sum(episode.earlier for episode in self._episodes):
            self.notes.append(
                f"left out {earlier} chunk{'s' * (earlier > 1)} from before the last reconstruction"
            )

    def solve(self, rng: np.random.Generator) -> Solution:
        def errors(values: Mapping[str, float]) -> Array:
            return np.concatenate(self._errors(values, self._used))

        found = fit(
            errors,
            self._telling,
            rng,
            7 * len(self._telling) + 20,
            explore=0.4 if len(self._telling) < 3 else 0,
            guess=self._guess(),
            worth=TELLING,
        )
        found = confirmed(errors, self._telling, found).fit
        idle = {name: self._start.parameters[name] for name in self._listed if name not in self._telling}
        estimates = {name: Estimate(p.value, p.value, p.range, "not identified") for name, p in idle.items()}
        evaluations = found.evaluations + len(self._probed)
        return Solution(found.estimates | estimates, evaluations, self._start.with_values(found.values))

    def assess(self, twin: Twin) -> dict[bool, Assessment]:
        replays = self._replays({name: value for name, value in twin.values.items() if name in self._origin})
        assessments = {}
        for held, share in {False: self._used, True: self._held_out}.items():
            if chunks := [i for i in share if replays[i].motion]:
                cost = sum(np.sum(self._pieces[i].errors(replays[i]) ** 2) for i in share)
                curves = [curve for i in chunks for curve in _curves(replays[i], self._pieces[i].label)]
                left = {
                    i: text for i in chunks if (text := self._pieces[i].unexplained(replays[i], self._bodies))
                }
                measures = _measures([replays[i] for i in chunks])
                assessments[held] = Assessment(len(chunks), float(cost), measures, curves, unexplained=left)
        return assessments

    def misfit(self, shares: dict[bool, Assessment], estimates: dict[str, Estimate]) -> str | None:
        """A mishap in a chunk that bears on no fitted value does not spoil the others' evidence."""
        left = {i: text for share in shares.values() for i, text in share.unexplained.items()}
        if not left or (self._shares and all(own[list(left)].sum() <= TAINTED for own in self._shares)):
            return None
        where = ", ".join(
            f"{text} after {self._pieces[i].label or 'a chunk'!r}" for i, text in sorted(left.items())[:3]
        )
        suspects = ["--param leaves out a value that is wrong"] * self._chosen
        if bounded := [name for name, estimate in estimates.items() if estimate.verdict == "at its bound"]:
            suspects.append(f"the range of {', '.join(bounded)} is too narrow (--param NAME=LOW:HIGH)")
        suspects.append("the twin has a wrong shape or place, or lacks a body or a joint")
        return f"the best fit leaves {where}. Likely cause: {', or '.join(suspects)}"

    def _replays(self, values: Mapping[str, float]) -> list[Replay]:
        return [each for episode in self._episodes for each in episode.replays({**self._origin, **values})]

    def _errors(self, values: Mapping[str, float], which: Iterable[int]) -> list[Array]:
        try:
            replays = self._replays(values)
        except BadInput:
            return [self._pieces[i].errors(self._pieces[i].baseline) * np.nan for i in which]
        return [self._pieces[i].errors(replays[i]) for i in which]

    def _effect(self, name: str) -> Array:
        """The squared change in each replay's errors, at the more telling end of the parameter's range."""
        changes = [
            [np.sum((there - here) ** 2) for there, here in zip(errors, self._at_origin, strict=True)]
            for (probed, _), errors in self._probed.items()
            if probed == name
        ]
        return max(np.nan_to_num(changes, nan=2 * TELLING), key=np.sum)

    def _guess(self) -> dict[str, float]:
        """Explain the errors with as few parameters as will do, as if they were linear towards each probe."""
        left = start = np.concatenate([self._at_origin[i] for i in self._used])
        lines = {
            end: np.concatenate([errors[i] for i in self._used]) - start
            for end, errors in self._probed.items()
        }
        guess: dict[str, float] = {}
        while lines := {
            e: v for e, v in lines.items() if e[0] in self._telling.keys() - guess.keys() and v @ v > 0
        }:
            shares = {
                end: float(np.clip(-(left @ line) / (line @ line), 0, 1)) for end, line in lines.items()
            }
            best = min(lines, key=lambda end: np.sum((left + shares[end] * lines[end]) ** 2))
            left, before = left + shares[best] * lines[best], left
            if before @ before - left @ left < TELLING:
                break
            name, end = best
            guess[name] = self._origin[name] + shares[best] * (end - self._origin[name])
        return guess


def _sharing(twin: Twin, names: Sequence[str]) -> Twin:
    """Another episode's twin, with the fields that `--param` names declared where it has them."""
    for name in names:
        with suppress(BadInput):
            twin = declare(twin, name)
    return twin


def _spared(effects: Array, chunks: list[int]) -> list[int]:
    """The most telling quarter of the chunks that the fit can spare. `effects` is (parameters, pieces)."""
    shares = effects / effects.sum(1, keepdims=True)
    held: list[int] = []
    for chunk in sorted(chunks, key=lambda chunk: -shares[:, chunk].sum()):
        if len(held) < (len(chunks) + 2) // 4 and np.all(shares[:, [*held, chunk]].sum(1) <= SPARE):
            held.append(chunk)
    least = min(chunks, key=lambda chunk: shares[:, chunk].max(initial=0))
    if not held and len(chunks) > 2 and shares[:, least].max(initial=0) <= 1 - SPARE:
        return [least]
    return sorted(held)


def _measures(replays: list[Replay]) -> dict[str, float]:
    """Means over the chunks of the entries of App. C: the worse arm's, and the mean of the bodies'."""

    def mean(signal: str, worst: bool) -> float:
        found = [
            [e.value for key, e in each.residuals.items() if key.startswith(signal)] or [0.0]
            for each in replays
        ]
        diverged = any(each.diverged for each in replays)
        return np.nan if diverged else fmean(map(max if worst else fmean, found))

    return {
        "position_mm": 1e3 * mean("position:", True),
        "closure": mean("closure:", True),
        "depth_mm": 1e3 * mean("depth:", False),
    }


def _curves(replayed: Replay, label: str) -> list[Curve]:
    """Of the arm that moves most: its closure, and its tool's height."""
    assert replayed.motion and replayed.world.robot
    measured, predicted, _ = replayed.paths
    arm = int(np.argmax(np.ptp(measured.pos, axis=0).sum(1) + np.ptp(measured.closure, axis=0)))
    name, time = replayed.world.robot.arms[arm], PERIOD * replayed.motion.ends
    heights = [1e3 * path.pos[:, arm, 2] for path in (measured, predicted)]
    return [
        Curve(
            f"{name} closure: {label}", "closure", time, measured.closure[:, arm], predicted.closure[:, arm]
        ),
        Curve(f"{name} height: {label}", "mm", time, *heights),
    ]
