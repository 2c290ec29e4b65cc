"""From what the user or a record names to a link with that robot, simulated or served."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.robot import RobotFile
from dworld_cli.formats.storage import files
from dworld_cli.formats.storage.home import home
from dworld_cli.robot.client import served, simulated
from dworld_cli.robot.client.link import Link
from dworld_cli.robot.conversion.loading import load_robot
from dworld_cli.robot.model import Robot


@dataclass(frozen=True)
class Opened:
    link: Link
    robot: Robot
    address: str
    """For `reopen`."""
    scene: str = ""
    """The simulator's, if this call started one."""


def open_robot(
    name: str,
    model: Path | None = None,
    scene: str = "",
    task: str = "",
    seed: int = 0,
    truth_out: Path | None = None,
) -> Opened:
    """`name` is a URL, or else a robot for the simulator to play. The caller closes the link."""
    if not served.is_url(name):
        robot = load_robot(name, model)
        truth = str(truth_out.absolute()) if truth_out else ""
        link, world = simulated.launch(
            "create", scene=scene, task=task, seed=seed, robot=robot.file.encode(), truth_out=truth
        )
        return Opened(link, robot, simulated.SCHEME + world["handle"], world["scene"])
    given = {"--robot-model": model, "--scene": scene, "--seed": seed, "--truth-out": truth_out}
    if misplaced := [option for option, value in given.items() if value]:
        raise BadInput(f"with a served robot, {' and '.join(misplaced)} can only go to `dworld serve`")
    link, file = served.connect(name)
    with ExitStack() as undo:
        undo.callback(link.close)
        opened = Opened(link, Robot(file), name)
        files.write_bytes(_mark(name), name.encode())
        undo.pop_all()
    return opened


def reopen(address: str, recorded: RobotFile) -> Link:
    """The link to a record's robot."""
    if not served.is_url(address):
        return simulated.launch("resume", handle=address.removeprefix(simulated.SCHEME))[0]
    # A record may come from anyone, and must not decide where the token goes or which robot moves.
    if not _mark(address).exists():
        raise BadInput(
            f"this record's robot is at {address}, which you have not used from here; "
            f"if it is yours, run `dworld doctor --robot {address}` first"
        )
    link, file = served.connect(address)
    versions = {"dworld", "mujoco"}
    unversioned = dict.fromkeys(versions, True) | {"profile": versions, "calibration": versions}
    if file.model_dump(exclude=unversioned) != recorded.model_dump(exclude=unversioned):
        link.close()
        raise BadInput(
            f"{address} now serves another robot or calibration than the record's; start a new episode"
        )
    return link


def _mark(url: str) -> Path:
    return home() / "served" / files.digest(url.encode())
