"""A tool as the loop sees it: a name, a schema for its arguments, and a function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from dworld_cli.formats.document import Model


@dataclass(frozen=True)
class Output:
    text: str
    images: Sequence[bytes] = ()
    """JPEG files."""
    result: Any = None
    """Set by the tool that ends a job."""
    failed: bool = False


@dataclass(frozen=True)
class Tool:
    arguments: type[Model]
    """Its docstring is the tool's description."""
    run: Callable[[Any, Any], Output]
    """Takes the agent's context and the arguments. It raises BadInput to tell the model what is wrong."""

    @property
    def name(self) -> str:
        return self.run.__name__

    def schema(self) -> dict[str, Any]:
        """In OpenAI's form, which litellm translates."""
        parameters = self.arguments.model_json_schema()
        del parameters["title"]
        for field in parameters["properties"].values():
            field.pop("title", None)
        description = " ".join(parameters.pop("description").split())
        return {"name": self.name, "description": description, "parameters": parameters}


def tool(arguments: type[Model]) -> Callable[[Callable[[Any, Any], Output]], Tool]:
    return lambda run: Tool(arguments, run)
