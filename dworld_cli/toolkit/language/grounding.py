"""Grounding a task in a twin: which bodies, which skills in which order, and what must hold at the end."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from dworld_cli.checks.situation import Situation
from dworld_cli.formats.errors import BadInput, Ungrounded
from dworld_cli.formats.records.decision import TaskReading
from dworld_cli.formats.records.predicates import Predicate
from dworld_cli.formats.records.twin import Twin
from dworld_cli.robot.model import Robot
from dworld_cli.toolkit import skills
from dworld_cli.toolkit.language import (
    correspondence,
    interpretation,
    mechanism_words,
    ordering,
    paraphrase,
    scene_graph,
)
from dworld_cli.toolkit.language.interpretation import Interpreted, Interpreter
from dworld_cli.toolkit.language.lexicon import LEXICON
from dworld_cli.toolkit.language.referring import Discourse, Resolver, UnknownWord, listing
from dworld_cli.toolkit.language.scene_graph import Item
from dworld_cli.toolkit.language.spatial import Bearings, Undecidable
from dworld_cli.toolkit.language.syntax import Clause, Phrase
from dworld_cli.toolkit.language.task_parser import parse
from dworld_cli.toolkit.perception.scene.merge_twins import loosened
from dworld_cli.toolkit.skills import Step
from dworld_cli.twin.world import World


@dataclass(frozen=True)
class Grounded:
    steps: list[Step]
    goal: list[Predicate]
    reading: TaskReading
    unverifiable: str = ""
    """Why a step that the robot has carried out is not in the goal. The task cannot be confirmed like that."""


def ground(
    task: str,
    twin: Twin,
    situation: Situation | None = None,
    reading: TaskReading | None = None,
    robot: Robot | None = None,
) -> Grounded:
    """With the episode's `situation`, the task describes the scene as it was before the robot touched it.

    `reading` has what is known beyond the grammar and geometry; by default that is the episode's latest.
    Without a situation, `robot` says which way is left.
    """
    reading = reading or (situation.reading if situation else None) or TaskReading()
    clauses, world = parse(reading.task or task), World(twin)
    robot = situation.robot if situation else robot
    scene, late = named_scene(world, situation, reading)
    resolver = Resolver(scene, Bearings.of_viewer(robot), late, phrases(reading.task or task))
    read, stages = Interpreted(), [0]
    for clause in clauses:
        kept = len(read.steps)
        before, read = read, _only_reading(clause, resolver, world, robot, read)
        if clause.waits and read.steps[:kept] == before.steps:
            stages.append(kept)
    listed = _let_go(replace(read, steps=mechanism_words.on_shutters(read.steps, world)), scene)
    steps = ordering.ordered([listed[i:j] for i, j in zip(stages, [*stages[1:], None], strict=True)])
    text = paraphrase.spelled_out(steps, dict(reversed(read.called)), scene, resolver.bearings)
    lasting, unverifiable = list[Predicate](), ""
    for index, step in enumerate(steps):
        try:
            goal = _goal(world, step)
        except Ungrounded:
            if not (situation and situation.carried_out(index, step.skill)):
                raise
            steps[index], goal = replace(step, untraceable=True), []
            try:
                # Sense fixes a body in place if the twin cannot hold it where it is seen.
                goal = _goal(World(loosened(twin, [step.object])), step)
            except Ungrounded as error:
                unverifiable = str(error)
        lasting += [] if step.passing else goal
    return Grounded(steps, list(dict.fromkeys(lasting)), reading.replace(text=text), unverifiable)


def named_scene(
    world: World, situation: Situation | None, reading: TaskReading
) -> tuple[dict[str, Item], set[str]]:
    scene, late = scene_graph.items(world), set[str]()
    given: Mapping[str, Sequence[str]] = reading.names
    present: dict[str, str] = {}
    if situation:
        present = correspondence.renamed(situation)
        scene, late = correspondence.at_the_outset(situation, scene, present)
        for name, guesses in correspondence.guesses(situation, present).items():
            if name in scene:
                scene[name] = replace(scene[name], guesses=guesses)
        users = situation.record.setup.names
        claimed = {body for bodies in users.values() for body in bodies}
        given = {name: [b for b in bodies if b not in claimed] for name, bodies in given.items()} | users
    # The task, or a model's words for it, may call a body by the name that an earlier twin gave it.
    for old, new in present.items():
        if new in scene and old not in scene:
            scene[new] = replace(scene[new], formerly=(*scene[new].formerly, old))
    for name, bodies in given.items():
        *before, head = name.lower().replace("-", " ").split()
        for body in (body if body in scene else present.get(body, body) for body in bodies):
            if body not in scene:
                raise Ungrounded(f"{name!r} is to be {body}, which the twin lacks; it has: {listing(scene)}")
            scene[body] = replace(
                scene[body], called=(*scene[body].called, (*before, LEXICON.singular(head)))
            )
    return scene, late


def _only_reading(
    clause: Clause, resolver: Resolver, world: World, robot: Robot | None, before: Interpreted
) -> Interpreted:
    """Of the readings that the grammar allows, the one that the scene does.

    A later clause may describe things as they are at first, or as the steps before it leave them.
    """
    scenes = [dict(resolver.scene)]
    for step in before.steps:
        scenes[1:] = [interpretation.after(step, scenes[-1])]
    found: dict[tuple[Step, ...], Interpreted] = {}
    failures: list[Ungrounded] = []
    for scene in scenes:
        for commands in clause.readings:
            try:
                read = before
                for command in commands:
                    read = Interpreter(replace(resolver, scene=scene), world, robot, read).read(command)
                found.setdefault(read.steps, read)
            except Ungrounded as failure:
                failures.append(failure)
    if not found:
        raise max(failures, key=lambda each: (isinstance(each, UnknownWord), isinstance(each, Undecidable)))
    # Nobody asks for what is so already, if the words can mean something else.
    asking = [
        read
        for steps, read in found.items()
        if not all(interpretation.is_done(step, scenes[-1]) for step in steps if step not in before.steps)
    ]
    if len(meant := asking or list(found.values())[:1]) > 1:
        first, second = (
            paraphrase.spelled_out(
                [s for s in read.steps if s not in before.steps], {}, scenes[0], resolver.bearings
            )
            for read in meant[:2]
        )
        raise Undecidable(f"{clause.text!r} could mean {first!r} or {second!r}")
    return meant[0]


def _let_go(read: Interpreted, scene: Mapping[str, Item]) -> list[Step]:
    """What is taken out of or off something is set down, unless it is the one thing that the task ends with.

    What comes out of a drawer, a cabinet or a box with a lid is set down even then.
    """
    steps, shut = read.steps, {cavity for item in scene.values() for cavity in item.thing.shuts}
    only = all(step.skill != "pick" for step in steps[:-1])
    if not steps or (
        only and not any(shut.intersection(scene[n].thing.cavities) for n in scene[steps[-1].object].inside)
    ):
        return list(steps)
    table = next((name for name, item in scene.items() if item.is_table), "")
    return [
        replace(step, skill="set_down", target=table)
        if step.skill == "pick" and step.object in read.taken_out and table not in scene[step.object].on
        else step
        for step in steps
    ]


def _goal(world: World, step: Step) -> list[Predicate]:
    for name in {step.object, step.target, step.other} - {"", *world.seen_as}:
        raise Ungrounded(f"the task means {name}, which the twin no longer has")
    step.require_suited(world)
    if {step.target, step.other} & world.cloths.keys():
        raise Undecidable(f"no skill puts a thing in, on or beside a cloth, as {step.target} is")
    return skills.named(step.skill).goal(world, step)


def phrases(task: str) -> list[Phrase]:
    """Every referring expression in a task, in any of its readings."""
    commands = (command for clause in parse(task) for reading in clause.readings for command in reading)
    return list(dict.fromkeys(phrase for command in commands for phrase in command.phrases()))


def mentioned(task: str, world: World, scene: Mapping[str, Item] | None = None) -> tuple[list[str], bool]:
    """The things of the kinds that a task speaks of, and whether it speaks of a kind that the twin lacks.

    If the grammar cannot read the task, any thing may matter.
    """
    scene = scene or scene_graph.items(world)
    things = [name for name in world.twin.things if name in scene and not scene[name].is_table]
    names, lacking = list[str](), False
    try:
        for phrase in (phrase for phrase in phrases(task) if phrase.nouns or phrase.colours):
            found = Resolver(scene, Bearings()).of_its_kind(phrase, Discourse())
            if phrase.part and LEXICON.anything.issuperset(phrase.nouns):
                found = [item for item in found if item.thing.controls or item.thing.cavities] or found
            names, lacking = names + [item.name for item in found], lacking or not found
    except (BadInput, UnknownWord):
        return things, False
    return [name for name in dict.fromkeys(names) if name in things], lacking


def presupposes_one_thing(task: str) -> bool:
    """Whether it speaks only of "the object", as one does who has put a single thing on the table."""
    with suppress(BadInput):
        said = [each for each in phrases(task) if not each.pronoun and each.nouns != ("table",)]
        plain = [Phrase(nouns=(noun,), words=(noun,)) for noun in LEXICON.anything]
        return bool(said) and all(each in plain for each in said)
    return False


def cloths_named(task: str) -> list[list[str]]:
    """For each cloth that a task speaks of, the colours that it may have; none if the task does not say."""
    nouns = {word for noun in LEXICON.nouns if "cloth" in noun.are for word in noun.words}
    with suppress(BadInput):
        said = dict.fromkeys(phrase.colours for phrase in phrases(task) if nouns.intersection(phrase.nouns))
        return [list(colours) for colours in said if colours or len(said) == 1]
    # A model may plan a task that the built-in Plan cannot read.
    return [[]] if nouns & set(map(LEXICON.singular, re.findall("[a-z]+", task.lower()))) else []
