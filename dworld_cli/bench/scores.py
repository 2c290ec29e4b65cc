"""Running one episode of the benchmark, and what is kept of it."""

import json
import os
import shutil
import tempfile
import time
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from dworld_cli.bench import truth
from dworld_cli.bench.forces import Forces, undeclared_forces
from dworld_cli.bench.suite import BenchCase
from dworld_cli.checks import belief
from dworld_cli.checks.situation import Situation
from dworld_cli.episode import run_episode
from dworld_cli.formats.document import Document, Model
from dworld_cli.formats.errors import BadInput, OutsideFailure
from dworld_cli.formats.records.journal import Entry, Record
from dworld_cli.formats.records.outcomes import Status
from dworld_cli.formats.records.predicates import Joint
from dworld_cli.formats.records.reports import Marginal
from dworld_cli.formats.storage import files
from dworld_cli.stages.start import Options, start
from dworld_cli.stages.summary import summarise
from dworld_cli.twin.world import World


class ScoredParameter(Model):
    """One parameter of the last twin, beside its true value."""

    true: float
    written: float
    """As Sense wrote it, with `range`."""
    range: tuple[float, float]
    value: float
    scanned: Marginal | None = None


class ScoredJoint(Model):
    """How far the last twin's axis is from the true one."""

    degrees: float
    offset_m: float


class EpisodeScore(Document):
    kind: Literal["score"] = "score"
    task: str
    scene: str
    seed: int
    condition: str
    solved: bool | None
    """In the simulator's true final state. Null if the scene has no judge for this task."""
    status: str
    reason: str
    chunks: int
    failed_chunks: int
    """Those that passed the gate and failed for real."""
    planning_calls: int
    revisions_accepted: int
    reconstructions: int
    motion_s: float
    wall_s: float
    cpu_s: float
    """With the simulator's."""
    modelled_s: float
    """Motion, plus every twin and planning call at the costs in the settings."""
    parameters: dict[str, ScoredParameter]
    joints: dict[str, ScoredJoint] = {}
    """Those that a chunk was to move."""
    forces: Forces = Forces()
    """On things that their chunk did not declare."""
    scan: str = ""
    """The joint scan's outcome, once there is one."""

    @property
    def claimed(self) -> bool:
        return self.status == Status.SUCCESS

    @property
    def case(self) -> BenchCase:
        return BenchCase(self.task, self.scene, self.seed, self.condition)


@dataclass
class _Witness:
    """Keeps the true state as it was at each entry of the journal, to be read once the episode is over."""

    path: Path
    seen: list[bytes] = field(default_factory=list)

    def note(self, round_number: int, entry: Entry) -> None:
        self.seen.append(files.read_bytes(self.path))

    def failed_chunks(self, situation: Situation) -> int:
        ends = [
            i for i, entry in enumerate(situation.entries[: len(self.seen)]) if "execution" in entry.files
        ]
        # Two entries before a chunk's end is its gate; the intent between them is only noted afterwards.
        states = [(json.loads(self.seen[i - 2]), json.loads(self.seen[i])) for i in ends]
        return sum(
            truth.failed_for_real(executed, situation.machine, situation.settings, *around)
            for executed, around in zip(situation.history, states, strict=False)
        )

    def estimates(self, situation: Situation) -> dict[str, ScoredParameter]:
        index = len(situation.entries) - len(situation.since("sense")) - 1
        if not 0 <= index < len(self.seen):
            return {}
        twin, last = Situation(situation.record, index + 1).current, situation.current.values
        return {
            name: ScoredParameter(
                true=true, written=twin.values[name], range=twin.parameters[name].range, value=last[name]
            )
            for name, true in truth.true_values(twin, json.loads(self.seen[index])).items()
        }


def _worked_joints(situation: Situation, final: truth.Truth) -> dict[str, ScoredJoint]:
    expected = (each for executed in situation.history for each in executed.chunk.expect)
    if not (names := {each.joint for each in expected if isinstance(each, Joint)}):
        return {}
    world = World(situation.current)
    errors = {name: truth.axis_error(world, name, final) for name in world.joints if name in names}
    return {
        name: ScoredJoint(degrees=round(e[0], 2), offset_m=round(e[1], 4)) for name, e in errors.items() if e
    }


def run_case(case: BenchCase, shared: Options, folder: Path) -> EpisodeScore:
    """One episode, recorded under `folder`. The true final state goes beside its record, once it is over."""
    began, cpu = time.perf_counter(), sum(os.times()[:4])
    record, fault = folder / case.name, {}
    if record.exists():  # It has no score, so it was cut off.
        shutil.rmtree(record)
    with tempfile.TemporaryDirectory() as hidden:
        witness = _Witness(Path(hidden) / "truth.json")
        with start(record, replace(case.options(shared), truth_out=witness.path)) as session:
            try:
                run_episode(session, witness.note)
            except OutsideFailure:
                raise
            except Exception as error:
                # An agent that breaks has failed this episode; the others still count.
                fault = {"status": "error", "reason": f"{type(error).__name__}: {error}"}
        final = files.read_bytes(witness.path)
    times = {"wall_s": round(time.perf_counter() - began, 2), "cpu_s": round(sum(os.times()[:4]) - cpu, 2)}
    files.write_bytes(folder / f"{case.name}.truth.json", final)
    situation, summary = session.situation, summarise(session.record) | fault
    figures: dict[str, Any] = asdict(case) | summary | times
    score = EpisodeScore(
        **{name: value for name, value in figures.items() if name in EpisodeScore.model_fields},
        solved=json.loads(final)["solved"].get(case.task),
        forces=undeclared_forces(situation, json.loads(final)),
        failed_chunks=witness.failed_chunks(situation),
        modelled_s=situation.progress.twins * situation.settings.reconstruction_cost_s,
        parameters=witness.estimates(situation),
        joints=_worked_joints(situation, json.loads(final)),
    )
    planning_s = score.planning_calls * situation.settings.planning_cost_s
    return score.replace(modelled_s=score.modelled_s + planning_s + score.motion_s)


def scanned(score: EpisodeScore, folder: Path) -> EpisodeScore:
    """With the intervals that `dworld scan --joint` gives for its record."""
    situation = Situation(Record(folder / score.case.name))
    try:
        if situation.current.state.cloths:
            return score.replace(scan="skipped: a cloth takes minutes, and the truth has no like parameters")
        report = belief.scan(situation)
    except BadInput as error:
        return score.replace(scan=f"impossible: {error}")
    found = {name: p.replace(scanned=report.parameters.get(name)) for name, p in score.parameters.items()}
    return score.replace(scan=report.outcome, parameters=found)
