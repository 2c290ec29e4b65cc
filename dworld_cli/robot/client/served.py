"""Connecting to a robot that `dworld serve`, or any server of the protocol, offers at a URL."""

import logging
import os
from urllib.parse import urlsplit

from dworld_cli.formats import limits
from dworld_cli.formats.errors import BadInput, OutsideFailure
from dworld_cli.formats.robot import RobotFile
from dworld_cli.robot.client.link import REPLY_S, Link
from dworld_cli.robot.wire import messages
from dworld_cli.robot.wire.channels import TOKEN_VARIABLE, Socket


def is_url(name: str) -> bool:
    return "://" in name


def _require_plain(url: str) -> None:
    """A URL is recorded and printed, so one that could hold a secret is refused, and is not repeated."""
    try:
        parts = urlsplit(url)
        plain = parts.scheme in ("ws", "wss") and parts.hostname and parts.port != 0
    except ValueError:
        plain = False
    if not plain or "@" in parts.netloc or parts.query or parts.fragment or parts.path.strip("/"):
        raise BadInput(
            f"a robot's URL is ws://HOST:PORT or wss://HOST:PORT alone; a token goes in ${TOKEN_VARIABLE}"
        )


def _open_socket(url: str) -> Socket:
    from websockets import InvalidStatus, WebSocketException
    from websockets.sync.client import connect

    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (token.isascii() and token.isprintable()):
        raise BadInput(f"${TOKEN_VARIABLE} may hold only printable ASCII")
    try:
        socket = connect(
            url,
            additional_headers={"Authorization": f"Bearer {token}"} if token else {},
            # The environment's web proxy has no business with a robot or its token.
            proxy=None,
            compression=None,
            max_size=limits.ASSET_BYTES,
            open_timeout=REPLY_S,
            close_timeout=0.5,
            ping_interval=None,
            logger=logging.Logger("websockets", logging.CRITICAL),
            legacy=True,
        )
    except (OSError, WebSocketException, UnicodeError) as error:
        if isinstance(error, InvalidStatus) and error.response.status_code == 401:
            raise OutsideFailure(
                f"{url} wants its token: set ${TOKEN_VARIABLE} as the server has it"
            ) from error
        raise OutsideFailure(f"no robot answers at {url} ({error}); is `dworld serve` running?") from error
    return Socket(socket)


def connect(url: str) -> tuple[Link, RobotFile]:
    _require_plain(url)
    link = Link(_open_socket(url))
    try:
        hello = link.ask("hello")
        if hello.get("protocol") != messages.PROTOCOL or not isinstance(hello.get("robot"), str):
            raise OutsideFailure(
                f"{url} speaks protocol {hello.get('protocol')!r:.20}, not {messages.PROTOCOL}"
            )
        file = RobotFile.parse(hello["robot"], f"the robot that {url} describes")
    except BaseException:
        link.close()
        raise
    link.simulated, link.lockstep = hello.get("simulated") is True, hello.get("lockstep") is True
    link.joints = len(file.profile.joints)
    return link, file
