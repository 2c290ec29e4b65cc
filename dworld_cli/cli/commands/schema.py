import json
from typing import Annotated

import typer

from dworld_cli.cli.shell import ROBOT, Result, command
from dworld_cli.formats.errors import unknown


@command("schema", ROBOT)
def schema(
    kind: Annotated[
        str | None, typer.Argument(help="Such as twin, decision or settings.", show_default=False)
    ] = None,
) -> Result:
    """Print the JSON Schema of a kind of file. With no kind, list them; with --json, print them all."""
    from dworld_cli.formats.document import Model
    from dworld_cli.formats.kinds import kinds
    from dworld_cli.formats.settings import Settings

    models: dict[str, type[Model]] = {**kinds(), "settings": Settings}
    if kind is None:
        return Result({name: model.model_json_schema() for name, model in models.items()}, "\n".join(models))
    if kind not in models:
        raise unknown("kind", kind, models)
    fields = models[kind].model_json_schema()
    return Result(fields, json.dumps(fields, indent=1))
