"""Print the reference of the stable Python names, from their signatures and docstrings."""

import inspect
import os
import re
from collections.abc import Iterator
from dataclasses import is_dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, get_args

from dworld_cli import api
from dworld_cli.agents.llm.prompts.reference import function_line
from dworld_cli.formats.document import Document, Model
from dworld_cli.formats.records.predicates import Predicate
from dworld_cli.robot.wire import description, driver, listener, service

HEAD = """# Python reference

Generated from the code by `just docs`. The names on this page are stable; any other module may change. Lengths
are in metres and angles in radians, and quaternions are wxyz. The fields of documents are in
[formats.md](formats.md) and in `dworld schema`."""
INTRODUCTIONS = {
    "`dworld_cli.api`": "The stages behind the commands. [stages.md](stages.md#your-own-twin-or-planner) has an example.",
    "`dworld_cli.robot.wire`": "For a [driver](drivers.md), and for serving one from a program of your own. `Driver`, `Frame` and "
    "`DriverError` are in its module `driver`, `Description` and `Limits` in `description`, `Listener` in `listener` "
    "and `Service` in `service`.",
    "`kit`": "What a model's scripts import in the [sandbox](sandbox.md). It has the predicates of `api` too.",
}
VALUES = {
    "predicates": "The module of the predicates, which are listed below.",
    "np": "NumPy.",
    "situation": "The `Situation` of the call.",
    "twin": "The current `Twin`, or None before the first.",
    "views": "Every view of the scene as it stands.",
    "draft": "The built-in Sense's `Twin`, if there is one.",
    "proposal": "The built-in Plan's `Decision`, if there is one.",
    "remaining": "The rest of the last trajectory as a `Decision`, if it can be taken up.",
}
PREDICATES = get_args(get_args(Predicate)[0])


def summary(item: Any) -> str:
    return " ".join((item.__doc__ or "").split())


def entry(name: str, item: Any) -> Iterator[str]:
    if name in VALUES:
        yield f"- `{name}` {VALUES[name]}"
    elif not inspect.isclass(item):
        yield re.sub(r"=<(function <lambda> at \w+|class '\w+')>", "=...", function_line(item))
    else:
        yield from class_entry(item)


def class_entry(kind: type) -> Iterator[str]:
    doc = summary(kind)
    if issubclass(kind, Document | api.Settings):
        yield f"- `{kind.__name__}` {doc} Its fields: `dworld schema {kind.__name__.lower()}`.".replace(
            "  ", " "
        )
    elif issubclass(kind, Model):
        names = [name for name in kind.model_fields if name != "kind"]
        yield f"- `{kind.__name__}(*, {', '.join(names)})` {doc}".rstrip()
    elif issubclass(kind, Exception):
        yield f"- `{kind.__name__}` An exception. {doc}".rstrip()
    else:
        own = [p for p in inspect.signature(kind).parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
        # A dataclass without a docstring is given its signature as one.
        doc = "" if is_dataclass(kind) and doc.startswith(f"{kind.__name__}(") else doc
        yield f"- `{kind.__name__}({', '.join(p.name for p in own)})` {doc}".rstrip()
        for name, member in vars(kind).items():
            if name.startswith("_"):
                continue
            member = getattr(member, "__func__", member)
            if inspect.isfunction(member):
                yield "  " + function_line(member).replace("(cls, ", "(")
            elif isinstance(member, property | cached_property):
                yield f"  - `{name}` {summary(member)}".rstrip()


def exported(module: ModuleType) -> dict[str, Any]:
    return {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}


def reference() -> str:
    # The kit opens a record as it is imported.
    os.environ["DWORLD_RECORD"] = str(Path(__file__).parents[1] / "records/ep12")
    from dworld_cli.agents.llm.kit import everything

    stable = exported(api) | {kind.__name__: kind for kind in PREDICATES}
    wire = (driver.Driver, driver.Frame, driver.DriverError, description.Description, description.Limits)
    kit = {name: item for name, item in exported(everything).items() if item not in PREDICATES}
    blocks = [HEAD]
    groups = stable, {kind.__name__: kind for kind in (*wire, listener.Listener, service.Service)}, kit
    for (title, introduction), names in zip(INTRODUCTIONS.items(), groups, strict=True):
        lines = [line for name, item in names.items() for line in entry(name, item)]
        blocks += [f"## {title}", introduction, "\n".join(lines)]
    return "\n\n".join(blocks)


if __name__ == "__main__":
    print(reference())
