"""The protocol and the server's guards, on an arm that needs no simulation."""

import os
import sys
import time
import venv
from pathlib import Path

import msgpack
import numpy as np
import pytest
import websockets
from arms import HERE, Ideal, calibrated_file, in_thread, running, served
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from running import ROOT, dworld
from websockets.sync.client import connect as open_socket

from dworld_cli.formats.errors import BadInput, OutsideFailure, Refused
from dworld_cli.formats.settings import Settings
from dworld_cli.robot.client.connect import open_robot, reopen
from dworld_cli.robot.client.link import Declined
from dworld_cli.robot.client.served import connect
from dworld_cli.robot.control import monitor, streaming
from dworld_cli.robot.control.consent import Consent
from dworld_cli.robot.control.controller import Stream
from dworld_cli.robot.control.driver_limits import describe
from dworld_cli.robot.conversion.loading import load_robot
from dworld_cli.robot.wire import messages, service
from dworld_cli.robot.wire.listener import Listener
from dworld_cli.robot.wire.servo import TargetLimiter

TOKEN = "correct-horse-battery"


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    return load_robot(str(calibrated_file(tmp_path_factory.mktemp("robot") / "robot.json", load_robot())))


@pytest.fixture
def arm(robot):
    driver = Ideal(describe(robot))
    with in_thread(driver, describe(robot)) as driver.url:
        yield driver


def ramp(robot, ticks, step=0.02):
    """Row 0 is home; the first joint turns."""
    return robot.home + np.outer(np.arange(ticks + 1), np.eye(len(robot.home))[0] * step)


def run(link, robot, targets, predicted=None, stop_reason=str):
    Consent(given=True).obtain(link, str)
    stream, predicted = (
        Stream(targets, np.array([len(targets) - 1])),
        targets if predicted is None else predicted,
    )
    return monitor.run_stream(link, robot, stream, predicted, {}, Settings(), stop_reason)


@given(arrays.arrays(st.sampled_from(["<f8", ">f4", "u1", "<u2", "?"]), arrays.array_shapes(min_side=0)))
def test_an_array_survives_the_wire(array):
    back = messages.unpack(messages.pack({"a": array}))["a"]
    assert (back.dtype, back.shape, back.tobytes()) == (array.dtype, array.shape, array.tobytes())


@given(st.lists(st.floats(-3, 3), min_size=1, max_size=20), st.booleans())
def test_what_reaches_a_driver_is_always_within_the_limits(robot, shares, blocked):
    description = describe(robot)
    driver, limits = Ideal(description), description.limits
    driver.blocked, servo = blocked, TargetLimiter(driver, limits, lockstep=True)
    for share in shares:
        servo.step(driver.held + share * limits.speed * limits.period)
    rows = np.array([description.home, *driver.steps])
    assert np.all(np.abs(np.diff(rows, axis=0)) <= 1.002 * limits.speed * limits.period)
    assert np.all((rows >= limits.lower) & (rows <= limits.upper))


def test_the_server_refuses_what_passes_a_limit(arm, robot):
    link, file = connect(arm.url)
    assert file == robot.file and not link.simulated
    opening = robot.home + np.eye(len(robot.home))[robot.grippers[0]] * 1e-4
    for targets, cause in (
        (ramp(robot, 3, 0.05), "left/waist would pass its speed limit"),
        (opening[None], "left/gripper would pass its range"),
        (ramp(robot, 3) * np.nan, "range"),
        (ramp(robot, 30), "1 to 25 rows"),
        (robot.home, "1 to 25 rows"),
    ):
        with pytest.raises(Declined, match=cause):
            link.ask("move", chunk=link.ask("begin")["chunk"], start=0, targets=targets)
    assert not arm.steps


def test_a_blocked_arm_is_not_pushed_ever_harder_and_the_monitor_stops_it(arm, robot):
    arm.blocked = True
    motion, failure = run(connect(arm.url)[0], robot, ramp(robot, 100))
    assert not failure and "the monitor stopped" in motion.stopped
    assert len(motion.sent) - 1 == len(arm.steps) < 100
    assert motion.sent[:, 0].max() <= robot.profile.lead + robot.profile.lag_s * 1.0 + 1e-9


def test_the_next_piece_is_there_before_the_last_one_ends(arm, robot):
    """The robot is held in its first step until the client has sent on without awaiting a reply."""
    link, sent, waited = connect(arm.url)[0], [], []
    send = link.send
    link.send = lambda op, **fields: (send(op, **fields), sent.append(op))

    def hold(count):
        deadline = time.monotonic() + 1.5
        while not count and sent.count("move") < streaming.TARGETS_AHEAD and time.monotonic() < deadline:
            time.sleep(0.01)
        waited.append(sent.count("move"))

    arm.on_step = hold
    motion, failure = run(link, robot, ramp(robot, 33))
    assert waited[0] == streaming.TARGETS_AHEAD and not failure
    np.testing.assert_allclose(motion.sent, ramp(robot, 33))


def test_a_stop_overtakes_the_pieces_that_wait(arm, robot):
    link = connect(arm.url)[0]
    chunk, targets = link.ask("begin")["chunk"], ramp(robot, 75)
    for start in (0, 25, 50):
        link.send("move", chunk=chunk, start=start, targets=targets[start + 1 : start + 26])
    link.send("stop")
    replies = [link.reply() for _ in range(3)]
    assert sum(len(reply["sent"]) for reply in replies) == len(arm.steps) < 50
    assert replies[-1]["ended"] == "the client stopped it"


def test_no_piece_runs_twice_or_after_a_reconnect(arm, robot):
    link, targets = connect(arm.url)[0], ramp(robot, 10, 0.001)
    chunk = link.ask("begin")["chunk"]
    link.ask("move", chunk=chunk, start=0, targets=targets[1:6])
    with pytest.raises(Declined, match="is at target 5"):
        link.ask("move", chunk=chunk, start=0, targets=targets[1:6])
    chunk = link.ask("begin")["chunk"]
    link.close()
    with pytest.raises(Declined, match="not begun on this connection"):
        connect(arm.url)[0].ask("move", chunk=chunk, start=0, targets=targets[6:])
    assert len(arm.steps) == 5


def test_a_chunk_lapses_when_its_client_goes_silent(arm, robot, monkeypatch):
    monkeypatch.setattr(service, "SILENCE_S", 0.1)
    link, targets = connect(arm.url)[0], ramp(robot, 10)
    chunk = link.ask("begin")["chunk"]
    link.ask("move", chunk=chunk, start=0, targets=targets[1:6])
    time.sleep(0.6)
    assert "silent" in link.ask("move", chunk=chunk, start=5, targets=targets[6:])["ended"]
    np.testing.assert_array_equal(link.ask("read")["targets"], targets[5])


def test_a_driver_that_fails_ends_the_chunk_and_what_ran_is_kept(arm, robot):
    arm.on_step = lambda count: 1 / (7 - count)
    link = connect(arm.url)[0]
    motion, failure = run(link, robot, ramp(robot, 40))
    assert "ZeroDivisionError" in str(failure) and len(motion.sent) == 8 and len(arm.steps) == 7
    assert link.ask("read")["targets"][0] == pytest.approx(0.14)


def test_a_late_reply_is_never_taken_for_the_next(arm, robot, monkeypatch):
    monkeypatch.setattr("dworld_cli.robot.client.link.MOVE_REPLY_S", 0.2)
    arm.on_step = lambda count: time.sleep(1.5 * (count == 0))
    link = connect(arm.url)[0]
    _, failure = run(link, robot, ramp(robot, 40))
    assert "no reply in" in str(failure)
    with pytest.raises(OutsideFailure, match="no reply in"):
        link.ask("read")
    assert connect(arm.url)[0].ask("read")["targets"][0] == pytest.approx(0.02) and len(arm.steps) == 1


def test_nothing_moves_without_a_yes_and_an_uncalibrated_robot_only_slowly(arm, robot):
    link, plain, targets = connect(arm.url)[0], load_robot(), ramp(robot, 5)
    with pytest.raises(Refused, match="has not said yes"):
        monitor.run_stream(link, robot, Stream(targets, np.array([5])), targets, {}, Settings(), str)
    with pytest.raises(Refused, match="not calibrated"):
        run(link, plain, targets)
    assert not arm.steps
    assert not run(link, plain, ramp(robot, 5, 0.009))[0].stopped


def test_one_client_at_a_time(arm):
    first = connect(arm.url)[0]
    with pytest.raises(OutsideFailure, match="another client has the robot"):
        connect(arm.url)
    first.ask("read")
    first.close()
    connect(arm.url)[0].ask("read")


def test_a_web_page_cannot_connect(arm):
    with pytest.raises(websockets.InvalidStatus, match="403"):
        open_socket(arm.url, origin="http://localhost:3000", proxy=None, legacy=True)


def test_garbage_gets_an_error_and_the_server_carries_on(arm):
    array = {"__array__": "O", "shape": [1], "data": b"12345678"}
    with open_socket(arm.url, proxy=None) as socket:
        for content in (
            b"",
            b"\xc1",
            "text",
            *map(msgpack.packb, ([1], {"op": [1]}, {"op": "move", "targets": array})),
        ):
            socket.send(content)
            assert "malformed" in messages.unpack(socket.recv(10))["error"]
    connect(arm.url)[0].ask("read")


def test_any_address_but_loopback_needs_a_token(robot, monkeypatch):
    for host, token in (("0.0.0.0", ""), ("127.0.0.1", "short")):
        with pytest.raises(ValueError, match="DWORLD_TOKEN"):
            Listener(host, 0, token)
    with in_thread(Ideal(describe(robot)), describe(robot), TOKEN) as url:
        for wrong in ("", TOKEN[:-1]):
            monkeypatch.setenv("DWORLD_TOKEN", wrong)
            with pytest.raises(OutsideFailure, match="wants its token"):
                connect(url)
        monkeypatch.setenv("DWORLD_TOKEN", TOKEN)
        connect(url)[0].ask("read")


@pytest.mark.parametrize("form", ["ws://me:{}@{}", "ws://{1}/?token={0}", "ws://{1}/{0}", "http://{1}/#{0}"])
def test_a_url_that_could_hold_a_secret_is_refused_and_not_repeated(arm, form):
    with pytest.raises(BadInput, match="DWORLD_TOKEN") as refusal:
        connect(form.format(TOKEN, arm.url.removeprefix("ws://")))
    assert TOKEN not in str(refusal.value)


def test_a_record_reaches_only_a_robot_that_was_used_here_and_is_the_same(arm, robot):
    with pytest.raises(BadInput, match="not used from here"):
        reopen(arm.url, robot.file)
    open_robot(arm.url).link.close()
    reopen(arm.url, robot.file).close()
    with pytest.raises(BadInput, match="another robot or calibration"):
        reopen(arm.url, load_robot().file)


def test_the_server_runs_with_three_libraries(tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    packages, python = next(tmp_path.glob("env/lib/*/site-packages")), tmp_path / "env/bin/python"
    for module in (np, msgpack, websockets):
        for folder in Path(module.__file__).parents[1].glob(f"{module.__name__}*"):
            (packages / folder.name).symlink_to(folder)
    dworld("serve", "--describe", tmp_path / "arm.json")
    alone = [python, "-m", "dworld_cli.robot.wire", tmp_path / "arm.json", "--driver=arms:Ideal", "--port=0"]
    for server in (
        running(*alone, cwd=HERE, env=os.environ | {"PYTHONPATH": str(ROOT)}),
        served("--python", python, "--driver", "arms:Ideal"),
    ):
        with server as (process, url):
            assert connect(url)[0].ask("read")["joints"].shape == (14,)
        assert process.returncode == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--driver", "nowhere:Arm"], "cannot load the driver"),
        (["--driver", "arms:Ideal", "--option", "speed=3"], "speed"),
        (["--scene", "moon"], "unknown scene"),
        (["--python", f"{sys.executable}-none"], "--python"),
    ],
)
def test_serve_names_what_is_wrong(arguments, cause):
    assert cause in dworld("serve", "--port", 0, *arguments, code=2, cwd=HERE, timeout=120).stderr


def test_describe_replaces_only_a_description(tmp_path):
    (path := tmp_path / "arm.json").write_text('{"name": "mine"}')
    assert "exists" in dworld("serve", "--describe", path, code=2).stderr
    assert path.read_text() == '{"name": "mine"}'
    path.write_bytes(describe(load_robot()).encode())
    dworld("serve", "--describe", path)
