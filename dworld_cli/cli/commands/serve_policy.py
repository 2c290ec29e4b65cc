from pathlib import Path
from typing import Annotated

import typer

from dworld_cli.cli.other_python import become
from dworld_cli.cli.shell import ROBOT, Result, command, option
from dworld_cli.formats.errors import BadInput


@command("serve-policy", ROBOT)
def serve_policy(
    context: typer.Context,
    checkpoint: Annotated[
        Path, typer.Argument(help="The folder `pretrained_model` that LeRobot's trainer wrote.")
    ],
    python: Annotated[
        Path | None, option("Run in this Python, which needs lerobot, msgpack and websockets.", "FILE")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="On loopback. 0 takes a free one.")] = 8000,
) -> Result:
    """Offer a LeRobot checkpoint at a URL for --policy. It prints the URL and runs until Ctrl-C."""
    if not (checkpoint / "config.json").is_file():
        raise BadInput(
            f"{checkpoint}: has no config.json; give a folder such as checkpoints/last/pretrained_model"
        )
    arguments = [
        str(checkpoint.absolute()),
        f"--port={port}",
        *(["--json"] if context.params["as_json"] else []),
    ]
    return become(python, "dworld_cli.agents.policy.lerobot_server", arguments)
