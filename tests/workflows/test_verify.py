"""`show --verify` passes what really happened, and fails each forgery, even one with its hashes put right."""

import dataclasses
import shutil

import numpy as np
import pytest
from arms import Ideal
from hypothesis import given
from hypothesis import strategies as st
from modelling import run
from running import ROOT, dworld, snapshot
from stagecraft import BLOCK, POST, UNGUARDED, begin, down_at, gated, path, table

from dworld_cli import api
from dworld_cli.formats.records.journal import JOURNAL, Entry, File, Journal, Record
from dworld_cli.formats.records.motion import Motion
from dworld_cli.formats.storage import files
from dworld_cli.robot.control import clamp_replay
from dworld_cli.robot.control.controller import joint_stream
from dworld_cli.robot.control.driver_limits import describe
from dworld_cli.robot.wire.servo import TargetLimiter

TOAST = ROOT / "records/ep12"


class Forger:
    def __init__(self, folder):
        self.folder = shutil.copytree(TOAST, folder)
        self.entries = Record(folder).entries

    def find(self, role, after=-1):
        return next(i for i, entry in enumerate(self.entries) if role in entry.files and i > after)

    def edit(self, index, role, kind, change):
        entry = self.entries[index]
        content = change(Record(TOAST).read(entry.files[role], kind)).encode()
        (self.folder / entry.files[role].name).write_bytes(content)
        file = File(name=entry.files[role].name, hash=files.digest(content))
        self.entries[index] = entry.replace(files=entry.files | {role: file})

    def problems(self, rule):
        Journal(entries=self.entries).save(self.folder / JOURNAL)
        reply = run("show", self.folder, "--verify", code=1)
        assert "hash" not in {failure["rule"] for failure in reply["failures"]}
        return "; ".join(failure["problem"] for failure in reply["failures"] if failure["rule"] == rule)


@pytest.fixture
def forger(tmp_path):
    return Forger(tmp_path / "forged")


@pytest.fixture
def first_round(forger):
    """Cut after the first chunk, which is quicker to check."""
    del forger.entries[forger.find("motion") + 1 :]
    return forger


def test_the_recorded_episode_is_verified_and_left_as_it_is():
    before = snapshot(TOAST)
    reply, chunks = run("show", TOAST, "--verify"), run("show", TOAST)["chunks"]
    assert [reply["checked"][rule] for rule in ("gate", "revision", "sent", "success")] == [*[chunks] * 3, 1]
    assert reply["verified"] and snapshot(TOAST) == before


def test_changed_and_missing_files_are_named(forger):
    changed, missing = (
        forger.entries[forger.find(role)].files[role].name for role in ("decision", "physics")
    )
    with (forger.folder / changed).open("a") as file:
        file.write("\n")
    (forger.folder / missing).unlink()
    said = dworld("show", forger.folder, "--verify", code=1).stdout
    assert f"hash: {changed}: has changed" in said and f"hash: {missing}" in said and "not verified" in said


def test_a_chunk_that_the_gate_refuses(first_round):
    def undeclared(decision):
        return decision.replace(chunk=decision.chunk.replace(moves=[], touches=[], may_touch=[]))

    first_round.edit(first_round.find("decision"), "decision", api.Decision, undeclared)
    assert "undeclared_touch" in first_round.problems("gate")


def test_a_motion_with_no_intent(first_round):
    del first_round.entries[first_round.find("gated")]
    assert "no gated chunk" in first_round.problems("gate")


def test_a_chunk_that_ran_twice(first_round):
    first_round.entries += first_round.entries[-2:]
    assert "already run" in first_round.problems("gate")


def test_targets_that_are_not_the_chunks(first_round):
    def astray(motion):
        sent = motion.sent.copy()
        sent[40:, 1] += 0.02
        return dataclasses.replace(motion, sent=sent)

    first_round.edit(-1, "motion", Motion, astray)
    assert "target 40 of" in first_round.problems("sent")


@pytest.mark.parametrize("more", [-3, 3])
def test_more_or_fewer_targets_than_the_chunks(first_round, more):
    def resized(motion):
        rows = np.minimum(np.arange(len(motion.sent) + more), len(motion.sent) - 1)
        ends = np.minimum(motion.ends, len(rows) - 1)
        return dataclasses.replace(motion, sent=motion.sent[rows], joints=motion.joints[rows], ends=ends)

    first_round.edit(-1, "motion", Motion, resized)
    assert "targets were sent" in first_round.problems("sent")


def test_a_revision_that_breaks_eq_2(first_round):
    index, name = first_round.find("gated"), "toaster.height"
    value = Record(TOAST).read(first_round.entries[index].files["gated"], api.Twin).values[name] + 0.04
    change = api.Change(field=name, value=value, reason="forged", evidence="none")
    first_round.edit(index, "gated", api.Twin, lambda twin: twin.with_values({name: value}))
    assert f"{name} of the gated twin" in first_round.problems("revision")
    first_round.edit(
        first_round.find("decision"), "decision", api.Decision, lambda d: d.replace(revisions=[change])
    )
    assert f"{name} was applied and does not pass Eq. 2" in first_round.problems("revision")


def test_a_revision_that_comes_in_with_the_advanced_twin_or_beside_it(first_round):
    first_round.edit(-1, "twin", api.Twin, lambda twin: twin.with_values({"bread.mass": 0.5}))
    first_round.entries.append(Entry(stage="scan", files={"twin": first_round.entries[-1].files["twin"]}))
    problems = first_round.problems("revision")
    assert "bread.mass changed over the chunk" in problems and "neither Sense nor a chunk" in problems


def test_a_success_that_nobody_checked(first_round):
    first_round.entries.append(Entry(stage="stop", outcome="success"))
    assert "no check after the last chunk" in first_round.problems("success")


def test_a_success_that_sense_denied_on_an_old_observation(forger):
    old = {"observation": forger.entries[0].files["observation"].hash}
    forger.edit(
        forger.find("completion"),
        "completion",
        api.Completion,
        lambda c: c.replace(verdict="objection", inputs=old),
    )
    problems = forger.problems("success")
    assert "'objection'" in problems and "taken after the last chunk" in problems


def test_a_blocked_arm_is_verified_although_the_driver_held_its_targets_back(tmp_path):
    """The twin's post is light and loose, and the real one is fixed."""
    loose = POST.replace("<geom", '<freejoint name="post"/><geom mass="0.02"')
    with begin(tmp_path, table(BLOCK, POST), table(BLOCK, loose), settings=UNGUARDED) as session:
        way = path(session).grip("left", 1).line("left", down_at(-0.17, 0.1, 0.2))
        way.line("left", down_at(-0.17, 0.1, 0.05)).line("left", down_at(-0.02, 0.1, 0.05), 0.02)
        chunk, start = api.Chunk(actions=way.actions, may_touch=["post"]), session.situation.targets
        verdict = gated(session, chunk)
        assert verdict.passed, verdict.refusals
        api.execute(session)
        sent = session.situation.history[-1].motion.sent
        stream = joint_stream(session.situation.machine, start, chunk.actions)
    assert np.abs(sent - stream.targets[: len(sent)]).max() > 0.03
    assert run("show", session.record.folder, "--verify")["checked"]["sent"] == 1


@given(st.data())
def test_any_one_target_that_is_off_is_found(data):
    situation = api.Situation(Record(TOAST))
    robot, motion = situation.machine, situation.history[0].motion
    row = data.draw(st.integers(1, len(motion.sent) - 1))
    column = data.draw(st.integers(0, len(robot.joints) - 1))
    sent = motion.sent.copy()
    # Less than its joint has just moved could be a driver's own limit, at the target that leads the most.
    least = 0.01 + abs(motion.joints[row, column] - motion.joints[row - 1, column])
    sent[row, column] += data.draw(st.sampled_from([-1, 1])) * data.draw(st.floats(least, 1))
    found = clamp_replay.first_departure(robot, motion.sent, dataclasses.replace(motion, sent=sent))
    assert found[:2] == (row, robot.joints[column])


@given(st.floats(0.015, 0.05), st.booleans())
def test_a_driver_with_a_tighter_limit_of_its_own_is_verified(limit, from_the_joint):
    situation = api.Situation(Record(TOAST))
    robot, motion = situation.machine, situation.history[0].motion
    arm = Ideal(dataclasses.replace(description := describe(robot), home=motion.sent[0]))

    def step(targets):
        origin, most = (arm.joints, limit) if from_the_joint else (arm.held, limit / 4)
        arm.held = np.clip(targets, origin - most, origin + most)
        arm.joints = arm.joints + 0.3 * (arm.held - arm.joints)
        return arm.held

    arm.step, servo = step, TargetLimiter(arm, description.limits, lockstep=True)
    rows = [(arm.held, arm.joints), *((servo.step(target), servo.measured) for target in motion.sent[1:])]
    sent, joints = np.swapaxes(rows, 0, 1)
    clipped = dataclasses.replace(motion, sent=sent, joints=joints)
    assert np.abs(sent - motion.sent).max() > 0.01
    assert clamp_replay.first_departure(robot, motion.sent, clipped) is None
    assert clamp_replay.first_departure(robot, 2 * motion.sent[0] - motion.sent, clipped)
