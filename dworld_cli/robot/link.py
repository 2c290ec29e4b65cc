"""The harness's end of the driver protocol."""

import itertools
from typing import Any, Protocol

from dworld_cli.formats.errors import BadInput, OutsideFailure
from dworld_cli.robot.wire import messages
from dworld_cli.robot.wire.messages import Message

REPLY_TIMEOUT_S = 60.0


class Channel(Protocol):
    """Carries whole messages. Both calls raise OSError or EOFError when the other side is gone."""

    def send(self, content: bytes) -> None: ...

    def receive(self, timeout_s: float) -> bytes: ...

    def close(self) -> None: ...


class Link:
    def __init__(self, channel: Channel) -> None:
        self._channel, self._ids = channel, itertools.count()

    def ask(self, op: str, **fields: Any) -> Message:
        request = {"op": op, "id": next(self._ids), **fields}
        try:
            self._channel.send(messages.pack(request))
            reply = messages.unpack(self._channel.receive(REPLY_TIMEOUT_S))
            while reply.get("id") != request["id"]:
                reply = messages.unpack(self._channel.receive(REPLY_TIMEOUT_S))
        except (OSError, EOFError, ValueError) as error:
            cause = str(error) or "the connection closed"
            raise OutsideFailure(f"the robot did not answer {op!r}: {cause}") from error
        if "bad_input" in reply:
            raise BadInput(reply["bad_input"])
        if "error" in reply:
            raise OutsideFailure(f"the robot refused {op!r}: {reply['error']}")
        return reply

    def close(self) -> None:
        self._channel.close()
