"""The server's socket: it lets in one client at a time, and hands it to the thread that owns the robot."""

import hmac
import ipaddress
import logging
import queue
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Self

from websockets.http11 import Request, Response
from websockets.sync.server import ServerConnection, serve

from dworld_cli.robot.wire.channels import TOKEN_VARIABLE, Socket

HOST, PORT = "127.0.0.1", 8470
SHORTEST_TOKEN = 16
_LONGEST_REQUEST = 2**16
_HANDOVER_S = 2.0
"""A client that reconnects may be back before its last connection has been cleared away."""


class Listener:
    """Raises ValueError for settings that are not safe, and OSError if the address cannot be had."""

    def __init__(self, host: str = HOST, port: int = PORT, token: str = "") -> None:
        if not 0 <= port < 2**16:
            raise ValueError(f"there is no port {port}")
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if (token or not ipaddress.ip_address(address[0]).is_loopback) and len(token) < SHORTEST_TOKEN:
            raise ValueError(
                f"set {TOKEN_VARIABLE} to a secret of at least {SHORTEST_TOKEN} characters, here and for the "
                "client; only a server on loopback can do without"
            )
        self._token, self._occupied = token, threading.Lock()
        self._clients: queue.SimpleQueue[tuple[Socket, threading.Event]] = queue.SimpleQueue()
        # A client that vanishes is no fault of the server's, and needs no traceback.
        quiet = logging.Logger("websockets", logging.CRITICAL)
        self._server = serve(
            self._admit,
            sock=socket.create_server(address, family=family),
            # Any web page can open a socket to loopback, but a browser always says which page it was.
            origins=[None],
            process_request=self._check_token,
            compression=None,
            max_size=_LONGEST_REQUEST,
            close_timeout=1,
            logger=quiet,
        )
        bound, port = self._server.socket.getsockname()[:2]
        self.url = f"ws://[{bound}]:{port}" if family == socket.AF_INET6 else f"ws://{bound}:{port}"

    def _check_token(self, connection: ServerConnection, request: Request) -> Response | None:
        shown = "".join(request.headers.get_all("Authorization")).encode(errors="replace")
        if self._token and not hmac.compare_digest(shown, f"Bearer {self._token}".encode()):
            return connection.respond(HTTPStatus.UNAUTHORIZED, "wrong or missing token\n")
        return None

    def _admit(self, connection: ServerConnection) -> None:
        if not self._occupied.acquire(timeout=_HANDOVER_S):
            connection.close(1013, "another client has the robot")
            return
        done = threading.Event()
        self._clients.put((Socket(connection), done))
        # The connection lasts as long as this call, and the server cannot shut down before it returns.
        while not done.wait(0.2) and self._thread.is_alive():
            pass
        self._occupied.release()

    @contextmanager
    def client(self, timeout_s: float | None = None) -> Iterator[Socket]:
        """Wait for the next client. Raises `queue.Empty` if none comes in time."""
        channel, done = self._clients.get(timeout=timeout_s)
        try:
            yield channel
        finally:
            done.set()

    def __enter__(self) -> Self:
        self._thread = threading.Thread(target=self._server.serve_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._server.shutdown()
