"""Print the command reference, from the same definitions as `--help`."""

import inspect

import typer.main

from dworld_cli.cli.app import app

HEAD = """# Commands

Generated from the commands' help by `just docs`. Every command also takes `--json`, which prints one JSON
object on standard output, and `--help`. Exit codes are in [stages.md](stages.md#exit-codes)."""


def section(name: str, command: object) -> list[str]:
    fields = vars(command)
    usage, rows = [], []
    for parameter in fields["params"]:
        if parameter.name == "as_json":
            continue
        if parameter.param_type_name == "argument":
            label = parameter.metavar or parameter.name.upper()
            usage.append(label if parameter.required else f"[{label}]")
        else:
            value = "" if parameter.is_flag else f" {parameter.metavar or parameter.name.upper()}"
            label = ", ".join(parameter.opts + parameter.secondary_opts) + value
        plain = parameter.default not in (None, False, "") and parameter.show_default
        text = (parameter.help or "") + (f" Default: {parameter.default}." if plain else "")
        rows.append("| `{}` | {} |".format(*(cell.strip().replace("|", "\\|") for cell in (label, text))))
    blocks = [f"## `{' '.join([name, *usage])}`", inspect.cleandoc(fields["help"] or "")]
    blocks += ["\n".join(["| Argument or option | Meaning |", "|---|---|", *rows])] if rows else []
    children = fields.get("commands", {})
    return blocks + [
        block for child in sorted(children) for block in section(f"{name} {child}", children[child])
    ]


def reference() -> str:
    commands = vars(typer.main.get_command(app))["commands"]
    return "\n\n".join(
        [HEAD, *(block for name in sorted(commands) for block in section(f"dworld {name}", commands[name]))]
    )


if __name__ == "__main__":
    print(reference())
