"""Messages are msgpack maps. An array travels as a map of its dtype, shape and bytes."""

from typing import Any, Protocol

import msgpack
import numpy as np

PROTOCOL = 1
Message = dict[str, Any]


class Channel(Protocol):
    """Carries whole messages. Both calls raise EOFError or OSError when the other side is gone."""

    def send(self, content: bytes) -> None: ...

    def receive(self, timeout_s: float | None) -> bytes:
        """Raises TimeoutError if nothing comes in time."""

    def close(self) -> None: ...


def _encode(value: object) -> object:
    if isinstance(value, np.ndarray):
        return {"__array__": value.dtype.str, "shape": value.shape, "data": value.tobytes()}
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"cannot send a {type(value).__name__}")


def _decode(fields: Message) -> object:
    if "__array__" not in fields:
        return fields
    dtype = np.dtype(fields["__array__"])
    if dtype.kind not in "biuf":
        raise ValueError(f"an array of {dtype} is not allowed")
    return np.frombuffer(fields["data"], dtype).reshape(fields["shape"])


def pack(message: Message) -> bytes:
    return bytes(msgpack.packb(message, default=_encode))


def unpack(content: bytes) -> Message:
    """Raises ValueError for anything but a message."""
    try:
        message = msgpack.unpackb(content, object_hook=_decode)
    except (ValueError, TypeError, KeyError, SyntaxError, OverflowError) as error:
        raise ValueError(f"not a message of this protocol: {error!r}") from error
    if not isinstance(message, dict):
        raise ValueError("a message must be a map")
    return message
