"""What the gate refuses whatever a chunk declares: limits, self-collision, hard contact."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from dworld_cli.checks.gate.joint_limits import joint_limits
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.decision import Action
from dworld_cli.formats.records.reports import Refusal
from dworld_cli.formats.settings import Settings
from dworld_cli.robot import geometry
from dworld_cli.robot.control.controller import Stream
from dworld_cli.robot.control.resting import SPRINGING_TICKS, resting_ticks
from dworld_cli.robot.model import PERIOD, PREFIX, Robot
from dworld_cli.twin import distance
from dworld_cli.twin.rollout import STEPS_PER_TICK, Rollout

HOLDING_STEPS = SPRINGING_TICKS * STEPS_PER_TICK
_ROUNDING = 1.01


def step_limits(
    robot: Robot, start: Array, actions: Sequence[Action], settings: Settings
) -> Iterator[Refusal]:
    if len(actions) > settings.max_actions:
        message = f"{len(actions)} actions are more than the {settings.max_actions} allowed in one chunk"
        yield Refusal(check="limits", message=message, margin=settings.max_actions - len(actions))
    yield from joint_limits(robot, start, actions, settings)
    pos, quat = robot.tools(start[None])
    for a, arm in enumerate(robot.arms):
        indices = [i for i, action in enumerate(actions) if arm in action.arms]
        targets = [actions[i].arms[arm] for i in indices]
        quats = np.array([quat[0, a], *(target.quat for target in targets)])
        steps = np.linalg.norm(np.diff([pos[0, a], *(target.pos for target in targets)], axis=0), axis=1)
        turns = geometry.angle_between(quats[:-1], quats[1:])
        for sizes, limit, unit in ((steps, settings.max_step_m, "m"), (turns, settings.max_step_rad, "rad")):
            for i in np.flatnonzero(sizes > limit * _ROUNDING)[:1]:
                message = f"arm {arm} steps {sizes[i]:.3f} {unit}; one action may take {limit} {unit}"
                yield Refusal(
                    check="limits", message=message, action=indices[i], bodies=[arm], margin=limit - sizes[i]
                )


def workspace(robot: Robot, stream: Stream, run: Rollout) -> Iterator[Refusal]:
    box, ticks = robot.profile.workspace, np.r_[0, stream.ends]
    for joints in (stream.targets[ticks], run.joints[ticks]):
        pos, _ = robot.tools(joints)
        margins = np.minimum(pos - box.low, box.high - pos).min(-1)
        # An arm that starts outside may come back.
        for row, a in np.argwhere(margins < np.minimum(margins[0] - 1e-3, 0))[:1]:
            message = f"arm {robot.arms[a]} leaves the workspace, at {np.round(pos[row, a], 3).tolist()}"
            yield Refusal(
                check="workspace",
                message=message,
                action=row - 1,
                bodies=[robot.arms[a]],
                margin=margins[row, a],
            )
            return


def contact_caps(robot: Robot, stream: Stream, run: Rollout, settings: Settings) -> Iterator[Refusal]:
    contacts = run.contacts
    assert contacts
    for step in np.flatnonzero(contacts.self_contact)[:1]:
        tick = step // STEPS_PER_TICK + 1
        links, depth = _colliding_links(run, tick)
        message = f"the robot runs into itself: {' and '.join(links)}"
        yield Refusal(
            check="self_collision", message=message, action=stream.action_at(tick), bodies=links, margin=depth
        )
    for check, values, names, cap, text in (
        (
            "contact_speed",
            _impact_speeds(robot, stream, run, settings.contact_speed),
            contacts.bodies,
            settings.contact_speed,
            "the robot meets {} at {:.2f} m/s",
        ),
        (
            "contact_force",
            _pushes(robot, stream, run),
            robot.arms,
            settings.planned_force,
            "arm {} pushes with {:.0f} N",
        ),
    ):
        if values.size and values.max() > cap:
            step, column = np.unravel_index(values.argmax(), values.shape)
            touched = [
                body for body, flag in zip(contacts.bodies, contacts.touching[step], strict=True) if flag
            ]
            yield Refusal(
                check=check,
                message=f"{text.format(names[column], values.max())}; the most allowed is {cap:g}",
                action=stream.action_at(int(step) // STEPS_PER_TICK + 1),
                bodies=list(dict.fromkeys([names[column], *touched])),
                margin=cap - values.max(),
            )


def _pushes(robot: Robot, stream: Stream, run: Rollout) -> Array:
    """Contact forces, without those of a twin that is drawn into an arm which only holds its place or lets go."""
    assert run.contacts
    forces = run.contacts.force.copy()
    for own, ticks in zip(forces.T, resting_ticks(robot, stream.targets), strict=True):
        if ticks >= min(SPRINGING_TICKS, len(stream.targets) - 1):
            resting = own[: ticks * STEPS_PER_TICK]
            resting[resting <= resting[:HOLDING_STEPS].max(initial=0)] = 0
    return forces


def _impact_speeds(robot: Robot, stream: Stream, run: Rollout, cap: float) -> Array:
    """Contact speeds, of which only the robot's own counts: a slice that drops past a still finger is no impact.

    Nor is it one when a loose body that the robot has hold of already rattles in the fingers.
    """
    assert run.contacts and run.world.rig
    speeds, own = run.contacts.speed.copy(), np.flatnonzero(run.world.rig.geoms)
    touched = np.cumsum(run.contacts.touching, axis=0)
    lately = np.zeros_like(touched)
    lately[HOLDING_STEPS:] = touched[HOLDING_STEPS:] - touched[:-HOLDING_STEPS]
    speeds[(lately > 0.75 * HOLDING_STEPS) & np.isin(run.contacts.bodies, list(run.world.free))] = 0
    for tick in np.unique(np.flatnonzero((speeds > cap).any(1)) // STEPS_PER_TICK):
        ticks = np.arange(max(0, tick - 1), tick + 2)
        corners = np.array([distance.corners(run.world.model, data, own) for data in run.frames(ticks)])
        if tick < SPRINGING_TICKS:
            # The robot rests. It springs only in a twin whose body is thinner, or gives way, where it presses.
            corners = robot.tools(stream.targets[ticks])[0]
        steps = slice(tick * STEPS_PER_TICK, (tick + 1) * STEPS_PER_TICK)
        speeds[steps] = np.minimum(
            speeds[steps], np.linalg.norm(np.diff(corners, axis=0), axis=-1).max() / PERIOD
        )
    return speeds


def _colliding_links(run: Rollout, tick: int) -> tuple[list[str], float]:
    """The two links nearest to each other among those that can collide."""
    world, model = run.world, run.world.model
    assert world.rig
    data, weld = world.posed(run.qpos[tick]), model.body_weldid
    links = np.unique(model.geom_bodyid[world.rig.geoms])
    geoms = {link: np.flatnonzero(model.geom_bodyid == link) for link in links}
    gaps = {
        (a, b): distance.gap(model, data, geoms[a], geoms[b])
        for a, b in itertools.combinations(links, 2)
        if weld[a] not in (weld[b], weld[model.body_parentid[weld[b]]])
        and (a << 16) + b not in model.exclude_signature
    }
    pair = min(gaps, key=lambda pair: gaps[pair])
    return [model.body(link).name.removeprefix(PREFIX) for link in pair], min(gaps[pair], 0.0)
