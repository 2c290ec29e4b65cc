"""The parameters that logs can inform: contact and shape for a tracked body, the servo for a joint."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import mujoco
import numpy as np

from dworld_cli.checks.identification.contact_pairs import explicit_pairs, geoms_of, mixed_contact, partners
from dworld_cli.formats.mjcf import mjcf_errors
from dworld_cli.formats.records.logs import POSE, Trial
from dworld_cli.formats.records.twin import Binding, Parameter, Twin
from dworld_cli.twin.log_replay.transmissions import Drive, Transmissions, is_hinge

LONGEST_DELAY = 0.15
"""[s]"""
OFFSET_REACH = {True: 0.06, False: 0.005}
"""How far a servo may rest from its target: a hinge [rad], and a slide [m]."""
_Named = Iterator[tuple[str, Parameter]]


def offered(twin: Twin, model: mujoco.MjModel, trials: Sequence[Trial], resting: Sequence[int] = ()) -> Twin:
    """The twin with a parameter for all that moves in the trials, and with its MJCF ready to bind them.

    `model` is the twin compiled. At their estimates the parameters leave its motion as it was.
    `resting` are bodies on joints whose contact matters too.
    """
    with mjcf_errors("field mjcf"):
        spec = mujoco.MjSpec.from_string(twin.mjcf, assets=twin.asset_contents())
        joints, bodies = _moving(trials)
        transmissions = Transmissions(model)
        logged = {actuator for trial in trials for actuator in transmissions.targets(trial)}
        drives = {joint: d for joint in joints if (d := transmissions.of(joint)) and d.actuator in logged}
        # An actuator that moves several joints goes by the first.
        owners = {drive.actuator: joint for joint, drive in reversed(drives.items())}
        parameters = dict(_delay(spec, model, owners))
        for joint in joints:
            own = dict(_joint(spec, model, joint, joint in drives))
            # Joints that only keep a sliding body in its plane have no bearings, unless the model says so.
            guides = model.body_rootid[model.joint(joint).bodyid[0]] in model.body_rootid[list(resting)]
            parameters |= {name: p for name, p in own.items() if p.value or not guides}
            if joint in owners.values():
                parameters |= dict(_servo(spec, model, joint, drives[joint]))
        parameters |= dict(_creep(spec, [j for j in joints if f"{j}.frictionloss" in parameters]))
        for body in bodies:
            parameters |= dict(_body(spec, model, body))
        for number in resting:
            parameters |= dict(_contact(spec, model, number))
        spec.compiler.savecompiled = spec.compiler.savecanonical = False
        return twin.replace(mjcf=spec.to_xml(), parameters=parameters)


def alike(parameters: Mapping[str, Parameter]) -> dict[str, tuple[str, float]]:
    """For each servo value but the first of its kind: that first one, and their ratio in the model."""
    first: dict[str, str] = {}
    ratios = {}
    for name, own in parameters.items():
        if name.rpartition(".")[2] in ("damping", "frictionloss", "armature", "kp"):
            lead = parameters[leader := first.setdefault(name.rpartition(".")[2], name)]
            if leader != name:
                scales = (
                    (own.value, lead.value)
                    if own.value * lead.value > 0
                    else (np.ptp(own.range), np.ptp(lead.range))
                )
                ratios[name] = leader, float(scales[0] / scales[1])
    return ratios


def _moving(trials: Sequence[Trial]) -> tuple[list[str], list[str]]:
    joints = {j for t in trials for j in t.joints if np.ptp(t.columns[f"{j}.pos"]) > 1e-3}
    bodies = {b for t in trials for b in t.bodies if np.ptp(t.stacked(b, POSE), axis=0).max() > 1e-3}
    return sorted(joints), sorted(bodies)


def _parameter(value: float, low: float, high: float, unit: str, bindings: dict[str, float]) -> Parameter:
    return Parameter(
        value=value,
        estimate=value,
        unit=unit,
        range=(min(low, value), max(high, value)),
        bindings=[Binding(field=field, scale=scale) for field, scale in bindings.items()],
    )


def _name(spec: mujoco.MjSpec, kind: str, element: Any, wanted: str) -> str:
    """The element's name, after giving it one if it has none."""
    while not element.name and getattr(spec, kind)(wanted) is not None:
        wanted += "_"
    element.name = element.name or wanted
    return element.name


def _delay(spec: mujoco.MjSpec, model: mujoco.MjModel, joints: dict[int, str]) -> _Named:
    """One delay for all actuators: they share a bus and a control loop."""
    actuators = [spec.actuators[actuator] for actuator in joints]
    for joint, actuator in zip(joints.values(), actuators, strict=True):
        _name(spec, "actuator", actuator, joint)
        if not actuator.nsample:
            actuator.interp = 1
        actuator.nsample = max(
            actuator.nsample, math.ceil((actuator.delay + LONGEST_DELAY) / model.opt.timestep) + 2
        )
    if actuators:
        least = min(actuator.delay for actuator in actuators)
        yield (
            "delay",
            _parameter(
                least, 0, least + LONGEST_DELAY, "s", {f"actuator.{a.name}.delay": 1 for a in actuators}
            ),
        )


def _creep(spec: mujoco.MjSpec, joints: list[str]) -> _Named:
    """One minus the impedance of dry friction. By default a loaded joint creeps; a gearbox holds."""
    softness = {joint: 1 - spec.joint(joint).solimp_friction[:2] for joint in joints}
    if joints and (value := round(float(np.max(list(softness.values()))), 9)) > 0:
        bindings = {
            f"joint.{j}.solimp_friction[{k}]": -own[k] / value for j, own in softness.items() for k in (0, 1)
        }
        yield "creep", _parameter(value, 0.001, value, "", bindings)


def _joint(spec: mujoco.MjSpec, model: mujoco.MjModel, name: str, driven: bool) -> _Named:
    own, hinge = model.joint(name), is_hinge(model, name)
    force, length = ("N m", "rad") if hinge else ("N", "m")
    inertia = float(model.dof_M0[own.dofadr[0]])
    # Ranges come from the joint's inertia too, since a model's first guess may be zero or far off.
    for quantity, scale, least, unit in [
        ("damping", 100 if driven else 3, 0.1, f"{force} s/{length}"),
        ("frictionloss", 40 if hinge and driven else 5, 0.1, force),
        ("armature", 2, 0.3, "kg m^2" if hinge else "kg"),
    ]:
        value = float(getattr(own, quantity)[0])
        limits = least * value, max(scale * inertia, 3 * value)
        yield f"{name}.{quantity}", _parameter(value, *limits, unit, {f"joint.{name}.{quantity}": 1})
    if (spring := float(own.stiffness[0])) > 0:
        bindings = {f"joint.{name}.stiffness": 1.0}
        yield f"{name}.stiffness", _parameter(spring, spring / 5, 5 * spring, f"{force}/{length}", bindings)


def _servo(spec: mujoco.MjSpec, model: mujoco.MjModel, name: str, drive: Drive) -> _Named:
    """Its stiffness and offset as the joint feels them, whatever the gear or tendon between."""
    if drive.servo is None:
        return
    servo, lever, hinge = spec.actuators[drive.actuator], drive.servo.lever, is_hinge(model, name)
    force, length = ("N m", "rad") if hinge else ("N", "m")
    path, kp = f"actuator.{servo.name}", float(-servo.biasprm[1] * lever**2)
    # The velocity gain keeps its ratio to kp, because logs cannot tell it from the joint's damping.
    gains = {
        "gainprm[0]": servo.gainprm[0],
        "biasprm[1]": servo.biasprm[1],
        "biasprm[2]": min(servo.biasprm[2], 0),
    }
    bindings = {f"{path}.{field}": float(gain / kp) for field, gain in gains.items() if gain}
    inertia = float(model.dof_M0[model.joint(name).dofadr[0]])
    stiffest = min(5 * kp, max(1.5 * kp, 0.3 * inertia / model.opt.timestep**2))
    yield f"{name}.kp", _parameter(kp, min(kp / 5, 100 * inertia), stiffest, f"{force}/{length}", bindings)
    reach = OFFSET_REACH[hinge]
    yield f"{name}.offset", _parameter(0, -reach, reach, length, {f"{path}.biasprm[0]": kp / lever})


def tuned(twin: Twin, values: Mapping[str, float]) -> Twin:
    """The twin with these values. A servo's offset is a force in the MJCF, so its binding follows kp."""
    parameters = dict(twin.with_values(values).parameters)
    for name, offset in parameters.items():
        if name.endswith(".offset") and (kp := parameters.get(name.removesuffix("offset") + "kp")):
            (binding,), was = offset.bindings, twin.parameters[name.removesuffix("offset") + "kp"].value
            parameters[name] = offset.replace(
                bindings=[binding.replace(scale=binding.scale * kp.value / was)]
            )
    return twin.replace(parameters=parameters)


def _body(spec: mujoco.MjSpec, model: mujoco.MjModel, name: str) -> _Named:
    tracked = model.body(name).id
    if not len(partners(model, tracked)):
        return
    yield from _contact(spec, model, tracked)
    # Exporters often put the shape in a child of the free body. An assembly of several has no one size or centre.
    ids = geoms_of(model, tracked)
    massive = np.flatnonzero((model.body_weldid == tracked) & (model.body_mass > 0))
    if len(parts := {*model.geom_bodyid[ids].tolist(), *massive.tolist()}) > 1:
        return
    body, own = spec.bodies[min(parts)], model.body(min(parts))
    path = f"body.{_name(spec, 'body', body, f'{name}_shape')}"
    # Written out, so that the mass stays what it was when the size changes.
    body.explicitinertial, body.mass, body.inertia = True, own.mass[0], own.inertia
    body.ipos, body.iquat, body.fullinertia = own.ipos, own.iquat, np.full(6, np.nan)
    body.ialt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
    if sizes := _sizes(spec, body):
        yield f"{name}.size", _parameter(1, 0.9, 1.1, "x", sizes)
    inertias = {f"{path}.inertia[{k}]": float(own.inertia[k]) for k in range(3)}
    yield f"{name}.inertia", _parameter(1, 0.5, 2, "x", inertias)
    reach = 0.15 * float(np.max(np.linalg.norm(model.geom_pos[ids], axis=1) + model.geom_rbound[ids]))
    for k, (axis, at) in enumerate(zip("xyz", map(float, own.ipos), strict=True)):
        yield (
            f"{name}.centre_{axis}",
            _parameter(at, at - reach, at + reach, "m", {f"{path}.ipos[{k}]": 1}),
        )


def _contact(spec: mujoco.MjSpec, model: mujoco.MjModel, body: int) -> _Named:
    """Bound to what governs each of the body's contacts: a `<pair>` where there is one, and else its own geom."""
    explicit, touching = explicit_pairs(model, body), partners(model, body)
    name = _name(spec, "body", spec.bodies[body], f"body{body}")
    for k, geom in enumerate(geoms_of(model, body)):
        _name(spec, "geom", spec.geoms[geom], f"{name}_{k}")
    geoms, pairs = spec.geoms, {tuple(sorted((pair.geomname1, pair.geomname2))): pair for pair in spec.pairs}
    # By the other geom of a pair, or None for all without one. The ground comes first, and has the plain name.
    groups: dict[int | None, dict[str, Any]] = {}
    for own, other in sorted(touching.tolist(), key=lambda pair: _groundness(model, pair[1]), reverse=True):
        if (own, other) in explicit:
            pair = pairs[tuple(sorted((geoms[own].name, geoms[other].name)))]
            groups.setdefault(other, {})[
                f"pair.{_name(spec, 'pair', pair, f'{name}_{geoms[other].name}')}"
            ] = pair
        elif (path := f"geom.{geoms[own].name}") not in groups.setdefault(None, {}):
            _take_charge(geoms[own], model, own, other, touching[:, 1])
            groups[None][path] = geoms[own]

    def shared(
        elements: dict[str, Any],
        attribute: str,
        indices: dict[str, tuple[int, ...]],
        low: float,
        high: float,
        unit: str,
    ) -> Parameter:
        values = {
            f"{path}.{attribute}[{k}]": float(getattr(element, attribute)[k])
            for path, element in elements.items()
            for k in indices[path.partition(".")[0]]
        }
        first = next(iter(values.values()))
        return _parameter(
            first, low, high, unit, {field: v / first if first else 1 for field, v in values.items()}
        )

    for rank, (other, elements) in enumerate(groups.items()):
        suffix = "" if not rank else "_elsewhere" if other is None else f"_on_{geoms[other].name}"
        yield (
            f"{name}.friction{suffix}",
            shared(elements, "friction", {"geom": (0,), "pair": (0, 1)}, 0.03, 1.5, ""),
        )
    every = {path: element for elements in groups.values() for path, element in elements.items()}
    if every and all(element.solref[0] > 0 for element in every.values()):
        shortest = max(0.004, 2 * model.opt.timestep)
        yield (
            f"{name}.contact_time",
            shared(every, "solref", {"geom": (0,), "pair": (0,)}, shortest, 0.04, "s"),
        )
        yield f"{name}.contact_damping", shared(every, "solref", {"geom": (1,), "pair": (1,)}, 0.1, 1.5, "")


def _groundness(model: mujoco.MjModel, geom: int) -> tuple[bool, float]:
    """Greatest for the largest geom that cannot move."""
    return bool(model.body_weldid[model.geom_bodyid[geom]] == 0), float(model.geom_rbound[geom]) or np.inf


def _take_charge(geom: Any, model: mujoco.MjModel, own: int, ground: int, others: np.ndarray) -> None:
    """Let the geom's own contact values govern, at what they amounted to against the ground.

    MuJoCo gives a pair the larger friction, so lowering a body's own would otherwise change nothing.
    """
    static = others[model.body_weldid[model.geom_bodyid[others]] == 0]
    if not len(static) or geom.priority > model.geom_priority[static].max():
        return
    contact = mixed_contact(model, own, ground)
    geom.friction, geom.condim = contact.friction[[0, 2, 3]], contact.dim
    geom.solref, geom.solimp = contact.solref, contact.solimp
    geom.priority = int(model.geom_priority[static].max()) + 1


def _sizes(spec: mujoco.MjSpec, body: Any) -> dict[str, float]:
    """Bindings that scale all of the body's geoms about its origin; none if others share a mesh."""
    foreign = {geom.meshname for geom in spec.geoms if geom.meshname and geom.parent != body}
    bindings: dict[str, float] = {}
    for geom in body.geoms:
        path = f"geom.{geom.name}"
        if not np.isnan(geom.fromto[0]) or geom.meshname in foreign:
            return {}
        scaled = f"mesh.{geom.meshname}.scale" if geom.meshname else f"{path}.size"
        for field, values in [
            (scaled, spec.mesh(geom.meshname).scale if geom.meshname else geom.size),
            (f"{path}.pos", geom.pos),
        ]:
            bindings |= {f"{field}[{k}]": float(value) for k, value in enumerate(values) if value}
    return bindings
