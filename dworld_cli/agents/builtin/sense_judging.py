"""What the built-in Sense says of a finished task, and its answers to questions. Both go by the views."""

import re

from dworld_cli.agents.builtin import naming, sense_bystanders, sense_cloth, sense_evidence
from dworld_cli.agents.builtin.sense_hands import touched
from dworld_cli.checks import predicates
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.errors import Ungrounded
from dworld_cli.formats.records.decision import Completion
from dworld_cli.formats.records.predicates import Apart, Beside, Inside, On, Predicate
from dworld_cli.formats.records.twin import Twin, Viewpoint
from dworld_cli.toolkit.language.goals import to_confirm
from dworld_cli.toolkit.language.lexicon import LEXICON
from dworld_cli.toolkit.perception.active.viewpoints import looking_at
from dworld_cli.toolkit.perception.scene.merge_twins import loosened
from dworld_cli.toolkit.perception.scene.static_stability import UNSUPPORTED
from dworld_cli.toolkit.perception.tracking import Located
from dworld_cli.twin.world import World

MOST_TRIES = 2
"""Requests to look at one thing."""


def can_look(situation: Situation) -> bool:
    """Whether the robot can move a depth camera."""
    return any(camera.depth and camera.mount.body for camera in situation.machine.profile.cameras.values())


def _subjects(world: World, goal: list[Predicate]) -> list[str]:
    """The free bodies and joints that decide the predicates. What one must only be clear of need not show."""
    named = ([each.body] if isinstance(each, Apart) else predicates.names(each) for each in goal)
    owners = world.twin.cavity_owners
    names = [owners.get(name, name) for own in named for name in own]
    return [name for name in dict.fromkeys(names) if name in world.free or name in world.joints]


def _tries(situation: Situation) -> int:
    """How many checks in a row have asked for another look."""
    tries = 0
    for entry in reversed(situation.entries):
        if entry.stage == "check":
            if situation.record.read(entry.files["completion"], Completion).verdict != "unseen":
                break
            tries += 1
    return tries


def _looks(
    situation: Situation, world: World, located: Located, names: list[str], supports: list[str]
) -> list[Viewpoint]:
    tries = _tries(situation)
    if tries >= MOST_TRIES or not can_look(situation):
        return []
    data, viewpoints = world.posed(world.qpos(located.state)), []
    for name in names:
        body = world.model.body(world.model.joint(name).bodyid[0] if name in world.joints else name)
        sites = [
            data.site(s).xpos
            for t in world.twin.things.values()
            for s in t.controls
            if world.model.site(s).bodyid[0] == body.id
        ]
        target = sites[0] if sites else predicates.centre(world, data, body.name)
        side = target - data.xpos[body.rootid[0]] if name in world.joints else target * (-1) ** tries
        # What carries another body shows only from the side, and what lies in a cavity only from above.
        degrees = 45 if name in supports else (30, 45)[tries] if name in world.joints else (10, 30)[tries]
        viewpoints.append(looking_at(target, side, degrees, f"{name}: {located.findings[name].reason}"))
    return viewpoints


def confirm(situation: Situation) -> Completion:
    twin = situation.current
    try:
        goal = to_confirm(situation)
    except Ungrounded as error:
        return Completion(verdict="objection", reasons=[str(error)])
    if objections := naming.mistaken(situation):
        return Completion(verdict="objection", reasons=objections)
    placed = {each.body for each in goal if isinstance(each, (Inside, On, Beside))}
    if stuck := [name for name in placed if name in twin.things and twin.things[name].note == UNSUPPORTED]:
        twin = loosened(twin, stuck)
    seen = sense_cloth.as_seen(situation, twin, goal, _tries(situation))
    return seen if isinstance(seen, Completion) else judge(situation, seen, goal)


def judge(situation: Situation, twin: Twin, goal: list[Predicate]) -> Completion:
    """Evaluate the predicates where the views show the bodies and joints, not where the twin has them."""
    world = World(twin, situation.robot)
    names = _subjects(world, goal)
    located = sense_evidence.located(situation, twin, situation.still_views, names)
    data = world.posed(world.qpos(located.state, situation.joints if situation.robot else None))
    findings = {name: located.findings[name] for name in names}
    holding = []
    for name in (name for name in names if name in world.free and findings[name].verdict == "hidden"):
        findings[name] = sense_evidence.in_fingers(situation, twin, name) or findings[name]
    for wanted in (each for each in goal if isinstance(each, Inside) and each.body in findings):
        if findings[wanted.body].verdict == "hidden" and (
            earlier := sense_evidence.shut_in(situation, wanted)
        ):
            holding.append(earlier)
            goal = [each for each in goal if each != wanted]
    findings = {name: findings[name] for name in _subjects(world, goal)}
    objections = [
        f"{name} is not where it should be: {f.reason}"
        for name, f in findings.items()
        if f.verdict == "missing"
    ]
    objections += sense_evidence.toppled(situation, twin.replace(state=located.state), goal)
    gripped = touched(situation, twin.replace(state=located.state)) if situation.robot else []
    for predicate in goal:
        if all(findings[name].found for name in _subjects(world, [predicate])):
            margin, text = (
                predicates.margin(world, data, predicate, situation.settings),
                predicates.describe(predicate),
            )
            if margin < 0:
                objections.append(f"{text} fails by {-margin:.4f} in the state that the views show")
            elif isinstance(predicate, On | Inside | Beside) and predicate.body in gripped:
                objections.append(f"the robot has not let go of {predicate.body}")
            else:
                holding.append(f"{text} holds by {margin:.4f} in the state that the views show")
    seen = [f"{name} is {f.verdict}: {f.reason}" for name, f in findings.items() if f.verdict != "missing"]
    if objections:
        return Completion(verdict="objection", reasons=objections + seen)
    if hidden := [name for name, finding in findings.items() if not finding.found]:
        supports = [predicate.support for predicate in goal if isinstance(predicate, On)]
        viewpoints = _looks(situation, world, located, hidden, supports)
        return Completion(verdict="unseen", reasons=seen, viewpoints=viewpoints)
    if situation.history:
        tries = _tries(situation)
        done = twin.replace(state=located.state)
        if doubt := sense_bystanders.doubt(situation, done, names, tries):
            return doubt if tries < MOST_TRIES and can_look(situation) else doubt.replace(viewpoints=[])
    return Completion(verdict="confirmed", reasons=holding + seen)


def answer(situation: Situation, question: str) -> str:
    twin = situation.current
    world = World(twin)
    names = [name for name in _mentioned(question, twin) if name in world.bodies]
    if not names:
        return f"The question names nothing that I know. The twin has: {', '.join(twin.things)}."
    joints = {name: [j for j in world.joints if world.moved_by(j) in world.family(name)] for name in names}
    moving = [*(name for name in names if name in world.free), *(j for each in joints.values() for j in each)]
    located = sense_evidence.located(situation, twin, situation.still_views, moving)
    data, lines = world.posed(world.qpos(located.state)), []
    for name in names:
        thing, place = twin.things[name], ", ".join(f"{x:.3f}" for x in predicates.centre(world, data, name))
        lines.append(f"{name}: {thing.colour} {thing.category}, centred at ({place}) m. {thing.note}".strip())
        for part in (name, *joints[name]):
            if finding := located.findings.get(part):
                lines.append(f"  {part} is {finding.verdict}: {finding.reason}.")
        for key, p in twin.parameters.items():
            if key.startswith(f"{name}."):
                span = f"{p.range[0]:.4g} to {p.range[1]:.4g}"
                lines.append(
                    f"  {key} = {p.value:.4g} {p.unit} ({span}; {p.provenance}: {p.evidence or p.reason})"
                )
    return "\n".join(lines)


def _mentioned(question: str, twin: Twin) -> list[str]:
    """The things that it calls by name or has a part of, or else those of a kind that it speaks of."""
    words = set(re.findall(r"[a-z]+\d*", question.lower()))
    nouns = filter(None, (LEXICON.noun(LEXICON.singular(word)) for word in words))
    kinds = {kind for noun in nouns for kind in (*noun.are, *noun.may_be)}
    called = [
        name
        for name, thing in twin.things.items()
        if set(name.split("_")) <= words
        or (thing.controls and words.intersection(LEXICON.controls))
        or (thing.cavities and words.intersection(LEXICON.cavities))
    ]
    return called or [name for name, thing in twin.things.items() if thing.category in kinds]
