"""The harness's whole judgment of a decision or a twin, with nothing written. Agents may call it too."""

import mujoco

from dworld_cli.checks import acceptance, predicates, revision
from dworld_cli.checks.gate import occupancy
from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial, gate, refused
from dworld_cli.checks.situation import Situation
from dworld_cli.checks.space.known_space import known_space
from dworld_cli.formats.errors import BadInput, unknown
from dworld_cli.formats.observation import Observation
from dworld_cli.formats.records.decision import Chunk, Decision
from dworld_cli.formats.records.reports import Acceptance, Refusal
from dworld_cli.formats.records.twin import Twin
from dworld_cli.robot.model import Robot
from dworld_cli.twin import fields
from dworld_cli.twin.scene import scene_spec
from dworld_cli.twin.world import World


def validate_twin(twin: Twin, robot: Robot | None) -> World:
    """Raise BadInput, naming the field, unless the twin compiles and everything in it names what exists."""
    world = World(twin, robot)
    world.qpos()
    fields.check_bindings(scene_spec(twin), twin)
    for name in world.bodies.keys() & set(robot.arms if robot else ()):
        raise BadInput(f"field mjcf: the body {name!r} has the name of an arm")
    sites = [mujoco.mj_id2name(world.model, mujoco.mjtObj.mjOBJ_SITE, i) for i in range(world.model.nsite)]
    for name, thing in twin.things.items():
        if name not in world.seen_as:
            raise BadInput(f"field things: {unknown('body', name, world.seen_as)}")
        for site in {*thing.cavities, *thing.controls} - set(sites):
            raise BadInput(f"field things.{name}: {unknown('site', site, filter(None, sites))}")
    return world


def validate_decision(situation: Situation, decision: Decision) -> None:
    """Raise BadInput, with the valid names, if the decision names something that does not exist."""
    robot, settings = situation.machine, situation.settings
    world = World(situation.current, robot)
    data = world.posed()
    field = ""
    try:
        for i, change in enumerate(decision.revisions):
            field = f"revisions.{i}"
            revision.current_value(world, change)
        for i, predicate in enumerate(decision.goal):
            field = f"goal.{i}"
            predicates.margin(world, data, predicate, settings)
        for i, chunk in enumerate(decision.trajectory):
            field = f"later.{i - 1}" if i else "chunk"
            for name in set(chunk.declared) - world.seen_as.keys():
                raise unknown("body", name, world.seen_as)
            for name in {arm for action in chunk.actions for arm in action.arms} - set(robot.arms):
                raise unknown("arm", name, robot.arms)
            postures = (target.posture for action in chunk.actions for target in action.arms.values())
            for name in set().union(*postures, *(action.joints for action in chunk.actions)) - set(
                robot.joints
            ):
                raise unknown("joint", name, robot.joints)
            for name in {camera for action in chunk.actions for camera in action.capture} - set(
                robot.profile.cameras
            ):
                raise unknown("camera", name, robot.profile.cameras)
            for predicate in chunk.expect:
                predicates.margin(world, data, predicate, settings)
    except BadInput as error:
        raise BadInput(f"field {field}: {error}") from error


def start_of(situation: Situation, twin: Twin, fresh: Observation | None = None) -> ChunkStart:
    """The robot as last observed, or as `fresh` shows it, in `twin`."""
    robot, cloud = situation.machine, occupancy.standing(situation)
    reading = (fresh or situation.observation).reading
    cloud = occupancy.with_observation(cloud, fresh, situation) if fresh else cloud
    joints, targets = robot.vector(reading.joints), robot.vector(reading.targets)
    start = ChunkStart.of(twin, robot, situation.settings, joints, targets, cloud, situation.task)
    return start.within(known_space(situation))


def gate_decision(
    situation: Situation, twin: Twin, decision: Decision, fresh: Observation | None = None
) -> GateTrial:
    start = start_of(situation, twin, fresh)
    if decision.chunk is None:
        refusal = Refusal(check="no_chunk", message=decision.notes or "Plan found no chunk")
        return GateTrial(start, Chunk(), refused(refusal))
    return gate(start, decision.chunk, decision.goal)


def review(
    situation: Situation, decision: Decision, fresh: Observation | None = None
) -> tuple[Acceptance | None, GateTrial]:
    """Select the revisions, then gate the chunk in the result, which is `trial.start.world.twin`."""
    twin, report = (
        acceptance.select(situation, decision.revisions) if decision.revisions else (situation.current, None)
    )
    return report, gate_decision(situation, twin, decision, fresh)
