"""Episodes over the socket: the operator's yes, and what happens when something fails in mid-chunk."""

import fcntl
import json
import os
import pty
import signal
import subprocess
import sys
import termios
import time
from contextlib import contextmanager

import pytest
from arms import Hardware, calibrated_file, in_thread, served
from running import dworld, dworld_json

from dworld_cli.api import Options, Session, gate, plan, sense, start
from dworld_cli.formats.records.journal import TRAIL, Record
from dworld_cli.formats.records.motion import Motion
from dworld_cli.robot.control.driver_limits import describe
from dworld_cli.robot.conversion.loading import load_robot

TASK = "stack the red block on the green block"
TOKEN = "correct-horse-battery"


@pytest.fixture(scope="module")
def robot_file(tmp_path_factory):
    return calibrated_file(tmp_path_factory.mktemp("robot") / "robot.json", load_robot())


def hardware(robot_file, tmp_path, **options):
    description = describe(load_robot(str(robot_file)))
    return in_thread(Hardware(description, tmp_path / "log", **options), description)


def steps(tmp_path):
    return (tmp_path / "log").read_text().count("step")


def gated(tmp_path, url):
    """A record whose next stage is `execute`."""
    with start(tmp_path / "ep", Options(TASK, robot=url)) as session:
        sense(session), plan(session)
        assert gate(session).passed
    return tmp_path / "ep"


def command(*arguments):
    return [sys.executable, "-m", "dworld_cli", *map(str, arguments)]


def in_mid_chunk(tmp_path, record):
    client = subprocess.Popen(command("execute", record, "--yes"), stderr=subprocess.PIPE, text=True)
    while steps(tmp_path) < 30:
        assert client.poll() is None, client.stderr.read()
        time.sleep(0.01)
    return client


def partial_motion(record):
    """How many targets of the chunk are in the record, which must be only some of them."""
    record = Record(record)
    motion = record.current("motion", Motion)
    planned = json.loads((record.folder / record.latest("verdict").files["verdict"].name).read_text())[
        "motion_s"
    ]
    assert motion.stopped and 10 < len(motion.sent) - 1 < planned / 0.02
    return len(motion.sent) - 1


@contextmanager
def at_terminal(*arguments):
    """A command whose controlling terminal the test types into."""
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        command(*arguments),
        stdin=theirs,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )

    def question():
        shown = ""
        while "[y/N]" not in shown:
            line = process.stderr.readline()
            assert line, shown
            shown += line
        return shown

    try:
        yield process, question, lambda text: os.write(ours, text.encode())
    finally:
        process.kill()
        os.close(ours), os.close(theirs)


def test_a_served_simulator_does_the_task_with_no_yes_and_no_token_in_the_record(tmp_path, monkeypatch):
    monkeypatch.setenv("DWORLD_TOKEN", TOKEN)
    with served("--scene", "blocks", "--seed", 1, "--truth-out", tmp_path / "truth.json") as (_, url):
        result = dworld_json("episode", "--task", TASK, "--robot", url, "--out", tmp_path / "ep")
    assert result["status"] == "success" and json.loads((tmp_path / "truth.json").read_text())["solved"][TASK]
    assert not any(TOKEN.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert "no robot answers" in dworld("observe", tmp_path / "ep", code=3).stderr


@pytest.mark.parametrize(
    ("calibrated", "flags", "code", "cause"), [(0, ["--yes"], 1, "calibrate"), (1, [], 2, "--yes")]
)
def test_an_episode_that_may_not_move_does_not_start(robot_file, tmp_path, calibrated, flags, code, cause):
    with hardware(robot_file if calibrated else "default", tmp_path) as url:
        arguments = ["episode", "--task", TASK, "--robot", url, "--out", tmp_path / "ep", *flags]
        assert cause in dworld(*arguments, code=code, input="yes\n").stderr
    assert not steps(tmp_path) and not (tmp_path / "ep").exists()


def test_the_operator_sees_each_chunk_and_the_scene_is_checked_again_after_the_yes(robot_file, tmp_path):
    arguments = ["episode", "--task", TASK, "--out", tmp_path / "ep", "--confirm", "each"]
    arguments += ["--set", "unseen_slowdown=1", "--robot"]
    with hardware(robot_file, tmp_path) as url, at_terminal(*arguments, url) as (process, question, type_in):
        type_in("y\n")
        assert "moves red_block" in question() and (tmp_path / "ep/preview.jpg").exists()
        (tmp_path / "reach_in").touch()
        type_in("yes\n")
        assert "sees a change" in question() and not steps(tmp_path)
        type_in("y\n")
        question()
        moved = steps(tmp_path)
        type_in("\n")
        assert process.wait(60) == 1 and steps(tmp_path) == moved > 0
    assert Record(tmp_path / "ep").entries[-1].outcome == "declined"


def test_a_typed_sentence_halts_the_chunk_and_a_stop_word_ends_the_episode(robot_file, tmp_path):
    with hardware(robot_file, tmp_path, paced="1") as url:
        record = gated(tmp_path, url)
        with at_terminal("execute", record, "--yes") as (process, _, type_in):
            while steps(tmp_path) < 20 and process.poll() is None:
                time.sleep(0.01)
            type_in("the green one is sticky\n")
            assert process.wait(60) == 1
        moved = steps(tmp_path)
        assert partial_motion(record) == moved
        assert Record(record).entries[-1].detail == "the green one is sticky"
        with at_terminal("episode", "--resume", record, "--yes") as (process, _, type_in):
            for line in "\n", "please stop the robot\n":
                while steps(tmp_path) < moved + 20 and process.poll() is None:
                    time.sleep(0.01)
                type_in(line)
                while Record(record).entries[-1].stage == "intent" and process.poll() is None:
                    time.sleep(0.01)
                moved = steps(tmp_path)
            assert process.wait(60) == 1
    record = Record(record)
    halts = [record.read(e.files["motion"], Motion).stopped for e in record.entries if "motion" in e.files]
    assert halts == [*["paused for what the operator typed"] * 2, "the operator typed please stop the robot"]
    assert record.entries[-1].outcome == "stopped"


def test_killing_the_server_in_mid_chunk(robot_file, tmp_path):
    options = ["--driver=arms:Hardware", f"--option=log={tmp_path / 'log'}", "--option=paced=1"]
    with served("--robot", robot_file, *options) as (server, url):
        client = in_mid_chunk(tmp_path, gated(tmp_path, url))
        server.kill()
        assert client.wait(60) == 3 and "did not answer" in client.stderr.read()
    assert steps(tmp_path) - 5 <= partial_motion(tmp_path / "ep") <= steps(tmp_path)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP])
def test_ending_the_client_in_mid_chunk(robot_file, tmp_path, ending):
    with hardware(robot_file, tmp_path, paced="1") as url:
        client = in_mid_chunk(tmp_path, gated(tmp_path, url))
        client.send_signal(ending)
        assert client.wait(60) == 3
    assert partial_motion(tmp_path / "ep") == steps(tmp_path)


def test_closing_the_terminal_in_mid_chunk(robot_file, tmp_path):
    ours, theirs = pty.openpty()
    with hardware(robot_file, tmp_path, paced="1") as url:
        client = subprocess.Popen(
            command("execute", gated(tmp_path, url), "--yes"),
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(theirs)
        while steps(tmp_path) < 20 and client.poll() is None:
            time.sleep(0.01)
        os.close(ours)
        assert client.wait(60) == 3
    assert partial_motion(tmp_path / "ep") == steps(tmp_path)


def test_a_client_that_is_killed_outright_leaves_what_ran_and_the_rest_never_runs(robot_file, tmp_path):
    with hardware(robot_file, tmp_path, paced="1") as url:
        client = in_mid_chunk(tmp_path, record := gated(tmp_path, url))
        client.send_signal(signal.SIGKILL)
        client.wait(60)
        at_death = steps(tmp_path)
        assert Record(record).entries[-1].stage == "intent"
        with (record / TRAIL).open("a") as trail:
            trail.write('{"sent": [0.1, ')
        assert "next: observe" in dworld("execute", record, "--yes", code=2).stderr
        assert dworld_json("observe", record)["next"] == "sense"
    assert steps(tmp_path) <= at_death + 15
    assert steps(tmp_path) - 15 <= partial_motion(record) <= steps(tmp_path) and not (record / TRAIL).exists()
    assert dworld_json("show", record, "--verify")["checked"]["sent"] == 1


def test_a_late_reply_in_mid_chunk(robot_file, tmp_path):
    with hardware(robot_file, tmp_path, paced="1", fault="late") as url:
        assert "no reply in 2 s" in dworld("execute", gated(tmp_path, url), "--yes", code=3).stderr
        time.sleep(2)
    assert (partial_motion(tmp_path / "ep"), steps(tmp_path)) == (21, 22)


def test_a_dropped_frame_in_mid_chunk(robot_file, tmp_path):
    with hardware(robot_file, tmp_path, fault="dropped") as url, Session(gated(tmp_path, url)) as session:
        decision = session.plan.decide(session.situation)
        actions = list(decision.chunk.actions)
        actions[2] = actions[2].replace(capture=["left_wrist"])
        plan(session, decision.replace(chunk=decision.chunk.replace(actions=actions)))
        gate(session)
        session.close()
        assert "dropped" in dworld("execute", tmp_path / "ep", "--yes", code=3).stderr
    assert partial_motion(tmp_path / "ep") == steps(tmp_path)
