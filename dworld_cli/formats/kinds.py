"""Every kind of JSON document, by name."""

import importlib
import pkgutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from dworld_cli import formats
from dworld_cli.formats.document import Document
from dworld_cli.formats.errors import BadInput, unknown
from dworld_cli.formats.storage import files


def _descendants(base: type[Document]) -> Iterator[type[Document]]:
    for kind in base.__subclasses__():
        yield kind
        yield from _descendants(kind)


@cache
def kinds() -> dict[str, type[Document]]:
    for module in pkgutil.walk_packages(formats.__path__, f"{formats.__name__}."):
        importlib.import_module(module.name)
    ours = (kind for kind in _descendants(Document) if kind.__module__.startswith(formats.__name__))
    return dict(sorted({kind.model_fields["kind"].default: kind for kind in ours}.items()))


def load_any(path: Path) -> Document:
    """A document of whatever kind it says it is."""
    fields = files.parse_json(files.read_text(path), path)
    if not isinstance(fields, dict) or (name := fields.get("kind")) is None:
        raise BadInput(f"{path}: field kind: missing")
    if not isinstance(name, str) or name not in kinds():
        raise BadInput(f"{path}: field {unknown('kind', name, kinds())}")
    return kinds()[name].load(path)
