"""A small slice of the benchmark."""

import json
import shutil

import pytest
import stagecraft
from hypothesis import given
from hypothesis import strategies as st
from running import dworld, dworld_json, snapshot
from scipy.stats import binomtest

from dworld_cli import api
from dworld_cli.bench import suite
from dworld_cli.bench.figures import wilson
from dworld_cli.bench.forces import undeclared_forces
from dworld_cli.formats.records.journal import Record

BALANCE, PUSH = "balance the red bar on the green block", "push the red box up to the green block"
SLICE = ("--scene", "ballast", "--seeds", 0, "--set", "max_rounds=5")


@pytest.fixture(scope="module")
def ballast(tmp_path_factory):
    """All four conditions on a bar that topples unless its weight is found first."""
    out = tmp_path_factory.mktemp("bench") / "out"
    return out, {row["condition"]: row for row in dworld_json("bench", *SLICE, "--out", out)["tasks"]}


def test_only_the_true_state_scores(ballast):
    out, rows = ballast
    assert (rows["open-loop"]["successes"], rows["open-loop"]["failed_chunks"]) == (0, 1)
    assert (rows["default"]["successes"], rows["default"]["failed_chunks"]) == (1, 0)
    assert rows["default"]["revised_error_after"] < 0.15 < rows["default"]["revised_error_before"]
    assert not any(row["false_successes"] for row in rows.values())
    assert (out / "results.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads((out / "results.json").read_text())["tasks"] == list(rows.values())


def test_conditions_differ_only_in_what_follows_a_mismatch(ballast):
    out, rows = ballast
    assert rows["open-loop"]["planning_calls"] == 1 + rows["open-loop"]["reconstructions"]
    assert rows["reconstruction"]["reconstructions"] > rows["open-loop"]["reconstructions"]
    assert rows["reconstruction"]["revisions_accepted"] == rows["open-loop"]["revisions_accepted"] == 0
    assert rows["revision"]["failed_chunks"] >= 1, "without a probe, the first try topples the bar"
    for condition, row in rows.items():
        entries = Record(out / suite.BenchCase(BALANCE, "ballast", 0, condition).name).entries
        gates = [entries[i - 1] for i, entry in enumerate(entries) if entry.stage == "intent"]
        assert [(gate.stage, gate.outcome) for gate in gates] == [("gate", "passed")] * row["chunks"]
        thinking = 1200 * (1 + row["reconstructions"]) + 270 * row["planning_calls"]
        assert row["modelled_s"] == pytest.approx(thinking + row["motion_s"])


def test_resuming_runs_only_what_is_missing(ballast, tmp_path):
    out = shutil.copytree(ballast[0], tmp_path / "out")
    name = suite.BenchCase(BALANCE, "ballast", 0, "open-loop").name
    (out / f"{name}.score.json").unlink()
    before = snapshot(out)
    rows = dworld_json("bench", *SLICE, "--out", out)["tasks"]
    changed = [path for path, content in snapshot(out).items() if before.get(path) != content]
    assert all("open-loop-0" in str(path) or path.stem == "results" for path in changed)
    for row in rows:
        assert row | {"wall_s": 0, "cpu_s": 0} == ballast[1][row["condition"]] | {"wall_s": 0, "cpu_s": 0}

    before = snapshot(out)
    assert "max_rounds 5, not 40" in dworld("bench", "--scene", "ballast", "--out", out, code=2).stderr
    assert snapshot(out) == before


@pytest.mark.slow
def test_a_push_arrives_and_its_intervals_cover_the_truth(tmp_path):
    options = ("--task", PUSH, "--seeds", 4, "--condition", "default", "--out", tmp_path)
    (row,) = dworld_json("bench", *options, "--scan")["tasks"]
    assert (row["scene"], row["successes"], row["claimed"]) == ("push", 1, 1)
    assert row["intervals_covering"] == row["intervals"] >= 8


def test_a_success_that_sense_only_claims_is_false(tmp_path):
    (tmp_path / "boaster.py").write_text(
        "from dworld_cli.agents.builtin.sense import BuiltinSense\n"
        "from dworld_cli.formats.records.decision import Chunk, Completion, Decision\n"
        "from dworld_cli.formats.records.predicates import Closure\n"
        "class Boaster(BuiltinSense):\n"
        "    def confirm(self, situation):\n"
        "        return Completion(verdict='confirmed', reasons=['surely'])\n"
        "    def decide(self, situation):\n"
        "        return Decision(chunk=Chunk(next='done'), goal=[Closure(arm='left')])\n"
        "def make(role, record):\n"
        "    return Boaster()\n"
    )
    options = ("--condition", "default", "--sense", "boaster:make", "--plan", "boaster:make")
    (row,) = dworld_json("bench", *SLICE, *options, cwd=tmp_path)["tasks"]
    assert (row["claimed"], row["successes"], row["false_successes"]) == (1, 0, 1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--scene", "push", "--seeds", "9-2"), "rising range"),
        (("--scene", "push", "--seeds", "0-99999999999"), "past the limit"),
        (("--scene", "push", "--condition", "best"), "open-loop"),
        (("--scene", "mine.xml"), "needs --task"),
        (("--scene", "push", "--task", "juggle", "--jobs", 1), "does not understand"),
        (("--scene", "push", "--ray", "local"), "running cluster"),
    ],
)
def test_bad_input_leaves_nothing(tmp_path, options, cause):
    assert cause in dworld("bench", *options, "--out", tmp_path / "out", code=2).stderr
    assert not list(tmp_path.iterdir())


def test_ray_gives_the_same_score(ballast, tmp_path, monkeypatch):
    # Keep Ray on the loopback address. Without this file in its home, it would ask around for a cloud.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    ray = pytest.importorskip("ray")
    with ray.init("local", num_cpus=1, include_dashboard=False, object_store_memory=80_000_000) as cluster:
        address = cluster.address_info["gcs_address"]
        options = ("--condition", "open-loop", "--ray", address, "--out", tmp_path / "out")
        (row,) = dworld_json("bench", *SLICE, *options)["tasks"]
    assert row | {"wall_s": 0, "cpu_s": 0} == ballast[1]["open-loop"] | {"wall_s": 0, "cpu_s": 0}


@given(st.integers(1, 200), st.floats(0, 1))
def test_wilson_agrees_with_scipy(trials, share):
    successes = round(share * trials)
    expected = binomtest(successes, trials).proportion_ci(method="wilson")
    assert wilson(successes, trials) == pytest.approx(tuple(expected), abs=1e-6)


@given(st.lists(st.tuples(st.integers(0, 2**40), st.integers(0, 20)), min_size=1, max_size=5))
def test_seeds_are_the_union_of_their_ranges(spans):
    text = ", ".join(f"{first}-{first + more}" if more else str(first) for first, more in spans)
    assert suite.parse_seeds(text) == sorted({first + i for first, more in spans for i in range(more + 1)})


def test_a_hit_on_something_undeclared_is_scored_and_a_grasp_is_not(tmp_path):
    ledge = '<body name="ledge"><geom type="box" size="0.08 0.01 0.03" pos="-0.3 0.1 0.47"/></body>'
    scene, truth = stagecraft.table(stagecraft.BLOCK, ledge), tmp_path / "truth.json"
    with stagecraft.begin(tmp_path, scene, stagecraft.table(stagecraft.BLOCK), truth_out=truth) as session:

        def run(way, **declared):
            assert stagecraft.gated(session, api.Chunk(actions=way.actions, **declared)).passed
            api.execute(session)
            return undeclared_forces(session.situation, json.loads(truth.read_text()))

        forces = run(stagecraft.path(session).shift("left", (0, 0.15, 0), 0.12))
        assert forces.hits == {"ledge": 1} and 5 < forces.peak_n <= forces.spike_n and not forces.left_n
        way = stagecraft.path(session).swing(session.situation.machine.home)
        way.travel("left", stagecraft.down_at(-0.08, -0.1, 0.1)).line(
            "left", stagecraft.down_at(-0.08, -0.1, 0.025), 0.08
        )
        assert run(way.grip("left", 1), touches=["block"]) == forces
    assert "block" in {touch["thing"] for touch in json.loads(truth.read_text())["touches"]}
