"""Opening a WebSocket to a server of the user's: a robot's, or a policy's."""

import logging
import os
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from dworld_cli.formats.errors import BadInput

if TYPE_CHECKING:
    from websockets.sync.client import ClientConnection


def require_plain(url: str, whose: str, variable: str) -> None:
    """A URL is recorded and printed, so one that could hold a secret is refused, and is not repeated."""
    try:
        parts = urlsplit(url)
        plain = parts.scheme in ("ws", "wss") and parts.hostname and parts.port != 0
    except ValueError:
        plain = False
    if not plain or "@" in parts.netloc or parts.query or parts.fragment or parts.path.strip("/"):
        raise BadInput(
            f"a {whose}'s URL is ws://HOST:PORT or wss://HOST:PORT alone; a token goes in ${variable}"
        )


def open_socket(url: str, scheme: str, variable: str, longest: int, timeout_s: float) -> "ClientConnection":
    """The token in the environment's `variable`, if there is one, is sent under the authorisation `scheme`."""
    from websockets.sync.client import connect

    token = os.environ.get(variable, "").strip()
    if not (token.isascii() and token.isprintable()):
        raise BadInput(f"${variable} may hold only printable ASCII")
    return connect(
        url,
        additional_headers={"Authorization": f"{scheme} {token}"} if token else {},
        # The environment's web proxy has no business with the server or its token.
        proxy=None,
        compression=None,
        max_size=longest,
        open_timeout=timeout_s,
        close_timeout=0.5,
        ping_interval=None,
        logger=logging.Logger("websockets", logging.CRITICAL),
        legacy=True,
    )
