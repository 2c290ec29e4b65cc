"""The robot's side of the protocol, for a pipe and a socket alike. docs/drivers.md specifies it."""

import contextlib
import secrets
import time
from collections import deque

import numpy as np

from dworld_cli.robot.wire import messages
from dworld_cli.robot.wire.description import Description
from dworld_cli.robot.wire.driver import (
    Array,
    Driver,
    DriverError,
    Frame,
    ReportsEfforts,
    TakesSnapshots,
    Watches,
)
from dworld_cli.robot.wire.messages import Channel, Message
from dworld_cli.robot.wire.servo import TargetLimiter, joint_row

LONGEST_PIECE = 25
"""Targets in one request."""
SILENCE_S, RESTING_SILENCE_S = 1.0, 10.0
"""A chunk lapses when its client is silent for this long: at its start or in mid-motion, and at a pause."""
WIDEST_GLANCE = 160
"""Pixels across a frame that is sent in motion."""
_MOST_WAITING = 64
_STOPPED = "the client stopped it"


class Service:
    """One client's time with the robot. Whenever no piece is running, the servos hold their last targets."""

    def __init__(
        self, channel: Channel, driver: Driver, description: Description, simulated: bool = False
    ) -> None:
        self._channel, self._driver, self._description = channel, driver, description
        self._limits, self._simulated = description.limits, simulated
        self._lockstep = simulated or bool(getattr(driver, "lockstep", False))
        self._efforts = driver.efforts if isinstance(driver, ReportsEfforts) else None
        self._glance = driver.glance if isinstance(driver, Watches) else None
        self._snapshot = driver.snapshot if isinstance(driver, TakesSnapshots) else None
        self._waiting: deque[Message] = deque()
        self._servo: TargetLimiter | None = None
        """None unless a chunk is open."""
        self._chunk, self._next, self._ended = "", 0, ""

    def run(self) -> None:
        """Answer requests in order until the client is gone."""
        with contextlib.suppress(EOFError, OSError):
            while True:
                if not self._waiting:
                    self._wait()
                request = self._waiting.popleft()
                self._channel.send(self._reply(request))

    def _wait(self) -> None:
        if self._servo and not self._lockstep:
            patience = RESTING_SILENCE_S if self._next and not self._servo.moving else SILENCE_S
            began = time.monotonic()
            # The clock is read too, in case it is this process that stood still.
            if not self._take(patience) or time.monotonic() - began > patience:
                self._end(f"the client was silent for {patience:g} s")
        if not self._waiting:
            self._take(None)

    def _take(self, timeout_s: float | None) -> bool:
        try:
            request = messages.unpack(self._channel.receive(timeout_s))
        except TimeoutError:
            return False
        except ValueError:
            request = {}
        if request.get("op") == "stop":
            self._end(_STOPPED)
        self._waiting.append(request)
        return True

    def _end(self, reason: str) -> None:
        if self._servo:
            self._servo, self._ended = None, reason

    def _reply(self, request: Message) -> bytes:
        """It carries the request's id, so that a late one is never taken for another's."""
        try:
            return messages.pack(self._answer(request) | {"id": request.get("id")})
        except Exception as error:  # A driver may raise anything, and the robot must then hold, not drop.
            self._end(_cause(error))
            return messages.pack({"error": _cause(error), "id": request.get("id")})

    def _answer(self, request: Message) -> Message:
        match request:
            case {"op": "hello"}:
                return {
                    "protocol": messages.PROTOCOL,
                    "robot": self._description.robot,
                    "simulated": self._simulated,
                    "lockstep": self._lockstep,
                    "watches": self._glance is not None,
                    "snapshots": self._snapshot is not None or self._lockstep,
                }
            case {"op": "stop"}:
                self._end(_STOPPED)
                return {}
            case {"op": "read"}:
                return {
                    "joints": self._read(),
                    "targets": joint_row(self._driver.targets(), self._limits, "targets"),
                }
            case {"op": "capture", "camera": str(camera), "colour": bool(colour)}:
                return vars(self._driver.capture(self._known(camera), colour)) | {"joints": self._read()}
            case {"op": "glance", "camera": str(camera)} if self._glance:
                return _thinned(*newest) if (newest := self._glance(self._known(camera))) else {}
            case {"op": "snapshot", "camera": str(camera)} if self._snapshot:
                return {"rgb": self._snapshot(self._known(camera))}
            case {"op": "snapshot", "camera": str(camera)} if self._lockstep:
                return {"rgb": self._driver.capture(self._known(camera), True).rgb}
            case {"op": "begin"}:
                self._servo = TargetLimiter(self._driver, self._limits, self._lockstep)
                self._chunk, self._next = secrets.token_hex(8), 0
                return {"chunk": self._chunk}
            case {"op": "move", "chunk": str(chunk), "start": int(start), "targets": np.ndarray() as targets}:
                return self._move(chunk, start, targets.astype(float))
        raise DriverError(f"malformed request {request.get('op')!r:.40}")

    def _known(self, camera: str) -> str:
        if camera not in (cameras := self._description.profile["cameras"]):
            raise DriverError(f"no camera {camera!r}; there are: {', '.join(cameras)}")
        return camera

    def _read(self) -> Array:
        return joint_row(self._driver.read(), self._limits, "read")

    def _move(self, chunk: str, start: int, targets: Array) -> Message:
        count = len(self._limits.joints)
        if not self._chunk or chunk != self._chunk:
            raise DriverError("that chunk was not begun on this connection, or another has followed it")
        if servo := self._servo:
            if start != self._next:
                raise DriverError(f"the chunk is at target {self._next}, not {start}")
            if targets.shape[1:] != (count,) or not 0 < len(targets) <= LONGEST_PIECE:
                raise DriverError(f"a piece is 1 to {LONGEST_PIECE} rows of {count} targets")
            servo.require_allowed(targets)
        sent: list[Array] = []
        measured, periods, efforts = [], [], []
        try:
            while servo and len(sent) < len(targets) and self._still_wanted():
                sent.append(servo.step(targets[len(sent)]))
                measured.append(servo.measured)
                periods.append(servo.period_s)
                if self._efforts:
                    efforts.append(joint_row(self._efforts(), self._limits, "efforts"))
        except Exception as error:  # What ran until then is still reported.
            self._end(_cause(error))
        self._next += len(sent)
        rows = {"sent": np.reshape(sent, (-1, count)), "joints": np.reshape(measured, (-1, count))}
        rows["periods_s"] = np.array(periods)
        if efforts and len(efforts) == len(sent):
            rows["efforts"] = np.array(efforts)
        return rows | {"ended": "" if self._servo else self._ended}

    def _still_wanted(self) -> bool:
        """Before every target: a stop, or the connection's end, overtakes the pieces that wait."""
        while len(self._waiting) < _MOST_WAITING and self._take(0):
            pass
        return self._servo is not None


def _thinned(frame: Frame, age_s: float) -> Message:
    """Every few pixels of its depth, so that it is on its way before the next target is due."""
    if frame.depth is None:
        return {}
    stride = -(-frame.width // WIDEST_GLANCE)
    depth = frame.depth[::stride, ::stride]
    lens = {name: getattr(frame, name) / stride for name in ("fx", "fy", "cx", "cy")}
    size = {"height": depth.shape[0], "width": depth.shape[1]}
    return lens | size | {"depth": depth, "depth_unit": frame.depth_unit, "age_s": float(age_s)}


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, DriverError) else f"{type(error).__name__}: {error}"
