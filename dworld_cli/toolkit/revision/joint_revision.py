"""Revisions that give a twin's joints the axes, stops and values that moving them has shown."""

from collections.abc import Iterator

import numpy as np

from dworld_cli.checks import acceptance, revision
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.records.decision import Change
from dworld_cli.formats.records.mechanism import JointHypothesis, JointKind, Mechanism, MovingPart, PartRole
from dworld_cli.toolkit.mechanisms import inference
from dworld_cli.toolkit.perception.mechanisms import articulation
from dworld_cli.toolkit.revision.remeasurement import Structural
from dworld_cli.twin.world import World

SAME_M = 0.003
"""Of the handle."""
ROUGHLY_M = 0.009
"""A hand that follows a path this far off still holds on."""


def revisions(situation: Situation) -> list[Change]:
    """For the parts that the last chunk dealt with, or all after an objection.

    Raises Structural if a part moves in another way than its joint can, or if replay does not admit what it needs.
    """
    twin, last = situation.current, situation.chunks[-1].chunk if situation.chunks else None
    changes: list[Change] = []
    for _, mechanism, part in inference.parts_of(twin):
        if last and (situation.objection or part.name in last.declared):
            changes += _admitted(situation, mechanism, part)
    return changes


def _admitted(situation: Situation, mechanism: Mechanism, part: MovingPart) -> list[Change]:
    belief, twin = inference.believed(situation, mechanism, part), situation.current
    new, old = belief.part.joint, inference.as_compiled(World(twin), part)
    reshaped = new.panel and np.abs(np.subtract(new.panel, old.panel or 0)).max() > ROUGHLY_M
    if (new.role, new.kind) != (old.role, old.kind) or reshaped:
        raise Structural(f"{part.name} moves as a {new.role} on a {new.kind} joint")
    if new.kind is JointKind.LOOSE:
        return []
    now, lever = twin.state.joints[part.name], articulation.lever(part, new)
    expected = belief.position if belief.attempts else now
    seen = inference.reading(twin, mechanism, belief.part, situation.still_views, expected)
    value = float(np.clip(seen.value if seen.found else expected, *new.range))
    reason, evidence = "the cameras show how it has moved", f"its surfaces fit best at {value:.3f}"
    state = [
        Change(field=revision.JOINT + part.name, value=round(value, 5), reason=reason, evidence=evidence)
    ]
    state *= abs(value - now) * lever > SAME_M
    stops = [*_stops(part.name, old, new)]
    for axes in ([*_axes(part.name, old, new)] * (_apart(part, old, new) > SAME_M), []):
        if not (changes := [*axes, *stops, *state]):
            return []
        revised, report = acceptance.select(situation, changes)
        # What no measurement favours would have every later chunk gated twice.
        supported = not any(change.field in revised.unrevised for change in axes)
        if supported and all(ruling.accepted for ruling in report.changes):
            return changes
        if _apart(part, old, new) > ROUGHLY_M:
            break
    if stops or _apart(part, old, new) > ROUGHLY_M or abs(value - now) * lever > ROUGHLY_M:
        raise Structural(f"replay does not admit the joint that {part.name} has shown")
    return []


def _apart(part: MovingPart, old: JointHypothesis, new: JointHypothesis) -> float:
    """How far two joints put the handle from each other, over a quarter turn or their travel [m]."""
    end = np.array([min(max(new.range, key=abs), np.pi / 2, key=abs)])
    point = np.r_[articulation.grip_point(part), 1]
    return float(np.linalg.norm((articulation.motions(old, end) - articulation.motions(new, end))[0] @ point))


def _axes(name: str, old: JointHypothesis, new: JointHypothesis) -> Iterator[Change]:
    reason, evidence = "this joint explains best how it moved", "depth before and after the hand moved it"
    for field, ours, theirs in (("axis", old.axis, new.axis), ("pos", old.pivot, new.pivot)):
        for i in np.flatnonzero(np.abs(np.subtract(ours, theirs)) > SAME_M / 2):
            yield Change(
                field=f"joint.{name}.{field}[{i}]", value=theirs[i], reason=reason, evidence=evidence
            )


def _stops(name: str, old: JointHypothesis, new: JointHypothesis) -> Iterator[Change]:
    for i in np.flatnonzero(np.abs(np.subtract(old.range, new.range)) > 1e-3):
        field = f"joint.{name}.range[{i}]" if new.role is PartRole.KNOB or not i else f"{name}.travel"
        evidence = f"the hand takes it no farther than {new.range[i]:.3f}"
        yield Change(field=field, value=new.range[i], reason="it is at its stop", evidence=evidence)
