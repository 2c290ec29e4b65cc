"""A compact reference of functions and schemas for the prompts, made from the code so that it stays true."""

import inspect
import re
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel

from dworld_cli.agents.llm.kit import context, explaining, measuring, mechanisms, moving, shaping
from dworld_cli.agents.llm.tools import twin_editing
from dworld_cli.formats.document import Document, descriptions
from dworld_cli.formats.records.decision import Change, Chunk, Decision
from dworld_cli.formats.records.predicates import Predicate
from dworld_cli.formats.records.twin import Pose, State, Thing, Viewpoint
from dworld_cli.toolkit import skills
from dworld_cli.toolkit.motion import poses
from dworld_cli.toolkit.motion.path import Path

_PATH_METHODS = "travel line lines shift grip wait capture park park_others pose"
_EXPLAINING = "corrections remeasured fit_parameters replayed sampled stress rank threshold pays"


def sections() -> dict[str, str]:
    """By the name that the prompts use."""
    functions: dict[str, list[Any]] = {
        "measuring": [
            measuring.point,
            measuring.points,
            measuring.from_above,
            measuring.show,
            measuring.cloth,
            context.save,
        ],
        "editing": [
            twin_editing.without,
            twin_editing.with_body,
            twin_editing.copy_body,
            twin_editing.body_xml,
            twin_editing.hollow_box,
            mechanisms.jointed_part,
            twin_editing.uncertain,
            shaping.fit_box,
            shaping.fit_cylinder,
        ],
        "poses": [poses.tool_pose, poses.shifted, moving.rotated, moving.pose_of],
        "path": [getattr(Path, name) for name in _PATH_METHODS.split()],
        "trying": [moving.begin, moving.attempt, moving.search, moving.look, moving.skill],
        "explaining": [getattr(explaining, name) for name in _EXPLAINING.split()],
    }
    predicates = get_args(get_args(Predicate)[0])
    return {name: "\n".join(map(function_line, listed)) for name, listed in functions.items()} | {
        "skills": "\n".join(f'  - "{name}": {skills.summary(name)}' for name in skills.NAMES),
        "twin": "\n".join(model_line(model) for model in (Thing, Viewpoint, State, Pose)),
        "decision": "\n".join(
            model_line(model, ("inputs", "purpose", "attempt", "reading"))
            for model in (Decision, Chunk, Change)
        ),
        "predicates": "\n".join(model_line(model, ("when",)) for model in predicates),
    }


def _doc(item: Any) -> str:
    return " ".join((item.__doc__ or "").split())


def function_line(function: Any) -> str:
    """`name(arguments) -> result: docstring`, with the arguments' types left out."""
    signature = inspect.signature(function)
    arguments = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"]
    line = f"{function.__name__}{signature.replace(parameters=arguments)}".removesuffix(" -> None")
    line = re.sub(r"\b(?:[a-z_]+\.)+(?=[A-Za-z])", "", line).removesuffix(" -> Self")
    line = re.sub(r"ndarray\[tuple\[Any, \.\.\.\], dtype\[\w+\]\]", "array", line)
    line = re.sub(r"=array\(\[(.*?)\]\)", lambda m: f"=({m[1].replace('-0.', '0.')})", line)
    return f"- `{line}` {_doc(function)}".rstrip()


def model_line(model: type[BaseModel], without: tuple[str, ...] = ()) -> str:
    """A pydantic model as its constructor, then what its docstrings say."""
    fields = {name: field for name, field in model.model_fields.items() if name not in without}
    fields = {name: field for name, field in fields.items() if name not in Document.model_fields}
    shown = [
        f"{name}: {_type(field.annotation)}"
        + ("" if field.is_required() else f" = {_default(field.default)}")
        for name, field in sorted(fields.items(), key=lambda item: not item[1].is_required())
    ]
    said = descriptions(model)
    notes = [f"`{name}`: {' '.join(said[name].split())}" for name in fields if name in said]
    return " ".join([f"- `{model.__name__}({', '.join(shown)})`", _doc(model), *notes]).rstrip()


def _default(value: Any) -> str:
    return f"{type(value).__name__}()" if isinstance(value, BaseModel) else repr(value)


def _type(annotation: Any) -> str:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _type(parts[0])
    if origin is Literal:
        return "|".join(map(repr, parts))
    if origin in (Union, UnionType):
        return "predicate" if len(parts) > 5 else "|".join(map(_type, parts))
    if origin is tuple:
        return f"{len(parts)} floats"
    if origin:
        return f"{origin.__name__}[{', '.join(map(_type, parts))}]"
    return "None" if annotation is NoneType else annotation.__name__
