"""Outcomes that a fit gets wrong: fingers that closed on nothing, and a press that met no stop."""

from dworld_cli.checks import acceptance, revision
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.records.decision import Change
from dworld_cli.formats.records.predicates import Held, Joint, Position
from dworld_cli.toolkit.revision import state_correction
from dworld_cli.twin.world import World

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


def unstopped(situation: Situation) -> list[Change]:
    """After a press that went past the twin's stop: a travel well beyond where it got to.

    Every such travel explains the record. A fit takes the least, and the next press would gain millimetres.
    """
    if not situation.chunks or not (last := situation.chunks[-1]).report:
        return []
    beyond = [
        -o.margin for o in last.report.expectations if isinstance(o.predicate, Position) and o.margin <= 0
    ]
    if not (beyond and any(isinstance(each, Joint) for each in last.chunk.expect)):
        return []
    twin = situation.current
    model = World(twin).model
    stops = {
        f"joint.{model.joint(j).name}.range[1]"
        for b in last.chunk.touches
        for j in model.body(b).jntadr
        if j >= 0
    }
    for farther in FARTHER_M:
        changes = [
            Change(
                field=name,
                value=round(parameter.value + (max(beyond) + farther) / binding.scale, 4),
                reason="the travel is longer, by how much only another press can tell",
                evidence=f"the tool went {max(beyond) * 1e3:.1f} mm farther than the stop would have let it",
            )
            for name, parameter in twin.parameters.items()
            for binding in parameter.bindings
            if binding.field in stops
        ]
        if changes and acceptance.select(situation, changes)[0] != twin:
            return changes
    return []
