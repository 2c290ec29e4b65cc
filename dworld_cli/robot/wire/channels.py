"""The two carriers of messages: a pipe to the simulator's process, and a WebSocket."""

from multiprocessing.connection import Connection
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from websockets.sync.connection import Connection as WebSocket

TOKEN_VARIABLE = "DWORLD_TOKEN"
"""The token is only ever in the environment: not in a command line, a URL or a record."""


class Pipe:
    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe

    def send(self, content: bytes) -> None:
        self._pipe.send_bytes(content)

    def receive(self, timeout_s: float | None) -> bytes:
        if not self._pipe.poll(timeout_s):
            raise TimeoutError
        return self._pipe.recv_bytes()

    def close(self) -> None:
        self._pipe.close()


class Socket:
    def __init__(self, socket: "WebSocket") -> None:
        from websockets import ConnectionClosed

        self._socket, self._closed = socket, ConnectionClosed

    def send(self, content: bytes) -> None:
        try:
            self._socket.send(content)
        except self._closed as error:
            raise EOFError(error.rcvd.reason if error.rcvd else "") from error

    def receive(self, timeout_s: float | None) -> bytes:
        try:
            return self._socket.recv(timeout_s, decode=False)
        except self._closed as error:
            raise EOFError(error.rcvd.reason if error.rcvd else "") from error

    def close(self) -> None:
        self._socket.close()
