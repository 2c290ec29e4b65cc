"""What no parameter explains: the fingers closed on nothing, because the body was no longer there."""

from dworld_cli.checks import revision
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.decision import Change
from dworld_cli.formats.predicates import Held
from dworld_cli.toolkit import explain


def empty_handed(situation: Situation) -> tuple[list[Change], list[str]] | None:
    """After a grasp that caught nothing: corrections that take the body out of the twin's gripper, and the
    bodies that the cameras do not find. A fit would make the body thin enough for the closed fingers."""
    robot, twin = situation.machine, situation.current
    squeezes = robot.closures(situation.targets) - robot.closures(situation.joints)
    if not situation.chunks or squeezes.max() > situation.settings.held_closure:
        return None
    last = situation.chunks[-1]
    wanted = {each.body for each in last.chunk.expect if isinstance(each, Held) and each.when == "end"}
    if not (bodies := wanted & last.twin.state.bodies.keys()):
        return None
    changes, _ = explain.correct_state(situation, twin, bodies)
    lost = sorted(bodies - {change.field.removeprefix(revision.BODY) for change in changes})
    reason, evidence = "it was not picked up; this is where it was last seen", "the fingers closed on nothing"
    return changes + [
        Change(
            field=revision.BODY + name, value=last.twin.state.bodies[name], reason=reason, evidence=evidence
        )
        for name in lost
    ], lost
