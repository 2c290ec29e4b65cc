"""A user's scene, judged by predicates on the true state."""

import json

import pytest
from running import invoked
from sentences import Body

from dworld_cli.bench.judge import SceneJudge
from dworld_cli.formats.exports.environment import read_goal

BODIES = Body("dish", "bowl", "white", 0, 0.13, 0.07).mjcf + Body("die", "block", "red", -0.1, -0.1).mjcf
INSIDE = '{"kind": "inside", "body": "die", "container": "dish"}'


@pytest.fixture
def scene(tmp_path):
    top = '<geom name="top" type="box" size=".6 .4 .02" pos="0 0 -.02" rgba=".6 .55 .5 1"/>'
    (tmp_path / "s.xml").write_text(f"<mujoco><worldbody>{top}{BODIES}</worldbody></mujoco>")
    return str(tmp_path / "s.xml")


@pytest.mark.parametrize(
    ("pos", "inside", "beside"),
    [((0.03, 0.14, 0.006), True, False), ((0.1, 0.14, 0), False, True), ((0, 0.13, 0.1), False, False)],
)
def test_in_is_not_beside_or_above(scene, pos, inside, beside):
    truth = {"bodies": {"die": {"pos": pos, "quat": (1, 0, 0, 0)}}, "joints": {}, "cloths": {}}
    next_to = [
        {"kind": "on", "body": "die", "support": "top"},
        {"kind": "beside", "body": "die", "other": "dish"},
    ]
    assert SceneJudge(scene, read_goal(INSIDE)).solved(truth) == inside
    assert SceneJudge(scene, read_goal(json.dumps(next_to))).solved(truth) == beside


@pytest.mark.parametrize(
    ("goal", "said"),
    [
        (INSIDE.replace("die", "dice"), "unknown body"),
        ('{"kind": "on", "body": "die", "support": "top"}', "holds from the start"),
        ("put it in", "--goal"),
    ],
)
def test_a_goal_that_cannot_judge_is_refused_before_anything_runs(scene, tmp_path, goal, said):
    options = "--scene", scene, "--task", "put the block in the bowl", "--jobs", 1, "--out", tmp_path / "b"
    assert said in invoked("bench", *options, "--goal", goal, code=2).output and not (tmp_path / "b").exists()


def test_a_claim_that_the_true_state_does_not_bear_out_is_a_false_success(scene, tmp_path):
    options = "--scene", scene, "--seeds", 0, "--condition", "default", "--jobs", 1, "--out", tmp_path / "b"
    done = invoked("bench", *options, "--task", "pick up the red block", "--goal", INSIDE, "--json")
    (row,) = json.loads(done.stdout)["tasks"]
    assert (row["judged"], row["successes"], row["false_successes"]) == (1, 0, 1)
