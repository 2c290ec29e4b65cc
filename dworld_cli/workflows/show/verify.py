"""Checking a record against what must always hold. Each verdict is computed again; none is read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from dworld_cli.checks import acceptance
from dworld_cli.checks.gate import freshness
from dworld_cli.checks.gate.splicing import Course
from dworld_cli.checks.gate.verdict import gate
from dworld_cli.checks.review import gate_decision
from dworld_cli.checks.situation import Situation
from dworld_cli.formats import limits
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.observation import Observation
from dworld_cli.formats.records.decision import Completion, Decision, Splice
from dworld_cli.formats.records.journal import File, Record
from dworld_cli.formats.records.motion import Motion
from dworld_cli.formats.records.outcomes import Status
from dworld_cli.formats.records.progress import progress
from dworld_cli.formats.records.twin import State, Twin
from dworld_cli.formats.storage import files
from dworld_cli.robot.control import clamp_replay
from dworld_cli.robot.control.controller import Stream
from dworld_cli.robot.model import Robot
from dworld_cli.stages.gate import summary

STATE_TOLERANCE = 2e-3
"""[m], or of a joint or a quaternion's part. A replay on another machine ends a little elsewhere."""


@dataclass(frozen=True)
class Verification:
    rule: str
    """`hash`, `revision`, `gate`, `sent` or `success`."""
    subject: str
    problems: list[str]
    """Empty if the rule holds."""


def verify(record: Record) -> list[Verification]:
    entries, state = record.entries, progress(record.setup, record.entries)
    found = [
        _checked("hash", file.name, partial(_hash, record, role, file))
        for entry in entries
        for role, file in entry.files.items()
    ]
    gated = -1
    for index, entry in enumerate(entries):
        where = f"round {state.rounds_of_entries[index]}, entry {index}"
        if entry.stage == "intent":
            chunk, gated = _Chunk(record, index), index + len(record.during(index))
            found += [_checked("revision", where, chunk.revisions), _checked("gate", where, chunk.gate)]
            found += [_checked("sent", where, chunk.sent)] if chunk.ran else []
        elif "motion" in entry.files and index > gated:
            found.append(Verification("gate", where, ["the robot moved with no gated chunk before it"]))
        elif index and "twin" in entry.files and entry.stage != "sense" and "motion" not in entry.files:
            found.append(Verification("revision", where, ["the twin changed with neither Sense nor a chunk"]))
    if state.status == Status.SUCCESS:
        found.append(_checked("success", "the episode", partial(_confirmation, record)))
    return found


def _checked(rule: str, subject: str, problems: Callable[[], Iterator[str]]) -> Verification:
    try:
        return Verification(rule, subject, list(problems()))
    except BadInput as error:
        return Verification(rule, subject, [f"cannot be checked: {error}"])


def _hash(record: Record, role: str, file: File) -> Iterator[str]:
    if files.digest(files.read_bytes(record.folder / file.name, limits.ARRAY_BYTES)) != file.hash:
        yield "has changed since it was recorded"
    elif role in ("twin", "gated", "candidate", "refitted"):
        record.read(file, Twin).asset_contents()


class _Chunk:
    """The one whose intent is entry `index`."""

    def __init__(self, record: Record, index: int) -> None:
        self.record, self.before = record, Situation(record, index)
        self.intent = record.entries[index]
        following = record.during(index)
        self.splices = [entry for entry in following if entry.splices]
        self.ran = next((entry.files for entry in following if "motion" in entry.files), {})
        """The files of its execution; empty if the command was killed meanwhile."""
        self.streams: list[Stream] = []
        """Set by `gate`: the chunk's own, and then with each splice."""

    @property
    def decision(self) -> Decision:
        return self.before.required("decision", Decision, "plan")

    @property
    def gated(self) -> Twin:
        if "gated" not in self.intent.files:
            raise BadInput("the journal does not list the twin that it was gated in")
        return self.record.read(self.intent.files["gated"], Twin)

    @property
    def motion(self) -> Motion:
        motion = self.record.read(self.ran["motion"], Motion)
        if motion.names != self.before.machine.joints:
            raise BadInput("the motion's joints are not the robot's")
        return motion

    def revisions(self) -> Iterator[str]:
        admitted, objections = self.before.current, {}
        if changes := self.decision.revisions:
            admitted, report = acceptance.select(self.before, changes)
            objections = {ruling.field: ruling.objections for ruling in report.changes}
        for name in _differences(admitted, self.gated):
            if objections.get(name):
                yield f"{name} was applied and does not pass Eq. 2: {objections[name][0]}"
            else:
                yield f"{name} of the gated twin is not what the revisions that pass Eq. 2 give"
        if "twin" in self.ran:
            advanced = self.record.read(self.ran["twin"], Twin)
            for name in _differences(self.gated, advanced.replace(state=self.gated.state)):
                yield f"{name} changed over the chunk, with no revision"

    def gate(self) -> Iterator[str]:
        before, robot, fresh = self.before, self.before.machine, None
        if any(entry.stage == "intent" for entry in before.since("plan")):
            yield "its decision had already run once"
        if self.ran:
            # The frames of the last look before moving are not kept, but its joints are the motion's first.
            fresh = Observation([], robot.reading(self.motion.joints[0], self.motion.sent[0]))
            for change in freshness.changes(before.observation, fresh, robot, before.settings):
                yield f"since the plan, {change}"
        trial = gate_decision(before, self.gated, self.decision, fresh)
        self.streams = [trial.stream] if trial.stream else []
        if not trial.verdict.passed:
            yield f"{trial.chunk.label!r} is {summary(trial.verdict)}"
            return
        course = Course.of(trial)
        for entry in self.splices:
            if "splice" not in entry.files:
                raise BadInput("the journal does not list the chunk of a splice")
            splice = self.record.read(entry.files["splice"], Splice)
            trial = gate(course.start_at(splice.tick), splice.chunk, self.decision.goal)
            if not trial.verdict.passed:
                yield f"the chunk that was spliced at tick {splice.tick} is {summary(trial.verdict)}"
                return
            course = course.then(splice.tick, trial)
            self.streams.append(course.stream)

    def sent(self) -> Iterator[str]:
        if not self.streams:
            raise BadInput("the chunk gives no stream")
        # The last splice may have come too late to run.
        found = [[*_departures(self.before.machine, each.targets, self.motion)] for each in self.streams[-2:]]
        yield from found[-1] if all(found) else ()


def _departures(robot: Robot, targets: Array, motion: Motion) -> Iterator[str]:
    count = motion.last_forward + 1
    if count > len(targets) or (count < len(targets) and not motion.stopped):
        yield f"{count - 1} targets were sent, and the chunk has {len(targets) - 1}"
    elif departure := clamp_replay.first_departure(robot, targets[:count], motion):
        tick, joint, gap = departure
        yield f"target {tick} of {joint} is {gap:.4f} from the chunk's, after the following-error clamp"


def _differences(a: Twin, b: Twin) -> list[str]:
    """The fields, named as a revision names them, in which two twins would simulate differently."""
    names = [name for name in ("mjcf", "assets") if getattr(a, name) != getattr(b, name)]
    ours, theirs = (
        {n: (p.value, p.estimate, p.bindings, p.unrevised) for n, p in t.parameters.items()} for t in (a, b)
    )
    names += [name for name in ours | theirs if ours.get(name) != theirs.get(name)]
    here, there = _numbers(a.state), _numbers(b.state)
    for name in here | there:
        x, y = here.get(name, np.zeros(0)), there.get(name, np.zeros(0))
        if x.shape != y.shape or not np.allclose(x, y, rtol=0, atol=STATE_TOLERANCE):
            names.append(name)
    return names


def _numbers(state: State) -> dict[str, Array]:
    return {
        **{f"state.bodies.{name}": np.r_[pose.pos, pose.quat] for name, pose in state.bodies.items()},
        **{f"state.joints.{name}": np.array([value]) for name, value in state.joints.items()},
        **{f"state.cloths.{name}": np.array(vertices) for name, vertices in state.cloths.items()},
    }


def _confirmation(record: Record) -> Iterator[str]:
    situation = Situation(record)
    recent = situation.since("intent")
    checks = [entry for entry in recent if entry.stage == "check" and "completion" in entry.files]
    if not checks:
        yield "Sense made no check after the last chunk"
        return
    completion = record.read(checks[-1].files["completion"], Completion)
    if completion.verdict != "confirmed":
        yield f"Sense's verdict was {completion.verdict!r}"
    earlier = record.entries[: len(record.entries) - len(recent)]
    old, new = (
        {e.files["observation"].hash for e in part if "observation" in e.files} for part in (earlier, recent)
    )
    if completion.inputs.get("observation") not in new - old:
        yield "Sense did not judge an observation that was taken after the last chunk"
