"""The server. `dworld serve` ends up here; on a computer without dworld's dependencies, run it directly."""

import argparse
import importlib
import inspect
import os
import signal
import sys
from pathlib import Path

from dworld_cli.robot.wire.channels import TOKEN_VARIABLE
from dworld_cli.robot.wire.description import Description
from dworld_cli.robot.wire.driver import Driver
from dworld_cli.robot.wire.listener import HOST, PORT, Listener
from dworld_cli.robot.wire.service import Service

SHIPPED = {
    "simulator": "dworld_cli.simulator.serving:open_world",
    "lerobot": "dworld_cli.robot.wire.lerobot_driver:open_robot",
}
_BAD_INPUT, _OUTSIDE_FAILURE = 2, 3


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m dworld_cli.robot.wire", description="Serve a robot to dworld."
    )
    parser.add_argument("description", type=Path, help="the file that `dworld serve --describe` wrote")
    parser.add_argument("--driver", required=True, help="lerobot, or package.module:Class")
    parser.add_argument("--option", action="append", default=[], metavar="NAME=VALUE", help="for the driver")
    parser.add_argument("--host", default=HOST, help=f"any but loopback needs ${TOKEN_VARIABLE}")
    parser.add_argument("--port", type=int, default=PORT, help="0 takes a free one")
    parser.add_argument("--json", action="store_true", help='print {"url": ...} and not the bare URL')
    return parser.parse_args()


def open_driver(name: str, description: Description, assignments: list[str]) -> Driver:
    """Calls `module:factory` with the description, and the options as keywords."""
    module, _, attribute = SHIPPED.get(name, name).partition(":")
    if not attribute:
        raise ValueError(f"unknown driver {name!r}; valid: {', '.join(SHIPPED)}, package.module:Class")
    if bare := [text for text in assignments if "=" not in text]:
        raise ValueError(f"--option takes NAME=VALUE, not {bare[0]!r}")
    options = dict(text.split("=", 1) for text in assignments)
    try:
        factory = getattr(importlib.import_module(module), attribute)
        inspect.signature(factory).bind(description, **options)
    except (ImportError, AttributeError, TypeError, SyntaxError) as error:
        raise ValueError(f"cannot load the driver {name!r}: {error}") from error
    driver: Driver = factory(description, **options)
    return driver


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _serve(arguments: argparse.Namespace) -> None:
    try:
        description = Description.parse(arguments.description.read_bytes())
    except (OSError, ValueError) as error:
        raise ValueError(f"{arguments.description}: {getattr(error, 'strerror', error)}") from error
    try:
        listener = Listener(arguments.host, arguments.port, os.environ.get(TOKEN_VARIABLE, "").strip())
    except OSError as error:
        raise OSError(
            f"cannot listen on {arguments.host}, port {arguments.port}: {error.strerror}"
        ) from error
    driver = open_driver(arguments.driver, description, arguments.option)
    try:
        with listener:
            _say(
                f"serving {description.profile['name']!r}; Ctrl-C ends it. Use it with --robot and this URL:"
            )
            print(f'{{"url": "{listener.url}"}}' if arguments.json else listener.url, flush=True)
            while True:
                with listener.client() as channel:
                    Service(channel, driver, description, arguments.driver == "simulator").run()
    finally:
        driver.close()


def main() -> int:
    arguments = _arguments()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        _serve(arguments)
    except KeyboardInterrupt:
        pass
    except Exception as error:  # A driver may raise anything.
        _say(f"dworld: {str(error) or type(error).__name__}")
        return _BAD_INPUT if isinstance(error, ValueError) else _OUTSIDE_FAILURE
    return 0


if __name__ == "__main__":
    sys.exit(main())
