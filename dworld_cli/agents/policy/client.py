"""Asking a policy for actions, at a URL or in this process, and refusing an answer that cannot be used."""

import importlib
import queue
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np

from dworld_cli.agents.policy import openpi_wire
from dworld_cli.agents.policy.units import JointUnits
from dworld_cli.agents.roles import is_factory
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput, DworldError, OutsideFailure
from dworld_cli.formats.policy import FRAME, IMAGES, STATE, PolicySetup
from dworld_cli.robot.client.sockets import open_socket, require_plain
from dworld_cli.robot.model import Robot

KEY_VARIABLE = "DWORLD_POLICY_KEY"
OPENING_S = 10.0


class Policy(Protocol):
    """openpi's interface. One that also has `reset()` is told when an episode begins."""

    def infer(self, observation: dict[str, Any]) -> Mapping[str, Any]:
        """Returns `actions`, of shape (T, joints)."""


class RemotePolicy:
    """A server of openpi's protocol, at `ws://HOST:PORT` or `wss://HOST:PORT`."""

    def __init__(self, url: str) -> None:
        from websockets import WebSocketException

        require_plain(url, "policy", KEY_VARIABLE)
        self._url = url
        try:
            self._socket = open_socket(url, "Api-Key", KEY_VARIABLE, openpi_wire.LONGEST_MESSAGE, OPENING_S)
            self.close = weakref.finalize(self, self._socket.close)
            self.metadata = self._receive(OPENING_S)
        except (OSError, WebSocketException, UnicodeError) as error:
            raise OutsideFailure(f"no policy answers at {url}: {error}") from error

    def infer(self, observation: dict[str, Any]) -> Any:
        from websockets import WebSocketException

        try:
            self._socket.send(openpi_wire.pack(observation))
            return self._receive(None)
        except (OSError, WebSocketException) as error:
            raise OutsideFailure(f"the policy at {self._url} has gone: {error}") from error

    def _receive(self, timeout_s: float | None) -> Any:
        # A server sends text only to report its own error, whose last line is the cause.
        if isinstance(reply := self._socket.recv(timeout_s), str):
            raise OutsideFailure(f"the policy at {self._url} failed: {reply.strip()[-500:]}")
        try:
            return openpi_wire.unpack(reply)
        except ValueError as error:
            raise OutsideFailure(f"the policy at {self._url} sent what is {error}") from error


def open_policy(address: str) -> Policy:
    if "://" in address:
        return RemotePolicy(address)
    if not is_factory(address):
        raise BadInput(
            f"--policy {address}: expected ws://HOST:PORT or package.module:factory. "
            "For a LeRobot checkpoint, `dworld serve-policy` gives the URL"
        )
    module, _, name = address.partition(":")
    try:
        policy: Policy = getattr(importlib.import_module(module), name)()
    except DworldError:
        raise
    except Exception as error:  # The user's code may raise anything.
        advice = "; its module has to be installed, or on PYTHONPATH" * isinstance(error, ImportError)
        raise BadInput(f"cannot load the policy {address!r}: {_cause(error)}{advice}") from error
    if not callable(getattr(policy, "infer", None)):
        raise BadInput(f"the policy {address!r} has no method infer(observation)")
    return policy


def _cause(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


class PolicyClient:
    """A policy in the model's own joints."""

    def __init__(self, setup: PolicySetup, robot: Robot) -> None:
        self.options, self._units = setup.options, JointUnits(robot, setup.options)
        self._policy, self._late = open_policy(setup.address), False

    def reset(self) -> None:
        if reset := getattr(self._policy, "reset", None):
            self._in_time(reset)

    def targets(self, images: Mapping[str, Array], joints: Array, task: str, frame: int = 0) -> Array:
        """(T, joints), one row for each of the policy's frames, up to the horizon. `frame` of them have run."""
        observation = {IMAGES + name: image.copy() for name, image in images.items()}
        asked = {**observation, STATE: self._units.state(joints), "prompt": task, FRAME: frame}
        actions = self._actions(self._in_time(lambda: self._policy.infer(asked)))
        return self._units.targets(actions[: max(1, round(self.options.horizon_s * self.options.fps))])

    def _in_time(self, call: Callable[[], Any]) -> Any:
        """On a thread that is left behind if it hangs. A late policy is not asked again, so no stale answer runs."""
        outcome: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()

        def run() -> None:
            try:
                outcome.put((call(), None))
            except BaseException as error:
                outcome.put((None, error))

        late = OutsideFailure(f"the policy did not answer in {self.options.timeout_s:g} s")
        if self._late:
            raise late
        self._late = True
        threading.Thread(target=run, daemon=True).start()
        try:
            result, error = outcome.get(timeout=self.options.timeout_s)
        except queue.Empty:
            raise late from None
        self._late = False
        if isinstance(error, DworldError):
            raise error
        if error:
            raise OutsideFailure(f"the policy failed: {_cause(error)}") from error
        return result

    def _actions(self, answer: Any) -> Array:
        names = self._units.names
        if not isinstance(answer, Mapping) or "actions" not in answer:
            raise BadInput(f"the policy's answer is a {type(answer).__name__} with no key 'actions'")
        try:
            actions = np.atleast_2d(np.array(answer["actions"], float))
        except (TypeError, ValueError, RuntimeError) as error:
            raise BadInput(f"the policy's actions are not an array of numbers: {error}") from error
        if actions.shape[1:] != (len(names),) or not len(actions):
            raise BadInput(
                f"the policy's actions have the shape {actions.shape}, not (T, {len(names)}) for {', '.join(names)}"
            )
        for row, column in np.argwhere(~np.isfinite(actions))[:1]:
            raise BadInput(f"the policy's action {row} is {actions[row, column]} for {names[column]}")
        return actions
