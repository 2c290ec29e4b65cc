"""Edits of a twin's MJCF: carry bodies over from another with their parameters, fix them, or add to them."""

from collections.abc import Collection, Iterable, Sequence
from xml.etree import ElementTree

from dworld_cli.formats.records.twin import Pose, State, Twin
from dworld_cli.toolkit.perception.scene.writer import mjcf_text, numbers_text


def _fields(body: ElementTree.Element) -> set[str]:
    """`KIND.NAME` of a body, of all that is in it and of its meshes."""
    named = {f"{e.tag.removeprefix('free')}.{e.get('name')}" for e in body.iter() if e.get("name")}
    return named | {f"mesh.{e.get('mesh')}" for e in body.iter("geom") if e.get("mesh")}


def grafted(old: Twin, dropped: Collection[str], new: Twin, added: Collection[str]) -> Twin:
    """`old` without its top-level bodies `dropped`, and with the bodies `added` of `new`."""
    root, source = ElementTree.fromstring(old.mjcf), ElementTree.fromstring(new.mjcf)
    gone, come, worlds = set(), set(), root.findall("worldbody")
    for world in worlds:
        for body in [body for body in world.findall("body") if body.get("name") in dropped]:
            gone |= _fields(body)
            world.remove(body)
    in_use = {f"mesh.{geom.get('mesh')}" for geom in root.iter("geom")}
    gone -= in_use
    for section in root:
        for element in list(section) if section.tag != "worldbody" else ():
            names = {
                f"{kind}.{value}" for value in element.attrib.values() for kind in ("body", "geom", "joint")
            }
            if f"{element.tag}.{element.get('name')}" in gone or (section.tag != "asset" and names & gone):
                section.remove(element)
    for body in source.findall("worldbody/body"):
        if body.get("name") in added:
            come |= _fields(body)
            worlds[-1].append(body)
    if meshes := [mesh for mesh in source.findall("asset/mesh") if f"mesh.{mesh.get('name')}" in come]:
        ElementTree.SubElement(root, "asset").extend(meshes)

    parameters = {}
    for twin, wanted in ((old, lambda element: element not in gone), (new, lambda element: element in come)):
        for name, parameter in twin.parameters.items():
            bindings = [b for b in parameter.bindings if wanted(b.field.rpartition(".")[0])]
            if bindings and not (twin is old and name.partition(".")[0] in dropped):
                parameters[name] = parameter.replace(bindings=bindings)
    bodies = {name: pose for name, pose in old.state.bodies.items() if name not in dropped}
    bodies |= {name: pose for name, pose in new.state.bodies.items() if name in added}
    joints = {name: value for name, value in old.state.joints.items() if f"joint.{name}" not in gone}
    joints |= {name: value for name, value in new.state.joints.items() if f"joint.{name}" in come}
    things = {name: thing for name, thing in old.things.items() if name not in dropped}
    things |= {name: thing for name, thing in new.things.items() if name in added}
    state = State(bodies=bodies, joints=joints, cloths=old.state.cloths)
    return old.replace(mjcf=mjcf_text(root), parameters=parameters, state=state, things=things, viewpoints=[])


def fixed(twin: Twin, names: Collection[str], note: str) -> Twin:
    """With free bodies welded to the world where its state has them."""
    root, poses, things = ElementTree.fromstring(twin.mjcf), dict(twin.state.bodies), dict(twin.things)
    for body in root.findall("worldbody/body"):
        if (name := body.get("name", "")) in names and (joint := body.find("freejoint")) is not None:
            body.remove(joint)
            if pose := poses.pop(name, None):
                body.attrib = {"name": name} | _attributes(pose)
            if name in things:
                things[name] = things[name].replace(note=note)
    return twin.replace(mjcf=mjcf_text(root), state=twin.state.replace(bodies=poses), things=things)


def loosened(twin: Twin, names: Collection[str]) -> Twin:
    """With these top-level bodies free, whether or not they would stay where they are."""
    root = ElementTree.fromstring(twin.mjcf)
    for body in root.findall("worldbody/body"):
        if body.get("name") in names and body.find("freejoint") is None and body.find("joint") is None:
            body.insert(0, ElementTree.Element("freejoint"))
    return twin.replace(mjcf=mjcf_text(root))


def with_shim(twin: Twin, name: str, pose: Pose, half: Sequence[float]) -> Twin:
    """With a weightless box added to a body, at a pose in its frame, in the colour of its first geom."""
    root = ElementTree.fromstring(twin.mjcf)
    for body in root.findall("worldbody/body"):
        if body.get("name") == name and (geoms := body.findall("geom")):
            like = {key: value for key in ("rgba", "friction") if (value := geoms[0].get(key))}
            shape = _attributes([*pose, ("size", half)]) | {"type": "box", "mass": "0"}
            ElementTree.SubElement(body, "geom", {"name": f"{name}_shim{len(geoms)}"} | shape | like)
    return twin.replace(mjcf=mjcf_text(root))


def _attributes(vectors: Iterable[tuple[str, Sequence[float]]]) -> dict[str, str]:
    return {key: numbers_text(tuple(vector)) for key, vector in vectors}
