from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from dworld_cli.cli.shell import DATA, Result, command
from dworld_cli.cli.wording import span, table
from dworld_cli.formats.errors import BadInput, unknown

if TYPE_CHECKING:
    from dworld_cli.formats.library import Library


@command("library", DATA)
def library(
    action: Annotated[Literal["list", "add", "show", "remove"], typer.Argument(help="What to do.")] = "list",
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME...]", help="Records to add, or entries to show or remove."),
    ] = None,
    version: Annotated[int | None, typer.Option(min=0, help="List or show an earlier version.")] = None,
) -> Result:
    """Keep bodies, recipes and skills from successful episodes. Later episodes start from them."""
    from dworld_cli.formats.library import load_library
    from dworld_cli.formats.records.journal import Record

    if (action == "list") == bool(names):
        raise BadInput(
            "give `library list`, `library add RECORD...`, `library show NAME...` or `library remove NAME...`"
        )
    if action in ("list", "show"):
        found = load_library("latest" if version is None else version)
        return _shown(found, names) if names else _listed(found)
    if version is not None:
        raise BadInput("--version is for list and show; a change always follows the latest version")
    from dworld_cli.workflows import library as stage

    assert names
    return _listed(
        stage.add([Record(Path(name)) for name in names]) if action == "add" else stage.remove(names)
    )


def _listed(found: "Library") -> Result:
    rows = []
    for name, body in found.bodies.items():
        measured = [size for size, value in body.values.items() if value.provenance == "measured"]
        rows.append((name, "body", f"measured: {', '.join(measured)}", str(len(body.episodes))))
    rows += [(name, "recipe", r.steps or r.task, str(len(r.episodes))) for name, r in found.recipes.items()]
    rows += [(name, "skill", f"for {s.task!r}", str(len(s.episodes))) for name, s in found.skills.items()]
    text = (
        table(("name", "kind", "", "episodes"), *rows) if rows else "empty; try `dworld library add RECORD`"
    )
    heading = f"version {found.version}: {found.change}\n" if found.version else ""
    return Result(found.model_dump(mode="json"), heading + text)


def _shown(found: "Library", names: list[str]) -> Result:
    entries = {**found.bodies, **found.recipes, **found.skills}
    texts = []
    for name in names:
        if name in found.bodies:
            rows = [
                (size, f"{v.value:.4g}", span(v.interval), v.unit, v.provenance, v.evidence)
                for size, v in found.bodies[name].values.items()
            ]
            texts.append(table((name, "value", "interval", "unit", "provenance", ""), *rows))
        elif name in found.skills:
            texts.append(found.skills[name].script)
        elif name in found.recipes:
            texts.append(found.recipes[name].model_dump_json(indent=1))
        else:
            raise unknown("entry", name, entries)
    return Result({name: entries[name].model_dump(mode="json") for name in names}, "\n\n".join(texts))
