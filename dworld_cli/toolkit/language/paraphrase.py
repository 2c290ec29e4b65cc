"""Saying steps in words that the grammar reads."""

from collections.abc import Mapping, Sequence

import numpy as np

from dworld_cli.toolkit.language.lexicon import LEXICON, Rank
from dworld_cli.toolkit.language.scene_graph import Item, words_of
from dworld_cli.toolkit.language.spatial import Bearings
from dworld_cli.toolkit.language.syntax import OFF, ON
from dworld_cli.toolkit.skills import Step

_WORDINGS = {
    "pick": "pick up {0}",
    "place": "put {0} on {1}",
    "insert": "put {0} in {1}",
    "sort": "put {0} in {1}",
    "aside": "put {0} aside",
    "hand": "hand {0} to the {1} arm",
    "heave": "lift {0} with both arms",
    "fold": "fold {0} in half",
    "push": "push {0} up to {1}",
    "balance": "balance {0} on {1}",
    "thread": "fit {0} over {1}",
}
_SIDES = {Rank.LEFT: "left of", Rank.RIGHT: "right of", Rank.NEAR: "in front of", Rank.FAR: "behind"}


def spelled_out(
    steps: Sequence[Step], called: Mapping[str, str], scene: Mapping[str, Item], bearings: Bearings
) -> str:
    """With the bodies' names, each followed by the task's noun for it unless the name has that."""

    def body(name: str) -> str:
        noun = called.get(name, "")
        obvious = set(words_of(noun)) <= {*words_of(name), *LEXICON.anything}
        return name if obvious else f"{name} (the {noun})"

    def said(step: Step) -> str:
        target = "".join(step.arms[:1]) or step.cavity or body(step.target)
        if turn := step.turn:
            sense = "" if turn.either_way else " anticlockwise" if turn.angle > 0 else " clockwise"
            amount = {ON: " on", OFF: " off"}.get(
                turn, "" if turn.or_to_its_stop else f" {abs(np.degrees(turn.angle)):.0f} degrees"
            )
            return f"turn {body(step.object)}{amount}{sense}"
        if not (step.skill == "set_down" or step.other or step.direction):
            return (
                _WORDINGS.get(step.skill, step.skill + " {0} {1}").format(body(step.object), target).strip()
            )
        if step.other:
            place = f"between {target} and {body(step.other)}"
        elif step.direction:
            side = max(_SIDES, key=lambda rank: np.dot(bearings.toward([rank]), step.direction or 0))
            place = f"{_SIDES[side]} {target}"
        elif scene[step.target].is_table:
            place = "in the middle of the table" if step.point else "on the table"
        else:
            place = f"next to {target}"
        return f"{'push' if step.skill == 'push' else 'put'} {body(step.object)} {place}"

    return ", then ".join(map(said, steps))
