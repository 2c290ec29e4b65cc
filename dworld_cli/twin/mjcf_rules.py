"""What a twin's MJCF may not do. Checked on the text, before MuJoCo can open a file or load a plugin."""

import math
from functools import lru_cache
from xml.parsers import expat

from dworld_cli.formats import limits
from dworld_cli.formats.errors import BadInput
from dworld_cli.robot.model import PREFIX, ROOT

_ELEMENTS = {
    "include": "it reads another file",
    "model": "it reads another file",
    "attach": "it reads another model",
    "extension": "it loads a plugin",
    "plugin": "it loads a plugin",
    "actuator": "only the robot has actuators",
    "flag": "the harness sets the simulation's flags",
    "size": "the harness sets the simulation's sizes",
    "sensor": "the harness adds the sensors that it needs",
    "keyframe": "the state goes in the twin's field state",
}
_ATTRIBUTES = {
    "meshdir": "files are listed in the twin's field assets",
    "texturedir": "files are listed in the twin's field assets",
    "assetdir": "files are listed in the twin's field assets",
    "settotalmass": "it would change the robot",
    "boundmass": "it would change the robot",
    "boundinertia": "it would change the robot",
    "inertiafromgeom": "it would change the robot",
    "inertiagrouprange": "it would change the robot",
    "fusestatic": "it would remove named bodies",
    "gravcomp": "it changes gravity",
    "priority": "it would change the robot's contacts",
    "gap": "it would let the robot pass through a surface",
    "mocap": "a twin's bodies are free, jointed or fixed",
    "sleep": "the harness decides what may sleep",
}
_OPTIONS = {
    "fricmix",
    "timestep",
    "integrator",
    "cone",
    "impratio",
    "noslip_iterations",
    "solver",
    "iterations",
}


def _check_element(tag: str, attributes: dict[str, str], assets: frozenset[str]) -> None:
    if tag in _ELEMENTS:
        raise BadInput(f"<{tag}> is not allowed: {_ELEMENTS[tag]}")
    for name, value in attributes.items():
        if name in _ATTRIBUTES:
            raise BadInput(f"{name} on <{tag}> is not allowed: {_ATTRIBUTES[name]}")
        if tag == "option" and name not in _OPTIONS:
            raise BadInput(f"{name} on <option> is not allowed: the harness sets it")
        if name.startswith("file") and value not in assets:
            raise BadInput(f"the file {value!r} is not listed in the twin's field assets")
        if value == ROOT or value.startswith(PREFIX):
            raise BadInput(f"{name}={value!r} on <{tag}> names the robot, which a twin cannot touch")


def _copies(tag: str, attributes: dict[str, str]) -> int:
    """How many bodies or copies an element stands for."""
    counts = attributes.get("count", "1").split() if tag in ("replicate", "flexcomp", "composite") else []
    return math.prod(max(1, int(count)) for count in counts)


@lru_cache(maxsize=32)
def check_mjcf(mjcf: str, assets: frozenset[str]) -> None:
    copies, totals = [1], {"bodies": 0, "geoms": 0}

    def start(tag: str, attributes: dict[str, str]) -> None:
        _check_element(tag.lower(), attributes, assets)
        copies.append(copies[-1] * _copies(tag, attributes))
        totals["bodies"] += copies[-1] * (tag in ("body", "flexcomp", "composite"))
        totals["geoms"] += copies[-1] * (tag in ("geom", "site", "replicate"))
        limits.require(len(copies), limits.NESTING, "depth of nesting")
        limits.require(totals["bodies"], limits.BODIES, "bodies")
        limits.require(totals["geoms"], limits.GEOMS, "geoms and sites")

    def doctype(*_: object) -> None:
        raise BadInput("a DOCTYPE is not allowed")

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.StartDoctypeDeclHandler = start, doctype
    parser.EndElementHandler = lambda _: copies.pop()
    try:
        parser.Parse(mjcf, True)
    except (BadInput, ValueError, expat.ExpatError) as error:
        raise BadInput(f"field mjcf, line {parser.CurrentLineNumber}: {error}") from error
