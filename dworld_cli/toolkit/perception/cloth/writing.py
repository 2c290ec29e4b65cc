"""Putting a sheet into a twin as a deformable body, reading it back, and taking it out."""

from collections.abc import Collection, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import SubElement

import numpy as np

from dworld_cli.checks.predicates import points_of
from dworld_cli.formats.records.twin import Binding, Parameter, Thing, Twin
from dworld_cli.robot import geometry, rays
from dworld_cli.toolkit.perception import colours
from dworld_cli.toolkit.perception.cloth.sheets import Sheet
from dworld_cli.toolkit.perception.geometry.solids import Vector
from dworld_cli.toolkit.perception.scene.writer import mjcf_text
from dworld_cli.twin.world import World

AREAL_DENSITY = 0.6
"""[kg/m^2], as terry cloth has."""
FRICTION, YOUNG = 0.35, 2e4
SHELL_M = 0.001
"""The thickness that resists bending. The rest of a towel's is pile, which only takes up room."""
HEAP_SHELL_M = 0.005
"""Enough for the top of a heap to keep its shape without the folds that hold it up."""


def sheet_in(world: World, name: str) -> Sheet:
    flex = world.cloths[name]
    vertices = points_of(world, world.posed(), name).copy()
    return Sheet(vertices, rays.flex_faces(world.model, flex), 2 * float(world.model.flex_radius[flex]))


def with_vertices(twin: Twin, name: str, sheet: Sheet) -> Twin:
    cloths = twin.state.cloths | {name: [geometry.vec3(vertex) for vertex in sheet.vertices]}
    return twin.replace(state=twin.state.replace(cloths=cloths))


def with_cloth(twin: Twin, name: str, sheet: Sheet, tones: Sequence[Vector], doubt: float) -> Twin:
    """The sheet's present shape becomes its unstrained one. `doubt` is that of its thickness [m]."""
    root, thickness = ElementTree.fromstring(twin.mjcf), round(sheet.thickness, 5)
    flex = SubElement(
        root.findall("worldbody")[-1],
        "flexcomp",
        name=name,
        type="direct",
        dim="2",
        radius=f"{thickness / 2:.6g}",
        mass=f"{AREAL_DENSITY * sheet.area:.3g}",
        rgba=" ".join(f"{channel:.2f}" for channel in (*tones[0], 1)),
        point=" ".join(f"{x:.4f}" for x in sheet.vertices.ravel()),
        element=" ".join(map(str, sheet.faces.ravel())),
    )
    # Other integrators need a step of a tenth of a millisecond for it.
    ((root.findall("option") or [SubElement(root, "option")])[-1]).set("integrator", "discrete")
    shell = HEAP_SHELL_M if sheet.heaped else SHELL_M
    elastic = {"young": YOUNG, "poisson": 0.1, "thickness": shell, "damping": 0.01, "elastic2d": "both"}
    SubElement(flex, "elasticity", {key: str(value) for key, value in elastic.items()})
    SubElement(flex, "contact", friction=str(FRICTION), solref="0.01 1")

    def prior(value: float, low: float, high: float, unit: str, field: str, what: str) -> Parameter:
        return Parameter(
            value=value,
            estimate=value,
            unit=unit,
            range=(low, high),
            reason=f"a camera cannot see {what}",
            provenance="prior",
            bindings=[Binding(field=f"flex.{name}.{field}")],
        )

    parameters = {
        f"{name}.thickness": Parameter(
            value=thickness,
            estimate=thickness,
            unit="m",
            range=(round(max(thickness / 3, thickness - doubt), 5), round(thickness + doubt, 5)),
            reason="it is not much thicker than the noise of depth",
            bindings=[Binding(field=f"flex.{name}.radius", scale=0.5)],
        ),
        f"{name}.friction": prior(FRICTION, 0.2, 0.6, "", "friction[0]", "friction"),
        f"{name}.stiffness": prior(YOUNG, YOUNG / 4, YOUNG * 4, "Pa", "young", "stiffness"),
    }
    thing = Thing(
        category="towel",
        colour=colours.word(tones[0]),
        palette=[geometry.vec3(np.round(tone, 2)) for tone in tones[1:]],
        note="taken for cloth because the task names one",
    )
    twin = twin.replace(
        mjcf=mjcf_text(root), parameters=twin.parameters | parameters, things=twin.things | {name: thing}
    )
    return with_vertices(twin, name, sheet)


def with_same_cloth(twin: Twin, source: Twin, name: str) -> Twin:
    """With a cloth of another twin, just as it is there."""
    root = ElementTree.fromstring(twin.mjcf)
    root.findall("worldbody")[-1].extend(
        flex for flex in ElementTree.fromstring(source.mjcf).iter("flexcomp") if flex.get("name") == name
    )
    parameters = {
        key: parameter
        for key, parameter in source.parameters.items()
        if all(binding.field.startswith(f"flex.{name}.") for binding in parameter.bindings)
    }
    things = twin.things | {name: source.things.get(name, Thing(category="towel"))}
    twin = twin.replace(mjcf=mjcf_text(root), parameters=twin.parameters | parameters, things=things)
    return with_vertices(twin, name, sheet_in(World(source), name))


def rewritable(twin: Twin) -> list[str]:
    """The cloths that stand in the MJCF as one element each, as `with_cloth` writes them."""
    flexes = ElementTree.fromstring(twin.mjcf).iter("flexcomp") if twin.state.cloths else ()
    return [flex.attrib["name"] for flex in flexes if flex.get("dim", "2") == "2"]


def without_cloths(twin: Twin, names: Collection[str]) -> Twin:
    """Without those `flexcomp` elements, their parameters and their state."""
    root = ElementTree.fromstring(twin.mjcf)
    for parent in list(root.iter()):
        for flex in [flex for flex in parent.findall("flexcomp") if flex.get("name") in names]:
            parent.remove(flex)
    gone, parameters = tuple(f"flex.{name}." for name in names), {}
    for key, parameter in twin.parameters.items():
        if bindings := [binding for binding in parameter.bindings if not binding.field.startswith(gone)]:
            parameters[key] = parameter.replace(bindings=bindings)
    return twin.replace(
        mjcf=mjcf_text(root),
        parameters=parameters,
        things={name: thing for name, thing in twin.things.items() if name not in names},
        state=twin.state.replace(cloths={n: v for n, v in twin.state.cloths.items() if n not in names}),
    )
