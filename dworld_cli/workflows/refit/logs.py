"""Refitting a user's model to their logs."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace

import mujoco
import numpy as np

from dworld_cli.checks.fitting import SIGMAS, Estimate
from dworld_cli.checks.identification import goodness_of_fit, log_parameters, log_residuals, missing_data
from dworld_cli.checks.identification.confidence import PER_CHANGE, Confirmed
from dworld_cli.checks.identification.log_parameters import tuned
from dworld_cli.checks.identification.log_windows import (
    clear_of_contact,
    free_motion,
    resting_bodies,
    windows,
)
from dworld_cli.cores import cores
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.records.logs import TargetTiming, Trial
from dworld_cli.formats.records.twin import Twin
from dworld_cli.twin.log_replay import LogReplay
from dworld_cli.twin.log_replay.hidden_state import hidden_joints, with_hidden_state
from dworld_cli.twin.log_replay.initial_state import measured
from dworld_cli.twin.log_replay.transmissions import Transmissions
from dworld_cli.twin.scene import scene_model
from dworld_cli.workflows.refit.log_search import FINE_S, RIGHT, LogSearch, sampled, seconds_of
from dworld_cli.workflows.refit.problem import Assessment, Curve, Solution, choose

QUICK = 12
"""So many parameters, those of two servos, can be fitted under every timing."""
FINEST = 0.05
"""The variance, in squared tolerances, of a 4096-count encoder's steps."""


class LogsProblem:
    def __init__(self, twin: Twin, trials: list[Trial], wanted: Sequence[str], pool: Executor) -> None:
        self.before, self._pool = twin, pool
        self._model = model = scene_model(
            twin.with_values({n: p.estimate for n, p in twin.parameters.items()})
        )
        self._transmissions = transmissions = Transmissions(model)
        self.notes = missing_data.remarks(transmissions, trials)
        self._assumed, self._chosen = missing_data.assumed_joints(transmissions, trials), bool(wanted)
        trials = [missing_data.following(transmissions, trial) for trial in trials]
        self._trials = trials = [trial for trial in trials if trial.joints or trial.bodies]
        if not trials:
            raise BadInput("the logs hold no joint with its target, and no passive joint or body")
        pieces = self._free_windows(trials)
        if not pieces:
            raise BadInput("the logs hold too few rows to replay")
        kinds = missing_data.kinds_of(pieces)
        resting = sorted({body for kind in kinds for body in resting_bodies(kind, transmissions)})
        start = twin if twin.parameters else log_parameters.offered(twin, model, pieces, resting)
        self._start, names = choose(start, wanted) if wanted else (start, list(start.parameters))
        if not names:
            raise BadInput("nothing moves in the logs, so they cannot inform any parameter")
        self._parameters = {name: self._start.parameters[name] for name in names}
        self._fitted = sampled([piece for i, piece in enumerate(pieces) if i % 5 != 2], FINE_S)
        self._held_out = sampled(pieces[2::5], FINE_S / 4)
        contact = bool(resting) or any(piece.bodies for piece in pieces)
        self._search = LogSearch(self._start, self._parameters, transmissions, contact, pool)
        # What lies on something has settled.
        self._hidden = {tuple(k.columns): [] if resting else hidden_joints(transmissions, k) for k in kinds}
        self._timing, self._period = TargetTiming.HELD, float(np.median(np.diff(pieces[0].time)))
        self.evidence = f"{seconds_of(self._fitted):.1f} s of logs"

    def _free_windows(self, trials: list[Trial]) -> list[Trial]:
        """Where hardly any motion looks free, a sign, a zero or the model is wrong. Then all is kept, to show it."""
        transmissions = self._transmissions

        def kept(before: list[Trial], after: list[Trial], why: str) -> list[Trial]:
            if (lost := seconds_of(before) - seconds_of(after)) > 0.8 * seconds_of(before):
                return before
            self.notes += [f"left out {lost:.1f} s in which {why}"] * (lost > 0)
            return after

        free = [stretch for trial in trials for stretch in free_motion(trial, transmissions)]
        free = kept(trials, free, "a joint was blocked or a gripper held something")
        pieces = sampled(
            [window for stretch in free for window in windows(stretch, transmissions)], 4 * FINE_S
        )
        clear = [stretch for piece in pieces for stretch in clear_of_contact(piece, transmissions)]
        return kept(pieces, clear, "the model, in the measured pose, collides")

    def solve(self, rng: np.random.Generator) -> Solution:
        results = self._under_each_timing(rng)
        self._timing = self._likeliest(results)
        result = results[self._timing]
        estimates = result.fit.estimates
        if self._timing != TargetTiming.HELD:
            self.notes.append(f"the joints answer early, so the targets were read as {self._timing.value}")
            estimates = self._allowing_for(results)
        if result.fit.changed or result.fit.cost > RIGHT:
            windows = self._read(self._fitted, self._timing, result.fit.values)
            estimated = {self._model.joint(j).name or f"joint {j}": None for w in windows for j in w.hidden}
            for names, what in (
                (self._assumed, "the assumed pose of {}; state it with --hold on import"),
                (estimated, "the estimated motion of {}; log that too"),
            ):
                if names:
                    self.notes.append(f"every value rests on {what.format(', '.join(names))}")
                    estimates = {name: _conditional(e) for name, e in estimates.items()}
        evaluations = sum(each.fit.evaluations for each in results.values())
        return Solution(estimates, evaluations, tuned(self._start, result.fit.values), result.margin)

    def _under_each_timing(self, rng: np.random.Generator) -> dict[TargetTiming, Confirmed]:
        """An earlier timing with a longer delay is the same thing, so it is tried only where the delay runs out.

        Among fits that all leave much unexplained, the best is so by luck.
        """
        usual, *earlier = TargetTiming
        results = {usual: (last := self._solved(usual, rng))}
        for timing in earlier if any(window.having("target") for window in self._fitted) else ():
            exact = last.fit.cost <= RIGHT / 10 and len(last.fit.changed) < 2
            if exact or self._delayed(last) or last.fit.cost_before <= SIGMAS**2:
                break
            close = self._variance(results) <= SIGMAS**2
            quick = len(self._parameters) <= QUICK
            if close or quick or self._search.cost(self._read(self._fitted, timing, {})) < last.fit.cost:
                last = self._solved(timing, rng)
                if not self._delayed(last) and (close or last.fit.cost < results[usual].fit.cost / 2):
                    results[timing] = last
        return results

    def _delayed(self, result: Confirmed) -> bool:
        return result.fit.values.get("delay", 0) > self._period / 4

    def _solved(self, timing: TargetTiming, rng: np.random.Generator) -> Confirmed:
        """Hidden states that were estimated in the wrong model are estimated again in the fitted one."""
        windows = self._read(self._fitted, timing, {})
        result = self._search.solve(windows, rng)
        if result.fit.changed and any(window.hidden for window in windows):
            return self._search.solve(self._read(self._fitted, timing, result.fit.values), rng)
        return result

    def _read(self, windows: list[Trial], timing: TargetTiming, values: Mapping[str, float]) -> list[Trial]:
        """The windows with this timing, and with the hidden states that they have under these values."""
        windows = [replace(window, timing=timing) for window in windows]
        if not any(self._hidden.values()):
            return windows
        transmissions = Transmissions(self._search.model_at(values))
        return [with_hidden_state(transmissions, w, self._hidden[tuple(w.columns)]) for w in windows]

    def _variance(self, results: dict[TargetTiming, Confirmed]) -> float:
        """Of one measurement, under the best of the timings."""
        least = min(result.fit.cost for result in results.values())
        variance = least / sum(map(log_residuals.independent, self._fitted))
        return max(FINEST, variance) if np.isfinite(variance) else 1.0

    def _likeliest(self, results: dict[TargetTiming, Confirmed]) -> TargetTiming:
        """One under which the model will do as it is, or else the best by Akaike's criterion."""
        fits, variance = {timing: result.fit for timing, result in results.items()}, self._variance(results)
        plain = min(fits, key=lambda timing: fits[timing].cost_before)
        if fits[plain].cost_before <= min(found.cost for found in fits.values()) + SIGMAS**2 * max(
            1, variance
        ):
            return plain
        changes = {
            timing: len(found.changed) + (timing != TargetTiming.HELD) for timing, found in fits.items()
        }
        return min(fits, key=lambda timing: fits[timing].cost / variance + PER_CHANGE * changes[timing])

    def _allowing_for(self, results: dict[TargetTiming, Confirmed]) -> dict[str, Estimate]:
        """The chosen timing's estimates, widened to the values under each other one that fits about as well."""
        chosen = results[self._timing].fit
        alike = [
            r.fit
            for r in results.values()
            if r.fit.cost < chosen.cost + SIGMAS**2 * max(1, self._variance(results))
        ]
        estimates = {}
        for name, own in chosen.estimates.items():
            ends = [*own.interval, *(other.values[name] for other in alike)]
            if name == "delay":
                ends += np.clip(
                    own.value + np.array([-0.5, 1]) * self._period, *self._parameters[name].range
                ).tolist()
            wider = replace(own, interval=(min(ends), max(ends)))
            estimates[name] = own if wider == own else _conditional(wider)
        return estimates

    def assess(self, twin: Twin) -> dict[bool, Assessment]:
        model = scene_model(twin) if twin.parameters else self._model
        shares = {False: self._fitted, True: self._held_out}
        return {
            held: assess(model, self._read(share, self._timing, twin.values), self._pool)
            for held, share in shares.items()
            if share
        }

    def misfit(self, shares: dict[bool, Assessment], estimates: dict[str, Estimate]) -> str | None:
        predictions = [prediction for share in shares.values() for prediction in share.predictions]
        found = goodness_of_fit.misfits(self._fitted + self._held_out, predictions, self._transmissions)
        if not found:
            return None
        left = ", ".join(
            f"{m.error:.3g} {m.unit} on {m.name} (at most {m.allowed:.2g} would do)" for m in found[:3]
        )
        names = list(dict.fromkeys(m.name for m in found))[:3]
        causes = [
            cause
            for name in names
            if (cause := goodness_of_fit.cause(name, self._trials, self._transmissions))
        ]
        tracked = {body for trial in self._trials for body in trial.bodies}
        if not causes and all(m.name in tracked and m.unit == "deg" for m in found):
            causes = ["only the turning is off, so the quaternions may be in another order; see --quaternion"]
        return f"the best fit leaves {left}. Likely cause: {'; '.join(causes or self._suspects(names, estimates))}"

    def _suspects(self, names: list[str], estimates: dict[str, Estimate]) -> list[str]:
        """For a misfit whose cause the logs themselves do not show."""
        suspects = []
        if self._chosen:
            suspects.append("--param leaves out a value that is wrong")
        if self._assumed:
            suspects.append(f"{', '.join(self._assumed)} moved or stood elsewhere (--hold on import)")
        bounded = [
            n
            for n, e in estimates.items()
            if e.verdict == "at its bound"
            and e.value
            and n != "creep"
            and n.rpartition(".")[0] in (*names, "")
        ]
        if bounded:
            suspects.append(f"the range of {', '.join(bounded)} is too narrow (--param NAME=LOW:HIGH)")
        if passive := {self._model.joint(j).name for joints in self._hidden.values() for j in joints} - {""}:
            suspects.append(f"{', '.join(sorted(passive))} swung, and should be logged too")
        lacking = (
            "the model lacks something, such as a load, a spring, backlash or a contact, or has one too many"
        )
        return [", or ".join([*suspects, lacking])]


def _conditional(estimate: Estimate) -> Estimate:
    return replace(estimate, verdict="only in combination") if estimate.verdict == "identified" else estimate


def assess(model: mujoco.MjModel, pieces: list[Trial], pool: Executor) -> Assessment:
    predictions, curves = LogReplay(model, pieces, pool, cores())(model), []
    for piece, ours in list(zip(pieces, predictions, strict=True))[:3]:
        columns = [
            (joint, i, *log_residuals.display_unit(model, joint)) for i, joint in enumerate(piece.joints)
        ]
        for b, body in enumerate(piece.bodies):
            columns += [
                (f"{body}.{axis}", len(piece.joints) + 7 * b + k, "mm", 1e3) for k, axis in enumerate("xyz")
            ]
        theirs = measured(piece)
        curves += [
            Curve(f"{name}: {piece.source}", unit, piece.time, factor * theirs[:, i], factor * ours[:, i])
            for name, i, unit, factor in columns
        ]
    cost = float(np.sum(log_residuals.LogResiduals(pieces, model)(predictions) ** 2))
    return Assessment(
        len(pieces), cost, log_residuals.measures(pieces, predictions, model), curves, predictions
    )
