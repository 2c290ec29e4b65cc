"""The gate G of Sec. 3. It refuses or passes a chunk as it is, and never clamps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dworld_cli.checks import predicates
from dworld_cli.checks.gate import falls, hazards, occupancy, payload_impact, self_clearance, sweeping
from dworld_cli.checks.gate.occupancy import MeasuredPoints
from dworld_cli.checks.space import pacing
from dworld_cli.checks.space.known_space import KnownSpace
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.decision import Chunk
from dworld_cli.formats.records.predicates import Predicate
from dworld_cli.formats.records.reports import Refusal, Verdict
from dworld_cli.formats.records.twin import Twin
from dworld_cli.formats.settings import Settings
from dworld_cli.robot.control.controller import Stream, Unreachable, blended, joint_stream
from dworld_cli.robot.model import Robot
from dworld_cli.twin import rigid
from dworld_cli.twin.rollout import STEPS_PER_TICK, Rollout, rollout
from dworld_cli.twin.world import World

_DIVERGED = Refusal(check="diverged", message="the simulation diverges")


@dataclass(frozen=True, eq=False)
class UnderWay:
    """A moment in a chunk that runs."""

    qpos: Array
    qvel: Array
    targets: Array
    """(T + 1, joints) from then until it is at rest."""


@dataclass(frozen=True, eq=False)
class ChunkStart:
    """Where a chunk begins: a twin that senses contact, and the robot in it."""

    world: World
    settings: Settings
    qpos: Array
    targets: Array
    """What the servos hold."""
    unexplained: Array
    """(N, 3) measured points that the twin does not explain, and places where the robot has run into something."""
    task: str = ""
    """In the user's words, which alone can ask for a body to fall."""
    space: KnownSpace | None = None
    """What is known of the space around the robot. With none, no motion is slowed."""
    under_way: UnderWay | None = None
    """For a spliced chunk, whose stream and rollout begin with what is left of the one before."""

    @classmethod
    def of(
        cls,
        twin: Twin,
        robot: Robot,
        settings: Settings,
        joints: Array,
        targets: Array,
        cloud: MeasuredPoints,
        task: str = "",
    ) -> "ChunkStart":
        world = World(twin, robot, sensing=True)
        return cls(
            world,
            settings,
            world.qpos(joints=joints),
            targets,
            cloud.points[occupancy.unexplained(world, cloud)],
            task,
        )

    @property
    def robot(self) -> Robot:
        assert self.world.robot
        return self.world.robot

    def within(self, space: KnownSpace) -> "ChunkStart":
        # What the twin has gained since it was sighted is no obstacle of its own.
        sighted = MeasuredPoints(space.sighted, np.full(len(space.sighted), self.settings.carried_off_m))
        lacking = space.sighted[occupancy.unexplained(self.world, sighted)] if len(sighted) else space.sighted
        return replace(self, space=space, unexplained=np.r_[self.unexplained, space.felt, lacking])

    def stream(self, chunk: Chunk) -> Stream:
        """The one joint stream of a chunk that starts here."""
        pace = partial(pacing.paced, self.space, self.world, self.qpos, self.settings) if self.space else None
        stream = joint_stream(self.robot, self.targets, chunk.actions, pace)
        return blended(self.robot, self.under_way.targets, stream) if self.under_way else stream

    def rollout(self, world: World, stream: Stream) -> Rollout:
        if moving := self.under_way:
            return rollout(world, moving.qpos, stream.targets, moving.qvel)
        return rollout(world, self.qpos, stream.targets)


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
        return replace(
            self.start, qpos=self.rollout.qpos[-1], targets=self.stream.targets[-1], under_way=None
        )


def gate(start: ChunkStart, chunk: Chunk, goal: Sequence[Predicate] = ()) -> GateTrial:
    robot, settings = start.robot, start.settings
    if refusals := list(hazards.step_limits(robot, start.targets, chunk.actions, settings)):
        return GateTrial(start, chunk, refused(*refusals))
    try:
        stream = start.stream(chunk)
    except Unreachable as error:
        margin = -error.solution.miss_m
        refusal = Refusal(
            check="reach", message=str(error), action=error.action, bodies=[error.arm], margin=margin
        )
        return GateTrial(start, chunk, refused(refusal))
    return gate_stream(start, chunk, stream, goal)


def gate_stream(start: ChunkStart, chunk: Chunk, stream: Stream, goal: Sequence[Predicate] = ()) -> GateTrial:
    """For joint targets that are made already. `chunk` gives the declarations.

    An agent wrote the twin and its revisions, so a chunk that passes has to be safe without trusting them too.
    """
    trial = _in_twin(start, chunk, stream, goal)
    if trial.verdict.passed and (refusals := _if_rigid(trial) or _if_unrevised(trial, goal)):
        return replace(trial, verdict=trial.verdict.replace(passed=False, refusals=refusals))
    return trial


def _if_rigid(trial: GateTrial) -> list[Refusal]:
    """The caps, where the twin's softness, masses or friction may have kept the robot under them."""
    start, stream, run = trial.start, trial.stream, trial.rollout
    assert stream and run and run.contacts
    world, settings, soft = start.world, start.settings, run.contacts
    if settings.arm_stiffness is None:
        return []
    bound = soft.force.max(1) + settings.arm_stiffness * soft.overlap
    if bound.max() <= settings.planned_force and not rigid.implausible(world.model, world.geoms):
        return []
    if (hard := start.rollout(world.stiffened, stream)).diverged:
        return _supposing("with the bodies rigid", [_DIVERGED])
    assert hard.contacts
    # A body that starts sunk into the fingers rattles between them, and that is no impact.
    hard = replace(
        hard, contacts=replace(hard.contacts, speed=np.where(soft.touching, 0, hard.contacts.speed))
    )
    return _supposing("with the bodies rigid", _caps(start, trial.verdict.moved, stream, hard.settled()))


def _if_unrevised(trial: GateTrial, goal: Sequence[Predicate]) -> list[Refusal]:
    """Every check but of what the chunk is to achieve, without the revisions that lack evidence."""
    world = trial.start.world
    if not world.twin.unrevised:
        return []
    assert trial.stream
    chunk = trial.chunk.replace(next="continue")
    earlier = _in_twin(replace(trial.start, world=world.unrevised), chunk, trial.stream, goal)
    refusals = [refusal for refusal in earlier.verdict.refusals if refusal.check != "expectation"]
    # A cloth starts in the folds that it took with the revised values, and settles by itself with the others.
    refusals = [
        r for r in refusals if not (r.check == "undeclared_move" and set(r.bodies) <= world.cloths.keys())
    ]
    refusals = refusals or (_if_rigid(earlier) if earlier.rollout else [])
    return _supposing(
        f"no measurement supports the revised {', '.join(world.twin.unrevised)}; as before", refusals
    )


def _supposing(condition: str, refusals: Sequence[Refusal]) -> list[Refusal]:
    return [refusal.replace(message=f"{condition}, {refusal.message}") for refusal in refusals]


def _caps(start: ChunkStart, moved: Sequence[str], stream: Stream, run: Rollout) -> list[Refusal]:
    """None for a stream that only holds the targets: the robot would do just that if it were refused."""
    if np.allclose(stream.targets, start.targets, rtol=0, atol=1e-9):
        return []
    return [
        *hazards.contact_caps(start.robot, stream, run, start.settings),
        *payload_impact.impacts(moved, stream, run, start.settings.contact_speed),
    ]


def _in_twin(start: ChunkStart, chunk: Chunk, stream: Stream, goal: Sequence[Predicate]) -> GateTrial:
    robot, settings = start.robot, start.settings
    run = start.rollout(start.world, stream)
    settled = run if run.diverged or settings.fall_m is None else run.settled()
    if settled.diverged:
        return GateTrial(start, chunk, refused(_DIVERGED))

    assert run.contacts
    shifts = run.displacements(stream.ends)
    moved = [name for name, shift in shifts.items() if shift.max() > settings.moved_m]
    due = [predicate for predicate in goal if chunk.next == "done" or predicate.when == "always"]
    outcomes = predicates.outcomes(start.world, run.qpos[stream.ends], [*chunk.expect, *due], settings)
    refusals = [
        *hazards.workspace(robot, stream, run),
        *_caps(start, moved, stream, settled),
        *self_clearance.near_misses(robot, stream, run, settings.self_clearance_m),
        *falls.losses(chunk, goal, start.task, stream, settled, settings),
        *sweeping.keep_outs(robot.profile.keep_outs, moved, stream, run, settings.clearance_m),
        *sweeping.unexplained_depth(start.unexplained, chunk, moved, stream, run, settings.clearance_m),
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
    if not (chunk.actions or start.under_way) and chunk.next == "reconstruct":
        # Refusing to hold still prevents nothing, and would keep a twin that is wrong.
        refusals = [refusal for refusal in refusals if refusal.check in ("expectation", "goal")]
    verdict = Verdict(
        passed=not refusals,
        refusals=refusals,
        expectations=outcomes,
        moved=moved,
        touched=[run.contacts.bodies[i] for i in np.flatnonzero(run.contacts.touching.any(0))],
        motion_s=round(stream.seconds, 2),
        slowed_s=round(stream.slowed_s, 2),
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
