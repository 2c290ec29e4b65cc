"""Evidence for the completion check beyond a free body in plain sight: joints, and what has been shut in."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import takewhile

from dworld_cli.checks import predicates
from dworld_cli.checks.situation import Executed, Situation
from dworld_cli.formats.observation import View
from dworld_cli.formats.records.predicates import Held, Inside, Joint, On, Predicate
from dworld_cli.formats.records.twin import Twin
from dworld_cli.toolkit.language import correspondence
from dworld_cli.toolkit.mechanisms import inference, parts
from dworld_cli.toolkit.perception.body_search import BodyFinding
from dworld_cli.toolkit.perception.tracking import Located, locate
from dworld_cli.toolkit.skills.place import TOPPLED_RAD
from dworld_cli.twin.world import World


def located(situation: Situation, twin: Twin, views: Sequence[View], names: Collection[str]) -> Located:
    """As `tracking.locate`, with the parts of Sense's mechanisms found by their shapes. A knob's value is from
    where it stood in the first views; of several that look alike, it is the nearest to where the hand took it."""
    own = {
        p.name: (m, p)
        for _, m, p in inference.parts_of(twin)
        if p.name in names and p.name in twin.state.joints
    }
    found, world = locate(twin, views, [name for name in names if name not in own]), World(twin)
    findings, joints = dict(found.findings), dict(found.state.joints)
    for name, (mechanism, part) in own.items():
        revised = part.replace(hypotheses=[inference.as_compiled(world, part)], chosen=0)
        seen = inference.reading(twin, mechanism, revised, views, joints[name])
        if inference.believed(situation, mechanism, part).lost_count:
            findings[name] = BodyFinding(
                "hidden", 0, "it has slipped in the fingers, and its spokes look alike"
            )
        elif seen.found:
            reason = f"its surfaces fit best at {seen.value:.3f}"
            findings[name], joints[name] = (
                BodyFinding("seen", abs(seen.value - joints[name]), reason),
                seen.value,
            )
        else:
            reason = "too little of it shows" if seen.distinct else "it looks the same however it stands"
            findings[name] = BodyFinding("hidden", 0, reason)
    return replace(found, state=found.state.replace(joints=joints), findings=findings)


def shut_in(situation: Situation, wanted: Inside) -> str | None:
    """What shows that a body is in a cavity that no camera sees into now: views from before it was shut, after
    which the robot has only looked, and moved the parts that shut it."""
    if not (shutters := parts.shutters(World(situation.current), wanted.container)):
        return None
    intents = [i for i, entry in enumerate(situation.entries) if entry.stage == "intent"]
    # Nobody knows what a chunk did that was cut off, or what the operator did.
    unknown = [i for i in situation.progress.disturbed if situation.entries[i].stage != "observe"]
    intents = [i for i in intents if i > max(unknown, default=-1)]
    shut = False
    for index, executed in zip(reversed(intents), reversed(situation.history), strict=False):
        if not _harmless(executed, shutters, wanted.body):
            return None
        world = World(executed.twin)
        shut |= not executed.chunk.only_looks
        if not shut or wanted.body not in world.free:
            continue
        joints = [name for name in shutters if name in world.joints]
        seen = located(
            situation, executed.twin, Situation(situation.record, index).still_views, [wanted.body, *joints]
        )
        if (finding := seen.findings[wanted.body]).found:
            data = world.posed(world.qpos(seen.state))
            if predicates.margin(world, data, wanted, situation.settings) <= 0:
                return None
            return f"{wanted.body} was seen inside before {executed.chunk.label!r}: {finding.reason}"
        if finding.verdict == "missing":
            return None
    return None


def in_fingers(situation: Situation, twin: Twin, body: str) -> BodyFinding | None:
    """For a body that the hand hides: something keeps the fingers apart where the twin has it, and the views show
    that it has left the place where it was grasped."""
    if not (robot := situation.robot):
        return None
    world = World(twin, robot)
    data = world.posed(world.qpos(joints=situation.joints))
    arms = [arm for arm, gripping in zip(robot.arms, situation.gripping, strict=True) if gripping]
    if all(predicates.margin(world, data, Held(body=body, arm=arm), situation.settings) <= 0 for arm in arms):
        return None
    carrying = takewhile(
        lambda ran: body in ran.chunk.declared or ran.chunk.only_looks, situation.chunks[::-1]
    )
    if not (grasps := [ran for ran in carrying if body in ran.chunk.moves]):
        return None
    unmoved = twin.state.replace(bodies=twin.state.bodies | {body: grasps[-1].twin.state.bodies[body]})
    if locate(twin.replace(state=unmoved), situation.still_views, [body]).findings[body].verdict != "missing":
        return None
    return BodyFinding("felt", 0, "it keeps the fingers apart, and the place where it lay is empty")


def toppled(situation: Situation, done: Twin, goal: Sequence[Predicate]) -> list[str]:
    """Objections to vessels that stood when the robot took them, and now lie on what they were to be put on."""
    placed, objections = {each.body for each in goal if isinstance(each, On)}, []
    present = correspondence.renamed(situation) if placed else {}
    for executed in situation.history:
        for name in executed.chunk.moves:
            if (now := present.get(name, name)) in placed:
                placed.remove(now)
                if _opens_upwards(executed.twin, name) and not _opens_upwards(done, now):
                    objections.append(f"{now} stood with its mouth up, and no longer does")
    return objections


def _opens_upwards(twin: Twin, body: str) -> bool:
    data, thing = World(twin).posed(), twin.things.get(body)
    return any(
        data.site(cavity).xmat[8] > math.cos(TOPPLED_RAD) for cavity in (thing.cavities if thing else ())
    )


def _harmless(executed: Executed, shutters: Collection[str], body: str) -> bool:
    """Whether a chunk only looked, or only worked one of these parts."""
    chunk = executed.chunk
    worked = any(isinstance(each, Joint) and each.joint in shutters for each in chunk.expect)
    return (
        chunk.only_looks or worked or (body not in chunk.declared and bool({*shutters} & {*chunk.declared}))
    )
