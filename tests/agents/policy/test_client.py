"""Talking to policies. `just openpi` also runs the tests that need the real openpi-client."""

import socket
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays
from policies import STATE, Answering, served
from running import dworld

from dworld_cli import api
from dworld_cli.agents.policy import openpi_wire
from dworld_cli.agents.policy.client import PolicyClient
from dworld_cli.robot.conversion.loading import load_robot

NUMBERS = arrays.arrays(arrays.integer_dtypes() | arrays.floating_dtypes(), arrays.array_shapes(min_side=0))


@pytest.fixture(scope="module")
def robot():
    return load_robot("default", None)


def client(url, robot, **options):
    return PolicyClient(api.PolicySetup(address=url, options=api.PolicyOptions(**options)), robot)


def test_a_served_policy_gets_degrees_and_is_cut_at_the_horizon(robot):
    turned = np.r_[10, np.zeros(5), 30, np.zeros(7)]
    with served(Answering(lambda seen: {"actions": np.tile(seen[STATE] + turned, (99, 1))})) as url:
        targets = client(url, robot, horizon_s=0.5).targets({}, robot.home, "")
    # The gripper was open already, and stops there.
    assert targets == pytest.approx(
        np.tile(robot.home + np.r_[np.radians(10), np.zeros(13)], (15, 1)), abs=1e-5
    )


@pytest.mark.parametrize(
    ("answer", "failure", "cause"),
    [
        (lambda _: {"actions": np.zeros((5, 6))}, api.BadInput, r"shape \(5, 6\), not \(T, 14\)"),
        (lambda _: {"actions": np.zeros((0, 14))}, api.BadInput, "shape"),
        (lambda _: {"actions": np.full((2, 14), np.inf)}, api.BadInput, "action 0 is inf for left_waist"),
        (lambda _: {"actions": "go"}, api.BadInput, "not an array of numbers"),
        (lambda _: {"action": np.zeros(14)}, api.BadInput, "no key 'actions'"),
        (lambda seen: seen["image"], api.OutsideFailure, "KeyError: 'image'"),
    ],
)
def test_an_answer_that_cannot_be_used_is_named(robot, answer, failure, cause):
    with served(Answering(answer)) as url, pytest.raises(failure, match=cause):
        client(url, robot).targets({}, robot.home, "")


def test_a_late_answer_is_never_taken_for_the_next(robot):
    released = threading.Event()
    with served(Answering(lambda seen: released.wait() and {"actions": seen[STATE]})) as url:
        policy = client(url, robot, timeout_s=0.1)
        for _ in range(2):
            with pytest.raises(api.OutsideFailure, match=r"did not answer in 0\.1 s"):
                policy.targets({}, robot.home, "")
            released.set()


def test_an_address_that_is_no_policy_is_named_without_its_secret(robot):
    for address, cause in (
        ("outputs/act", "serve-policy"),
        ("no.such:thing", "PYTHONPATH"),
        ("json:JSONDecoder", "infer"),
    ):
        with pytest.raises(api.BadInput, match=cause):
            client(address, robot)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(api.OutsideFailure, match="no policy answers"):
            client(f"ws://{place}", robot)
        with pytest.raises(api.BadInput, match="DWORLD_POLICY_KEY") as refusal:
            client(f"ws://me:hunter2@{place}", robot)
    assert "hunter2" not in str(refusal.value)


def test_serving_names_what_is_missing(tmp_path):
    assert "config.json" in dworld("serve-policy", tmp_path, "--port", 0, code=2).stderr
    (tmp_path / "config.json").write_text("{}")
    assert "cannot serve" in dworld("serve-policy", tmp_path, "--port", 0, code=2).stderr


@given(NUMBERS)
def test_an_array_survives_the_wire(array):
    np.testing.assert_array_equal(openpi_wire.unpack(openpi_wire.pack({"a": array}))["a"], array, strict=True)


@given(NUMBERS)
def test_the_bytes_are_those_of_the_real_openpi(array):
    theirs, message = (
        pytest.importorskip("openpi_client.msgpack_numpy"),
        {"a": array, "b": np.float32(2), "c": "x"},
    )
    assert openpi_wire.pack(message) == theirs.packb(message)


def test_the_real_openpi_client_is_served():
    theirs = pytest.importorskip("openpi_client.websocket_client_policy")
    with served(Answering(lambda seen: {"actions": 2 * seen[STATE]})) as url:
        policy = theirs.WebsocketClientPolicy(url)
        assert policy.infer({STATE: np.arange(3.0)})["actions"].tolist() == [0, 2, 4]
        with pytest.raises(RuntimeError, match="KeyError"):
            policy.infer({})
        policy._ws.close()
