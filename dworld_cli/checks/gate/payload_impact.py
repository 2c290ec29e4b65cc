"""The cap on contact speed for what the robot holds, which the sensors on the robot's own links cannot see."""

from collections.abc import Iterator, Sequence

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.reports import Refusal
from dworld_cli.robot.control.controller import Stream
from dworld_cli.robot.model import PERIOD
from dworld_cli.twin import distance
from dworld_cli.twin.rollout import STEPS_PER_TICK, Rollout

TOUCHING_M = 0.001
_FARTHEST_M = 0.03


def impacts(moved: Sequence[str], stream: Stream, run: Rollout, cap: float) -> Iterator[Refusal]:
    """Refuse if the robot runs one of the `moved` bodies into another faster than `cap` [m/s]."""
    world, contacts = run.world, run.contacts
    assert world.rig and contacts
    if not (loads := [name for name in moved if name in world.free and name in contacts.bodies]):
        return
    # A blow stops the load or starts what it hits, so distances are needed only where a speed jumps.
    scene = np.flatnonzero(~world.rig.bodies[world.model.dof_bodyid])
    jolts = np.abs(np.diff(run.qvel[:, scene], axis=0)).max(1) > cap / 4
    for name in loads:
        speeds = np.linalg.norm(np.diff(run.qpos[:, world.free[name] :][:, :3], axis=0), axis=1) / PERIOD
        held = contacts.touching[:, contacts.bodies.index(name)].reshape(-1, STEPS_PER_TICK).all(1)
        turning = np.abs(run.qvel[1:, world.model.body(name).dofadr[0] + 3 :][:, :3]).max(1) > 0.5
        own = world.geoms_of(name)
        others = np.setdiff1d(world.geoms, own)
        for tick in 1 + np.flatnonzero((held & ((speeds > cap) | turning))[:-1] & jolts[1:]):
            other, speed = _closing(run, own, others, int(tick))
            if speed > cap:
                yield Refusal(
                    check="contact_speed",
                    message=f"{name}, which the robot holds, meets {other} at {speed:.2f} m/s; the cap is {cap}",
                    action=stream.action_at(int(tick) + 1),
                    bodies=[name, other],
                    margin=cap - speed,
                )
                break


def _closing(run: Rollout, own: Array, others: Array, tick: int) -> tuple[str, float]:
    """Of the bodies that the load reaches within the next period, the one that it nears fastest, and how fast."""
    world, model = run.world, run.world.model
    assert world.rig
    robot, data = np.flatnonzero(world.rig.geoms), world.posed(run.qpos[tick], world.scratch)
    places, owners = (
        distance.corners(model, data, robot),
        distance.bodies_near(model, data, own, others, _FARTHEST_M),
    )
    parts = [others[model.geom_bodyid[others] == body] for body in owners]
    now = np.array([distance.gap(model, data, own, part, _FARTHEST_M) for part in parts])
    world.posed(run.qpos[tick - 1], data)
    # What slips through still fingers is not driven by the robot.
    driven = np.linalg.norm(places - distance.corners(model, data, robot), axis=1).max()
    steps = np.zeros(len(owners))
    for i in np.flatnonzero(now < driven + TOUCHING_M):
        steps[i] = min(distance.gap(model, data, own, parts[i], _FARTHEST_M) - now[i], driven)
    steps = np.r_[0.0, np.where(now < steps + TOUCHING_M, steps, 0.0)]
    fastest = int(steps.argmax())
    return model.body(owners[fastest - 1]).name if fastest else "", float(steps[fastest] / PERIOD)
