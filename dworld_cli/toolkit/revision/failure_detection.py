"""Outcomes that a fit gets wrong: fingers that closed on nothing, and a press that met no stop or an early one."""

from dworld_cli.checks import acceptance, revision
from dworld_cli.checks.situation import Executed, Situation
from dworld_cli.formats.records.decision import Change
from dworld_cli.formats.records.predicates import Held, Joint, Position
from dworld_cli.formats.records.twin import Twin
from dworld_cli.toolkit.revision import state_correction
from dworld_cli.toolkit.revision.state_correction import LEAST_JOINT_SHIFT
from dworld_cli.twin.world import World

LEAST_TRAVEL_M = 0.005
"""A lever that has moved less than this is stuck, or was missed."""
FARTHER_M = (0.01, 0.003, 0.0005)
"""Past where the press got to. If it had met the stop there, Eq. 2 admits only a small step."""


def empty_handed(situation: Situation) -> tuple[list[Change], list[str]] | None:
    """After a grasp that caught nothing: corrections that take the body out of the twin's gripper, and the
    bodies that the cameras do not find. A fit would make the body thin enough for the closed fingers."""
    twin = situation.current
    if not situation.chunks or situation.gripping.any():
        return None
    last = situation.chunks[-1]
    wanted = {each.body for each in last.chunk.expect if isinstance(each, Held) and each.when == "end"}
    if not (bodies := wanted & last.twin.state.bodies.keys()):
        return None
    changes, _ = state_correction.correct_state(situation, twin, bodies)
    lost = sorted(bodies - {change.field.removeprefix(revision.BODY) for change in changes})
    reason, evidence = "it was not picked up; this is where it was last seen", "the fingers closed on nothing"
    return changes + [
        Change(
            field=revision.BODY + name, value=last.twin.state.bodies[name], reason=reason, evidence=evidence
        )
        for name in lost
    ], lost


def _travels(twin: Twin, press: Executed) -> list[tuple[str, str, float]]:
    """For each joint that a chunk pressed: its name, the parameter that is its travel, and their ratio."""
    inferred = {part.name for mechanism in twin.mechanisms.values() for part in mechanism.parts}
    stops = {
        f"joint.{each.joint}.range[1]": each.joint
        for each in press.chunk.expect
        if isinstance(each, Joint) and each.joint not in inferred
    }
    return [
        (stops[binding.field], name, binding.scale)
        for name, parameter in twin.parameters.items()
        for binding in parameter.bindings
        if binding.field in stops
    ]


def _short_of_the_stop(press: Executed) -> float | None:
    """How far the tool stayed from the deepest place that the twin's stop allows [m]; below 0 if it passed it."""
    outcomes = press.report.expectations if press.report else ()
    return min((o.margin for o in outcomes if isinstance(o.predicate, Position)), default=None)


def unstopped(situation: Situation) -> list[Change]:
    """After a press that went past the twin's stop: a travel well beyond where it got to.

    Every such travel explains the record. A fit takes the least, and the next press would gain millimetres.
    """
    if not situation.chunks or (short := _short_of_the_stop(situation.chunks[-1])) is None or short > 0:
        return []
    twin = situation.current
    for farther in FARTHER_M:
        changes = [
            Change(
                field=name,
                value=round(twin.parameters[name].value + (farther - short) / scale, 4),
                reason="the travel is longer, by how much only another press can tell",
                evidence=f"the tool went {-short * 1e3:.1f} mm farther than the stop would have let it",
            )
            for _, name, scale in _travels(twin, situation.chunks[-1])
        ]
        if changes and acceptance.select(situation, changes)[0] != twin:
            return changes
    return []


def stopped_short(situation: Situation) -> list[Change]:
    """After a press that the lever ended by force, or that took it no farther than the last: it is at its stop.

    That holds whatever travel was thought possible, provided that the cameras show the lever to have moved at all.
    """
    twin, presses = situation.current, [each for each in situation.history if _travels(each.twin, each)]
    if not presses or not _travels(twin, last := situation.history[-1]):
        return []
    felt = last.motion.contact is not None and last.motion.contact.body in last.chunk.touches
    world, changes = World(twin), []
    for joint, name, scale in _travels(twin, last):
        owner, (rest, stop) = world.top_level(world.moved_by(joint)), world.model.joint(joint).range
        corrected = {c.field: c.value for c in state_correction.correct_state(situation, twin, [owner])[0]}
        seen = corrected.get(revision.JOINT + joint, twin.state.joints.get(joint))
        if not isinstance(seen, float) or not rest + LEAST_TRAVEL_M < seen < stop - LEAST_JOINT_SHIFT:
            continue
        if felt or (
            len(presses) > 1 and abs(seen - last.twin.state.joints.get(joint, rest)) < LEAST_JOINT_SHIFT
        ):
            value = round(twin.parameters[name].value + (seen - stop) / scale, 4)
            evidence = f"pressing takes {joint} no farther than {seen * 1e3:.1f} mm"
            changes.append(Change(field=name, value=value, reason="it is at its stop", evidence=evidence))
    return changes
