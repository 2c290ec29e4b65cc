"""The base of every JSON file: a kind, a format version and the versions that wrote it."""

import ast
import inspect
import json
import math
import textwrap
from functools import cache
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from dworld_cli import __version__
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.storage import files

FORMAT = 1


def _unit_length(quat: tuple[float, ...]) -> tuple[float, ...]:
    length = math.hypot(*quat)
    if length < 1e-6:
        raise ValueError("a quaternion cannot be zero")
    # Left alone when it is already a unit, so that reading and writing a file changes no digit.
    return quat if abs(length - 1) < 1e-5 else tuple(part / length for part in quat)


Vec3 = tuple[float, float, float]
Quat = Annotated[tuple[float, float, float, float], AfterValidator(_unit_length)]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]


@cache
def mujoco_version() -> str:
    return version("mujoco")


@cache
def descriptions(model: type) -> dict[str, str]:
    """The docstring under each field. Pydantic would read them on import, at 50 ms for every command."""
    found = {}
    for base in reversed([base for base in model.__mro__ if issubclass(base, Model)]):
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(base))).body
        for pair in pairwise(vars(definition)["body"]):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    found[name] = inspect.cleandoc(text)
    return found


def _describe(schema: dict[str, Any], model: type) -> None:
    for name in descriptions(model).keys() & schema["properties"].keys():
        schema["properties"][name]["description"] = descriptions(model)[name]


class Model(BaseModel):
    """Frozen data that refuses unknown fields, NaN and infinities."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True, json_schema_extra=_describe
    )

    def replace(self, **fields: Any) -> Self:
        """A copy with some fields changed. The new values are not validated."""
        return self.model_copy(update=fields)


class Document(Model):
    kind: str
    format: int = FORMAT
    dworld: str = __version__
    mujoco: str = Field(default_factory=mujoco_version)

    @classmethod
    def parse(cls, text: str | bytes, source: object) -> Self:
        """Validate JSON text; errors name `source` and the field."""
        fields = files.parse_json(text, source)
        if not isinstance(fields, dict):
            raise BadInput(f"{source}: expected a JSON object")
        kind = cls.model_fields["kind"].default
        check_header(fields.get("kind", kind), fields.get("format", FORMAT), kind, source)
        return validated(cls, text, source)

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.parse(files.read_text(path), path).located(path.parent)

    def located(self, folder: Path) -> Self:
        """Tell a document that names other files where it was read from."""
        return self

    def encode(self, defaults: bool = True) -> bytes:
        """Without the `defaults`, for a file that people go on to edit."""
        return (_laid_out(self.model_dump(mode="json", exclude_defaults=not defaults)) + "\n").encode()

    def save(self, path: Path) -> None:
        files.write_bytes(path, self.encode())


def check_header(kind: object, format_version: object, expected: str, source: object) -> None:
    if kind != expected:
        raise BadInput(f"{source}: field kind: is {kind!r}, expected {expected!r}")
    if type(format_version) is not int or format_version < 1:
        raise BadInput(f"{source}: field format: {format_version!r} is not a format version")
    if format_version > FORMAT:
        raise BadInput(
            f"{source}: field format: version {format_version} is newer than this dworld reads "
            f"({FORMAT}); upgrade dworld"
        )


M = TypeVar("M", bound=BaseModel)


def validated(model: type[M], text: str | bytes, source: object) -> M:
    """Parse JSON text strictly: "1" is not a number and `true` is not 1."""
    try:
        return model.model_validate_json(text, strict=True)
    except ValidationError as error:
        raise BadInput(f"{source}: {explain(error)}") from error


def explain(error: ValidationError) -> str:
    problems = [f"field {'.'.join(map(str, e['loc'])) or '(top)'}: {e['msg']}" for e in error.errors()[:5]]
    return "; ".join(problems)


def _laid_out(value: Any, indent: str = "") -> str:
    """JSON with each short object or array on one line, so that poses read and diff as rows."""
    line = json.dumps(value, ensure_ascii=False)
    if len(line) <= 150 or not isinstance(value, dict | list):
        return line
    inner = indent + " "
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + _laid_out(item, inner) for item in value) + f"\n{indent}]"
    rows = (
        f"{inner}{json.dumps(key, ensure_ascii=False)}: {_laid_out(v, inner)}" for key, v in value.items()
    )
    return "{\n" + ",\n".join(rows) + f"\n{indent}}}"


D = TypeVar("D", bound=Document)


def revalidated(value: object, kind: type[D]) -> D:
    """Check what an agent returned as its file would be checked: `replace` validates nothing."""
    if not isinstance(value, kind):
        raise BadInput(f"expected a {kind.__name__}, not {type(value).__name__}")
    try:
        kind.model_validate(value.model_dump(warnings=False))
    except ValidationError as error:
        raise BadInput(explain(error)) from error
    return value
