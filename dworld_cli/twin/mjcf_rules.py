"""What a twin's MJCF may not do. Checked on the text, before MuJoCo can open a file or load a plugin."""

from xml.parsers import expat

from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.mjcf import size_checking_parser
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


def check_mjcf(mjcf: str, assets: frozenset[str]) -> None:
    def doctype(*_: object) -> None:
        raise BadInput("a DOCTYPE is not allowed")

    parser = size_checking_parser(lambda tag, attributes: _check_element(tag.lower(), attributes, assets))
    parser.StartDoctypeDeclHandler = doctype
    try:
        parser.Parse(mjcf, True)
    except (BadInput, ValueError, expat.ExpatError) as error:
        raise BadInput(f"field mjcf, line {parser.CurrentLineNumber}: {error}") from error
