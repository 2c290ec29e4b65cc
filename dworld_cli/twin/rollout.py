"""Running a stream of joint targets through a twin."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import mujoco
import mujoco.rollout
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.twin import State
from dworld_cli.robot import geometry
from dworld_cli.robot.model import PERIOD
from dworld_cli.twin import attachment, contacts, fields
from dworld_cli.twin.world import TIMESTEP, World

STEPS_PER_TICK = round(PERIOD / TIMESTEP)
_PHYSICS = mujoco.mjtState.mjSTATE_FULLPHYSICS
_CONTROL = mujoco.mjtState.mjSTATE_CTRL.value | mujoco.mjtState.mjSTATE_EQ_ACTIVE.value
_REMEMBERED = 24
_SETTLING_TICKS, _STRETCH_TICKS = 500, 10
_AT_REST = 0.005
"""[m/s or rad/s]"""


@dataclass(frozen=True, eq=False)
class Rollout:
    world: World
    targets: Array
    """(T + 1, joints)"""
    qpos: Array
    """(T + 1, nq), row for row with the targets."""
    qvel: Array
    """(T + 1, nv)"""
    awake: Array
    """(T + 1, nv) whether a speed was other than 0 at any step of the period that ends at each row."""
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

    def of(self, world: World) -> "Rollout":
        """For another compilation of the same twin."""
        return self if world is self.world else replace(self, world=world)

    def settled(self) -> "Rollout":
        """With the rows that follow while the robot holds its last targets, until all is at rest or for 10 s.

        What was let go at the last moment has yet to fall, and what was pushed may roll on. Cloths are not
        waited for, nor is a scene that the robot has not touched.
        """
        world, model = self.world, self.world.model
        assert world.rig and self.contacts
        watched = world.rig.bodies[model.dof_bodyid]
        if self.contacts.touching.any():
            watched = watched | np.isin(model.dof_bodyid, [*world.bodies.values()])
        if np.abs(self.qvel[-1, watched]).max() < _AT_REST:
            return self
        run = Stepper(world, self.qpos[-1], np.tile(self.targets[-1], (_SETTLING_TICKS + 1, 1)))
        run.data.qvel[:] = self.qvel[-1]
        while not run.finished:
            run.simulate(_STRETCH_TICKS)
            # The mean, since what lies in a grip or a corner may tremble for ever.
            if (
                np.abs(run.qvel[run.tick - _STRETCH_TICKS // 2 : run.tick + 1, watched].mean(0)).max()
                < 4 * _AT_REST
            ):
                break
        later = run.result()
        assert later.contacts
        rows = (
            np.vstack([vars(self)[name], vars(later)[name][1:]])
            for name in ("targets", "qpos", "qvel", "awake")
        )
        targets, qpos, qvel, awake = rows
        return Rollout(world, targets, qpos, qvel, awake, later.diverged, self.contacts.then(later.contacts))

    def geom_poses(self, ticks: Array, geoms: Array) -> tuple[Array, Array]:
        """(ticks, geoms, 3) positions and (ticks, geoms, 9) axes."""
        model, data = self.world.model, self.world.scratch
        qpos, places, turns = data.qpos, data.geom_xpos, data.geom_xmat
        pos, axes = np.empty((len(ticks), *places.shape)), np.empty((len(ticks), *turns.shape))
        for i, row in enumerate(self.qpos[ticks]):
            qpos[:] = row
            mujoco.mj_kinematics(model, data)
            pos[i], axes[i] = places, turns
        return pos[:, geoms], axes[:, geoms]

    def frames(self, ticks: Array) -> Iterator[mujoco.MjData]:
        """Poses at each tick. The same data is yielded again and again."""
        data = mujoco.MjData(self.world.model)
        for tick in ticks:
            yield self.world.posed(self.qpos[tick], data)

    def displacements(self, ticks: Array) -> dict[str, Array]:
        """For each movable body and cloth, how far its farthest part is from its start at each tick [m]."""
        world, model = self.world, self.world.model
        rows, radii = self.qpos[np.r_[0, ticks]], _radii(model)
        poses = rows[:, np.add.outer(np.array([*world.free.values()], int), np.arange(7))]
        turns = geometry.angle_between(poses[1:, :, 3:], poses[0, :, 3:])
        shifts = np.linalg.norm(poses[1:, :, :3] - poses[0, :, :3], axis=-1)
        shifts += 2 * radii[[world.bodies[name] for name in world.free]] * np.sin(turns / 2)
        moved = dict(zip(world.free, shifts.T, strict=True))
        for joint_name, i in world.joints.items():
            joint = model.joint(joint_name)
            arm = 1.0 if joint.type[0] == mujoco.mjtJoint.mjJNT_SLIDE else radii[joint.bodyid[0]]
            name = model.body(joint.bodyid[0]).name
            moved[name] = moved.get(name, 0) + arm * np.abs(self.qpos[ticks, i] - self.qpos[0, i])
        for name in world.cloths:
            address = world.cloth_addresses(name)
            moved[name] = np.linalg.norm(self.qpos[ticks][:, address] - self.qpos[0, address], axis=-1).max(1)
        return moved


def _radii(model: mujoco.MjModel) -> Array:
    """(nbody,) how far each body's own geoms reach from its origin."""
    radii = np.zeros(model.nbody)
    np.maximum.at(radii, model.geom_bodyid, np.linalg.norm(model.geom_pos, axis=1) + model.geom_rbound)
    return radii


class Stepper:
    """A rollout under way, from rest at the positions `start`. Its rows are filled up to `tick`."""

    def __init__(self, world: World, start: Array, targets: Array) -> None:
        assert world.rig
        self._welds = attachment.welds(world, start, targets)
        model, rows = self._welds.model, len(targets)
        self.world, self.targets, self.tick, self.diverged = world, targets, 0, False
        self.qpos, self.qvel = np.tile(start, (rows, 1)), np.zeros((rows, model.nv))
        self.awake, self.data = np.zeros((rows, model.nv), bool), mujoco.MjData(model)
        self.data.qpos[:] = start
        world.rig.hold(self.data, targets[0])
        control = np.zeros((rows - 1, model.nu))
        control[:, world.rig.ctrl] = targets[1:]
        self._control = np.c_[control, self._welds.equalities].repeat(STEPS_PER_TICK, 0)
        self._sensed = np.zeros((len(self._control), model.nsensordata))
        self._state = np.zeros((1, mujoco.mj_stateSize(model, _PHYSICS)))
        self._engine = mujoco.rollout.Rollout(nthread=0)

    @property
    def finished(self) -> bool:
        return self.diverged or self.tick == len(self.targets) - 1

    def simulate(self, ticks: int) -> None:
        model, data, first = self._welds.model, self.data, self.tick
        self.tick = min(first + ticks, len(self.targets) - 1)
        steps, rows = (
            np.s_[first * STEPS_PER_TICK : self.tick * STEPS_PER_TICK],
            np.s_[first + 1 : self.tick + 1],
        )
        states = np.empty((steps.stop - steps.start, self._state.size))
        mujoco.mj_getState(model, data, self._state[0], _PHYSICS)
        self._engine.rollout(
            [model],
            [data],
            self._state,
            self._control[None, steps],
            control_spec=_CONTROL,
            skip_checks=True,
            nstep=len(states),
            initial_warmstart=data.qacc_warmstart[None].copy(),
            state=states[None],
            sensordata=self._sensed[None, steps],
        )
        periods = states.reshape(-1, STEPS_PER_TICK, self._state.size)
        speeds = periods[..., 1 + model.nq : 1 + model.nq + model.nv]
        self.qpos[rows], self.qvel[rows] = periods[:, -1, 1 : 1 + model.nq], speeds[:, -1]
        self.awake[rows] = (speeds != 0).any(1)
        self.diverged = bool(data.warning.number.any() or not np.isfinite(self.qpos[rows]).all())

    def copy(self, other: Rollout, until: int, positions: Array, speeds: Array) -> None:
        """Up to the tick `until`, these columns move as in `other` and the rest stand still."""
        now, rows = self.tick, np.s_[self.tick + 1 : until + 1]
        # A body that rests in both keeps its own digits: writing others would wake it.
        moves = positions & (other.qpos[until] != other.qpos[now])
        self.qpos[rows] = np.where(positions, other.qpos[rows], self.qpos[now])
        self.qpos[until] = np.where(moves, other.qpos[until], self.qpos[now])
        self.qvel[rows], self.awake[rows] = (
            np.where(speeds, other.qvel[rows], 0.0),
            other.awake[rows] & speeds,
        )
        self.data.qpos[:], self.data.qvel[:], self.tick = self.qpos[until], self.qvel[until], until

    def result(self) -> Rollout:
        """As far as it has got."""
        world, rows = self.world, len(self.targets) if self.diverged else self.tick + 1
        sensed = self._sensed[: (rows - 1) * STEPS_PER_TICK]
        welded = self._welds.active[: rows - 1].repeat(STEPS_PER_TICK, 0)
        touched = contacts.read(sensed, world.sensed, welded) if world.sensed else None
        targets, qpos, qvel, awake = (
            part[:rows] for part in (self.targets, self.qpos, self.qvel, self.awake)
        )
        return Rollout(world, targets, qpos, qvel, awake, self.diverged, touched)


def rollout(world: World, start: Array, targets: Array, speeds: Array | None = None) -> Rollout:
    """From rest at the positions `start`, send rows 1 to T of `targets` (T + 1, joints), one each period.

    With `speeds`, it starts at those instead. Equal inputs give bit-equal results, whatever ran before.
    """
    twin, robot = world.twin, world.robot
    assert robot

    def simulated() -> Rollout:
        run = Stepper(world, start, targets)
        if speeds is not None:
            run.data.qvel[:] = run.qvel[0] = speeds
        if not run.finished:
            run.simulate(len(targets))
        result = run.result()
        result.qpos.flags.writeable = False
        return result

    # Plan, the gate, execute and the replay afterwards each ask for the same one. The replay needs no sensors.
    built = (robot, world.stiff, twin.mjcf, *twin.assets.items(), *fields.shifts(twin))
    key = (built, start.tobytes(), targets.tobytes(), None if speeds is None else speeds.tobytes())
    known = robot.memo.known(Rollout, (key, True))
    sensed = bool(world.sensed or known)
    return robot.memo.recall(Rollout, (key, sensed), lambda: known or simulated(), _REMEMBERED).of(world)


def hold_still(world: World, start: Array, seconds: float) -> Rollout:
    """Let the scene settle while the robot, if there is one, holds the joints that it has in `start`."""
    ticks = round(seconds / PERIOD)
    if world.rig:
        return rollout(world, start, np.tile(start[world.rig.qpos], (ticks + 1, 1)))
    data = world.posed(start)
    qpos, qvel = np.tile(start, (ticks + 1, 1)), np.zeros((ticks + 1, world.model.nv))
    for tick in range(1, ticks + 1):
        mujoco.mj_step(world.model, data, max(1, round(PERIOD / world.model.opt.timestep)))
        qpos[tick], qvel[tick] = data.qpos, data.qvel
    diverged = bool(data.warning.number.any())
    return Rollout(world, np.zeros((ticks + 1, 0)), qpos, qvel, qvel != 0, diverged, None)
