"""Everything that an agent or a check may know at one moment of an episode. It is read from the record."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from dworld_cli.checks.gate import static_scene
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.observation import Observation, View
from dworld_cli.formats.records.decision import Aim, Chunk, Completion, Decision, Splice, TaskReading
from dworld_cli.formats.records.journal import Entry, File, Record, Stored
from dworld_cli.formats.records.motion import Motion
from dworld_cli.formats.records.progress import Progress, progress
from dworld_cli.formats.records.reports import Execution, Verdict
from dworld_cli.formats.records.twin import Twin
from dworld_cli.formats.robot import RobotFile
from dworld_cli.formats.settings import Settings
from dworld_cli.robot import cameras
from dworld_cli.robot.model import Robot

S = TypeVar("S", bound=Stored)


@dataclass(frozen=True, eq=False)
class Executed:
    """The record D of one chunk (Sec. 3)."""

    chunk: Chunk
    twin: Twin
    """The twin in which it passed the gate, in its starting state."""
    motion: Motion
    observation: Observation
    """Taken at its end."""
    report: Execution | None = None
    spliced: int = 0
    """How many further chunks ran in the same motion. `chunk` has their actions too."""


class Situation:
    def __init__(self, record: Record, upto: int | None = None) -> None:
        """With `upto`, as things stood before that entry of the journal."""
        self.record, self.entries = record, record.entries[:upto]
        self.task = record.setup.task

    @cached_property
    def progress(self) -> Progress:
        return progress(self.record.setup, self.entries)

    @cached_property
    def reason(self) -> str:
        """Why the agent is being called."""
        return self.progress.reason

    def file(self, role: str) -> File | None:
        return next((entry.files[role] for entry in reversed(self.entries) if role in entry.files), None)

    def latest(self, role: str, kind: type[S]) -> S | None:
        return self.record.read(file, kind) if (file := self.file(role)) else None

    def required(self, role: str, kind: type[S], made_by: str) -> S:
        if (stored := self.latest(role, kind)) is None:
            raise BadInput(f"{self.record.folder}: has no {role} yet; run `dworld {made_by}` first")
        return stored

    def hashes(self, *roles: str) -> dict[str, str]:
        return {role: file.hash for role in roles if (file := self.file(role))}

    def since(self, *stages: str) -> list[Entry]:
        """The entries after the last one of these stages."""
        last = max((i for i, entry in enumerate(self.entries) if entry.stage in stages), default=-1)
        return self.entries[last + 1 :]

    @cached_property
    def robot(self) -> Robot | None:
        """None for imported data."""
        file = self.latest("robot", RobotFile)
        memo = self.record.memo
        return memo.recall(Robot, self.file("robot"), lambda: Robot(file, memo), 1) if file else None

    @property
    def machine(self) -> Robot:
        """The robot, where one is needed."""
        if self.robot is None:
            raise BadInput(f"{self.record.folder}: was imported and has no robot")
        return self.robot

    @cached_property
    def settings(self) -> Settings:
        settings = self.record.setup.settings
        measured = self.robot.file.calibration.position_m if self.robot else None
        return settings.replace(position_m=measured) if measured else settings

    @property
    def twin(self) -> Twin | None:
        """The current twin, advanced to the present; None before the first."""
        return self.latest("twin", Twin)

    @property
    def current(self) -> Twin:
        """The current twin, where one is needed."""
        return self.required("twin", Twin, "sense")

    @property
    def observation(self) -> Observation:
        return self.required("observation", Observation, "observe")

    @property
    def joints(self) -> Array:
        """As last measured."""
        return self.machine.vector(self.observation.reading.joints)

    @property
    def targets(self) -> Array:
        """As last commanded."""
        return self.machine.vector(self.observation.reading.targets)

    @property
    def gripping(self) -> Array:
        """(arms,) whether something keeps the fingers from closing as far as they were told to."""
        return self.machine.gripping(self.joints, self.targets, self.settings.held_closure)

    @property
    def instructions(self) -> list[str]:
        """What the operator has typed, oldest first."""
        return [entry.detail for entry in self.entries if entry.stage == "operator"]

    @property
    def reading(self) -> TaskReading | None:
        """How the latest decision has understood the task."""
        decision = self.latest("decision", Decision)
        return decision.reading if decision else None

    @cached_property
    def history(self) -> list[Executed]:
        """Every chunk of the episode that ran and was observed."""
        return [self._executed(i) for i, entry in enumerate(self.entries) if "execution" in entry.files]

    @cached_property
    def chunks(self) -> list[Executed]:
        """Those since the last reconstruction, which share the current twin's structure."""
        first = len(self.entries) - len(self.since("sense"))
        return [
            self._executed(i) for i in range(first, len(self.entries)) if "execution" in self.entries[i].files
        ]

    @property
    def begun(self) -> bool:
        """Whether the robot has done more than look."""
        return any(not executed.chunk.only_looks for executed in self.history)

    def carried_out(self, step: int, skill: str) -> bool:
        """Whether the latest attempt at one of the task's steps ran to the end of its last chunk."""
        for executed in reversed(self.history):
            purpose = executed.chunk.purpose
            if purpose and (purpose.aim, purpose.step, purpose.skill) == (Aim.ACT, step, skill):
                return not (purpose.left or executed.motion.stopped)
        return False

    def _executed(self, index: int) -> Executed:
        read, files = self.record.read, self.entries[index].files
        return Situation(self.record, index).executed(
            read(files["motion"], Motion),
            read(files["observation"], Observation),
            read(files["execution"], Execution),
        )

    def executed(self, motion: Motion, observation: Observation, report: Execution | None = None) -> Executed:
        """The last intent, once it has run."""
        chunk, spliced = self.intended(len(motion.ends))
        return Executed(chunk, self.required("gated", Twin, "execute"), motion, observation, report, spliced)

    def intended(self, begun: float = math.inf) -> tuple[Chunk, int]:
        """The last intent's chunk, lengthened by the splices among the first `begun` actions, and their number."""
        chunk, count = self.required("decision", Decision, "plan").chunk, 0
        assert chunk
        for entry in self.since("intent"):
            if entry.splices and len(chunk.actions) < begun:
                actions = self.record.read(entry.files["splice"], Splice).chunk.actions
                chunk, count = chunk.replace(actions=[*chunk.actions, *actions]), count + 1
        return chunk, count

    @property
    def refusals(self) -> list[tuple[Decision, Verdict]]:
        """The decisions that were refused since the last chunk ran, oldest first."""
        return [
            (
                Situation(self.record, i).required("decision", Decision, "plan"),
                self.record.read(file, Verdict),
            )
            for i in self.progress.refused
            if (file := self.entries[i].files.get("verdict"))
        ]

    @property
    def objection(self) -> Completion | None:
        """Sense's judgment, if it has withheld its confirmation since the last chunk ran."""
        checked = any(entry.stage == "check" for entry in self.since("intent", "sense"))
        return self.latest("completion", Completion) if checked else None

    @cached_property
    def still_views(self) -> list[View]:
        """Every view since the scene was last touched or found changed, oldest first."""
        moments: list[list[View]] = []
        for index in reversed(range(max(self.progress.disturbed, default=0), len(self.entries))):
            entry = self.entries[index]
            if "observation" in entry.files:
                moments.insert(
                    0, self._conditioned(self.record.read(entry.files["observation"], Observation))
                )
            if "execution" in entry.files:
                executed = self._executed(index)
                chunk, motion = executed.chunk, executed.motion
                if chunk.declared or motion.alerts or motion.stopped:
                    break
                moments[:0] = ([view] for view in motion.captures if not chunk.surveys)
        return static_scene.agreeing(moments, self.robot.profile.workspace if self.robot else None)

    def _conditioned(self, observation: Observation) -> list[View]:
        """A view that was stored as the camera gave it is registered now."""
        if (robot := self.robot) is None or all(view.sensor for view in observation.views):
            return observation.views
        for view in observation.views:
            if "conditioned" not in view.derived:
                view.derived["conditioned"] = cameras.condition(
                    view, robot, robot.vector(observation.reading.joints)
                )
        return [view.derived["conditioned"] for view in observation.views]
