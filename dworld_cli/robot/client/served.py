"""Connecting to a robot that `dworld serve`, or any server of the protocol, offers at a URL."""

from dworld_cli.formats import limits
from dworld_cli.formats.errors import OutsideFailure
from dworld_cli.formats.robot import RobotFile
from dworld_cli.robot.client.link import REPLY_S, Link
from dworld_cli.robot.client.sockets import open_socket, require_plain
from dworld_cli.robot.wire import messages
from dworld_cli.robot.wire.channels import TOKEN_VARIABLE, Socket


def is_url(name: str) -> bool:
    return "://" in name


def _open_socket(url: str) -> Socket:
    from websockets import InvalidStatus, WebSocketException

    try:
        socket = open_socket(url, "Bearer", TOKEN_VARIABLE, limits.ASSET_BYTES, REPLY_S)
    except (OSError, WebSocketException, UnicodeError) as error:
        if isinstance(error, InvalidStatus) and error.response.status_code == 401:
            raise OutsideFailure(
                f"{url} wants its token: set ${TOKEN_VARIABLE} as the server has it"
            ) from error
        raise OutsideFailure(f"no robot answers at {url} ({error}); is `dworld serve` running?") from error
    return Socket(socket)


def connect(url: str) -> tuple[Link, RobotFile]:
    require_plain(url, "robot", TOKEN_VARIABLE)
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
    link.watches, link.snapshots = hello.get("watches") is True, hello.get("snapshots") is True
    link.joints = len(file.profile.joints)
    return link, file
