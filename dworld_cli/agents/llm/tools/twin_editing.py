"""Structural edits of a twin, body by body."""

from collections.abc import Mapping, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput, unknown
from dworld_cli.formats.records.twin import Binding, Parameter, State, Thing, Twin


def uncertain(
    value: float, low: float, high: float, reason: str, fields: Mapping[str, float], unit: str = "m"
) -> Parameter:
    """A parameter at the value for which the MJCF is written. `fields` maps each MJCF field to how far it
    moves for each unit of the value, as in {"geom.box.size[2]": 0.5, "geom.box.pos[2]": 0.5}."""
    bindings = [Binding(field=field, scale=scale) for field, scale in fields.items()]
    return Parameter(
        value=value, estimate=value, unit=unit, range=(low, high), reason=reason, bindings=bindings
    )


def hollow_box(
    name: str,
    centre: Sequence[float],
    size: Sequence[float],
    opening: str = "+z",
    wall: float = 0.004,
    more: str = "",
) -> str:
    """MJCF for five walls with this full outer size, open towards `opening` (such as "-y"), and the site
    NAME_inside that fills them. Walls are NAME_x0, NAME_x1, ... NAME_z0. `more` is added to each geom,
    as in 'mass="0.02" rgba="1 1 1 1"'."""
    faces = [sign + axis for axis in "xyz" for sign in "-+"]
    if opening not in faces:
        raise unknown("opening", opening, faces)

    def box(tag: str, label: str, low: Array, high: Array, extra: str = "") -> str:
        half, pos = (" ".join(f"{x:.5f}" for x in part / 2) for part in (high - low, high + low))
        return f'<{tag} name="{name}_{label}" type="box" size="{half}" pos="{pos}" {extra}/>'

    outer = np.array(centre) + np.outer((-0.5, 0.5), size)
    inner, walls = outer.copy(), []
    for face in (face for face in faces if face != opening):
        side, axis, slab = "-+".index(face[0]), "xyz".index(face[1]), outer.copy()
        slab[1 - side, axis] = inner[side, axis] = outer[side, axis] + wall * (1 - 2 * side)
        walls.append(box("geom", f"{face[1]}{side}", slab[0], slab[1], more))
    return "".join([*walls, box("site", "inside", inner[0], inner[1])])


def parsed(xml: str) -> Element:
    try:
        return ElementTree.fromstring(xml)
    except ElementTree.ParseError as error:
        raise BadInput(f"not well-formed XML: {error}") from error


def as_text(element: Element) -> str:
    # Single quotes need no escape in JSON, but only where no value holds one.
    text = ElementTree.tostring(element, "unicode").strip()
    return text if "'" in text else text.replace('"', "'")


def top_level(root: Element) -> dict[str, Element]:
    return {body.attrib["name"]: body for body in root.iterfind("worldbody/*[@name]")}


def parameters_in(twin: Twin, body: Element) -> dict[str, Parameter]:
    names = {f"{element.tag}.{element.get('name')}" for element in body.iter()}
    names |= {f"mesh.{geom.get('mesh')}" for geom in body.iter("geom")}
    return {
        name: parameter
        for name, parameter in twin.parameters.items()
        if any(binding.field.rpartition(".")[0] in names for binding in parameter.bindings)
    }


def body_xml(twin: Twin, name: str) -> str:
    """A top-level body's MJCF, as first written: its current pose is in `twin.state`."""
    bodies = top_level(parsed(twin.mjcf))
    if name not in bodies:
        raise unknown("top-level body", name, bodies)
    return as_text(bodies[name])


def without(twin: Twin, *names: str) -> Twin:
    """The twin without these top-level bodies, their parameters and their state."""
    for name in names:
        gone, root = parsed(body_xml(twin, name)), parsed(twin.mjcf)
        for parent in root.iterfind("worldbody"):
            parent[:] = [child for child in parent if child.get("name") != name]
        unused = {geom.get("mesh") for geom in gone.iter("geom")} - {
            geom.get("mesh") for geom in root.iter("geom")
        }
        for parent in root.iterfind("asset"):
            parent[:] = [
                child for child in parent if child.tag != "mesh" or child.get("name") not in unused - {None}
            ]
        own, joints = parameters_in(twin, gone), {joint.get("name") for joint in gone.iter("joint")}
        state = State(
            bodies={key: pose for key, pose in twin.state.bodies.items() if key != name},
            joints={key: value for key, value in twin.state.joints.items() if key not in joints},
            cloths={key: vertices for key, vertices in twin.state.cloths.items() if key != name},
        )
        twin = twin.replace(
            mjcf=as_text(root),
            parameters={key: value for key, value in twin.parameters.items() if key not in own},
            things={key: thing for key, thing in twin.things.items() if key != name},
            state=state,
        )
    return twin


def with_body(twin: Twin, xml: str, thing: Thing, parameters: Mapping[str, Parameter] | None = None) -> Twin:
    """The twin with one more `<body name=...>`, in place of any of that name. Angles are in radians."""
    body = parsed(xml.strip())
    if not (name := body.get("name")):
        raise BadInput("the body needs a name")
    twin = without(twin, name) if name in top_level(parsed(twin.mjcf)) else twin
    root = parsed(twin.mjcf)
    root.findall("worldbody")[-1].append(body)
    return twin.replace(
        mjcf=as_text(root),
        things=twin.things | {name: thing},
        parameters=twin.parameters | dict(parameters or {}),
    )


def copy_body(source: Twin, name: str, twin: Twin) -> Twin:
    """`twin` with a top-level body as `source` has it: MJCF, meshes, parameters and state."""
    body = parsed(xml := body_xml(source, name))
    twin = with_body(twin, xml, source.things.get(name, Thing()), parameters_in(source, body))
    root = parsed(twin.mjcf)
    wanted = {
        value for element in body.iter() for key, value in element.items() if key in ("mesh", "material")
    }
    wanted -= {asset.get("name") for asset in root.iterfind("asset/*")}
    if assets := [asset for asset in parsed(source.mjcf).iterfind("asset/*") if asset.get("name") in wanted]:
        ElementTree.SubElement(root, "asset").extend(assets)
    joints, had = {joint.get("name") for joint in body.iter("joint")}, source.state
    state = State(
        bodies=twin.state.bodies | {key: pose for key, pose in had.bodies.items() if key == name},
        joints=twin.state.joints | {key: value for key, value in had.joints.items() if key in joints},
        cloths=twin.state.cloths | {key: vertices for key, vertices in had.cloths.items() if key == name},
    )
    return twin.replace(mjcf=as_text(root), state=state).with_assets(
        twin.asset_contents() | source.asset_contents()
    )
