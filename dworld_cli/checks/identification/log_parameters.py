"""The parameters that logs can inform: contact and shape for a tracked body, the servo for a joint."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import mujoco
import numpy as np

from dworld_cli.formats.mjcf import mjcf_errors
from dworld_cli.formats.records.logs import POSE, Trial
from dworld_cli.formats.records.twin import Binding, Parameter, Twin
from dworld_cli.twin.log_replay import actuator_of, is_hinge, is_servo

LONGEST_DELAY = 0.15
"""[s]"""
_Named = Iterator[tuple[str, Parameter]]


def offered(twin: Twin, model: mujoco.MjModel, trials: Sequence[Trial]) -> Twin:
    """The twin with a parameter for all that moves in the trials, and with its MJCF ready to bind them.

    `model` is the twin compiled. At their estimates the parameters leave its motion as it was.
    """
    with mjcf_errors("field mjcf"):
        spec = mujoco.MjSpec.from_string(twin.mjcf, assets=twin.asset_contents())
        joints, bodies = _moving(trials)
        driven = sorted({joint for trial in trials for joint in trial.having("target")}.intersection(joints))
        parameters = dict(_delay(spec, model, driven))
        for joint in joints:
            parameters |= dict(_joint(spec, model, joint))
        parameters |= dict(_creep(spec, joints))
        for body in bodies:
            parameters |= dict(_body(spec, model, body))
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


def _delay(spec: mujoco.MjSpec, model: mujoco.MjModel, joints: list[str]) -> _Named:
    """One delay for all actuators: they share a bus and a control loop."""
    actuators = [spec.actuators[actuator_of(model, joint)] for joint in joints]
    for joint, actuator in zip(joints, actuators, strict=True):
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


def _joint(spec: mujoco.MjSpec, model: mujoco.MjModel, name: str) -> _Named:
    own, actuator = model.joint(name), actuator_of(model, name)
    hinge = is_hinge(model, name)
    force, length = ("N m", "rad") if hinge else ("N", "m")
    inertia = float(model.dof_M0[own.dofadr[0]])
    # Ranges come from the joint's inertia too, since a model's first guess may be zero or far off.
    for quantity, scale, least, unit in [
        ("damping", 100 if actuator is not None else 3, 0.1, f"{force} s/{length}"),
        ("frictionloss", 40 if hinge and actuator is not None else 5, 0.1, force),
        ("armature", 2, 0.3, "kg m^2" if hinge else "kg"),
    ]:
        value = float(getattr(own, quantity)[0])
        limits = least * value, max(scale * inertia, 3 * value)
        yield f"{name}.{quantity}", _parameter(value, *limits, unit, {f"joint.{name}.{quantity}": 1})
    if actuator is None or not is_servo(model, actuator):
        return
    servo = spec.actuators[actuator]
    path, kp = f"actuator.{servo.name}", float(servo.gainprm[0])
    # The velocity gain keeps its ratio to kp, because logs cannot tell it from the joint's damping.
    gains = {"gainprm[0]": 1.0, "biasprm[1]": -1.0, "biasprm[2]": min(servo.biasprm[2], 0) / kp}
    bindings = {f"{path}.{field}": scale for field, scale in gains.items() if scale}
    stiffest = min(5 * kp, max(1.5 * kp, 0.3 * inertia / model.opt.timestep**2))
    yield f"{name}.kp", _parameter(kp, min(kp / 5, 100 * inertia), stiffest, f"{force}/{length}", bindings)
    reach = 0.06 if hinge else 0.005
    yield f"{name}.offset", _parameter(0, -reach, reach, length, {f"{path}.biasprm[0]": kp})


def tuned(twin: Twin, values: Mapping[str, float]) -> Twin:
    """The twin with these values. A servo's offset is a force in the MJCF, so its binding follows kp."""
    parameters = dict(twin.with_values(values).parameters)
    for name, offset in parameters.items():
        if name.endswith(".offset") and (kp := parameters.get(name.removesuffix("offset") + "kp")):
            parameters[name] = offset.replace(bindings=[offset.bindings[0].replace(scale=kp.value)])
    return twin.replace(parameters=parameters)


def _body(spec: mujoco.MjSpec, model: mujoco.MjModel, name: str) -> _Named:
    body, own = spec.body(name), model.body(name)
    ids = own.geomadr[0] + np.arange(own.geomnum[0])
    colliding = (model.geom_contype | model.geom_conaffinity) > 0
    if not colliding[ids].any():
        return
    # Written out, so that the mass stays what it was when the size changes.
    body.explicitinertial, body.mass, body.inertia = True, own.mass[0], own.inertia
    body.ipos, body.iquat, body.fullinertia = own.ipos, own.iquat, np.full(6, np.nan)
    body.ialt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
    paths = [f"geom.{_name(spec, 'geom', geom, f'{name}_{k}')}" for k, geom in enumerate(body.geoms)]
    solid = [(geom, path) for geom, path, i in zip(body.geoms, paths, ids, strict=True) if colliding[i]]
    others = np.setdiff1d(np.flatnonzero(colliding), ids)
    for geom, _ in solid:
        _take_charge(geom, model, others)

    def shared(attribute: str, index: int, low: float, high: float, unit: str) -> Parameter:
        values = [float(getattr(geom, attribute)[index]) for geom, _ in solid]
        fields = {
            f"{path}.{attribute}[{index}]": v / values[0] if values[0] else 1
            for (_, path), v in zip(solid, values, strict=True)
        }
        return _parameter(values[0], low, high, unit, fields)

    yield f"{name}.friction", shared("friction", 0, 0.03, 1.5, "")
    if all(geom.solref[0] > 0 for geom, _ in solid):
        yield f"{name}.contact_time", shared("solref", 0, max(0.004, 2 * model.opt.timestep), 0.04, "s")
        yield f"{name}.contact_damping", shared("solref", 1, 0.1, 1.5, "")
    if sizes := _sizes(spec, body, paths):
        yield f"{name}.size", _parameter(1, 0.9, 1.1, "x", sizes)
    inertias = {f"body.{name}.inertia[{k}]": float(own.inertia[k]) for k in range(3)}
    yield f"{name}.inertia", _parameter(1, 0.5, 2, "x", inertias)
    reach = 0.15 * float(np.max(np.linalg.norm(model.geom_pos[ids], axis=1) + model.geom_rbound[ids]))
    for k, (axis, at) in enumerate(zip("xyz", map(float, own.ipos), strict=True)):
        yield (
            f"{name}.centre_{axis}",
            _parameter(at, at - reach, at + reach, "m", {f"body.{name}.ipos[{k}]": 1}),
        )


def _take_charge(geom: Any, model: mujoco.MjModel, others: np.ndarray) -> None:
    """Let the geom's own contact values govern, at what they amounted to against the ground.

    MuJoCo gives a pair the larger friction, so lowering a body's own would otherwise change nothing.
    """
    static = others[model.body_weldid[model.geom_bodyid[others]] == 0]
    if not len(static) or geom.priority > model.geom_priority[static].max():
        return
    ground = model.geom(static[np.argmax(model.geom_rbound[static] + 1e9 * (model.geom_rbound[static] == 0))])
    if ground.priority[0] > geom.priority:
        geom.friction, geom.solref, geom.solimp, geom.condim = (
            ground.friction,
            ground.solref,
            ground.solimp,
            ground.condim[0],
        )
    elif ground.priority[0] == geom.priority:
        mixes = [np.maximum(geom.friction, ground.friction), np.sqrt(geom.friction * ground.friction)]
        geom.friction = [*mixes, np.minimum(geom.friction, ground.friction)][int(model.opt.fricmix)]
        geom.condim = max(geom.condim, ground.condim[0])
    geom.priority = int(model.geom_priority[static].max()) + 1


def _sizes(spec: mujoco.MjSpec, body: Any, paths: list[str]) -> dict[str, float]:
    """Bindings that scale all of the body's geoms about its origin; none if others share a mesh."""
    foreign = {geom.meshname for geom in spec.geoms if geom.meshname and geom.parent != body}
    bindings: dict[str, float] = {}
    for geom, path in zip(body.geoms, paths, strict=True):
        if not np.isnan(geom.fromto[0]) or geom.meshname in foreign:
            return {}
        scaled = f"mesh.{geom.meshname}.scale" if geom.meshname else f"{path}.size"
        for field, values in [
            (scaled, spec.mesh(geom.meshname).scale if geom.meshname else geom.size),
            (f"{path}.pos", geom.pos),
        ]:
            bindings |= {f"{field}[{k}]": float(value) for k, value in enumerate(values) if value}
    return bindings
