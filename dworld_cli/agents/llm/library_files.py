"""The library as a model sees it: files to read and scripts to run in its sandbox."""

from dworld_cli.agents.llm.agent_context import GIVEN, AgentContext
from dworld_cli.formats.library import Library
from dworld_cli.formats.storage import files

LISTED = 12
"""Entries of each kind that a brief names."""


def offer(context: AgentContext) -> str:
    """Leave the record's library where commands find it, and say what is there. Empty without one."""
    if (library := context.situation.latest("library", Library)) is None:
        return ""
    place = context.place(GIVEN) / "library"
    if not (place / "library.json").exists():
        for name, skill in library.skills.items():
            files.write_bytes(place / f"{name}.py", skill.script.encode())
        library.save(place / "library.json")
    listed = {
        "Bodies, with their values' provenance and their MJCF": list(library.bodies),
        "Recipes, with their goals and chunks": [repr(recipe.task) for recipe in library.recipes.values()],
        "Scripts that worked, to read and adapt": [
            f"{name}.py (for {skill.task!r})"
            for name, skill in library.skills.items()
            if (skill.role == "plan") == (context.name == "plan")
        ],
    }
    lines = [f"- {what}: {', '.join(names[-LISTED:])}" for what, names in listed.items() if names]
    return "\n".join(["\n\n## From earlier episodes, in ../given/library/ (all in library.json)", *lines])
