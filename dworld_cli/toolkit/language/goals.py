"""The goal by which built-in Sense judges an episode, whoever has planned it."""

from dworld_cli.checks.situation import Situation
from dworld_cli.formats.errors import BadInput, Ungrounded
from dworld_cli.formats.records.decision import Decision
from dworld_cli.formats.records.predicates import Predicate
from dworld_cli.toolkit.language.grounding import ground


def to_confirm(situation: Situation) -> list[Predicate]:
    """The task's own if its words have a meaning here, and the one that Plan has stated.

    Raises Ungrounded if there is neither.
    """
    current = any("decision" in entry.files for entry in situation.since("sense"))
    decision = situation.latest("decision", Decision) if current else None
    stated = [each for each in decision.goal if each.when == "end"] if decision else []
    try:
        grounded = ground(situation.task, situation.current, situation)
    except (BadInput, Ungrounded) as error:
        if not stated:
            raise Ungrounded(str(error)) from error
        return stated
    if grounded.unverifiable:
        raise Ungrounded(grounded.unverifiable)
    return list(dict.fromkeys([*grounded.goal, *stated]))
