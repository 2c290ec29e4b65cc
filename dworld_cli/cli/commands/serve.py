import os
import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from dworld_cli.cli.other_python import become
from dworld_cli.cli.shell import ROBOT, Result, RobotModel, command, option
from dworld_cli.formats.errors import BadInput

_option = partial(option, show_default=False)


@command("serve", ROBOT)
def serve(
    context: typer.Context,
    robot: Annotated[
        str, _option("A shipped profile, a profile's file, or the file that `calibrate` wrote.", "NAME|FILE")
    ] = "default",
    robot_model: RobotModel = None,
    driver: Annotated[
        str, _option("simulator (the default), lerobot, or your own package.module:Class.", "DRIVER")
    ] = "simulator",
    options: Annotated[
        list[str] | None, _option("For the driver; repeat it.", "NAME=VALUE", "--option")
    ] = None,
    python: Annotated[
        Path | None,
        _option("Run in this Python, which needs the driver, numpy, msgpack and websockets.", "FILE"),
    ] = None,
    scene: Annotated[str, _option("The simulator's scene.", "NAME|FILE.xml")] = "",
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1, metavar="N", help="The simulator's seed.")] = 0,
    truth_out: Annotated[
        Path | None, _option("Where the simulator writes its true state as it ends.", "FILE")
    ] = None,
    host: Annotated[str, typer.Option(help="Any address but loopback needs $DWORLD_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8470,
    describe: Annotated[
        Path | None,
        _option("Only write what a server on another computer needs to know of the robot.", "FILE"),
    ] = None,
) -> Result:
    """Offer a robot, or the simulator, at a URL for --robot. It prints the URL and runs until Ctrl-C."""
    from dworld_cli.formats.storage import files
    from dworld_cli.robot.control import driver_limits
    from dworld_cli.robot.conversion.loading import load_robot
    from dworld_cli.robot.wire.description import Description

    simulated = {"scene": scene, "seed": seed, "truth_out": truth_out}
    given = [f"{name}={value}" for name, value in simulated.items() if value]
    if driver != "simulator" and given:
        raise BadInput(
            "--scene, --seed and --truth-out are the simulator's; a driver takes --option NAME=VALUE"
        )
    if driver == "simulator" and not (scene or describe):
        given.append("scene=toaster")
    description = driver_limits.describe(load_robot(robot, robot_model)).encode()
    if describe:
        files.require_replaceable(describe, "a description", Description.parse)
        files.write_bytes(describe, description)
        advice = f"serve it with: python -m dworld_cli.robot.wire {describe} --driver DRIVER"
        return Result({"description": str(describe)}, advice)

    arguments = [f"--driver={driver}", f"--host={host}", f"--port={port}"]
    arguments += [f"--option={text}" for text in (*given, *(options or ()))]
    arguments += ["--json"] if context.params["as_json"] else []
    with tempfile.TemporaryFile() as file:
        file.write(description)
        file.seek(0)
        os.set_inheritable(file.fileno(), True)
        return become(python, "dworld_cli.robot.wire", [f"/dev/fd/{file.fileno()}", *arguments])
