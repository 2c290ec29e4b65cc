"""Grounding a task's words in a twin: which bodies, which skills, and what must hold at the end."""

import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from dworld_cli.checks.predicates import centre, points_of
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.document import Vec3
from dworld_cli.formats.errors import BadInput, Ungrounded, unknown
from dworld_cli.formats.records.predicates import Predicate
from dworld_cli.formats.records.twin import Twin
from dworld_cli.robot import geometry
from dworld_cli.toolkit import skills
from dworld_cli.toolkit.language.task_parser import Clause, Phrase, parse, vocabulary
from dworld_cli.toolkit.skills import Step
from dworld_cli.twin.world import World


@dataclass(frozen=True)
class Grounded:
    steps: list[Step]
    goal: list[Predicate]


def ground(task: str, twin: Twin, situation: Situation | None = None) -> Grounded:
    """Without the episode's `situation`, everything starts where the twin has it."""
    world = World(twin)
    steps = [_step(world, clause, situation) for clause in parse(task)]
    objects = [step.object for step in steps]
    for step in steps:
        step.require_suited(world)
        if objects.count(step.object) > 1 or step.object == step.target:
            raise Ungrounded(
                f"the task asks for two things of {step.object}, and both cannot hold at the end"
            )
    return Grounded(
        steps, [predicate for step in steps for predicate in skills.named(step.skill).goal(world, step)]
    )


def _step(world: World, clause: Clause, situation: Situation | None) -> Step:
    name, target = find(world, clause.object), find(world, clause.target) if clause.target else ""
    origin = _origin(world, name, clause.object, situation)
    arms = _arms(clause.arm, origin, situation) if clause.arm else ()
    target, cavity = _compartment(world, clause.where, situation) if clause.where else (target, "")
    return Step(clause.skill, name, target, origin, arms, cavity)


def _compartment(world: World, where: tuple[str, ...], situation: Situation | None) -> tuple[str, str]:
    """A thing with several cavities, and the one that lies farthest that way as the first arm faces it."""
    owners = world.twin.cavity_owners
    places = {
        site: world.posed().site(site).xpos[:2]
        for site in owners
        if len(world.twin.things[owners[site]].cavities) > 1
    }
    if not places:
        raise Ungrounded("nothing in the twin has compartments")
    ahead = np.array([1.0, 0.0])
    if situation and (robot := situation.robot):
        base = robot.posed(robot.home).xpos[robot.rig.shoulders[robot.arms[0]]]
        ahead = (np.add(robot.profile.workspace.low, robot.profile.workspace.high) / 2 - base)[:2]
    left = ahead[::-1] * (-1, 1)
    way = sum({"far": ahead, "near": -ahead, "left": left, "right": -left}[word] for word in where)
    scores = {site: float(place @ way / np.linalg.norm(way)) for site, place in places.items()}
    best, second = sorted(scores, key=lambda site: -scores[site])[:2]
    if scores[best] - scores[second] < 0.35 * np.linalg.norm(places[best] - places[second]):
        raise Ungrounded(f"the {' '.join(where)} compartment could be {best} or {second}")
    return owners[best], best


def _origin(world: World, name: str, phrase: Phrase, situation: Situation | None) -> Vec3:
    """From the record, so that it outlives a reconstruction, even one that renames the thing."""
    for executed in situation.history if situation else ():
        if moved := [*executed.chunk.moves, *executed.chunk.may_touch]:
            earlier = World(executed.twin)
            with suppress(Ungrounded):
                if (then := name if name in earlier.seen_as else find(earlier, phrase)) in moved:
                    world, name = earlier, then
                    break
    return geometry.vec3(centre(world, world.posed(), name))


def _arms(word: str, origin: Vec3, situation: Situation | None) -> tuple[str, ...]:
    """The "other" arm is the one that stands farthest from where the object was."""
    if situation is None or situation.robot is None:
        if word == "other":
            raise Ungrounded("name the arm that is meant")
        return (word,)
    robot = situation.robot
    if word == "other":
        bases = robot.posed(robot.home).xpos
        word = max(robot.arms, key=lambda arm: np.linalg.norm(bases[robot.rig.shoulders[arm]] - origin))
    if word not in robot.arms:
        raise unknown("arm", word, robot.arms)
    return (word, *(arm for arm in robot.arms if arm != word))


def cloths_named(task: str) -> list[list[str]]:
    """For each cloth that a task handles, the colours that it may have; none if the task does not say."""
    known = vocabulary()
    nouns = {noun for noun, categories in known["nouns"].items() if "cloth" in categories}
    try:
        phrases = [clause.object for clause in parse(task)]
    except BadInput:
        # A model may plan a task that the built-in Plan cannot read.
        return [[]] if nouns & {word.removesuffix("s") for word in re.findall("[a-z]+", task.lower())} else []
    colours = dict.fromkeys(phrase.colour for phrase in phrases if nouns.intersection(phrase.nouns))
    return [known["colours"].get(colour, []) for colour in colours]


def find(world: World, phrase: Phrase) -> str:
    """The thing that a phrase names. For a lever or a slot, that is the thing that has it."""
    things, known = world.twin.things, vocabulary()
    names = list(dict.fromkeys([*things, *world.seen_as]))
    for noun in phrase.nouns:
        if noun in known["controls"] or noun in known["cavities"]:
            feature = "controls" if noun in known["controls"] else "cavities"
            names = [name for name in names if name in things and getattr(things[name], feature)]
        elif noun not in known["counters"] or len(phrase.nouns) == 1:
            names = _with_noun(world, names, noun, phrase.colour)
    if phrase.colour:
        names = _with_colour(world, names, phrase.colour)
    if names and phrase.size:
        data = world.posed()
        names = [
            max(names, key=lambda name: phrase.size * np.ptp(points_of(world, data, name), axis=0).sum())
        ]
    if not names:
        seen = ", ".join(f"{name} ({thing.colour} {thing.category})" for name, thing in things.items())
        raise Ungrounded(f"nothing in the twin fits {phrase.text!r}; it has: {seen or 'nothing'}")
    if len(names) > 1 and phrase.definite:
        raise Ungrounded(f"{phrase.text!r} could be any of {', '.join(names)}; name its colour or size")
    return names[0]


def _with_colour(world: World, names: list[str], colour: str) -> list[str]:
    """Those of that very colour, or else of one that it is easily taken for."""
    things = world.twin.things
    for word in vocabulary()["colours"][colour]:
        if found := [
            name
            for name in names
            if (things[name].colour == word if name in things else word in name.split("_"))
        ]:
            return found
    return []


def _with_noun(world: World, names: list[str], noun: str, colour: str) -> list[str]:
    """Those of the likeliest category that has any of the right colour; else those that are called so."""
    things = world.twin.things
    for category in vocabulary()["nouns"].get(noun, [noun]):
        found = [name for name in names if name in things and things[name].category == category]
        if _with_colour(world, found, colour) if colour else found:
            return found
    if noun in ("object", "thing"):
        return [name for name in names if name in world.free]
    return [name for name in names if noun in (name.lower(), *name.lower().split("_"))]
