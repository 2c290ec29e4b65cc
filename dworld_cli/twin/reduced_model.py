"""A model that moves like the user's and compiles in a millisecond, for trying many parameter values."""

import threading

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.mjcf import mjcf_errors
from dworld_cli.formats.records.twin import Twin
from dworld_cli.twin import fields

_TETRAHEDRON = 0.01 * np.vstack([np.zeros(3), np.eye(3)])


class Lean:
    """The twin's MJCF without its looks, and with meshes cut down to their hulls' corners."""

    def __init__(self, twin: Twin, compiled: mujoco.MjModel, contact: bool) -> None:
        """`compiled` is the twin's whole model, with every parameter at its estimate."""
        spec = mujoco.MjSpec.from_string(twin.mjcf, assets=twin.asset_contents())
        spec.compiler.usethread = False
        for i, body in enumerate(spec.bodies):
            if i and not body.explicitinertial and any(geom.meshname for geom in body.geoms):
                own = compiled.body(i)
                body.explicitinertial, body.mass, body.inertia = True, own.mass[0], own.inertia
                body.ipos, body.iquat = own.ipos, own.iquat
        for i, mesh in enumerate(list(spec.meshes)):
            name, scale = compiled.mesh(i).name, mesh.scale.copy()
            corners = _hull(compiled, i) if contact and compiled.mesh_graphadr[i] >= 0 else _TETRAHEDRON
            spec.delete(mesh)
            spec.add_mesh(name=name, scale=scale, uservert=(corners / scale).ravel())
        spec.discard_visual()
        spec.assets = {}
        elements = {b.field: fields.element_of(b.field) for p in twin.parameters.values() for b in p.bindings}
        self._discarded = {
            path for path, (kind, name) in elements.items() if getattr(spec, kind)(name) is None
        }
        if not contact:
            spec.option.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
        self._spec, self._lock = spec, threading.Lock()

    def compile(self, twin: Twin, timestep: float) -> mujoco.MjModel:
        """With the values of `twin`, and steps of `timestep` [s] unless the model's own are longer."""
        with self._lock:
            spec = self._spec.copy()
        if timestep > (own := spec.option.timestep):
            spec.option.timestep = timestep
            # Euler integrates a servo's velocity gain explicitly, which long steps make unstable.
            if spec.actuators and spec.option.integrator != mujoco.mjtIntegrator.mjINT_IMPLICIT:
                spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
            for actuator in spec.actuators:
                actuator.nsample = actuator.nsample and int(actuator.nsample * own / timestep) + 2
        if self._discarded:
            kept = {
                n: [b for b in p.bindings if b.field not in self._discarded]
                for n, p in twin.parameters.items()
            }
            twin = twin.replace(
                parameters={n: p.replace(bindings=kept[n]) for n, p in twin.parameters.items()}
            )
        with mjcf_errors("the model with these parameter values"):
            fields.apply_parameters(spec, twin)
            return spec.compile()


def _hull(model: mujoco.MjModel, mesh: int) -> Array:
    """(N, 3) corners of a mesh's convex hull, in the frame in which it was written."""
    graph = model.mesh_graph[model.mesh_graphadr[mesh] :]
    corners = model.mesh_vert[model.mesh_vertadr[mesh] + graph[2 + graph[0] : 2 + 2 * graph[0]]]
    rotation = np.empty(9)
    mujoco.mju_quat2Mat(rotation, model.mesh_quat[mesh])
    return corners @ rotation.reshape(3, 3).T + model.mesh_pos[mesh]
