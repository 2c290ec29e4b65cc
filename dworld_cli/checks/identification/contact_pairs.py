"""Which geoms of a model can touch a body."""

import copy

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array


def geoms_of(model: mujoco.MjModel, body: int) -> Array:
    """Its own, and those of the bodies that are fixed to it."""
    return np.flatnonzero(model.body_weldid[model.geom_bodyid] == body)


def explicit_pairs(model: mujoco.MjModel, body: int) -> dict[tuple[int, int], int]:
    """The model's `<pair>`s, by the body's geom and the other."""
    ends = enumerate(zip(model.pair_geom1.tolist(), model.pair_geom2.tolist(), strict=True))
    both_ways = {pair: i for i, (first, second) in ends for pair in ((first, second), (second, first))}
    return {pair: i for pair, i in both_ways.items() if model.body_weldid[model.geom_bodyid[pair[0]]] == body}


def partners(model: mujoco.MjModel, body: int) -> Array:
    """(N, 2) a geom of the body and one of another tree that it collides with, by their masks or a `<pair>`."""
    own = geoms_of(model, body)
    kinds, affinities = model.geom_contype, model.geom_conaffinity
    meets = (kinds[own, None] & affinities | affinities[own, None] & kinds) > 0
    meets &= model.body_rootid[model.geom_bodyid] != model.body_rootid[body]
    for geom, other in explicit_pairs(model, body):
        meets[own == geom, other] = True
    rows, others = np.nonzero(meets)
    return np.c_[own[rows], others]


def mixed_contact(model: mujoco.MjModel, first: int, second: int) -> mujoco.MjContact:
    """A contact with the values that MuJoCo mixes from two geoms', by their priorities and the model's options."""
    spec = mujoco.MjSpec()
    spec.option.fricmix, spec.option.solmix = model.opt.fricmix, model.opt.solmix
    moving = spec.worldbody.add_body(pos=[0, 0, 1])
    moving.add_freejoint()
    for body, geom in ((moving, model.geom(first)), (spec.worldbody, model.geom(second))):
        values = {name: getattr(geom, name) for name in ("friction", "solref", "solimp")}
        body.add_geom(size=[1, 0, 0], priority=geom.priority[0], condim=geom.condim[0], **values)
    data = mujoco.MjData(balls := spec.compile())
    mujoco.mj_fwdPosition(balls, data)
    return copy.copy(data.contact[0])


def clearance(model: mujoco.MjModel, data: mujoco.MjData, pairs: Array, most: float) -> float:
    """The least signed distance [m] in any of the (N, 2) pairs of geoms."""
    bounds = model.geom_rbound[pairs]
    apart = np.linalg.norm(np.subtract(*data.geom_xpos[pairs.T]), axis=1) - bounds.sum(1)
    near = pairs[(apart < most) | (bounds[:, 1] == 0)]
    return min(
        (mujoco.mj_geomDistance(model, data, own, other, most, None) for own, other in near), default=most
    )
