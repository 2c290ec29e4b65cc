"""The joint set, the gate's report on it, and probing."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from running import dworld, dworld_json, snapshot

from dworld_cli.checks import outlook
from dworld_cli.checks.identification import consistency
from dworld_cli.checks.review import start_of
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.records.decision import Chunk, Decision
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.reports import Belief, Verdict
from dworld_cli.formats.records.twin import Binding, Parameter
from dworld_cli.formats.settings import Settings
from dworld_cli.toolkit import probing
from dworld_cli.toolkit.language import grounding
from dworld_cli.toolkit.motion.search import Search
from dworld_cli.toolkit.skills import balance

BALANCE = "balance the red bar on the green block"
WEIGHT = "red_box.balance_x"


def parameter(high=1.0, field="body.table.pos[2]", scale=1.0):
    return Parameter(value=0, estimate=0, range=(0, high), bindings=[Binding(field=field, scale=scale)])


def test_the_sum_of_appendix_c_is_known_only_in_combination():
    def excess(values):
        return np.array([abs(values["a"] + values["b"] - 1) / 0.1, abs(values["c"] - 0.3) / 0.05])

    found = consistency.survey(excess, dict.fromkeys("abcd", parameter()), 200, np.random.default_rng(0))
    verdicts = [marginal.verdict for marginal in found.marginals.values()]
    assert verdicts == ["only in combination", "only in combination", "identified", "not identified"]
    assert all(excess(twin).max() <= 1 for twin in found.sample.members)
    assert min(np.hypot(twin["a"] - 0.5, twin["b"] - 0.5) for twin in found.sample.members) < 0.1


@given(st.floats(0, 1), st.floats(0, 1), st.floats(0.02, 0.1), st.integers(0, 100))
def test_intervals_cover_a_planted_value(a, b, tolerance, seed):
    def excess(values):
        return np.abs([values["a"] - a, values["b"] - b]) / tolerance

    found = consistency.survey(excess, dict.fromkeys("ab", parameter()), 40, np.random.default_rng(seed))
    assert found.outcome == "consistent"
    for true, marginal in zip((a, b), found.marginals.values(), strict=True):
        low, high = marginal.interval
        assert low <= true <= high and high - low <= 2 * tolerance + 0.15


@given(st.integers(1, 8), st.integers(1, 300))
def test_corners_are_distinct_and_complete_when_they_fit(dimensions, most):
    box = {f"p{i}": (0.0, 1.0) for i in range(dimensions)} | {"flat": (2.0, 2.0)}
    corners = outlook.corners_of(box, most)
    assert len({tuple(corner.values()) for corner in corners}) == len(corners) == min(most, 2**dimensions)
    assert all(corner[name] in ends for corner in corners for name, ends in box.items())


def test_a_cheap_incorporation_raises_the_threshold_of_proposition_2():
    costs = Settings(planning_cost_s=90, revision_cost_s=5, reconstruction_cost_s=700, failure_cost_s=1000)
    assert probing.threshold(costs, motion_s=5) == pytest.approx(0.9)
    assert probing.threshold(costs.replace(feedback="reconstruction"), motion_s=10) == pytest.approx(0.2)


@pytest.fixture(scope="module")
def sensed(tmp_path_factory):
    """A bar whose weight is 35 mm off its middle, seen and not yet touched."""
    folder = tmp_path_factory.mktemp("belief") / "record"
    dworld("observe", folder, "--task", BALANCE, "--seed", 0)
    dworld("sense", folder)
    return folder


@pytest.mark.parametrize(("high", "outcome"), [(1.0, "consistent"), (0.35, "widened"), (0.05, "reconstruct")])
def test_two_parameters_that_raise_the_table_together(sensed, tmp_path, high, outcome):
    folder = shutil.copytree(sensed, tmp_path / "record")
    twin = Situation(Record(folder)).current
    height = twin.parameters["table.height"]
    # The table is written 0.1 m too low, and a + b = 1 puts it back.
    pair = dict.fromkeys("ab", parameter(high, scale=0.1)) | {"table.height": height.at(height.value - 0.1)}
    twin.replace(parameters=twin.parameters | pair).save(tmp_path / "twin.json")
    dworld("sense", folder, "--from", tmp_path / "twin.json")
    names = ("--param", "a", "--param", "b")
    report = dworld_json("scan", folder, "--joint", *names, code=int(outcome == "reconstruct"))
    assert report["outcome"] == outcome
    if outcome == "reconstruct":
        assert "depth:table" in report["unexplained"][0]
        return
    assert all(abs(values["a"] + values["b"] - 1) < 0.2 for values in report["twins"])
    assert all(p["interval"][0] < 0.5 < p["interval"][1] for p in report["parameters"].values())
    if outcome == "consistent":
        assert {p["verdict"] for p in report["parameters"].values()} == {"only in combination"}


def test_an_unknown_parameter_changes_nothing(sensed):
    before = snapshot(sensed)
    assert WEIGHT in dworld("scan", sensed, "--joint", "--param", "weight", code=2).stderr
    assert snapshot(sensed) == before


def test_looking_separates_no_twins_and_a_nudge_does(sensed):
    situation = Situation(Record(sensed))
    start, step = (
        start_of(situation, situation.current),
        grounding.ground(BALANCE, situation.current).steps[0],
    )
    twins = [{WEIGHT: offset} for offset in (-0.045, 0.0, 0.045)]
    nudge = next(balance.probes(Search(), start, step, twins))
    hover = Search().first(start, [None], lambda _: Chunk(actions=nudge.chunk.actions[:3]), "hover")
    ranked = probing.rank([hover, nudge], twins)
    assert [(probe.trial, probe.separated) for probe in ranked] == [(nudge, 1.0), (hover, 0.0)]
    assert probing.pays(ranked[0], 0.5, Settings()) and not probing.pays(ranked[0], 0.9, Settings())
    assert not probing.pays(ranked[1], 0.0, Settings())

    trials = balance.plan(Search(), start, step)
    assert outlook.confidences(trials, twins) == [1.0, pytest.approx(1 / 3)]
    narrow, wide = (outlook.corner_margins(trials[1], {WEIGHT: (-by, by)}, 2) for by in (0.005, 0.045))
    assert (narrow.hold, wide.hold, wide.tested, wide.count) == (True, False, 2, 2)


@pytest.mark.slow
def test_a_probe_finds_the_weight_and_the_bar_stays_up(tmp_path):
    folder, truth = tmp_path / "record", tmp_path / "truth.json"
    dworld("episode", "--task", BALANCE, "--seed", 0, "--out", folder, "--truth-out", truth)
    final, situation = json.loads(truth.read_text()), Situation(Record(folder))
    assert final["solved"][BALANCE]
    assert next(e.chunk.label for e in situation.history if e.chunk.label != "look") == "nudge red_box"

    bar = final["properties"]["red_bar"]
    offset = np.linalg.norm(np.subtract(bar["centre_of_mass"], bar["centre"]))
    report = dworld_json(
        "scan", folder, "--joint", "--param", WEIGHT, "--param", "red_box.mass", "--tries", 8
    )
    weight, mass = report["parameters"].values()
    assert offset > 0.025 and min(np.abs(weight["interval"])) <= offset <= max(np.abs(weight["interval"]))
    assert (weight["verdict"], weight["mattered"], mass["verdict"]) == ("identified", True, "not identified")

    verdicts = [
        (e.stage, situation.record.read(f, Verdict))
        for e in situation.entries
        if (f := e.files.get("verdict"))
    ]
    assert any(verdict.outlook for stage, verdict in verdicts if stage == "gate")
    assert not any(verdict.outlook for stage, verdict in verdicts if stage == "intent")
    grasp = 1 + [executed.chunk.label for executed in situation.history].index("grasp red_box")
    again = dworld_json("gate", folder, "--round", grasp, "--twins", 6, "--corners", 4)["outlook"]
    assert (again["confidence"], again["corners"]["tested"], again["corners"]["hold"]) == (1.0, 4, True)


def test_the_gate_finds_the_twins_that_plan_drew(sensed, tmp_path):
    folder = shutil.copytree(sensed, tmp_path / "record")
    situation = Situation(Record(folder))
    start, step = (
        start_of(situation, situation.current),
        grounding.ground(BALANCE, situation.current).steps[0],
    )
    Decision(chunk=balance.plan(Search(), start, step)[0].chunk).save(tmp_path / "grasp.json")
    dworld("plan", folder, "--from", tmp_path / "grasp.json")
    drawn = dworld_json("gate", folder, "--out", tmp_path / "drawn")["outlook"]
    record = Record(folder)
    with record.writing():
        kept = Situation(record).latest("belief", Belief)
        record.append("scan", belief=kept.replace(members=kept.members[:1]))
    assert (drawn["twins"], dworld_json("gate", folder)["outlook"]["twins"]) == (4, 1)
    assert dworld_json("gate", folder, "--twins", 3)["outlook"]["twins"] == 3


def test_no_probe_where_a_failure_is_cheap(tmp_path):
    dworld("observe", tmp_path, "--task", BALANCE, "--seed", 0, "--set", "failure_cost_s=280")
    dworld("sense", tmp_path)
    decision = dworld_json("plan", tmp_path)
    assert [decision["chunk"]["purpose"]["aim"], decision["later"][0]["label"]] == ["survey", "grasp red_box"]
    assert decision["later"][1]["confidence"] <= 0.75
