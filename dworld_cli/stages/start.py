"""Starting an episode's folder."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dworld_cli.agents.roles import BUILTIN, Plan, Sense
from dworld_cli.checks.review import validate_twin
from dworld_cli.formats.errors import BadInput, naming
from dworld_cli.formats.library import load_library
from dworld_cli.formats.policy import PolicySetup
from dworld_cli.formats.records.journal import RESERVED, Record, Setup, require_unused
from dworld_cli.formats.records.twin import Twin
from dworld_cli.formats.settings import Settings
from dworld_cli.formats.storage import folders
from dworld_cli.robot import cameras
from dworld_cli.robot.client.connect import open_robot
from dworld_cli.robot.control.consent import Consent, require_calibrated
from dworld_cli.stages.observe import summary
from dworld_cli.stages.sense import sense as run_sense
from dworld_cli.stages.session import Session
from dworld_cli.toolkit import library_recall


@dataclass(frozen=True)
class Options:
    task: str
    scene: str = ""
    """A bundled scene or an MJCF file; by default the task picks a bundled one."""
    seed: int = 0
    robot: str = "default"
    """A shipped profile or a file, which the simulator plays; or a served robot's URL."""
    robot_model: Path | None = None
    sense: str = BUILTIN
    plan: str = BUILTIN
    twin: Path | None = None
    """Start from this twin and not from Sense's."""
    truth_out: Path | None = None
    settings: Settings = field(default_factory=Settings)
    names: dict[str, list[str]] = field(default_factory=dict)
    """The bodies that words of the task mean, where geometry cannot tell."""
    policy: PolicySetup | None = None


def start(
    folder: Path | str,
    options: Options,
    sense: Sense | None = None,
    plan: Plan | None = None,
    consent: Consent | None = None,
) -> Session:
    """Make the folder, with the first observation in it. If anything is wrong, nothing is left behind.

    With `consent`, the robot is meant to move, and one that will not be allowed to is refused now.
    """
    folder, task = Path(folder), " ".join(options.task.encode(errors="replace").decode().split())
    require_unused(folder)
    if not task:
        raise BadInput("--task is empty")
    library, said = load_library(options.settings.library), task
    if options.plan == BUILTIN and plan is None:
        task = library_recall.understood(task, library)
    twin = Twin.load(options.twin) if options.twin else None

    with ExitStack() as undo:
        if not folder.exists():
            undo.callback(folders.remove_if_empty, folder)
        if truth := _truth_inside(folder, options.truth_out):
            undo.callback(truth.unlink, missing_ok=True)
        opened = open_robot(
            options.robot, options.robot_model, options.scene, task, options.seed, options.truth_out
        )
        link, robot, address = opened.link, opened.robot, opened.address
        undo.callback(link.close)
        if twin:
            with naming(options.twin):
                validate_twin(twin, robot)
        if consent:
            require_calibrated(link, robot)
            consent.needed(link)
        observation = cameras.observe(link, robot)
        setup = Setup(
            task=task,
            names=options.names,
            link=address,
            sense=options.sense,
            plan=options.plan,
            policy=options.policy,
            settings=options.settings,
        )
        # The record keeps its own copy, so that a later change to the library cannot reach it.
        kept: dict[str, Any] = {} if library.empty else {"library": library}
        detail = summary(observation) + f"; library version {library.version}" * bool(kept)
        detail += f", whose recipe reads {said!r} as {task!r}" * (task != said)
        if twin:
            kept["given"] = twin
        if truth:
            # Or the folder would count as used. The simulator writes it again.
            truth.unlink()
        Record.create(folder, setup, "observe", detail, robot=robot.file, observation=observation, **kept)
        undo.callback(folders.empty, folder)
        session = Session(folder, sense, plan)
        session.open_link, session.scene = link, opened.scene
        session.consent = consent or session.consent
        # An agent that cannot start says so now, while there is nothing to lose.
        _ = session.sense, session.plan
        if twin:
            run_sense(session)
        undo.pop_all()
    return session


def _truth_inside(folder: Path, truth: Path | None) -> Path | None:
    """The file for the simulator's truth, if it is to lie in the record."""
    parents = truth.resolve().parents if truth else ()
    if folder.resolve() in parents[1:]:
        raise BadInput(f"--truth-out {truth}: give a file directly in {folder}, or one outside it")
    if truth and folder.resolve() in parents and RESERVED.fullmatch(truth.name):
        raise BadInput(f"--truth-out {truth}: the record needs that name for a file of its own")
    return truth if folder.resolve() in parents else None
