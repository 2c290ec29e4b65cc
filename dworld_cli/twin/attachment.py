"""Attached bodies: a load that is welded to the hand for as long as the fingers squeeze it.

Contact holds a load as it really hangs only if its shape is right to a millimetre between the pads. A body
whose field `attached` is 1 keeps the pose in the hand that it has when a rollout begins, until the fingers open.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot import geometry
from dworld_cli.robot.model import PREFIX, Robot
from dworld_cli.twin import distance

if TYPE_CHECKING:
    from dworld_cli.twin.world import World

IN_GRIP_M = 0.015
"""How far from the middle of the fingers what they hold may be drawn."""
SQUEEZE = 0.01
"""The least by which fingers that hold something fall short of their closure."""
_LOAD_BIT = 1 << 29


def add_welds(spec: mujoco.MjSpec, robot: Robot, names: Sequence[str]) -> list[str]:
    """Inactive ones, from each hand to each of the bodies that is free; returns those. They are the last equalities."""
    free = [mujoco.mjtJoint.mjJNT_FREE]
    bodies = [name for name in names if [joint.type for joint in spec.body(name).joints] == free]
    for arm in robot.profile.arms.values():
        for body in bodies:
            spec.add_equality(
                type=mujoco.mjtEq.mjEQ_WELD,
                objtype=mujoco.mjtObj.mjOBJ_BODY,
                name1=PREFIX + arm.tool.body,
                name2=body,
                active=False,
                solref=(0.01, 1),
                # The fingers press with a thousand times the weight of a light load.
                solimp=(0.9999, 0.9999, 0.001, 0.5, 2),
            )
    return bodies


@dataclass(frozen=True, eq=False)
class Welds:
    """Those of one rollout."""

    model: mujoco.MjModel
    """With each at the pose in which its body starts."""
    active: Array
    """(T, arms, attached bodies) in each period."""

    @property
    def equalities(self) -> Array:
        """(T, neq) MuJoCo's `eq_active`."""
        flags = np.tile(self.model.eq_active0, (len(self.active), 1))
        count = self.active.shape[1] * self.active.shape[2]
        flags[:, self.model.neq - count :] = self.active.reshape(len(flags), count)
        return flags


def welds(world: "World", start: Array, targets: Array) -> Welds:
    """For a rollout from the positions `start` with (T + 1, joints) `targets`."""
    robot, rig, model = world.robot, world.rig, world.model
    assert robot and rig
    active = np.zeros((len(targets) - 1, len(robot.arms), len(world.attached)), bool)
    if not active.size:
        return Welds(model, active)
    squeezing = np.logical_and.accumulate(robot.gripping(start[rig.qpos], targets, SQUEEZE))[1:]
    data, model = world.posed(start), copy.copy(model)
    for i, (a, b) in enumerate(np.ndindex(active.shape[1:]), model.neq - active[0].size):
        tool, geoms = data.site_xpos[rig.tools[robot.arms[a]]], world.geoms_of(world.attached[b])
        if distance.point_distances(model, data, geoms, tool[None]).min(initial=np.inf) < IN_GRIP_M:
            hand, load = (
                geometry.matrix(data.xpos[k], data.xmat[k]) for k in (model.eq_obj1id[i], model.eq_obj2id[i])
            )
            relative = np.linalg.solve(hand, load)
            model.eq_data[i, :11] = (0, 0, 0, *relative[:3, 3], *geometry.quaternion(relative[:3, :3]), 1)
            active[:, a, b] = squeezing[:, a]
    hands = model.eq_obj1id[model.neq - active[0].size :].reshape(active[0].shape)
    for b in np.flatnonzero(active[0].any(0)):
        _pass_through(model, world.geoms_of(world.attached[b]), hands[active[0].any(1), b])
    # Two welds on one body would hide a tug between the arms. The hand that lets go first has it until then.
    first = np.where(active, active.sum(0), len(targets)).argmin(1, keepdims=True)
    return Welds(model, active & (first == np.arange(len(robot.arms))[:, None]))


def _pass_through(model: mujoco.MjModel, load: Array, hands: Array) -> None:
    """The load meets all but those hands' palms. One that is drawn into a palm would be shot out when it is let go."""
    solid = (model.geom_contype | model.geom_conaffinity) > 0
    model.geom_contype[load], model.geom_conaffinity[load] = _LOAD_BIT, 0
    palms = np.isin(model.body_weldid[model.geom_bodyid], model.body_weldid[hands])
    model.geom_conaffinity[solid & ~palms] |= _LOAD_BIT
    model.flex_conaffinity[model.flex_conaffinity > 0] |= _LOAD_BIT
    model.body_contype[model.geom_bodyid[load]] |= _LOAD_BIT
    model.body_conaffinity[model.geom_bodyid[solid]] |= _LOAD_BIT
