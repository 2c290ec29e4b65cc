"""What a task says of mechanisms: which to look for, and which parts its verbs work."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from dworld_cli.formats.errors import BadInput, Ungrounded
from dworld_cli.formats.records.mechanism import PartRole
from dworld_cli.formats.records.twin import Twin
from dworld_cli.toolkit.language import referring, scene_graph
from dworld_cli.toolkit.language.lexicon import LEXICON
from dworld_cli.toolkit.language.referring import Discourse, Resolver
from dworld_cli.toolkit.language.spatial import Bearings, Undecidable
from dworld_cli.toolkit.language.syntax import OFF, ON, Command, Phrase, Spatial
from dworld_cli.toolkit.language.task_parser import parse
from dworld_cli.toolkit.mechanisms import parts
from dworld_cli.toolkit.skills import Step
from dworld_cli.twin.world import World

FRONTS = frozenset({PartRole.DRAWER, PartRole.DOOR, PartRole.LID})
_WITHIN = r"\b(?:in|into|inside|out of|from|empty|clear|unload)\b(?: (?!(?:and|then|on|onto|to)\b)\w+){0,4}? (?:%s)\b"


@dataclass(frozen=True)
class Sought:
    """What a task's words say that there is."""

    roles: frozenset[PartRole] = frozenset()
    """What the parts may be."""
    named: frozenset[PartRole] = frozenset()
    """Those that the words make likelier."""
    category: str = ""
    """What they call a case, if that is not a cabinet."""
    certain: bool = False
    """Whether the task makes no sense without a mechanism. A box may have a lid, or stand open."""


def sought(task: str) -> Sought:
    """By single words, as a model may plan a task that the grammar cannot read."""
    words = [LEXICON.singular(word) for word in re.findall("[a-z]+", task.lower())]
    kinds = {word: noun.are[0] for word in words if (noun := LEXICON.noun(word)) and noun.are}
    said, verbs = set(kinds.values()), set(words)
    named = frozenset(role for role in FRONTS if role.value in said)
    cases = "|".join(word for word, kind in kinds.items() if kind in ("cabinet", "box")) or "$^"
    opens = bool(re.search(r"\b(open|shut|uncover|closed?(?! to| by))\b", " ".join(words)))
    within = bool(re.search(_WITHIN % cases, " ".join(words)))
    turns = verbs & {"turn", "rotate", "twist", "switch", "start"} and not said & {"toaster"}
    knob = bool(
        ("valve" in said and (turns or (opens and not named and "cabinet" not in said)))
        or (turns and verbs & LEXICON.controls - {"switch"})
    )
    fronts = bool(named or within or (opens and not knob))
    roles = (FRONTS if fronts else frozenset()) | ({PartRole.KNOB} if knob else set())
    roles |= {PartRole.BUTTON} if "button" in verbs and not knob and "toaster" not in said else set()
    boxed = "box" in said and "cabinet" not in said
    if boxed and not named:
        named = frozenset([PartRole.LID])
    certain = knob or opens or bool(said & {"drawer", "door", "lid"}) or (within and "cabinet" in said)
    return Sought(roles, named, "box" * boxed, certain)


def is_met_by(task: str, twin: Twin) -> bool:
    """Whether the twin has what the task needs, or lacks something that no mechanism would give it."""
    things = twin.things.values()
    if PartRole.BUTTON in sought(task).roles:
        return any(thing.controls for thing in things)
    boxes = LEXICON.noun("box")
    assert boxes
    kinds = {*boxes.are, *boxes.may_be}
    return any(
        item.thing.cavities and item.thing.category in kinds
        for item in scene_graph.items(World(twin)).values()
    )


def sources(task: str, world: World, bearings: Bearings | None = None) -> list[str]:
    """The drawers, doors and lids behind which the task says that something is."""
    found: list[str] = []
    if not parts.every_shutter(world):
        return found
    resolver = Resolver(scene_graph.items(world), bearings or Bearings())
    with suppress(BadInput):
        earlier: list[Phrase] = []
        for command in (
            command for clause in parse(task) for reading in clause.readings for command in reading
        ):
            relations = (each for phrase in command.things for each in phrase.relations)
            within = [
                each for each in relations if each.kind in (Spatial.IN, Spatial.FROM) and not each.negated
            ]
            for anchor in (
                each.anchors[0] for each in within if not LEXICON.shutters & {*command.things[0].nouns}
            ):
                for said in earlier[-1:] if anchor.pronoun else [anchor]:
                    with suppress(Ungrounded):
                        meant = resolver.resolve(
                            said, Discourse(), suits=lambda item: bool(item.thing.cavities)
                        )
                        found += [name for item in meant for name in parts.shutters(world, item.name)]
            earlier += command.things if command.action == "open" else ()
    return list(dict.fromkeys(found))


def means_several(task: str) -> bool:
    return any(
        p.plural for clause in parse(task) for reading in clause.readings for c in reading for p in c.things
    )


def _knobs(world: World, name: str) -> dict[str, str]:
    """The body that turns for each of a thing's controls."""
    thing, model = world.twin.things.get(name), world.model
    bodies = {site: model.body(model.site(site).bodyid[0]).name for site in (thing.controls if thing else ())}
    turning = {world.moved_by(joint) for joint in world.joints if not parts.slides(world, joint)}
    return {} if thing and thing.shuts else {site: body for site, body in bodies.items() if body in turning}


def can_be_worked(world: World, name: str, command: Command) -> bool:
    if command.action == "press":
        return name in world.twin.things and bool(world.twin.things[name].controls)
    return bool(_knobs(world, name) or (not command.turn and parts.shutters(world, name)))


def steps(step: Step, command: Command, phrase: Phrase, world: World, bearings: Bearings) -> list[Step]:
    """`step` has the thing that the phrase means. A cabinet opens by all its doors, and shuts by all its fronts."""
    name, things = step.object, world.twin.things
    if not command.turn and (own := parts.shutters(world, name)):
        if command.action == "open" and len(own) > 1:
            doors = [each for each in own if things[each].category != "drawer"]
            if not doors:
                raise Undecidable(f"{name} has the drawers {', '.join(own)}; say which is to be opened")
            own = doors
        assert isinstance(command.action, str)
        return [replace(step, skill=command.action, object=each) for each in own]
    if knobs := _knobs(world, name):
        data = world.posed()
        if len(knobs) > 1 and not phrase.part_ranks:
            raise Undecidable(f"{name} has {len(knobs)} knobs; say which, such as the left one")
        places = {site: data.site(site).xpos for site in knobs}
        site = referring.compartment(places, phrase, bearings) if len(knobs) > 1 else next(iter(knobs))
        turn = command.turn or (ON if command.action == "open" else OFF)
        return [replace(step, skill="turn", target=knobs[site], turn=turn)]
    if command.action == "press":
        return [replace(step, skill="press")]
    raise Ungrounded(
        f"{name} has no {'knob that turns' if command.turn else 'drawer, door or lid'} in the twin"
    )


def on_shutters(listed: Sequence[Step], world: World) -> tuple[Step, ...]:
    """Lifting a lid or taking it off is opening, and putting it on its box is closing."""

    def meant(step: Step) -> Step:
        thing = world.twin.things.get(step.object)
        if not (thing and thing.shuts):
            return step
        if step.skill == "place" and step.target == parts.Shutter(world, step.object).case:
            return replace(step, skill="close", target="")
        return replace(step, skill="open", target="") if step.skill == "pick" else step

    return tuple(map(meant, listed))
