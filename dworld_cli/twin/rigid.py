"""Making a compiled twin as unyielding as solid things are, whatever its author wrote.

MuJoCo's contacts are springs whose stiffness follows `solref`, `solimp` and the bodies' masses. A soft or
light body gives way where the real one would not, and the force on the robot comes out too low.
"""

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array

LEAST_DENSITY = 50.0
"""[kg/m^3] of the boxes around a body's geoms: that of a plastic foam."""
LEAST_FRICTION = 0.2
STIFF_AS_KG = 1.0
"""A lighter body's contacts and stops are made as stiff as those of one with this mass."""
_SOLREF, _SOLIMP = (0.02, 1.0), (0.9, 0.95, 0.001, 0.5, 2.0)
"""MuJoCo's defaults."""


def _least_masses(model: mujoco.MjModel, geoms: Array) -> Array:
    """(nbody,) 0 for a body that cannot move."""
    volumes = np.bincount(model.geom_bodyid[geoms], 8 * model.geom_aabb[geoms, 3:].prod(1), model.nbody)
    return np.where(model.body_weldid > 0, LEAST_DENSITY * volumes, 0.0)


def implausible(model: mujoco.MjModel, geoms: Array) -> bool:
    """Whether one of the scene's colliding `geoms` is lighter or more slippery than solids are, or acts from afar."""
    return bool(
        (model.body_subtreemass < _least_masses(model, geoms)).any()
        or (model.geom_friction[geoms, 0] < LEAST_FRICTION).any()
        or (model.geom_condim[geoms] < 3).any()
        or model.geom_margin[geoms].any()
    )


def stiffen(spec: mujoco.MjSpec) -> None:
    """Before the robot is attached: the harness's contact model in place of the author's."""
    for pair in list(spec.pairs):
        spec.delete(pair)
    for geom in spec.geoms:
        geom.solref, geom.solimp, geom.margin, geom.condim = _SOLREF, _SOLIMP, 0, max(geom.condim, 3)
        geom.friction[0] = max(geom.friction[0], LEAST_FRICTION)
    for limited in (*spec.joints, *spec.tendons):
        limited.solref_limit, limited.solimp_limit = _SOLREF, _SOLIMP
    for equality in spec.equalities:
        if equality.type != mujoco.mjtEq.mjEQ_FLEX:
            equality.solref, equality.solimp = _SOLREF, _SOLIMP


def add_weight(model: mujoco.MjModel, geoms: Array) -> None:
    """After compiling: the bodies of the scene's colliding `geoms` get a least mass and a least stiffness."""
    least = _least_masses(model, geoms)
    light = np.flatnonzero((model.body_subtreemass < least) & (model.body_mass > 0))
    model.body_inertia[light] *= (least[light] / model.body_mass[light])[:, None]
    model.body_mass[light] = least[light]
    mujoco.mj_setConst(model, mujoco.MjData(model))
    # These inverse weights only scale how far a constraint gives. Motion goes by the masses.
    bodies = np.unique(model.geom_bodyid[geoms])
    shares = np.ones(model.nbody)
    shares[bodies] = np.minimum(1, model.body_subtreemass[model.body_weldid[bodies]] / STIFF_AS_KG)
    model.body_invweight0[:] *= shares[:, None]
    model.dof_invweight0[:] *= shares[model.dof_bodyid]
