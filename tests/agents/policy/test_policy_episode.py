"""A policy's own joint actions, under the gate."""

import json

import numpy as np
import policies
import practice
import pytest
import stagecraft
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from running import invoked

from dworld_cli import api
from dworld_cli.agents.policy.chunks import implied_contacts, joint_actions, with_release
from dworld_cli.checks.gate.hazards import step_limits
from dworld_cli.formats.records.journal import Record
from dworld_cli.robot.control.controller import joint_stream
from dworld_cli.robot.model import PERIOD
from dworld_cli.twin.world import World


def episode(folder, policy, code=0):
    (folder / "scene.xml").write_text(practice.SCENE)
    practice.twin().save(folder / "twin.json")
    world = "--task", practice.TASK, "--scene", folder / "scene.xml", "--twin", folder / "twin.json"
    options = "--policy", policy, "--policy-option", "fps=25", "--set", "sampled_twins=0"
    return json.loads(
        invoked("episode", *world, *options, "--out", folder / "ep", "--json", code=code).stdout
    )


def test_a_served_policy_does_the_task_and_the_record_verifies(tmp_path):
    with policies.served(policies.Playback()) as url:
        account = episode(tmp_path, url)["policy"]
    assert (
        account["reached_goal"]
        and account["chunks"] >= 2
        and account["refused"] == account["pauses"] == account["plan_chunks"] == 0
    )
    survey, first = (ran.chunk for ran in api.Situation(Record(tmp_path / "ep")).history[:2])
    assert survey.surveys
    assert np.degrees([action.joints["left/elbow"] for action in first.actions[:50]]) == pytest.approx(
        policies.demonstration()[:50, 2], abs=1e-3
    )
    invoked("show", tmp_path / "ep", "--verify")


def test_a_harmful_policy_never_moves_the_robot_and_plan_finishes(tmp_path):
    result = episode(tmp_path, "policies:Hammer")
    account = result["policy"]
    assert result["status"] == "success" and "refused the policy" in account["handed_over"]
    assert (account["chunks"], account["refused"], account["reached_goal"]) == (0, 2, False) and account[
        "plan_chunks"
    ]


def test_nan_ends_the_episode_and_nothing_of_the_answer_runs(tmp_path):
    assert "is nan for left_waist.pos" in episode(tmp_path, "policies:not_a_number", code=2)["error"]
    assert all(ran.chunk.surveys for ran in api.Situation(Record(tmp_path / "ep")).history)


@pytest.mark.parametrize(
    ("joint", "value", "periods", "cause"),
    [
        ("left/elbow", 1e11, 10, "past the end"),
        ("left/waist", 1.0, 50, "times as far"),
        ("left/waist", 0.1, 1, "times as far"),
    ],
)
def test_a_joint_action_past_a_limit_is_refused(joint, value, periods, cause):
    robot, action = policies.scene().robot, api.Action(joints={joint: value}, periods=periods)
    (refusal,) = step_limits(robot, robot.home, [action], api.Settings())
    assert refusal.check == "limits" and cause in refusal.message


def test_a_chunk_has_one_kind_of_action():
    tool = api.Action(arms={"left": api.Target(pos=(0, 0, 0.2), quat=(0, 1, 0, 0), closure=0)})
    with pytest.raises(ValidationError, match="either arms or joints"):
        api.Chunk(actions=[tool, api.Action(joints={"left/waist": 0})])


@given(st.integers(0, 999), st.integers(1, 50))
def test_jittery_targets_are_kept_and_played_within_the_robots_speeds(seed, fps):
    robot, settings = policies.scene().robot, api.Settings()
    steps = np.random.default_rng(seed).uniform(-0.02, 0.02, (12, len(robot.joints)))
    targets = np.clip(robot.home + steps.cumsum(0), *robot.rig.range.T)
    actions = joint_actions(robot, robot.home, targets, fps, settings)
    stream = joint_stream(robot, robot.home, actions)
    assert not list(step_limits(robot, robot.home, actions, settings))
    assert np.array_equal(stream.targets[-1], targets[-1]) and stream.seconds >= 12 / fps
    assert np.all(np.abs(np.diff(stream.targets, axis=0)) <= 1.001 * robot.speed_limits * PERIOD)
    assert np.linalg.norm(np.diff(robot.tools(stream.targets)[0], axis=0), axis=-1).max() < 0.26 * PERIOD


def test_a_task_implies_contact_with_its_bodies_and_their_support_alone():
    twin = stagecraft.kitchen()
    inside = implied_contacts(World(twin), [api.predicates.Inside(body="bread", container="slot")])
    pressed = implied_contacts(World(twin), [api.predicates.Joint(joint="lever", min=0.02)])
    assert inside.may_touch == ["bread", "toaster"] and "table" in inside.touches
    assert pressed.declared == ["toaster"]


def test_what_is_put_somewhere_has_to_be_let_go_and_what_is_held_does_not():
    put, held = api.predicates.On(body="a", support="b"), api.predicates.Held(body="a", arm="left")
    assert with_release([put], ["left"]) == [put, api.predicates.Apart(body="a", other="left")]
    assert with_release([put, held], ["left"]) == [put, held]
