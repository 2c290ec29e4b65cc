"""Collecting bodies, recipes and skills from successful episodes (Sec. 6)."""

import itertools
import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dworld_cli.agents.llm.sandbox import workspace
from dworld_cli.agents.llm.transcript import AGENTS
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.errors import BadInput, unknown
from dworld_cli.formats.library import Body, Library, Recipe, Script, Value, changing, save_version
from dworld_cli.formats.records.decision import Decision
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.outcomes import Status
from dworld_cli.formats.records.refit import Refit, best_twin, latest_refit
from dworld_cli.formats.records.twin import Twin
from dworld_cli.formats.storage import files
from dworld_cli.toolkit import library_recall
from dworld_cli.toolkit.language.recipes import in_known_words
from dworld_cli.twin.scene import scene_spec
from dworld_cli.workflows.refit import refit

SCRIPT_BYTES, SCRIPTS = 100_000, 20
"""The most that is taken of one script, and from one agent."""
_WORTH = ["assumed", "seen", "measured"]


def add(records: Sequence[Record]) -> Library:
    """A new version with what the episodes taught. One without a refit gets one that is not saved."""
    situations = [Situation(record) for record in records]
    for situation in situations:
        if (status := situation.progress.status) != Status.SUCCESS:
            raise BadInput(
                f"{situation.record.folder}: only a successful episode can be added; this one is {status}"
            )
    measured = [_measured(situation) for situation in situations]
    with changing() as before:
        library = before
        for situation, (twin, report) in zip(situations, measured, strict=True):
            source = _source(situation.record)
            library = _with_bodies(library, twin, report, source)
            library = _with_recipe(library, situation, source)
            library = _with_skills(library, situation, source)
        names = ", ".join(record.folder.resolve().name for record in records)
        return before if library == before else save_version(library, f"added {names}")


def remove(names: Sequence[str]) -> Library:
    """A new version without these entries. Earlier versions keep them."""
    with changing() as library:
        shelves: dict[str, dict[str, Any]] = {
            "bodies": library.bodies,
            "recipes": library.recipes,
            "skills": library.skills,
        }
        for name in set(names) - _names(library):
            raise unknown("entry", name, _names(library))
        kept = {
            kind: {n: entry for n, entry in shelf.items() if n not in names}
            for kind, shelf in shelves.items()
        }
        return save_version(library.replace(**kept), f"removed {', '.join(names)}")


def _names(library: Library) -> set[str]:
    return {*library.bodies, *library.recipes, *library.skills}


def _source(record: Record) -> str:
    """The folder's name, and a hash that tells it from others of that name."""
    first = next(entry.files["observation"] for entry in record.entries if "observation" in entry.files)
    return f"{record.folder.resolve().name}#{files.digest((first.hash + record.setup.link).encode())[:6]}"


def _measured(situation: Situation) -> tuple[Twin, Refit | None]:
    if found := latest_refit(situation.record):
        return best_twin(situation.record)[0], found[0]
    if not situation.chunks:
        return situation.current, None
    with tempfile.TemporaryDirectory() as folder:
        done = refit([situation.record], out=Path(folder))
    return done.twin, done.report


def _unused(wanted: str, taken: Collection[str]) -> str:
    stem = re.sub(r"[^a-z0-9]+", "_", wanted.lower()).strip("_")[:60] or "entry"
    return next(name for n in itertools.count(1) if (name := f"{stem}_{n}" if n > 1 else stem) not in taken)


def _with_bodies(library: Library, twin: Twin, report: Refit | None, source: str) -> Library:
    """The bodies of which the robot's motion identified something."""
    for thing, own in twin.things.items():
        values = dict(_values(twin, thing, report, source))
        if own.category == "table" or not any(value.provenance == "measured" for value in values.values()):
            continue
        name = library_recall.recognise(twin, thing, library.bodies)
        episodes = [source]
        if name:
            earlier = library.bodies[name]
            episodes = list(dict.fromkeys([*earlier.episodes, source]))
            values = earlier.values | {s: _better(earlier.values.get(s, v), v) for s, v in values.items()}
        body = Body(
            category=own.category,
            colour=own.colour,
            values=values,
            mjcf=_alone(twin, thing),
            episodes=episodes,
        )
        name = name or _unused(f"{own.colour} {own.category}", _names(library))
        library = library.replace(bodies=library.bodies | {name: body})
    return library


def _values(twin: Twin, thing: str, report: Refit | None, source: str) -> Iterator[tuple[str, Value]]:
    for size, p in library_recall.own_parameters(twin, thing).items():
        fitted = report.parameters.get(f"{thing}.{size}") if report else None
        value = Value(
            value=p.value,
            interval=p.range,
            unit=p.unit,
            provenance="seen",
            evidence=f"{source}: {p.evidence or p.reason}",
        )
        if fitted and fitted.verdict == "identified":
            evidence = f"{source}: identified by a refit to the robot's motion"
            value = value.replace(interval=fitted.interval, provenance="measured", evidence=evidence)
        elif p.provenance == "prior" or p.unit != "m":
            value = value.replace(provenance="assumed")
        yield size, value


def _better(old: Value, new: Value) -> Value:
    """The better founded, then the narrower; but a new measurement that contradicts the old one wins."""
    if new.provenance == "measured" and not old.interval[0] <= new.value <= old.interval[1]:
        return new
    return max(old, new, key=lambda v: (_WORTH.index(v.provenance), v.interval[0] - v.interval[1]))


def _alone(twin: Twin, thing: str) -> str:
    """Empty for a cloth, and for a body that needs files or other bodies."""
    spec = scene_spec(twin)
    if spec.body(thing) is None or twin.assets:
        return ""
    for body in spec.worldbody.bodies:
        if body.name != thing:
            spec.delete(body)
    used = {geom.meshname for geom in spec.geoms}
    for mesh in [mesh for mesh in spec.meshes if mesh.name not in used]:
        spec.delete(mesh)
    spec.body(thing).pos = 0, 0, 0
    with suppress(ValueError):
        spec.compile()
        return spec.to_xml()
    return ""


def _with_recipe(library: Library, situation: Situation, source: str) -> Library:
    goal = situation.required("decision", Decision, "plan").goal
    # After an operator's words, what was done is no longer what the task says.
    if not goal or situation.instructions:
        return library
    earlier = library_recall.recipe_for(situation.task, library)
    name = next((name for name, recipe in library.recipes.items() if recipe is earlier), None)
    recipe = Recipe(
        task=situation.task,
        goal=goal,
        chunks=[executed.chunk.label for executed in situation.history],
        steps=in_known_words(goal, situation.current, situation.machine.arms),
        episodes=list(dict.fromkeys([*(earlier.episodes if earlier else ()), source])),
    )
    return library.replace(
        recipes=library.recipes | {name or _unused(situation.task, _names(library)): recipe}
    )


def _with_skills(library: Library, situation: Situation, source: str) -> Library:
    for role in ("sense", "plan"):
        folder = situation.record.folder / AGENTS / role
        for path in sorted(folder.glob("*.py"))[:SCRIPTS]:
            with suppress(BadInput, UnicodeDecodeError):
                script = workspace.read(folder, path.name, SCRIPT_BYTES, situation.record.folder).decode()
                if script.strip() and all(script != skill.script for skill in library.skills.values()):
                    skill = Script(role=role, task=situation.task, script=script, episodes=[source])
                    name = _unused(f"{role} {path.stem}", _names(library))
                    library = library.replace(skills=library.skills | {name: skill})
    return library
