"""Refitting a user's model to their logs."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace

import mujoco
import numpy as np

from dworld_cli.checks.fitting import Errors, Estimate, Fit, fit
from dworld_cli.checks.identification import goodness_of_fit, log_parameters, log_residuals, missing_data
from dworld_cli.checks.identification.confidence import confirmed
from dworld_cli.checks.identification.log_parameters import tuned
from dworld_cli.checks.identification.log_windows import clear_of_contact, free_motion, windows
from dworld_cli.cores import cores
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.records.logs import Trial
from dworld_cli.formats.records.twin import Parameter, Twin
from dworld_cli.twin.log_replay import LogReplay
from dworld_cli.twin.log_replay.initial_state import measured
from dworld_cli.twin.log_replay.transmissions import Transmissions
from dworld_cli.twin.reduced_model import Lean
from dworld_cli.twin.scene import scene_model
from dworld_cli.workflows.refit.problem import Assessment, Curve, Solution, choose

COARSE_S = {True: 0.004, False: 0.01}
"""Time step of the rough search, with contact and without."""
FINE_STEPS = 1_000_000
"""Simulation steps that the last polish may take before it lengthens them."""
GLOBAL_S, ROUGH_S, FINE_S = 15.0, {True: 35.0, False: 75.0}, 150.0
"""Seconds of data that one evaluation replays, in each phase. Longer logs are sampled evenly."""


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
        start = twin if twin.parameters else log_parameters.offered(twin, model, pieces)
        self._start, names = choose(start, wanted) if wanted else (start, list(start.parameters))
        if not names:
            raise BadInput("nothing moves in the logs, so they cannot inform any parameter")
        self._parameters = {name: self._start.parameters[name] for name in names}
        self._fitted = _sampled([piece for i, piece in enumerate(pieces) if i % 5 != 2], FINE_S)
        self._held_out = _sampled(pieces[2::5], FINE_S / 4)
        self._contact = any(piece.bodies for piece in pieces)
        self._lean = Lean(self._start, model, self._contact)
        self.evidence = f"{_seconds(self._fitted):.1f} s of logs"

    def _free_windows(self, trials: list[Trial]) -> list[Trial]:
        """Where hardly any motion looks free, a sign, a zero or the model is wrong. Then all is kept, to show it."""
        transmissions = self._transmissions

        def kept(before: list[Trial], after: list[Trial], why: str) -> list[Trial]:
            if (lost := _seconds(before) - _seconds(after)) > 0.8 * _seconds(before):
                return before
            self.notes += [f"left out {lost:.1f} s in which {why}"] * (lost > 0)
            return after

        free = [stretch for trial in trials for stretch in free_motion(trial, transmissions)]
        free = kept(trials, free, "a joint was blocked or a gripper held something")
        pieces = _sampled(
            [window for stretch in free for window in windows(stretch, transmissions)], 4 * FINE_S
        )
        clear = [stretch for piece in pieces for stretch in clear_of_contact(piece, transmissions)]
        return kept(pieces, clear, "the model, in the measured pose, collides")

    def solve(self, rng: np.random.Generator) -> Solution:
        independent, start = sum(map(log_residuals.independent, self._fitted)), self._start.values
        exact = self._errors(FINE_S, 0)
        # No values can gain more than the whole cost, so a model that is right already needs no search.
        if right := bool(np.sum((there := exact(start)) ** 2) <= 1):
            errors = self._corrected(start, there)
            found = fit(errors, self._parameters, rng, 0, independent=independent, explore=0)
        else:
            found = self._searched(rng, independent)
            errors = self._corrected(found.values, exact(found.values))
        result = confirmed(errors, self._parameters, found, independent)
        estimates = result.fit.estimates
        if self._assumed and not right:
            self.notes.append(
                f"every value rests on the assumed pose of {', '.join(self._assumed)}; state it with --hold on import"
            )
            estimates = {
                name: replace(e, verdict="only in combination") if e.verdict == "identified" else e
                for name, e in estimates.items()
            }
        return Solution(
            estimates, result.fit.evaluations, tuned(self._start, result.fit.values), result.margin
        )

    def _corrected(self, values: Mapping[str, float], exact: Array) -> Errors:
        """Defect correction: the errors in long steps, shifted to equal the `exact` ones at these values."""
        affordable = _seconds(self._fitted) * (6 * len(self._parameters) + 12) / FINE_STEPS
        quick = self._errors(FINE_S, min(COARSE_S[self._contact], self._response_s(values) / 2, affordable))
        defect = exact - quick(values)
        return lambda moved: quick(moved) + defect

    def _searched(self, rng: np.random.Generator, independent: int) -> Fit:
        n, coarse, guess = len(self._parameters), COARSE_S[self._contact], {}
        if alike := log_parameters.alike(self._parameters):
            few = self._errors(GLOBAL_S, min(coarse, self._response_s({})))
            guess = _fitted_alike(few, self._parameters, alike, rng)
        coarse = min(coarse, self._response_s(guess) / 2)
        roughly = self._errors(ROUGH_S[self._contact], coarse)
        if creep := self._parameters.get("creep"):
            # The last of the creep hardly shows in short windows, and adds up over a long hold.
            starts = [guess, guess | {"creep": creep.range[0]}]
            guess = min(starts, key=lambda values: np.sum(roughly(values) ** 2))
        # Short logs can afford a longer polish, in the model's own steps.
        affordable = int(FINE_STEPS * self._model.opt.timestep / _seconds(self._fitted))
        evaluations = max(5 * n + 12, min(20 * n, affordable))
        rough = (5 if alike else 7) * (2 * n + 1) + 3 + 40 * (n < 4)
        found = fit(
            self._errors(FINE_S, min(coarse / 2, _seconds(self._fitted) * evaluations / FINE_STEPS)),
            self._parameters,
            rng,
            evaluations,
            independent=independent,
            explore=0 if alike else 0.27,
            rough=(roughly, rough),
            guess=guess,
        )
        return replace(found, evaluations=found.evaluations + rough)

    def assess(self, twin: Twin) -> dict[bool, Assessment]:
        model = scene_model(twin) if twin.parameters else self._model
        shares = {False: self._fitted, True: self._held_out}
        return {held: assess(model, share, self._pool) for held, share in shares.items() if share}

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
        lacking = (
            "the model lacks something, such as a load, a spring, backlash or a contact, or has one too many"
        )
        return [", or ".join([*suspects, lacking])]

    def _errors(self, seconds: float, timestep: float) -> Errors:
        used = _sampled(self._fitted, seconds)
        replay = LogReplay(self._lean.compile(self._start, timestep), used, self._pool, cores())
        residuals = log_residuals.LogResiduals(used, self._model)

        def errors(values: Mapping[str, float]) -> Array:
            try:
                return residuals(replay(self._lean.compile(tuned(self._start, values), timestep)))
            except BadInput:
                return np.full(residuals.size, np.nan)

        return errors

    def _response_s(self, values: Mapping[str, float]) -> float:
        """The time in which the stiffest logged servo responds. Longer steps would misjudge it."""
        model, rates = self._lean.compile(tuned(self._start, values), 0), [1.0]
        servos = {
            j: s
            for window in missing_data.kinds_of(self._fitted)
            for j, (s, _) in self._transmissions.servos(window).items()
        }
        for joint, servo in servos.items():
            stiffness = -model.actuator_biasprm[self._transmissions.actuator(joint), 1] * servo.lever**2
            rates.append(abs(stiffness) / model.dof_M0[model.joint(joint).dofadr[0]])
        return float(max(rates) ** -0.5)


def _seconds(pieces: list[Trial]) -> float:
    return sum(piece.seconds for piece in pieces)


def _sampled(pieces: list[Trial], seconds: float) -> list[Trial]:
    if _seconds(pieces) <= seconds:
        return pieces
    count = max(1, round(len(pieces) * seconds / _seconds(pieces)))
    return [pieces[int((i + 0.5) * len(pieces) / count)] for i in range(count)]


def _fitted_alike(
    errors: Errors,
    parameters: dict[str, Parameter],
    alike: dict[str, tuple[str, float]],
    rng: np.random.Generator,
) -> dict[str, float]:
    """Search globally with all joints' servos moving together, in a few dimensions and not dozens."""
    leaders = {
        name: p for name, p in parameters.items() if name not in alike and not name.endswith(".offset")
    }

    def spread(values: Mapping[str, float]) -> dict[str, float]:
        led = {
            n: float(np.clip(values[lead] * ratio, *parameters[n].range))
            for n, (lead, ratio) in alike.items()
        }
        return {**values, **led}

    return spread(
        fit(lambda values: errors(spread(values)), leaders, rng, 40 * len(leaders), explore=0.5).values
    )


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
