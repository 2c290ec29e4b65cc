"""The two roles of Sec. 4, and how a name in a record becomes an agent."""

import importlib
from typing import Any, Literal, Protocol

from dworld_cli.checks.situation import Situation
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.records.decision import Completion, Decision
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.twin import Twin

Role = Literal["sense", "plan"]
BUILTIN = "builtin"


class Sense(Protocol):
    def reconstruct(self, situation: Situation) -> Twin:
        """Write the twin from `situation.still_views`; `situation.twin` is the previous one, if any."""

    def confirm(self, situation: Situation) -> Completion:
        """Judge from the latest observation whether the task is done."""

    def answer(self, situation: Situation, question: str) -> str: ...


class Plan(Protocol):
    def decide(self, situation: Situation) -> Decision:
        """One planning call (Eq. 4)."""


def is_factory(name: str) -> bool:
    """`package.module:factory`. A model's name with a colon, such as `ollama/qwen3:8b`, also has a slash."""
    module, colon, function = name.partition(":")
    return (
        bool(colon)
        and module != "replay"
        and all(part.isidentifier() for part in (*module.split("."), function))
    )


def make_agent(role: Role, record: Record) -> Any:
    """The agent that the record names for a role: `builtin`, `package.module:factory` or a model."""
    name = getattr(record.setup, role)
    if name == BUILTIN:
        name = f"dworld_cli.agents.builtin.{role}:make"
    elif not is_factory(name):
        name = "dworld_cli.agents.llm.agent:make"
    module, _, function = name.partition(":")
    try:
        factory = getattr(importlib.import_module(module), function)
    except (ImportError, AttributeError) as error:
        advice = "its module has to be installed, or on PYTHONPATH"
        raise BadInput(f"cannot load the {role} agent {name!r}: {error}; {advice}") from error
    return factory(role, record)
