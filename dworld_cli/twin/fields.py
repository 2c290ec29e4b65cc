"""Single numbers of an MJCF model, addressed by path: `geom.bread.size[1]`, `body.bread.mass`."""

import re
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from dworld_cli.formats.errors import BadInput, unknown
from dworld_cli.formats.records.twin import Binding, Parameter, Twin

# Attribute -> unit. Whatever is missing here is structure, and only a reconstruction changes it.
SUPPORTED = {
    "body": {"pos": "m", "quat": "", "mass": "kg", "ipos": "m", "inertia": "kg m^2", "attached": ""},
    "geom": {"size": "m", "pos": "m", "quat": "", "friction": "", "mass": "kg", "density": "kg/m^3",
             "solref": "", "solimp": ""},
    "pair": {"friction": "", "solref": ""},
    "site": {"size": "m", "pos": "m"},
    "joint": {"range": "", "pos": "m", "axis": "", "stiffness": "", "damping": "", "frictionloss": "",
              "armature": "", "springref": "", "ref": "", "actfrcrange": "", "solimp_friction": ""},
    "actuator": {"gainprm": "", "biasprm": "", "dynprm": "", "forcerange": "", "delay": "s"},
    "mesh": {"scale": ""},
    "flex": {"radius": "m", "friction": "", "young": "Pa", "thickness": "m", "damping": ""},
}  # fmt: skip
ATTACHED = "attached"
"""The one attribute that MJCF lacks, and that is 0 as written. See `attachment`."""
_LISTS = {"body": "bodies", "mesh": "meshes", "flex": "flexes"}
_PATH = re.compile(r"(\w+)\.(.+)\.(\w+)(?:\[(\d+)\])?")


@dataclass(frozen=True)
class _Field:
    kind: str
    element: Any
    attribute: str
    index: int

    @property
    def from_geoms(self) -> bool:
        """Whether the compiler derives this field from the geoms' shapes."""
        if self.kind == "geom":
            return self.attribute == "mass" and bool(np.isnan(self.element.mass))
        inertial = self.kind == "body" and self.attribute in ("mass", "ipos", "inertia")
        return inertial and not self.element.explicitinertial


def _value(element: object, attribute: str) -> Any:
    return 0.0 if attribute == ATTACHED else getattr(element, attribute)


def _parts(path: str) -> tuple[str, ...]:
    if not (match := _PATH.fullmatch(path)):
        raise BadInput(f"{path!r} is not a field path such as geom.NAME.size[0] or body.NAME.mass")
    return match.groups()


def element_of(path: str) -> tuple[str, str]:
    """The kind and the name."""
    kind, name, *_ = _parts(path)
    return kind, name


def _locate(spec: mujoco.MjSpec, path: str) -> _Field:
    kind, name, attribute, index = _parts(path)
    if kind not in SUPPORTED:
        raise unknown("kind of element", kind, SUPPORTED)
    if attribute not in SUPPORTED[kind]:
        raise unknown(f"{kind} attribute", attribute, SUPPORTED[kind])
    if (element := getattr(spec, kind)(name)) is None:
        raise unknown(kind, name, (e.name for e in getattr(spec, _LISTS.get(kind, kind + "s")) if e.name))
    if int(index or 0) >= (size := np.size(_value(element, attribute))):
        raise BadInput(f"{path}: the index must be below {size}")
    if kind == "geom" and attribute in ("size", "pos", "quat") and not np.isnan(element.fromto[0]):
        raise BadInput(f"{path}: the geom is written with fromto; give it size, pos and quat instead")
    if attribute == "quat" and element.alt.type != mujoco.mjtOrientation.mjORIENTATION_QUAT:
        raise BadInput(f"{path}: the orientation is not written as quat")
    return _Field(kind, element, attribute, int(index or 0))


def _made_explicit(spec: mujoco.MjSpec, path: str) -> _Field:
    """The field, with a mass or inertia that the compiler would derive written out first."""
    field = _locate(spec, path)
    if field.from_geoms and field.kind == "geom":
        raise BadInput(f"{path}: the geom has no mass attribute; use its density or its body's mass")
    if field.from_geoms:
        body, compiled = field.element, spec.copy().compile().body(field.element.name)
        body.explicitinertial, body.mass = True, compiled.mass[0]
        body.ipos, body.iquat, body.inertia = compiled.ipos, compiled.iquat, compiled.inertia
    return field


def read(spec: mujoco.MjSpec, path: str) -> float:
    field = _made_explicit(spec, path)
    return float(np.ravel(_value(field.element, field.attribute))[field.index])


def shift(spec: mujoco.MjSpec, path: str, amount: float) -> None:
    """Add to a field. A body's inertia follows its mass."""
    if (field := _made_explicit(spec, path)).attribute == ATTACHED:
        return
    current = getattr(field.element, field.attribute)
    if (field.kind, field.attribute) == ("body", "mass") and current > 0:
        field.element.inertia = field.element.inertia * (1 + amount / current)
        field.element.fullinertia = field.element.fullinertia * (1 + amount / current)
    if np.ndim(current):
        current[field.index] += amount
    else:
        setattr(field.element, field.attribute, current + amount)


def shifts(twin: Twin) -> list[tuple[str, float]]:
    """What the parameters add to the fields as they are written, summed for each field."""
    sums: dict[str, float] = {}
    for parameter in twin.parameters.values():
        for binding in parameter.bindings if parameter.value != parameter.estimate else ():
            amount = binding.scale * (parameter.value - parameter.estimate)
            sums[binding.field] = sums.get(binding.field, 0.0) + amount
    return list(sums.items())


def attached(twin: Twin) -> list[str]:
    """The bodies that a hand carries rigidly."""
    paths = ((_parts(path), amount) for path, amount in shifts(twin))
    return [name for (_, name, attribute, _), amount in paths if attribute == ATTACHED and amount > 0.5]


def apply_parameters(spec: mujoco.MjSpec, twin: Twin) -> None:
    # Shapes first, so that an inertia which has to be written out is that of the final shape.
    for path, amount in sorted(shifts(twin), key=lambda item: item[0].startswith("body.")):
        shift(spec, path, amount)


def check_bindings(spec: mujoco.MjSpec, twin: Twin) -> None:
    for name, parameter in twin.parameters.items():
        for binding in parameter.bindings:
            try:
                _locate(spec, binding.field)
            except BadInput as error:
                raise BadInput(f"field parameters.{name}.bindings: {error}") from error


def plain_parameter(spec: mujoco.MjSpec, path: str) -> Parameter:
    """A parameter for a field that the twin did not declare, at the value that it has in `spec`."""
    field, value = _locate(spec, path), read(spec, path)
    return Parameter(
        value=value,
        estimate=value,
        unit=SUPPORTED[field.kind][field.attribute],
        range=(value, value),
        bindings=[Binding(field=path)],
    )
