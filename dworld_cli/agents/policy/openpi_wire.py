"""openpi's messages: msgpack, with arrays as maps. It needs only numpy and msgpack, so a server can use it."""

from typing import Any

import msgpack
import numpy as np

LONGEST_MESSAGE = 2**27


def _encode(value: object) -> object:
    if isinstance(value, np.ndarray):
        return {
            b"__ndarray__": True,
            b"data": value.tobytes(),
            b"dtype": value.dtype.str,
            b"shape": value.shape,
        }
    if isinstance(value, np.generic):
        return {b"__npgeneric__": True, b"data": value.item(), b"dtype": value.dtype.str}
    raise TypeError(f"cannot send a {type(value).__name__}")


def _decode(fields: dict[Any, Any]) -> object:
    if b"__ndarray__" in fields:
        # Unlike the constructor, this refuses to take bytes from the wire for Python objects.
        return np.frombuffer(fields[b"data"], np.dtype(fields[b"dtype"])).reshape(fields[b"shape"])
    return fields[b"data"] if b"__npgeneric__" in fields else fields


def pack(message: dict[str, Any]) -> bytes:
    return bytes(msgpack.packb(message, default=_encode))


def unpack(content: bytes) -> Any:
    """Raises ValueError for anything but a message."""
    try:
        return msgpack.unpackb(content, object_hook=_decode)
    except (ValueError, TypeError, KeyError, SyntaxError, OverflowError) as error:
        raise ValueError(f"not a message of openpi's protocol: {error!r}") from error
