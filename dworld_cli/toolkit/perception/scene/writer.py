"""Write a table and the solids on it as a twin."""

from collections import Counter
from collections.abc import Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from dworld_cli.formats.records.twin import Binding, Parameter, Pose, State, Thing, Twin
from dworld_cli.robot.geometry import rotation, vec3
from dworld_cli.toolkit.perception import colours
from dworld_cli.toolkit.perception.geometry.solids import Dimension, Part, Site, Solid, Vector
from dworld_cli.toolkit.perception.mapping.table import Table

FRICTION = 0.6
ROLLING = 0.002
"""Rolling friction [m]. Without it a can on its side never comes to rest."""
TABLE_THICKNESS = 0.04
LONG_SIDE_M, OFF_CENTRE = 0.075, 0.35
"""Along a side this long, a box's centre of mass may be off its middle by this share of the side."""


def names_of(solids: Sequence[Solid]) -> list[str]:
    """The body's name for each solid: `red_box`, and `red_box2` for the next one like it."""
    seen: Counter[str] = Counter(["table"])
    names = []
    for solid in solids:
        name = solid.name or f"{colours.word(solid.rgb)}_{solid.category}".replace(" ", "_")
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}{seen[name]}")
    return names


def write_twin(table: Table, solids: Sequence[Solid], notes: str = "") -> Twin:
    root = Element("mujoco", model="twin")
    SubElement(root, "compiler", angle="radian")
    # With the smaller friction of each pair, an object's own value governs how it slides on the table.
    # With less `impratio`, a load that is held off its centre creeps round during a slow carry, as no real one does.
    SubElement(root, "option", fricmix="min", cone="elliptic", impratio="100")
    SubElement(SubElement(root, "default"), "geom", friction=f"1 0.005 {ROLLING}")
    assets, world = SubElement(root, "asset"), SubElement(root, "worldbody")
    SubElement(world, "light", pos="0 0 2", dir="0 0 -1", type="directional", castshadow="false")
    parameters: dict[str, Parameter] = {}
    joints: dict[str, float] = {}
    things, poses = {}, {}
    for name, solid in [("table", _slab(table)), *zip(names_of(solids), solids, strict=True)]:
        dimensions = {d.name: d for d in (*_priors(solid), *solid.dimensions)}
        if name == "table":
            del dimensions["friction"]
        _add_body(world, assets, name, solid, {key: d.value for key, d in dimensions.items()})
        parameters |= {f"{name}.{key}": _parameter(name, d) for key, d in dimensions.items()}
        joints |= {_named(name, child.name): float(child.position) for child in solid.children}
        if solid.free:
            poses[name] = Pose.model_validate({"pos": _rounded(solid.pos), "quat": _rounded(solid.quat)})
        sites = [*solid.sites, *(site for child in solid.children for site in child.sites)]
        things[name] = Thing(
            category=solid.category,
            colour=solid.colour or colours.word(solid.rgb),
            palette=[vec3(np.round(rgb, 2)) for rgb in solid.palette],
            cavities=[_named(name, site.name) for site in sites if site.role == "cavity"],
            controls=[_named(name, site.name) for site in sites if site.role == "control"],
            note=solid.note,
            roughness=round(solid.roughness, 4),
        )
    state = State(bodies=poses, joints=joints)
    return Twin(mjcf=mjcf_text(root), parameters=parameters, state=state, things=things, notes=notes)


def mjcf_text(root: Element) -> str:
    ElementTree.indent(root, " ")
    return ElementTree.tostring(root, "unicode").replace('"', "'")  # Single quotes need no escape in JSON.


def _slab(table: Table) -> Solid:
    top, half = float(table.pos[2]), TABLE_THICKNESS / 2
    reason = "the camera's pose and depth are off by a few millimetres"
    height = Dimension("height", top, (top - 0.005, top + 0.005), reason, {"body.{}.pos[2]": 1})
    part = Part("box", (table.size[0] / 2, table.size[1] / 2, half), (0, 0, -half))
    return Solid("table", (part,), table.pos, table.quat, table.rgb, free=False, dimensions=(height,))


def _priors(solid: Solid) -> list[Dimension]:
    geoms = {f"geom.{_named('{}', part.name)}.friction[0]": 1.0 for part in solid.all_parts}
    priors = [Dimension("friction", FRICTION, (0.2, 1.0), "a camera cannot see friction", geoms, "", "prior")]
    if solid.free:
        mass = max(solid.density * sum(part.volume() for part in solid.parts), 0.005)
        reason = f"a camera cannot see mass; this is {solid.density:.0f} kg/m^3 of the shape"
        priors.append(
            Dimension("mass", mass, (mass / 5, mass * 5), reason, {"body.{}.mass": 1}, "kg", "prior")
        )
    if solid.free and solid.category == "box" and solid.balance is None:
        for axis, side in enumerate(np.ptp(solid.local(solid.corners()), axis=0)[:2]):
            if side > LONG_SIDE_M:
                name, span = f"balance_{'xy'[axis]}", (-OFF_CENTRE * side, OFF_CENTRE * side)
                reason = "a camera cannot see where in a box its weight is"
                priors.append(
                    Dimension(name, 0.0, span, reason, {f"body.{{}}.ipos[{axis}]": 1}, "m", "prior")
                )
    return priors


def _parameter(name: str, dimension: Dimension) -> Parameter:
    value, low, high = _rounded((dimension.value, *dimension.range))
    return Parameter(
        value=value,
        estimate=value,
        unit=dimension.unit,
        range=(min(low, value), max(high, value)),
        reason=dimension.reason,
        provenance=dimension.provenance,
        bindings=[
            Binding(field=field.replace("{}", name), scale=round(float(scale), 6))
            for field, scale in dimension.bindings.items()
            if abs(scale) > 1e-6
        ],
    )


def _add_body(world: Element, assets: Element, name: str, solid: Solid, values: dict[str, float]) -> None:
    def fill(body: Element, parts: Sequence[Part], sites: Sequence[Site], mass: float | None) -> None:
        volume = sum(part.volume() for part in parts)
        for part in parts:
            geom = SubElement(body, "geom", {"name": _named(name, part.name)} | _placed(part.pos, part.quat))
            if part.vertices is None:
                geom.attrib |= {"type": part.shape, "size": numbers_text(part.size)}
            else:
                SubElement(assets, "mesh", name=geom.attrib["name"], vertex=numbers_text(part.vertices))
                geom.attrib |= {"type": "mesh", "mesh": geom.attrib["name"]}
            geom.set("rgba", numbers_text(np.round([*(solid.rgb if part.rgb is None else part.rgb), 1], 2)))
            geom.set("friction", numbers_text((values.get("friction", 1.0),)))
            if part.shape == "sphere" or (part.shape == "cylinder" and rotation(part.quat)[2, 2] < 0.5):
                geom.set("condim", "6")
            if mass is not None:  # Not a density, so that revising a size leaves the mass alone.
                geom.set("mass", f"{mass * part.volume() / volume:.6g}")
        for site in sites:
            shape = {"type": site.shape, "size": numbers_text(site.size), "group": "4"}
            SubElement(body, "site", {"name": _named(name, site.name)} | shape | _placed(site.pos, site.quat))

    body = SubElement(world, "body", {"name": name} | _placed(solid.pos, solid.quat))
    if solid.free:
        SubElement(body, "freejoint", name=name)
    if solid.free and solid.balance is not None:
        squares = np.ptp(solid.local(solid.corners()), axis=0) ** 2
        inertia = " ".join(f"{value:.4g}" for value in values["mass"] * (squares.sum() - squares) / 12)
        SubElement(
            body,
            "inertial",
            pos=numbers_text(solid.balance),
            mass=numbers_text((values["mass"],)),
            diaginertia=inertia,
        )
    fill(body, solid.parts, solid.sites, values.get("mass"))
    for child in solid.children:
        moving = SubElement(body, "body", name=_named(name, child.name), pos=numbers_text(child.pos))
        joint = {"type": child.joint, "axis": numbers_text(child.axis), "range": numbers_text(child.range)}
        joint |= {key: numbers_text(np.ravel(value)) for key, value in child.attributes.items()}
        SubElement(moving, "joint", {"name": _named(name, child.name)} | joint)
        fill(moving, child.parts, child.sites, child.mass)


def _named(solid: str, element: str) -> str:
    return f"{solid}_{element}" if element else solid


def _placed(pos: Vector, quat: Vector) -> dict[str, str]:
    attributes = {"pos": numbers_text(pos), "quat": numbers_text(quat)}
    return {key: text for key, text in attributes.items() if text not in ("0 0 0", "1 0 0 0")}


def _rounded(values: Vector) -> tuple[float, ...]:
    return tuple((np.round(np.ravel(values).astype(float), 6) + 0.0).tolist())


def numbers_text(values: Vector) -> str:
    return " ".join(f"{value:.7g}" for value in _rounded(values))
