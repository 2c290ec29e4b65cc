"""The gate G of Sec. 3. It refuses or passes a chunk as it is, and never clamps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dworld_cli.checks import predicates
from dworld_cli.checks.gate import hazards, occupancy, payload_impact
from dworld_cli.checks.gate.occupancy import MeasuredPoints
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.decision import Chunk
from dworld_cli.formats.records.predicates import Predicate
from dworld_cli.formats.records.reports import Refusal, Verdict
from dworld_cli.formats.records.twin import Twin
from dworld_cli.formats.settings import Settings
from dworld_cli.robot.control.controller import Stream, Unreachable, joint_stream
from dworld_cli.robot.model import Robot
from dworld_cli.twin.rollout import STEPS_PER_TICK, Rollout, rollout
from dworld_cli.twin.world import World


@dataclass(frozen=True, eq=False)
class ChunkStart:
    """Where a chunk begins: a twin that senses contact, and the robot in it."""

    world: World
    settings: Settings
    qpos: Array
    targets: Array
    """What the servos hold."""
    unexplained: Array
    """(N, 3) measured points that the twin does not explain."""

    @classmethod
    def of(
        cls,
        twin: Twin,
        robot: Robot,
        settings: Settings,
        joints: Array,
        targets: Array,
        cloud: MeasuredPoints,
    ) -> "ChunkStart":
        world = World(twin, robot, sensing=True)
        return cls(
            world,
            settings,
            world.qpos(joints=joints),
            targets,
            cloud.points[occupancy.unexplained(world, cloud)],
        )

    @property
    def robot(self) -> Robot:
        assert self.world.robot
        return self.world.robot


@dataclass(frozen=True, eq=False)
class GateTrial:
    """A verdict, with the stream and rollout behind it unless the chunk was refused before either."""

    start: ChunkStart
    chunk: Chunk
    verdict: Verdict
    stream: Stream | None = None
    rollout: Rollout | None = None

    @property
    def end(self) -> ChunkStart:
        """Where the next chunk would begin if the twin is right."""
        assert self.stream and self.rollout
        start = self.start
        return ChunkStart(
            start.world, start.settings, self.rollout.qpos[-1], self.stream.targets[-1], start.unexplained
        )


def gate(start: ChunkStart, chunk: Chunk, goal: Sequence[Predicate] = ()) -> GateTrial:
    robot, settings = start.robot, start.settings
    if refusals := list(hazards.step_limits(robot, start.targets, chunk.actions, settings)):
        return GateTrial(start, chunk, refused(*refusals))
    try:
        stream = joint_stream(robot, start.targets, chunk.actions)
    except Unreachable as error:
        margin = -error.solution.miss_m
        refusal = Refusal(
            check="reach", message=str(error), action=error.action, bodies=[error.arm], margin=margin
        )
        return GateTrial(start, chunk, refused(refusal))
    return gate_stream(start, chunk, stream, goal)


def gate_stream(start: ChunkStart, chunk: Chunk, stream: Stream, goal: Sequence[Predicate] = ()) -> GateTrial:
    """For joint targets that are made already. `chunk` gives the declarations."""
    robot, settings = start.robot, start.settings
    run = rollout(start.world, start.qpos, stream.targets)
    if run.diverged:
        return GateTrial(start, chunk, refused(Refusal(check="diverged", message="the simulation diverges")))

    assert run.contacts
    shifts = run.displacements(stream.ends)
    moved = [name for name, shift in shifts.items() if shift.max() > settings.moved_m]
    due = [predicate for predicate in goal if chunk.next == "done" or predicate.when == "always"]
    outcomes = predicates.outcomes(start.world, run.qpos[stream.ends], [*chunk.expect, *due], settings)
    keep_outs = hazards.keep_out_points(robot.profile.keep_outs)
    refusals = [
        *hazards.workspace(robot, stream, run),
        *hazards.contact_caps(robot, stream, run, settings),
        *payload_impact.impacts(moved, stream, run, settings.contact_speed),
        *hazards.sweep("keep_out", "a keep-out", keep_outs, moved, stream, run, settings),
        *hazards.sweep(
            "unexplained_depth",
            "something that the cameras saw and the twin lacks",
            start.unexplained,
            moved,
            stream,
            run,
            settings,
        ),
        *_undeclared(chunk, stream, run, shifts, settings),
        *(
            Refusal(
                check="expectation" if i < len(chunk.expect) else "goal",
                message=f"{predicates.describe(outcome.predicate)} fails by {-outcome.margin:.4f}",
                action=len(stream.ends) - 1,
                bodies=predicates.names(outcome.predicate),
                margin=outcome.margin,
            )
            for i, outcome in enumerate(outcomes)
            if outcome.margin <= 0
        ),
    ]
    verdict = Verdict(
        passed=not refusals,
        refusals=refusals,
        expectations=outcomes,
        moved=moved,
        touched=[run.contacts.bodies[i] for i in np.flatnonzero(run.contacts.touching.any(0))],
        motion_s=round(stream.seconds, 2),
    )
    return GateTrial(start, chunk, verdict, stream, run)


def refused(*refusals: Refusal) -> Verdict:
    return Verdict(passed=False, refusals=list(refusals))


def _undeclared(
    chunk: Chunk, stream: Stream, run: Rollout, shifts: dict[str, Array], settings: Settings
) -> Iterator[Refusal]:
    """Naming a body names its parts too."""
    world, contacts = run.world, run.contacts
    assert contacts

    def family(*names: str) -> set[str]:
        return {part for name in names for part in ([name] if name in world.cloths else world.family(name))}

    movable = family(*chunk.moves, *chunk.may_touch)
    for name, shift in shifts.items():
        if name not in movable and shift.max() > settings.moved_m:
            yield Refusal(
                check="undeclared_move",
                message=f"{name} moves {shift.max() * 1e3:.0f} mm, and the chunk does not declare it",
                action=int(np.argmax(shift > settings.moved_m)),
                bodies=[name],
                margin=settings.moved_m - shift.max(),
            )
    for name in chunk.moves:
        farthest = max((shifts[part].max() for part in family(name) if part in shifts), default=0.0)
        if farthest <= settings.moved_m:
            message = f"the chunk declares that it moves {name}, which stays where it is"
            yield Refusal(
                check="expectation", message=message, bodies=[name], margin=farthest - settings.moved_m
            )
    for name, touching in zip(contacts.bodies, contacts.touching.T, strict=True):
        if touching.any() and name not in movable | family(*chunk.touches):
            tick = int(touching.argmax()) // STEPS_PER_TICK + 1
            yield Refusal(
                check="undeclared_touch",
                message=f"the robot touches {name}, and the chunk does not declare it",
                action=stream.action_at(tick),
                bodies=[name],
                margin=float(contacts.distance[:, contacts.bodies.index(name)].min()),
            )
