"""Saying a goal as a task, so that the library can keep it as a recipe."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from dworld_cli.formats.errors import BadInput, Refused
from dworld_cli.formats.records import predicates as kinds
from dworld_cli.formats.records.twin import Twin
from dworld_cli.toolkit.language.grounding import ground
from dworld_cli.twin.world import World


def in_known_words(goal: Sequence[kinds.Predicate], twin: Twin, arms: Sequence[str]) -> str:
    """A sentence that grounds to the same relations in the same twin; empty if there is none."""
    world = World(twin)
    owners = twin.cavity_owners | {joint: world.top_level(world.moved_by(joint)) for joint in world.joints}

    def the(name: str) -> str:
        thing = twin.things[owners.get(name, name)]
        alike = sum(other.category == thing.category for other in twin.things.values())
        return f"the {thing.colour} {thing.category}" if alike > 1 else f"the {thing.category}"

    def said(predicates: Sequence[kinds.Predicate]) -> Iterator[str]:
        for predicate in predicates:
            match predicate:
                case kinds.Inside(body=body, container=container, when="end"):
                    yield f"put {the(body)} in {the(container)}"
                case kinds.On(body=body, support=support, when="end"):
                    yield f"put {the(body)} on {the(support)}"
                case kinds.Joint(joint=joint, when="end") if predicate.min > 0:
                    yield f"press {the(joint)} lever"
                case kinds.Held(body=body, when="end"):
                    yield f"pick up {the(body)}"
                case kinds.Apart(other=other) if other in arms:
                    continue
                case _:
                    yield "and something that has no words"

    with suppress(KeyError, BadInput, Refused):
        sentence = " and ".join(steps := list(said(goal)))
        return sentence if set(steps) <= set(said(ground(sentence, twin).goal)) else ""
    return ""
