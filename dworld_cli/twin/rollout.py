"""Running a stream of joint targets through a twin."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import mujoco
import mujoco.rollout
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.twin import State
from dworld_cli.robot import geometry
from dworld_cli.robot.model import PERIOD
from dworld_cli.twin import contacts
from dworld_cli.twin.world import TIMESTEP, World

STEPS_PER_TICK = round(PERIOD / TIMESTEP)
_PHYSICS = mujoco.mjtState.mjSTATE_FULLPHYSICS


@dataclass(frozen=True, eq=False)
class Rollout:
    world: World
    qpos: Array
    """(T + 1, nq), row for row with the stream."""
    diverged: bool
    """MuJoCo resets a diverged simulation and carries on, so nothing else here then means anything."""
    contacts: contacts.Contacts | None

    @property
    def joints(self) -> Array:
        """(T + 1, joints) of the robot."""
        assert self.world.rig
        return self.qpos[:, self.world.rig.qpos]

    @cached_property
    def end(self) -> State:
        return self.world.state(self.qpos[-1])

    def frames(self, ticks: Array) -> Iterator[mujoco.MjData]:
        """Poses at each tick. The same data is yielded again and again."""
        data = mujoco.MjData(self.world.model)
        for tick in ticks:
            yield self.world.posed(self.qpos[tick], data)

    def displacements(self, ticks: Array) -> dict[str, Array]:
        """For each movable body and cloth, how far its farthest part is from its start at each tick [m]."""
        world, model = self.world, self.world.model
        moved = {}
        for name, i in world.free.items():
            poses, start = self.qpos[ticks, i : i + 7], self.qpos[0, i : i + 7]
            radius = _radius(model, world.bodies[name])
            turn = geometry.angle_between(poses[:, 3:], start[3:])
            moved[name] = np.linalg.norm(poses[:, :3] - start[:3], axis=1) + 2 * radius * np.sin(turn / 2)
        for joint_name, i in world.joints.items():
            joint = model.joint(joint_name)
            arm = 1.0 if joint.type[0] == mujoco.mjtJoint.mjJNT_SLIDE else _radius(model, joint.bodyid[0])
            name = model.body(joint.bodyid[0]).name
            moved[name] = moved.get(name, 0) + arm * np.abs(self.qpos[ticks, i] - self.qpos[0, i])
        for name in world.cloths:
            address = world.cloth_addresses(name)
            moved[name] = np.linalg.norm(self.qpos[ticks][:, address] - self.qpos[0, address], axis=-1).max(1)
        return moved


def _radius(model: mujoco.MjModel, body: int) -> float:
    own = model.geom_bodyid == body
    return float(np.max(np.linalg.norm(model.geom_pos[own], axis=1) + model.geom_rbound[own], initial=0))


def rollout(world: World, start: Array, targets: Array) -> Rollout:
    """From rest at the positions `start`, send rows 1 to T of `targets` (T + 1, joints), one each period.

    Nothing is carried over from an earlier run, so equal inputs give bit-equal results.
    """
    assert world.robot and world.rig
    model, data = world.model, mujoco.MjData(world.model)
    data.qpos[:] = start
    initial = np.zeros(mujoco.mj_stateSize(model, _PHYSICS))
    mujoco.mj_getState(model, data, initial, _PHYSICS)
    control = np.zeros((len(targets) - 1, model.nu))
    control[:, world.rig.ctrl] = targets[1:]
    states, sensed = np.zeros((1, 0, len(initial))), np.zeros((1, 0, model.nsensordata))
    if len(control):
        states, sensed = mujoco.rollout.rollout(model, data, initial, control.repeat(STEPS_PER_TICK, 0))
    qpos = np.vstack([start, states[0, STEPS_PER_TICK - 1 :: STEPS_PER_TICK, 1 : 1 + model.nq]])
    diverged = bool(data.warning.number.any() or not np.isfinite(qpos).all())
    touched = contacts.read(sensed[0], world.sensed, len(world.robot.arms)) if world.sensed else None
    return Rollout(world, qpos, diverged, touched)


def hold_still(world: World, start: Array, seconds: float) -> Rollout:
    """Let the scene settle while the robot, if there is one, holds the joints that it has in `start`."""
    ticks = round(seconds / PERIOD)
    if world.rig:
        return rollout(world, start, np.tile(start[world.rig.qpos], (ticks + 1, 1)))
    data = world.posed(start)
    qpos = [start]
    for _ in range(ticks):
        mujoco.mj_step(world.model, data, max(1, round(PERIOD / world.model.opt.timestep)))
        qpos.append(data.qpos.copy())
    return Rollout(world, np.array(qpos), bool(data.warning.number.any()), None)
