"""A policy's chunks follow each other without a pause, and none runs ungated."""

import json
import threading

import numpy as np
import policies
import practice
import pytest
import stagecraft
from hypothesis import given
from hypothesis import strategies as st

from dworld_cli import api
from dworld_cli.agents.policy.chunks import joint_actions
from dworld_cli.formats.policy import PolicyOptions, PolicySetup
from dworld_cli.robot.control.controller import blended, joint_stream
from dworld_cli.robot.model import PERIOD
from dworld_cli.workflows.show.verify import verify


def begun(folder, url, scene=practice.SCENE):
    """A session whose next stage runs the policy's first chunk, of 25 actions."""
    (folder / "scene.xml").write_text(scene)
    options = api.Options(
        practice.TASK,
        scene=str(folder / "scene.xml"),
        settings=api.Settings(sampled_twins=0, unseen_slowdown=1),
        policy=PolicySetup(address=url, options=PolicyOptions(fps=25, horizon_s=1, lead_s=0.3)),
    )
    session = api.start(folder / "ep", options)
    api.sense(session, practice.twin())
    api.plan(session)
    assert api.gate(session).passed
    return session


def later(answer):
    """Playback's first chunk, and then this."""
    return policies.Answering(
        lambda seen: (answer if seen["frame_index"] else policies.Playback().infer)(seen)
    )


def problems(record):
    return [problem for each in verify(record) for problem in each.problems]


def ran_one_chunk_to_rest(session):
    (ran,) = session.situation.history
    at_rest = np.abs(ran.motion.joints[-1] - ran.motion.joints[-2]).max() < 1e-3
    return at_rest and len(ran.motion.ends) == len(ran.chunk.actions) == 25 and not ran.motion.stopped


@given(st.integers(0, 999), st.integers(1, 11), st.integers(1, 50))
def test_two_blended_streams_are_the_stream_of_all_their_actions(seed, split, fps):
    robot = policies.scene().robot
    steps = np.random.default_rng(seed).uniform(-0.05, 0.05, (12, len(robot.joints)))
    targets = np.clip(robot.home + steps.cumsum(0), *robot.rig.range.T)
    actions = joint_actions(robot, robot.home, targets, fps, api.Settings())
    first, whole = (joint_stream(robot, robot.home, each) for each in (actions[:split], actions))
    both = blended(robot, first.targets, joint_stream(robot, first.targets[-1], actions[split:]))
    assert both.targets == pytest.approx(whole.targets) and np.array_equal(both.ends, whole.ends[split:])


def test_chunks_run_as_one_motion_which_verifies_only_with_every_splice(tmp_path):
    with policies.served(policies.Playback()) as url, begun(tmp_path, url) as session:
        report = api.execute(session)
    (ran,), record = session.situation.history, session.record
    elbows = np.degrees([action.joints["left/elbow"] for action in ran.chunk.actions])
    assert ran.spliced >= 3 and not report.discrepancies
    assert elbows[:80] == pytest.approx(policies.demonstration()[:80, 2], abs=1e-3)
    # The first chunk ends in mid-reach, and its targets keep their speed there.
    speeds = np.abs(np.diff(ran.motion.sent, axis=0)).max(1)[ran.motion.ends[24] - 5 :][:10]
    assert speeds.min() > 0.5 * speeds.max() > 0
    assert not problems(record)

    journal = json.loads((record.folder / "journal.json").read_text())
    journal["entries"] = [entry for entry in journal["entries"] if entry["stage"] != "splice"]
    (record.folder / "journal.json").write_text(json.dumps(journal))
    assert "targets were sent" in problems(type(record)(record.folder))[0]


def test_a_harmful_chunk_is_refused_in_motion_and_the_robot_brakes(tmp_path):
    def hammer(seen):
        return {"actions": policies.Hammer().infer(seen)["actions"][::2]}

    with policies.served(later(hammer)) as url, begun(tmp_path, url) as session:
        api.execute(session)
    assert [entry.outcome for entry in session.record.entries if entry.stage == "splice"] == ["refused"]
    assert ran_one_chunk_to_rest(session) and not problems(session.record)


def test_nan_in_motion_ends_the_episode_once_the_chunk_before_is_recorded(tmp_path):
    with policies.served(later(policies.not_a_number().infer)) as url, begun(tmp_path, url) as session:
        with pytest.raises(api.BadInput, match="is nan for left_waist"):
            api.execute(session)
        assert ran_one_chunk_to_rest(session)


def test_a_real_time_robot_does_not_wait_for_a_late_answer(tmp_path, monkeypatch):
    rested = threading.Event()
    with (
        policies.served(later(lambda seen: rested.wait(120) and policies.Playback().infer(seen))) as url,
        begun(tmp_path, url) as session,
    ):
        session.link.lockstep = False
        monkeypatch.setattr("dworld_cli.robot.client.link.MOVE_REPLY_S", 120)
        monkeypatch.setattr(session, "ask", lambda question: rested.set() or question())
        api.execute(session)
    assert ran_one_chunk_to_rest(session) and "came too late" in session.record.entries[-1].detail
    assert not problems(session.record)


def test_a_motion_that_is_cut_off_after_a_splice_is_taken_up_and_verifies(tmp_path):
    with policies.served(policies.Playback()) as url, begun(tmp_path, url) as session:

        def interrupted():
            if sum(entry.splices for entry in session.record.entries) == 2:
                raise KeyboardInterrupt
            return ""

        session.stop_reason = interrupted
        with pytest.raises(KeyboardInterrupt):
            api.execute(session)
    with session.record.writing():
        last = session.record.entries[-1]
    assert last.outcome == "unobserved" and last.motion_s > 1.3 and not problems(session.record)
    assert session.situation.progress.next == "observe"


def test_a_contact_in_a_spliced_chunk_is_felt_and_placed(tmp_path):
    x, y, _ = policies.scene().world.posed().body("block").xpos
    pane = f'<geom type="box" size="0.06 0.06 0.002" pos="{x} {y} 0.06" rgba="1 1 1 0.02"/>'
    scene = stagecraft.table(stagecraft.BLOCK, stagecraft.POST, pane)
    with policies.served(policies.Playback()) as url, begun(tmp_path, url, scene) as session:
        api.execute(session)
    (ran,) = session.situation.history
    assert ran.spliced and ran.motion.contact.seconds > 1 and len(ran.motion.retreat)
    # The joints tell the line along which a force acts, which here is upright.
    assert ran.motion.contact.place[:2] == pytest.approx((x, y), abs=0.04)
    tools, _ = session.situation.machine.tools(
        ran.motion.joints[[round(ran.motion.contact.seconds / PERIOD)]]
    )
    assert tools[0, 0, 2] == pytest.approx(0.062, abs=0.025)
    assert not problems(session.record)
