"""From a command to steps: which skill does it, to which bodies."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from dworld_cli.formats.errors import Ungrounded, unknown
from dworld_cli.robot import geometry
from dworld_cli.robot.model import Robot
from dworld_cli.toolkit.language import mechanism_words, referring
from dworld_cli.toolkit.language.lexicon import LEXICON
from dworld_cli.toolkit.language.noun_phrases import IT
from dworld_cli.toolkit.language.referring import Discourse, Resolver
from dworld_cli.toolkit.language.scene_graph import Item
from dworld_cli.toolkit.language.spatial import Bearings, Undecidable
from dworld_cli.toolkit.language.syntax import Command, Compound, Phrase, Rank, Relation, Spatial
from dworld_cli.toolkit.mechanisms.parts import Shutter
from dworld_cli.toolkit.motion import free_placement, poses
from dworld_cli.toolkit.skills import Step
from dworld_cli.twin.world import World

_ON_CONTROLS = ("press", "turn", "open", "close")


@dataclass(frozen=True)
class Interpreted:
    """A task, as far as it has been read."""

    steps: tuple[Step, ...] = ()
    discourse: Discourse = field(default_factory=Discourse)
    called: tuple[tuple[str, str], ...] = ()
    """Each body, with the noun by which the task meant it."""
    taken_out: frozenset[str] = frozenset()
    """The bodies of which the task says where they are taken from."""


class Interpreter:
    """Reads one command, after those that gave `before`."""

    def __init__(self, resolver: Resolver, world: World, robot: Robot | None, before: Interpreted) -> None:
        self.resolver, self.world, self.robot = resolver, world, robot
        self.steps, self.discourse, self.called = list(before.steps), before.discourse, list(before.called)
        self.taken_out = set(before.taken_out)

    def read(self, command: Command) -> Interpreted:
        if command.among:
            self.discourse = self.discourse.after(command.among)
        nouns = self.discourse.nouns
        if command.action in ("open", "close") or command.turn:
            things, steps = self._worked(command)
        elif command.action is Compound.TOWER:
            things, steps = self._tower(command)
        elif command.destination or command.target:
            things, steps = self._with_a_target(command)
        else:
            things = self._things(command)
            steps = [self._alone(command, item) for item in things]
        for phrase in command.things:
            if phrase.part and not (command.action in _ON_CONTROLS and phrase.part in LEXICON.controls):
                raise Undecidable(f"{phrase.text!r} is a part of something, and cannot be handled so")
        # "Pick up the block and put it ..." is one step.
        while (
            self.steps
            and self.steps[-1].skill == "pick"
            and self.steps[-1].object in {s.object for s in steps}
        ):
            self.steps.pop()
        anchors = command.destination.anchors if command.destination else (command.target or Phrase(),)
        discourse = replace(
            self.discourse,
            handled=tuple(item.name for item in things),
            nouns=command.things[-1].nouns or nouns,
            target_nouns=anchors[0].nouns if anchors else (),
        )
        return Interpreted((*self.steps, *steps), discourse, tuple(self.called), frozenset(self.taken_out))

    def _worked(self, command: Command) -> tuple[list[Item], list[Step]]:
        """For opening, closing, turning and switching. "It" is the last thing spoken of to which that can be done."""

        def suits(item: Item) -> bool:
            return mechanism_words.can_be_worked(self.world, item.name, command)

        things, steps = [], []
        for phrase in command.things:
            spoken = [
                item for item in map(self.resolver.scene.__getitem__, self.discourse.mentioned) if suits(item)
            ]
            for item in spoken[-1:] if spoken and phrase == IT else self._resolved(phrase, suits=suits):
                things.append(item)
                steps += mechanism_words.steps(
                    self._step("", item), command, phrase, self.world, self.resolver.bearings
                )
        return things, steps

    def _resolved(
        self,
        phrase: Phrase,
        excluding: Collection[str] = (),
        into: str = "",
        suits: Callable[[Item], bool] = lambda item: True,
    ) -> list[Item]:
        found = self.resolver.resolve(
            phrase, self.discourse, excluding, lambda item: into in item.inside | item.on, suits
        )
        self.called += [
            (item.name, " ".join(phrase.nouns)) for item in found if phrase.nouns and not phrase.part
        ]
        self.discourse = self.discourse.after(phrase, found)
        return found

    def _things(self, command: Command, excluding: Collection[str] = (), into: str = "") -> list[Item]:
        things: list[Item] = []
        for phrase in command.things:
            if held := self._just_picked_up(phrase):
                things += held
                continue
            taken = [*excluding, *(item.name for item in things)]
            found = self._resolved(phrase, taken, into)
            if any(each.kind is Spatial.FROM for each in phrase.relations):
                self.taken_out |= {item.name for item in found}
            # From the top down, and then the largest first, which would otherwise hide the rest in a heap.
            things += sorted(found, key=lambda item: (-round(item.bottom, 2), -round(item.size, 3)))
        return things

    def _just_picked_up(self, phrase: Phrase) -> list[Item]:
        """After "pick up the red block", "the block" is that one."""
        if not (self.steps and self.steps[-1].skill == "pick" and phrase.nouns and phrase.definite):
            return []
        if phrase.plural or phrase.ranks or phrase.relations or phrase.other:
            return []
        return [
            i for i in self.resolver.of_its_kind(phrase, self.discourse) if i.name == self.steps[-1].object
        ]

    def _step(self, skill: str, item: Item, target: str = "") -> Step:
        if item.name == target:
            raise Undecidable(f"the task puts {target} in, on or beside itself")
        return Step(skill, item.name, target, geometry.vec3(item.centre))

    def _alone(self, command: Command, item: Item) -> Step:
        table = free_placement.table_of
        if command.action == "set_down":
            return self._step("set_down", item, table(self.world))
        if command.action is Compound.REMOVE and item.thing.shuts:
            return self._step("open", item)
        if command.action is Compound.REMOVE:
            if not any(not self.resolver.scene[name].is_table for name in item.inside | item.on):
                raise Undecidable(f"{item.name} is on the table already; say where it is to go")
            return self._step("set_down", item, table(self.world))
        assert isinstance(command.action, str)
        step = replace(self._step(command.action, item), hands=command.hands)
        return replace(step, arms=self._arms(command.arm, item)) if command.arm else step

    def _arms(self, word: str, item: Item) -> tuple[str, ...]:
        """The "other" arm is the one that stands farthest from where the thing was."""
        if (robot := self.robot) is None:
            if word == "other":
                raise Undecidable("name the arm that is meant")
            return (word,)
        if word == "other":
            word = max(robot.arms, key=lambda arm: np.linalg.norm(poses.base_of(robot, arm) - item.centre))
        if word not in robot.arms:
            raise unknown("arm", word, robot.arms)
        return (word, *(arm for arm in robot.arms if arm != word))

    def _tower(self, command: Command) -> tuple[list[Item], list[Step]]:
        """Of things that are not listed one by one, the largest goes to the bottom."""
        if command.target:
            things, base = self._both(command, Relation(Spatial.ON, (command.target,)))
        else:
            things, base = self._things(command), []
        if len(command.things) == 1:
            things = sorted(things, key=lambda item: (-round(item.size / 0.004), item.bottom))
        if command.among and command.among.count not in (None, len(things)):
            raise Undecidable(f"{command.among.text!r} is followed by a list of {len(things)}")
        if len(base + things) < 2:
            raise Ungrounded(f"the tower would be of {', '.join(item.name for item in things)} alone")
        return things, [self._onto(upper, lower) for lower, upper in pairwise(base + things)]

    def _onto(self, item: Item, support: Item) -> Step:
        return self._step("set_down" if support.is_table else "place", item, support.name)

    def _both(self, command: Command, relation: Relation) -> tuple[list[Item], list[Item]]:
        """The things and the anchors. Whichever is said the more exactly is left out of the other."""
        start, anchors = self.discourse, list[Item]()
        if all(each.definite and not (each.other or each.pronoun) for each in relation.anchors):
            self.discourse = start.after(command.things[-1])
            with suppress(Ungrounded):
                anchors = self._anchors(relation, ())
        self.discourse = start
        things = self._things(command, [each.name for each in anchors], anchors[0].name if anchors else "")
        return things, self._anchors(relation, [item.name for item in things])

    def _anchors(self, relation: Relation, moved: Sequence[str]) -> list[Item]:
        if relation.kind is Spatial.BETWEEN:
            return self.resolver.pair(relation, self.discourse, moved)
        (phrase,) = relation.anchors
        if phrase.pronoun and relation.kind is Spatial.IN:
            spoken = (self.resolver.scene[name] for name in self.discourse.mentioned if name not in moved)
            cases = (
                Shutter(self.world, i.name).case if i.thing.category == "lid" and i.thing.shuts else i.name
                for i in spoken
            )
            if holders := [
                item for item in map(self.resolver.scene.__getitem__, cases) if item.thing.cavities
            ]:
                return holders[-1:]
        if relation.kind is not Spatial.IN and phrase.nouns == ("drawer",) and not phrase.relations:
            # What is put on "the drawer" goes on its chest.
            phrase = replace(phrase, nouns=("cabinet",), words=("cabinet",), ranks=())
        if phrase.part in LEXICON.controls:
            raise Undecidable(f"nothing can be put in, on or beside {phrase.text!r}")
        if phrase.nouns or phrase.pronoun or not self.discourse.target_nouns:
            within = relation.kind is Spatial.IN
            return self._resolved(phrase, moved, suits=lambda item: bool(item.thing.cavities) or not within)
        # In "the ball on the red plate and the can on the green one", that is a plate or a can.
        either: dict[Item, Phrase] = {}
        for nouns in (self.discourse.nouns, self.discourse.target_nouns):
            with suppress(Ungrounded):
                filled = replace(phrase, nouns=nouns, words=nouns)
                either[self.resolver.resolve(filled, self.discourse, moved)[0]] = filled
        if len(either) > 1:
            raise Undecidable(f"{phrase.text!r} could be {' or '.join(item.name for item in either)}")
        return self._resolved(next(iter(either.values()), phrase), moved)

    def _with_a_target(self, command: Command) -> tuple[list[Item], list[Step]]:
        said = Relation(
            Spatial.IN if command.action == "insert" else Spatial.TO, (command.target or Phrase(),)
        )
        relation = command.destination or said
        if relation.kind is Spatial.THERE:
            if not (last := next((step for step in reversed(self.steps) if step.target), None)):
                raise Undecidable("nothing before 'there' says where that is")
            things = self._things(command, [last.target], last.target)
            return things, [replace(last, object=i.name, origin=geometry.vec3(i.centre)) for i in things]
        things, anchors = self._both(command, relation)
        if command.action == "push" and command.destination:
            return things, [replace(self._moved(item, relation, anchors), skill="push") for item in things]
        if isinstance(command.action, str) and command.action != "insert":
            return things, [self._step(command.action, item, anchors[0].name) for item in things]
        return things, [self._moved(item, relation, anchors) for item in things]

    def _moved(self, item: Item, relation: Relation, anchors: list[Item]) -> Step:
        anchor, phrase, kind = anchors[0], relation.anchors[0], relation.kind
        if kind is Spatial.TO:
            flat = anchor.thing.category in LEXICON.surfaces or LEXICON.surfaces.intersection(phrase.nouns)
            kind = Spatial.ON if flat else Spatial.IN if anchor.thing.cavities else Spatial.BESIDE
        if phrase.part and kind is not Spatial.IN:
            raise Undecidable(f"a thing can only be put in {phrase.text!r}")
        beside = self._step("set_down", item, anchor.name)
        match kind:
            case Spatial.IN if phrase.part_ranks:
                return replace(self._step("sort", item, anchor.name), cavity=self._cavity(anchor, phrase))
            case Spatial.IN:
                return self._step("insert", item, anchor.name)
            case Spatial.ON if item.thing.cavities and LEXICON.pegs.intersection(phrase.nouns):
                return self._step("thread", item, anchor.name)
            case Spatial.ON:
                return self._onto(item, anchor)
            case Spatial.MIDDLE if anchor.is_table:
                return replace(beside, point=geometry.vec3(self.resolver.bearings.middle_of(anchor)))
            case Spatial.BESIDE | Spatial.BETWEEN | Spatial.SIDEWAYS if not any(
                each.is_table for each in anchors
            ):
                way = geometry.vec3(self.resolver.bearings.toward([relation.side])) if relation.side else None
                return replace(beside, other="".join(each.name for each in anchors[1:]), direction=way)
        raise Undecidable(f"no skill puts a thing at that place: {kind.name.lower()} {phrase.text}")

    def _cavity(self, holder: Item, phrase: Phrase) -> str:
        """Compartments are told apart as one faces their holder's front, or else as the first arm faces them."""
        thing, data = self.world.twin.things.get(holder.name), self.world.posed()
        if not (thing and thing.cavities):
            raise Ungrounded(f"{holder.name} has no compartments in the twin")
        places = {site: data.site(site).xpos for site in thing.cavities}
        bearings = Bearings.facing(holder) or Bearings.of_arm(self.robot)
        edges = places
        if Rank.MIDDLE not in phrase.part_ranks:
            # One that runs from the front to the back is neither, so each counts from where it begins.
            way = bearings.toward(phrase.part_ranks)
            edges = {
                s: at - way * poses.site_box(self.world, data, s).extent(way) for s, at in places.items()
            }
        cavity = referring.compartment(edges, phrase, bearings)
        # Walls that enclose nothing are what the views showed of a further compartment.
        widest = 2 * self.world.model.site(cavity).size[:2].max()
        for rank in (rank for rank in phrase.part_ranks if rank is not Rank.MIDDLE):
            if np.max((holder.points - places[cavity]) @ bearings.toward([rank])) > widest:
                raise Ungrounded(f"{holder.name} goes on past {cavity}, which may not be {phrase.text!r}")
        return cavity


def is_done(step: Step, scene: dict[str, Item]) -> bool:
    """Whether the step asks for what the scene graph has already."""
    item = scene[step.object]
    return step.target in item.inside | item.on and not step.point


def after(step: Step, scene: dict[str, Item]) -> dict[str, Item]:
    """The scene graph once the step is done, as far as that is known without planning it."""
    item, target = scene[step.object], frozenset([step.target])
    tables = frozenset(name for name, each in scene.items() if each.is_table)
    if step.skill in ("insert", "sort"):
        item = replace(item, inside=target, on=frozenset())
    elif step.skill in ("place", "balance"):
        item = replace(item, inside=frozenset(), on=target)
    elif step.skill in ("set_down", "aside"):
        item = replace(item, inside=frozenset(), on=tables)
    return scene | {item.name: item}
