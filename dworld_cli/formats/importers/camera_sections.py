"""One camera out of a file that nests its calibration, or holds several: Kalibr's, ORB-SLAM's, an SDK's dump."""

import re
from collections.abc import Callable
from typing import Any

from dworld_cli.formats.errors import BadInput, unknown
from dworld_cli.formats.importers.camera_fields import Fields, key_of

_STREAM = r"colou?r|rgbd?|depth|ir|left|right"
_AFFIXED = re.compile(
    rf"(?P<before>{_STREAM}|cam(?:era)?\d*(?=\.))[._ ](?P<rest>.+)|(?P<start>.+)_(?P<after>{_STREAM}|d)",
    re.IGNORECASE,
)
_COLOUR = re.compile(r"colou?r|rgb", re.IGNORECASE)
_DEPTH_UNIT = re.compile(r"(depth)?(scale|units?|factor|mapfactor)")
_Values = dict[str, Any]


def one_camera(
    fields: Fields, calibrates: Callable[[Fields], bool], wanted: str | None
) -> tuple[str, Fields]:
    """The name of the section that is `wanted`, or else of the only one or the colour camera's, and its fields.

    They include those of the enclosing sections, and the depth's unit wherever that stands.
    """
    found = _cameras(fields, calibrates, 4)
    if wanted is not None and wanted not in found:
        raise BadInput(f"{fields.source}: --section: {unknown('section', wanted, filter(None, found))}")
    if not found:
        return "", fields
    names = (
        [wanted] if wanted is not None else [name for name in found if _COLOUR.search(name)] or list(found)
    )
    if len(names) > 1:
        raise BadInput(
            f"{fields.source}: holds the cameras {', '.join(names[:20])}; say which took the images, with --section"
        )
    return names[0], Fields.of(fields.source, found[names[0]])


def _cameras(fields: Fields, calibrates: Callable[[Fields], bool], depth: int) -> dict[str, _Values]:
    if calibrates(fields):
        return {"": fields.values}
    found: dict[str, _Values] = {}
    shared = dict(fields.values)
    for name, (own, members) in _sections(fields.values).items() if depth else ():
        inner = _cameras(Fields.of(fields.source, own), calibrates, depth - 1)
        found |= {f"{name}.{part}".rstrip("."): values for part, values in inner.items()}
        of_depth = key_of(name).startswith(("depth", "rgbd"))
        if inner or of_depth:
            units = {
                key: value for key, value in own.items() if of_depth and _DEPTH_UNIT.fullmatch(key_of(key))
            }
            # The depth camera's other fields say nothing of depth that is aligned to colour.
            shared = {
                key: value for key, value in shared.items() if key not in members or not (inner or units)
            }
            shared |= {f"depth_{key_of(key).removeprefix('depth')}": value for key, value in units.items()}
    return {name: shared | values for name, values in found.items()}


def _sections(values: _Values) -> dict[str, tuple[_Values, list[str]]]:
    """By name: a section's fields, and the file's fields that they came from. `rgb_fx` and `fx_rgb` are in `rgb`."""
    sections: dict[str, tuple[_Values, list[str]]] = {}
    for name, value in values.items():
        if match := _AFFIXED.fullmatch(name):
            section, own = match["before"] or match["after"], {match["rest"] or match["start"]: value}
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            section, own = name, {str(i): item for i, item in enumerate(value[:20])}
        elif isinstance(value, dict):
            section, own = name, value
        else:
            continue
        merged, members = sections.setdefault(section, ({}, []))
        merged |= own
        members.append(name)
    return sections
