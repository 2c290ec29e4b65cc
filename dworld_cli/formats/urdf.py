"""A URDF as ROS reads it, rewritten into one that MuJoCo reads the same way."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.parsers import expat

import numpy as np

from dworld_cli.formats import limits
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.storage import files

_PACKAGE = re.compile(r"(?:package://|model://|(?:file://)?\$\(find )([^/)]+)\)?/(.*)")
_STL_HEADER, _STL_FACE, _STL_MOST_FACES = 84, 50, 200_000
_LEAST_KG, _LEAST_INERTIA = 1e-4, 1e-12


def is_urdf(text: str) -> bool:
    first = re.search(r"<(\w+)", re.sub(r"<!--.*?-->", "", text, flags=re.S))
    return first is not None and first[1] == "robot"


def _parsed(text: str) -> Element:
    # Without namespaces, which the extensions of Drake and Gazebo use and seldom declare.
    parser, builder = expat.ParserCreate(), ElementTree.TreeBuilder()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    try:
        parser.Parse(text.lstrip(), True)
    except expat.ExpatError as error:
        raise BadInput(f"not valid XML: {error}") from error
    robot = builder.close()
    if any(each.tag.startswith("xacro:") or "${" in "".join(each.attrib.values()) for each in robot.iter()):
        raise BadInput("is a xacro file; expand it first, with `xacro FILE -o robot.urdf`")
    return robot


def speed_limits(text: str) -> dict[str, float]:
    """By joint [rad/s or m/s]. MuJoCo has no place for them."""
    found = (
        (joint.get("name", ""), joint.find("limit[@velocity]")) for joint in _parsed(text).findall("joint")
    )
    return {name: float(limit.attrib["velocity"]) for name, limit in found if limit is not None}


def for_mujoco(text: str, folder: Path) -> tuple[str, dict[str, bytes]]:
    """The text, with every link and visual kept, and the meshes that it now names. `folder` is the URDF's."""
    robot = _parsed(text)
    compiler = _child(_child(robot, "mujoco"), "compiler")
    mesh_folder = folder / compiler.attrib.pop("meshdir", "")
    stripped = compiler.attrib.pop("strippath", "") == "true"
    compiler.attrib |= {"fusestatic": "false", "discardvisual": "false", "balanceinertia": "true"}
    assets: dict[str, bytes] = {}
    names: dict[Path, str] = {}
    for link in robot.findall("link"):
        for shape in list(link):
            if (mesh := shape.find("geometry/mesh")) is None:
                continue
            written = mesh.get("filename", "").replace("\\", "/")
            places = [mesh_folder / Path(written).name] if stripped else _places(written, folder, mesh_folder)
            if (path := next((place for place in places if place.is_file()), None)) is None:
                if shape.tag == "visual" and link.find("collision") is not None:
                    link.remove(shape)
                    continue
                advice = "; put its package beside the URDF's, or on ROS_PACKAGE_PATH"
                raise BadInput(
                    f"link {link.get('name')!r}: cannot find the mesh {written!r}"
                    + advice * bool(_PACKAGE.match(written))
                )
            if path not in names:
                content, suffix = _readable(path)
                # MuJoCo would take visual/link.stl and collision/link.stl for one mesh.
                names[path] = f"{path.stem}-{files.digest(content)}{suffix}"
                assets[names[path]] = content
            mesh.set("filename", names[path])
    _mend_inertias(robot)
    return ElementTree.tostring(robot, encoding="unicode"), assets


def _child(parent: Element, tag: str) -> Element:
    found = parent.find(tag)
    return ElementTree.SubElement(parent, tag) if found is None else found


def _places(written: str, folder: Path, mesh_folder: Path) -> Iterator[Path]:
    """Where a mesh may be, likeliest first."""
    if not (uri := _PACKAGE.match(written)):
        yield mesh_folder / written.removeprefix("file://")
        return
    package, rest = uri.groups()
    above = [folder, *folder.parents]
    # A download's folder is seldom named as its package.
    yield from (place / rest for place in above if _package_name(place) == package)
    yield from (place / package / rest for place in above)
    for root in filter(None, os.environ.get("ROS_PACKAGE_PATH", "").split(os.pathsep)):
        yield from (Path(root, package, rest), Path(root).parent / package / rest)
    for root in filter(None, os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep)):
        yield Path(root, "share", package, rest)
    yield from (place / rest for place in above[:2] if not _package_name(place))


def _package_name(folder: Path) -> str:
    manifest = folder / "package.xml"
    named = re.search(r"<name>\s*(.*?)\s*</name>", files.read_text(manifest)) if manifest.is_file() else None
    return named[1] if named else ""


def _readable(path: Path) -> tuple[bytes, str]:
    """A mesh in a format that MuJoCo has a reader for, and that format's suffix."""
    content, suffix = files.read_bytes(path, limits.ASSET_BYTES), path.suffix.lower()
    faces = int.from_bytes(content[_STL_HEADER - 4 : _STL_HEADER], "little")
    binary = suffix == ".stl" and len(content) == _STL_HEADER + _STL_FACE * faces
    if suffix in (".obj", ".msh") or (binary and faces <= _STL_MOST_FACES):
        return content, suffix
    import trimesh

    try:
        scene = trimesh.load_scene(path)
        mesh = (scene.convert_units("meters") if scene.units else scene).to_mesh()
    except Exception as error:  # Each of its readers has errors of its own.
        raise BadInput(f"{path}: cannot be read as a mesh: {error}") from error
    if not len(mesh.faces):
        raise BadInput(f"{path}: has no triangles")
    if len(mesh.faces) <= _STL_MOST_FACES:
        return trimesh.exchange.stl.export_stl(mesh), ".stl"
    return trimesh.exchange.obj.export_obj(mesh, include_texture=False).encode(), ".obj"


def _mend_inertias(robot: Element) -> None:
    """ROS takes a link between two joints that weighs nothing, or an inertia that no body has. MuJoCo does not."""
    moving = {
        child.get("link")
        for joint in robot.findall("joint")
        for child in joint.findall("child")
        if joint.get("type") != "fixed"
    }
    for link in robot.findall("link"):
        moves = link.get("name") in moving
        # Without an inertial, MuJoCo weighs the link's colliders.
        if link.find("inertial") is None and not (moves and link.find("collision") is None):
            continue
        mass, inertia = (_child(_child(link, "inertial"), tag) for tag in ("mass", "inertia"))
        if float(mass.get("value", 0)) == 0:
            mass.set("value", str(_LEAST_KG * moves))
        names = [["i" + "".join(sorted(a + b)) for a in "xyz"] for b in "xyz"]
        tensor = np.array([[float(inertia.get(name, 0)) for name in row] for row in names])
        if np.linalg.eigvalsh(tensor).min() < _LEAST_INERTIA:
            tensor = np.diag(np.maximum(tensor.diagonal(), _LEAST_INERTIA))
        inertia.attrib = dict(zip(np.ravel(names).tolist(), map(repr, tensor.ravel().tolist()), strict=True))
