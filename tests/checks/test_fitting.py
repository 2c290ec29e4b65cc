"""The fitter, on functions whose answer is known."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dworld_cli.checks.fitting import fit
from dworld_cli.formats.records.twin import Binding, Parameter


def parameter(value, low, high):
    return Parameter(value=value, estimate=value, range=(low, high), bindings=[Binding(field="body.a.mass")])


def rng(seed=0):
    return np.random.default_rng(seed)


@pytest.mark.parametrize("budget", [15, 25, 40])
@pytest.mark.parametrize("signed", [True, False])
def test_a_small_budget_finds_the_thickness_and_leaves_the_rest(budget, signed):
    calls = []

    def errors(values):
        calls.append(values)
        gap = (values["thickness"] - 0.012) / 0.0005
        return np.array([gap if signed else abs(gap), 0.3])

    start = {
        "friction": parameter(0.7, 0.1, 1.5),
        "thickness": parameter(0.02, 0.008, 0.03),
        "mass": parameter(0.03, 0.01, 0.1),
    }
    result = fit(errors, start, rng(), budget)
    assert result.changed == {"thickness": pytest.approx(0.012, abs=2e-4)}
    assert [e.verdict for e in result.estimates.values()] == [
        "not identified",
        "identified",
        "not identified",
    ]
    assert result.estimates["friction"].interval == (0.1, 1.5)
    assert len(calls) == result.evaluations <= budget


def test_a_plateau_around_the_start_is_left():
    result = fit(
        lambda v: np.array([min(abs(v["a"] - 0.8), 0.15) * 100]), {"a": parameter(0.1, 0, 1)}, rng(), 20
    )
    assert result.values["a"] == pytest.approx(0.8, abs=0.005)


def test_a_sum_is_fitted_from_a_bound_and_its_terms_are_not_identified():
    start = {"a": parameter(0, 0, 1), "b": parameter(0, 0, 1)}
    result = fit(lambda v: np.array([(v["a"] + v["b"] - 1) * 100]), start, rng(), 30)
    assert sum(result.values.values()) == pytest.approx(1, abs=0.005)
    assert {e.verdict for e in result.estimates.values()} == {"only in combination"}


def test_a_value_past_the_range_is_at_its_bound():
    result = fit(lambda v: np.array([(v["a"] - 1.05) * 30]), {"a": parameter(0.2, 0, 1)}, rng(), 15)
    assert (result.values["a"], result.estimates["a"].verdict) == (1, "at its bound")


def test_a_threshold_is_crossed_but_not_called_identified():
    result = fit(lambda v: np.array([20.0 * (v["mu"] < 0.6)]), {"mu": parameter(0.3, 0.2, 1.5)}, rng(), 20)
    assert result.values["mu"] >= 0.6
    assert result.estimates["mu"].verdict == "not identified"


def test_a_start_that_diverges_is_left():
    def errors(values):
        return np.array([np.nan if values["a"] < 0.3 else (values["a"] - 0.6) * 50])

    assert fit(errors, {"a": parameter(0.1, 0, 1)}, rng(), 20).values["a"] == pytest.approx(0.6, abs=0.01)


def test_twenty_coupled_parameters_are_recovered_within_their_intervals():
    mixing, truth, noise = rng(1).normal(size=(200, 20)), rng(2).uniform(0.2, 5, 20), rng(3).normal(size=200)

    def errors(values):
        return 10 * np.tanh(mixing @ np.log(np.array(list(values.values())) / truth) / 8) * 8 + noise

    result = fit(errors, {f"p{i}": parameter(1, 0.1, 10) for i in range(20)}, rng(), 600)
    estimates = list(result.estimates.values())
    assert [e.value for e in estimates] == pytest.approx(truth, rel=0.03)
    assert all(e.verdict == "identified" for e in estimates)
    assert sum(e.interval[0] <= t <= e.interval[1] for e, t in zip(estimates, truth, strict=True)) >= 17


@given(st.integers(0, 1000), st.lists(st.floats(0, 1), min_size=1, max_size=4), st.integers(1, 200))
def test_a_fit_is_never_worse_and_does_not_depend_on_threads(seed, starts, budget):
    waves = rng(seed).normal(size=(5, len(starts))) * 9

    def errors(values):
        return 5 * np.sin(waves @ list(values.values()) + 1)

    start = {f"p{i}": parameter(value, 0, 1) for i, value in enumerate(starts)}

    def on(threads):
        with mock.patch("dworld_cli.checks.fitting.cores", return_value=threads):
            return fit(errors, start, rng(seed), budget)

    one, three = on(1), on(3)
    assert one == three
    assert np.sum(errors(one.values) ** 2) == pytest.approx(one.cost)
    assert one.cost <= one.cost_before
    assert all(0 <= e.interval[0] <= e.value <= e.interval[1] <= 1 for e in one.estimates.values())
