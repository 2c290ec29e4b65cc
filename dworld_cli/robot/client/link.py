"""The harness's end of the driver protocol."""

import itertools
from collections import deque
from typing import Any

import numpy as np

from dworld_cli.formats.errors import BadInput, OutsideFailure
from dworld_cli.robot.wire import messages
from dworld_cli.robot.wire.driver import frame_fault, is_image
from dworld_cli.robot.wire.messages import Channel, Message

REPLY_S = 10.0
MOVE_REPLY_S = 2.0
LOCKSTEP_REPLY_S = 120.0
"""A robot whose time stands still while it computes may take long, and nothing can happen meanwhile."""


class Declined(OutsideFailure):
    """The robot answered, and said no."""


class Link:
    """Replies come in their requests' order. After a late or garbled one, the link is closed for good."""

    def __init__(self, channel: Channel, simulated: bool = False) -> None:
        self._channel, self._ids = channel, itertools.count()
        self._unanswered: deque[Message] = deque()
        self._lost = ""
        self.simulated = simulated
        """Whether this is dworld's own simulator."""
        self.lockstep = simulated
        """Whether the robot's time runs only while it is being moved."""
        self.watches = simulated
        """Whether it gives depth frames in motion."""
        self.snapshots = simulated
        """Whether it gives colour images in motion."""
        self.may_move = False
        """Set by `Consent.obtain`."""
        self.joints: int | None = None
        """How many the robot has, once that is known."""

    def ask(self, op: str, **fields: Any) -> Message:
        self.send(op, **fields)
        return self.reply()

    def send(self, op: str, **fields: Any) -> None:
        """Send a request without waiting; `reply` gives the replies in turn."""
        self._unanswered.append({"op": op, "id": next(self._ids), **fields})
        try:
            self._channel.send(messages.pack(self._unanswered[-1]))
        except (OSError, EOFError):
            # Replies that came before the end may still be read, and the first that is missing reports it.
            return

    def reply(self) -> Message:
        request = self._unanswered.popleft()
        if self._lost:
            raise OutsideFailure(self._lost)
        op = request["op"]
        patience = LOCKSTEP_REPLY_S if self.lockstep else MOVE_REPLY_S if op == "move" else REPLY_S
        try:
            reply = messages.unpack(self._channel.receive(patience))
            if reply.get("id") != request["id"]:
                raise ValueError("its reply belongs to another request")
        except (OSError, EOFError, ValueError) as error:
            late = f"no reply in {patience:g} s" if isinstance(error, TimeoutError) else ""
            self._lost = f"the robot did not answer {op!r}: {late or str(error) or 'the connection closed'}"
            # This is what stops a robot that is only slow: it runs nothing more once its client is gone.
            self.close()
            raise OutsideFailure(self._lost) from error
        if "bad_input" in reply:
            raise BadInput(reply["bad_input"])
        if "error" in reply:
            raise Declined(f"the robot refused {op!r}: {reply['error']}")
        if fault := self._fault(request, reply):
            raise OutsideFailure(fault)
        return reply

    def _fault(self, request: Message, reply: Message) -> str:
        """Anyone may have written the server, so its replies are input like any other."""
        op = request["op"]
        rows: tuple[int, ...] = ()
        if op == "capture" and (fault := frame_fault(reply, request["colour"])):
            return f"the frame of camera {request['camera']!r} {fault}"
        if op == "glance" and reply.get("depth") is not None:
            timed = isinstance(age := reply.get("age_s"), int | float) and 0 <= age < np.inf
            if fault := frame_fault(reply, False) or ("" if timed else "lacks its age"):
                return f"the frame of camera {request['camera']!r} {fault}"
        if op == "snapshot" and (image := reply.get("rgb")) is not None and not is_image(image):
            return f"the snapshot of camera {request['camera']!r} is not (H, W, 3) uint8"
        if op == "begin" and not isinstance(reply.get("chunk"), str):
            return "the robot's reply to 'begin' names no chunk"
        if op == "move":
            ran = np.shape(reply.get("sent", ()))[:1] if reply.get("ended") else ()
            rows = min(ran or request["targets"].shape[:1], request["targets"].shape[:1])
        fields = {"read": ("joints", "targets"), "capture": ("joints",), "move": ("sent", "joints")}
        for name in (*fields.get(op, ()), *(["efforts"] if op == "move" and "efforts" in reply else [])):
            values = reply.get(name)
            if not isinstance(values, np.ndarray) or not np.isfinite(values).all():
                return f"the robot's reply to {op!r} has no finite {name}"
            if self.joints and values.shape != (shape := (*rows, self.joints)):
                return f"the robot's reply to {op!r} has {name} of shape {values.shape}, not {shape}"
        if op == "move" and "periods_s" in reply:
            periods = reply["periods_s"]
            if not (isinstance(periods, np.ndarray) and periods.shape == rows and np.isfinite(periods).all()):
                return "the robot's reply to 'move' does not have one finite periods_s for each target"
        return ""

    def close(self) -> None:
        self._channel.close()
