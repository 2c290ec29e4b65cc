"""The search for the values that explain given windows of logs: roughly in long steps, then in short ones."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace

import mujoco
import numpy as np

from dworld_cli.checks.fitting import Errors, Fit, fit
from dworld_cli.checks.identification import log_parameters, log_residuals, missing_data
from dworld_cli.checks.identification.confidence import NEGLIGIBLE, PER_CHANGE, Confirmed, confirmed
from dworld_cli.checks.identification.log_parameters import tuned
from dworld_cli.cores import cores
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.records.logs import Trial
from dworld_cli.formats.records.twin import Parameter, Twin
from dworld_cli.twin.log_replay import LogReplay
from dworld_cli.twin.log_replay.transmissions import Transmissions
from dworld_cli.twin.reduced_model import Lean

COARSE_S = {True: 0.004, False: 0.01}
"""Time step of the rough search, with contact and without."""
FINE_STEPS = 1_000_000
"""Simulation steps that the last polish may take before it lengthens them."""
GLOBAL_S, ROUGH_S, FINE_S = 15.0, {True: 35.0, False: 75.0}, 150.0
"""Seconds of data that one evaluation replays, in each phase. Longer logs are sampled evenly."""
FEW = 5
RIGHT = 1.0
"""No values can gain more than the whole cost, so a model that costs less than this needs no search."""


class LogSearch:
    def __init__(
        self,
        start: Twin,
        parameters: dict[str, Parameter],
        transmissions: Transmissions,
        contact: bool,
        pool: Executor,
    ) -> None:
        self._start, self._parameters, self._transmissions = start, parameters, transmissions
        self._contact, self._pool = contact, pool
        self._lean = Lean(start, transmissions.model, contact)

    def model_at(self, values: Mapping[str, float]) -> mujoco.MjModel:
        return self._lean.compile(tuned(self._start, values), 0)

    def cost(self, windows: list[Trial]) -> float:
        """Of the model as it is."""
        return float(np.sum(self._errors(windows, FINE_S, 0)({}) ** 2))

    def solve(self, windows: list[Trial], rng: np.random.Generator) -> Confirmed:
        independent, start = sum(map(log_residuals.independent, windows)), self._start.values
        exact = self._errors(windows, FINE_S, 0)
        if np.sum((there := exact(start)) ** 2) <= RIGHT:
            errors = self._corrected(windows, start, there)
            found = fit(errors, self._parameters, rng, 0, independent=independent, explore=0)
        else:
            found = self._searched(windows, rng, independent)
            errors = self._corrected(windows, found.values, exact(found.values))
        result = confirmed(errors, self._parameters, found, independent)
        return replace(result, fit=_without_idle_changes(result.fit, exact))

    def _corrected(self, windows: list[Trial], values: Mapping[str, float], exact: Array) -> Errors:
        """Defect correction: the errors in long steps, shifted to equal the `exact` ones at these values."""
        affordable = seconds_of(windows) * (6 * len(self._parameters) + 12) / FINE_STEPS
        quick = self._errors(
            windows, FINE_S, min(COARSE_S[self._contact], self._response_s(windows, values) / 2, affordable)
        )
        defect = exact - quick(values)
        return lambda moved: quick(moved) + defect

    def _searched(self, windows: list[Trial], rng: np.random.Generator, independent: int) -> Fit:
        n, coarse, guess = len(self._parameters), COARSE_S[self._contact], {}
        if alike := log_parameters.alike(self._parameters):
            few = self._errors(windows, GLOBAL_S, min(coarse, self._response_s(windows, {})))
            guess = _fitted_alike(few, self._parameters, alike, rng)
        coarse = min(coarse, self._response_s(windows, guess) / 2)
        roughly = self._errors(windows, ROUGH_S[self._contact], coarse)
        if creep := self._parameters.get("creep"):
            # The last of the creep hardly shows in short windows, and adds up over a long hold.
            starts = [guess, guess | {"creep": creep.range[0]}]
            guess = min(starts, key=lambda values: np.sum(roughly(values) ** 2))
        # Short logs can afford a longer polish, in the model's own steps.
        affordable = int(FINE_STEPS * self._transmissions.model.opt.timestep / seconds_of(windows))
        evaluations = max(5 * n + 12, min(20 * n, affordable))
        rough = (5 if alike else 7) * (2 * n + 1) + 3 + 40 * (n < 4)
        found = fit(
            self._errors(windows, FINE_S, min(coarse / 2, seconds_of(windows) * evaluations / FINE_STEPS)),
            self._parameters,
            rng,
            evaluations,
            independent=independent,
            explore=0 if alike else 0.27,
            rough=(roughly, rough),
            guess=guess,
        )
        return replace(found, evaluations=found.evaluations + rough)

    def _errors(self, windows: list[Trial], seconds: float, timestep: float) -> Errors:
        used = sampled(windows, seconds)
        replay = LogReplay(self._lean.compile(self._start, timestep), used, self._pool, cores())
        residuals = log_residuals.LogResiduals(used, self._transmissions.model)

        def errors(values: Mapping[str, float]) -> Array:
            try:
                return residuals(replay(self._lean.compile(tuned(self._start, values), timestep)))
            except BadInput:
                return np.full(residuals.size, np.nan)

        return errors

    def _response_s(self, windows: list[Trial], values: Mapping[str, float]) -> float:
        """The time in which the stiffest logged servo responds. Longer steps would misjudge it."""
        model, rates = self.model_at(values), [1.0]
        servos = {
            j: s
            for window in missing_data.kinds_of(windows)
            for j, (s, _) in self._transmissions.servos(window).items()
        }
        for joint, servo in servos.items():
            stiffness = -model.actuator_biasprm[self._transmissions.actuator(joint), 1] * servo.lever**2
            rates.append(abs(stiffness) / model.dof_M0[model.joint(joint).dofadr[0]])
        return float(max(rates) ** -0.5)


def _without_idle_changes(found: Fit, exact: Errors) -> Fit:
    """Of a few changes, those are undone that only made up for the search's long steps, or for chatter."""
    if not 1 < len(found.changed) <= FEW:
        return found
    cost = np.sum(exact(found.values) ** 2)
    allowed = cost + np.clip(cost / 2, NEGLIGIBLE / 10, PER_CHANGE)
    for name in found.changed:
        own = found.estimates[name]
        if own.interval[0] <= own.before <= own.interval[1]:
            undone = replace(found, estimates=found.estimates | {name: replace(own, value=own.before)})
            found = undone if np.sum(exact(undone.values) ** 2) <= allowed else found
    return found


def seconds_of(pieces: list[Trial]) -> float:
    return sum(piece.seconds for piece in pieces)


def sampled(pieces: list[Trial], seconds: float) -> list[Trial]:
    if seconds_of(pieces) <= seconds:
        return pieces
    count = max(1, round(len(pieces) * seconds / seconds_of(pieces)))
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
