"""Refitting a user's model to their logs."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor

import mujoco
import numpy as np

from dworld_cli.checks.fitting import Errors, fit
from dworld_cli.checks.identification import log_parameters, log_residuals
from dworld_cli.checks.identification.log_parameters import tuned
from dworld_cli.checks.identification.log_windows import free_motion, windows
from dworld_cli.cores import cores
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.records.logs import Trial
from dworld_cli.formats.records.twin import Parameter, Twin
from dworld_cli.twin.log_replay import LogReplay, actuator_of, measured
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
        stretches = [stretch for trial in trials for stretch in free_motion(trial, model)]
        if not (pieces := [window for stretch in stretches for window in windows(stretch)]):
            raise BadInput("the logs hold no free motion: throughout, a joint stands far from its target")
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
        self.notes = []
        if (blocked := _seconds(trials) - _seconds(stretches)) > 0:
            self.notes.append(
                f"left out {blocked:.1f} s in which a joint was blocked or a gripper held something"
            )

    def solve(self, rng: np.random.Generator) -> Solution:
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
            independent=sum(map(log_residuals.independent, self._fitted)),
            explore=0 if alike else 0.27,
            rough=(roughly, rough),
            guess=guess,
        )
        twin = tuned(self._start, found.values)
        return Solution(found.estimates, found.evaluations + rough, twin)

    def assess(self, twin: Twin) -> dict[bool, Assessment]:
        model = scene_model(twin) if twin.parameters else self._model
        shares = {False: self._fitted, True: self._held_out}
        return {held: assess(model, share, self._pool) for held, share in shares.items() if share}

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
        for joint in {joint for window in self._fitted for joint in window.having("target")}:
            inertia = model.dof_M0[model.joint(joint).dofadr[0]]
            rates.append(abs(model.actuator_biasprm[actuator_of(model, joint), 1]) / inertia)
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
    return Assessment(len(pieces), cost, log_residuals.measures(pieces, predictions, model), curves)
