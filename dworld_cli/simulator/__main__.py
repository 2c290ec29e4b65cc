"""The simulator's process: it opens one world, and serves it until the pipe closes."""

import contextlib
import sys
from multiprocessing.connection import Connection

from dworld_cli.formats.errors import BadInput, DworldError
from dworld_cli.formats.robot import Flaws, RobotFile
from dworld_cli.robot.control.driver_limits import describe
from dworld_cli.robot.model import Robot
from dworld_cli.robot.wire import messages
from dworld_cli.robot.wire.channels import Pipe
from dworld_cli.robot.wire.messages import Message
from dworld_cli.robot.wire.service import Service
from dworld_cli.simulator import building, unit
from dworld_cli.simulator.world import SimulatedRobot, held


def _open(
    request: Message, pipe: Connection, holding: contextlib.ExitStack
) -> tuple[SimulatedRobot, Message]:
    # The harness is waiting for the reply, so the pipe is readable only if it has closed.
    if request["op"] == "resume":
        holding.enter_context(held(request["handle"], pipe.poll))
        return SimulatedRobot.resume(request["handle"]), {}
    scene = request["scene"] or building.scene_for(request["task"])
    world = SimulatedRobot.create(
        scene, request["seed"], RobotFile.parse(request["robot"], "robot"), request["truth_out"]
    )
    holding.enter_context(held(world.handle, pipe.poll))
    return world, {"handle": world.handle, "scene": scene}


def _catalogue(asked: list[str]) -> Message:
    """For the benchmark: the tasks that each scene can judge, and the scene that each asked task picks."""
    tasks = {name: list(scene.TASKS) for name, scene in building.bundled().items()}
    return {"tasks": tasks, "scenes": [building.scene_for(task) for task in asked]}


def serve(pipe: Connection, holding: contextlib.ExitStack) -> None:
    request = messages.unpack(pipe.recv_bytes())
    try:
        if request["op"] == "tasks":
            pipe.send_bytes(messages.pack(_catalogue(request["tasks"]) | {"id": request["id"]}))
            return
        if request["op"] == "flaw":
            robot = Robot(RobotFile.parse(request["robot"], "robot"))
            file = unit.flawed(robot, Flaws(**request["flaws"]), request["seed"])
            pipe.send_bytes(messages.pack({"robot": file.encode(), "id": request["id"]}))
            return
        world, reply = _open(request, pipe, holding)
    except DworldError as error:
        key = "bad_input" if isinstance(error, BadInput) else "error"
        pipe.send_bytes(messages.pack({"id": request["id"], key: str(error)}))
        return
    try:
        pipe.send_bytes(messages.pack(reply | {"id": request["id"]}))
        Service(Pipe(pipe), world, describe(world.robot), simulated=True).run()
    finally:
        world.close()


with contextlib.suppress(EOFError, ConnectionError, DworldError), contextlib.ExitStack() as stack:
    serve(Connection(int(sys.argv[1])), stack)
