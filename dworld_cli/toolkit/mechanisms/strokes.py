"""Chunks that move a part along its joint: strokes to a value, and probes that show how it really moves."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice, product

import numpy as np

from dworld_cli.checks import predicates
from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial, gate_stream
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.decision import Attempt, Chunk, Manoeuvre
from dworld_cli.formats.records.predicates import Apart, Joint, Predicate
from dworld_cli.toolkit.mechanisms import parts
from dworld_cli.toolkit.mechanisms.holds import STAND_OFF_M, holds_for
from dworld_cli.toolkit.mechanisms.travel import LET_GO_M, Hold, Travel
from dworld_cli.toolkit.motion import grasping, poses
from dworld_cli.toolkit.motion.grasping import HOVER_M
from dworld_cli.toolkit.motion.path import CAREFUL_SPEED, NoPlan, Path
from dworld_cli.toolkit.motion.search import Search, holders, holds
from dworld_cli.twin.scene import declare
from dworld_cli.twin.world import World

MOST_STROKES = 4
BEYOND_M = 0.004
"""The arm gives way to the joint's friction, so the hand may have to aim this far past the value."""
PROBES_M = (0.024, 0.016, 0.011)
LIFT_M = 0.013
"""A loose lid that is lifted farther counts as in the open, where the monitor stops at the least resistance."""
PROBE_RAD = 0.35
"""The most that a probe turns anything."""
LATCH_RADS = (1.35, 0.6)
"""How far a door's lever is pressed down; less, once that has failed."""
AJAR_M = 0.1
"""Of the handle: a bolt is past its frame."""
LIGHT_M = 0.004
"""By which a light grip is told to close past the handle's width."""
NEAR_M = 0.012
"""Fingers this near to a part, as the twin has it, may be on it."""


def _light_grip(travel: Travel, hold: Hold) -> float:
    """Where one finger pushes a knob round, the pads may slide along it. A firm grip would fight an axis that is
    a little off."""
    pose, world = hold.grasp.pose, travel.start.world
    pushed = abs(poses.unit(travel.velocity(pose[:3, 3])) @ pose[:3, 1]) > 0.9
    if (
        travel.slides
        or travel.part in world.twin.things
        or not (hold.grasp.width and pushed)
        or travel.lever(pose[:3, 3]) < NEAR_M
    ):
        return 1.0
    return grasping.closure_for(travel.start, hold.grasp.arm, hold.grasp.width - LIGHT_M)


def _taken(travel: Travel, hold: Hold, grip: float = 1.0) -> Path:
    grasp = hold.grasp
    back = np.zeros(3) if grasp.width else -poses.unit(travel.velocity(grasp.pose[:3, 3])) * STAND_OFF_M
    path = grasping.close_on(Path(travel.start), replace(grasp, pose=poses.shifted(grasp.pose, back)), grip)
    return path.line(grasp.arm, grasp.pose, CAREFUL_SPEED)


def _along(path: Path, arm: str, tools: list[Array], closure: float = 1.0) -> Path:
    for pose in tools:
        path.add({arm: (poses.attainable(path.robot, arm, pose, path.joints), closure)})
    return path


def _left(path: Path, travel: Travel, hold: Hold, amount: float) -> Path:
    """Let go of the part, which has moved by `amount`."""
    grasp = hold.grasp
    if not grasp.width:
        way = travel.motion(amount)[:3, :3] @ poses.unit(travel.velocity(grasp.pose[:3, 3]))
        return path.shift(grasp.arm, -way * STAND_OFF_M).withdraw(grasp.arm, grasp.run_in)
    path.grip(
        grasp.arm, min(grasp.closure, travel.loosened(hold)) if hold.follow == 1 else travel.loosened(hold)
    )
    return path.shift(grasp.arm, -path.pose(grasp.arm)[:3, 2] * 2 * NEAR_M, 2 * CAREFUL_SPEED).withdraw(
        grasp.arm, grasp.run_in
    )


def _stroke(search: Search, travel: Travel, wanted: Joint, seat: bool) -> GateTrial:
    label, part = f"move the joint {travel.joint}", travel.part
    attempt = Attempt(manoeuvre=Manoeuvre.STROKE, body=part)
    strained = any(ran.motion.contact for ran in search.history if ran.chunk.attempt == attempt)

    def write(option: tuple[Hold, float]) -> Chunk:
        hold, beyond = option
        arm, amount = hold.grasp.arm, travel.amount * hold.share
        farther = np.sign(amount) * beyond / max(travel.lever(hold.grasp.pose[:3, 3]), 0.05)
        farther = farther if seat else np.clip(farther, *(wanted.max - wanted.min) * np.array([-0.5, 0.5]))
        grip = _light_grip(travel, hold) if strained else 1.0
        path = _along(_taken(travel, hold, grip), arm, travel.tools(hold, amount + farther), grip).settle(1)
        if seat and hold.share == 1:
            # Or the hand would spring forward as it lets go. All the way back, it might draw the part off its seat.
            _along(path, arm, [travel.tool(hold, amount + farther / 2)], grip)
        early = travel.amount - amount
        expect: list[Predicate] = [parts.between(wanted.joint, wanted.min - early, wanted.max - early)]
        expect.append(Apart(body=part, other=arm))
        return Chunk(
            label=label,
            actions=_left(path, travel, hold, amount).actions,
            expect=expect,
            touches=[part],
            attempt=attempt,
        )

    holding = search.in_turn(attempt, holds_for(travel))
    options = ((hold, beyond) for hold in holding for beyond in (BEYOND_M * seat, BEYOND_M * (1 + seat)))
    world = travel.start.world
    # A door may push home what juts out of its hollow.
    shutters = (each for each in parts.every_shutter(world) if seat and each.name == part)
    shut_in = [name for each in shutters for name in each.contents(travel.start.qpos)]
    riders = [*dict.fromkeys([*world.family(part), *travel.riders, *shut_in])]
    return search.first(travel.start, options, write, label, riders)


def strokes(
    search: Search, start: ChunkStart, value: float, wanted: Joint, seat: bool = False
) -> list[GateTrial]:
    """Towards a value until `wanted` holds; several, if no hold lasts all the way. With `seat`, it is at a stop."""
    trials = letting_go(search, start)
    while not holds(start := trials[-1].end if trials else start, [wanted]):
        if len(trials) == MOST_STROKES:
            raise search.no_plan(f"move the joint {wanted.joint} in {MOST_STROKES} strokes")
        trials.append(_stroke(search, Travel.to(start, wanted.joint, value), wanted, seat))
    return trials


def opening(search: Search, start: ChunkStart, value: float, wanted: Joint) -> list[GateTrial]:
    """As `strokes`, or only as far as it can tell: past a latch, or half of a travel that is a guess."""
    trials = letting_go(search, start)
    if unlatching := _unlatching(search, trials[-1].end if trials else start, wanted.joint):
        return trials + unlatching
    while len(trials) < MOST_STROKES and not holds(start := trials[-1].end if trials else start, [wanted]):
        travel = Travel.to(start, wanted.joint, value)
        try:
            trials.append(_stroke(search, travel, wanted, False))
        except NoPlan:
            half = replace(travel, amount=travel.amount / 2)
            halfway = parts.between(wanted.joint, wanted.min - half.amount, wanted.max - half.amount)
            return trials or [_stroke(search, half, halfway, False)]
    return trials


def _unlatching(search: Search, start: ChunkStart, joint: str) -> list[GateTrial]:
    """Press a shut door's lever down, pull the door ajar, and bring the lever back up."""
    door = Travel.to(start, joint, start.world.model.joint(joint).range[1])
    ajar = AJAR_M / door.lever(door.handle)
    position = float(start.qpos[start.world.joints[joint]])
    if not (latch := parts.latch_of(start.world, door.part)) or position > ajar / 2:
        return []
    label, door = f"unlatch {door.part}", replace(door, amount=ajar - position)
    attempt = Attempt(manoeuvre=Manoeuvre.STROKE, body=start.world.moved_by(latch))
    lever = Travel.to(start, latch, next(search.in_turn(attempt, LATCH_RADS)))

    def write(option: tuple[Hold, bool]) -> Chunk:
        hold, loosely = option
        grasp, down = hold.grasp, lever.tools(hold, lever.amount)
        pulled = door.tools(Hold(replace(grasp, pose=down[-1])), door.amount)
        up = [door.motion(door.amount) @ pose for pose in (*down[-2::-1], grasp.pose)]
        # Its spring keeps it on one finger, and fingers that do not squeeze do not fight an axis that is off.
        closure = grasping.closure_for(start, grasp.arm, grasp.width + BEYOND_M) if loosely else 1.0
        path = _taken(lever, hold)
        for tools, grip in ((down, closure), (pulled, 1.0), (up, closure)):
            _along(path.grip(grasp.arm, grip), grasp.arm, tools, grip)
        expect: list[Predicate] = [parts.between(joint, 0.7 * ajar, 1.3 * ajar)]
        actions = _left(path, door, hold, door.amount).actions
        return Chunk(label=label, attempt=attempt, actions=actions, expect=expect, moves=[door.part])

    lasting = (hold for hold in holds_for(lever, probing=True) if hold.share == 1)
    return [
        search.first(
            start,
            ((hold, each) for hold in search.in_turn(attempt, lasting) for each in (True, False)),
            write,
            label,
        )
    ]


def letting_go(search: Search, start: ChunkStart) -> list[GateTrial]:
    """The chunk that takes a hand off a jointed part, if a stroke was stopped with the fingers still there."""
    world, robot, data = start.world, start.robot, start.world.posed(start.qpos)
    handled = [part for part in map(world.moved_by, world.joints) if parts.handle_of(world, part)]
    busy = {arm for body in world.free for arm in holders(start, body)} if handled else ()
    for arm, told in zip(robot.arms, robot.closures(start.targets), strict=True):
        within = NEAR_M if told > 0.99 else NEAR_M / 3
        near = [part for part in handled if predicates.gap(world, data, part, arm, 2 * NEAR_M) < within]
        if near and arm not in busy:
            # A folded arm may have no room to draw back far.
            options = product((2 * HOVER_M, 0.0), (2 * LET_GO_M, LET_GO_M, 4 * LET_GO_M))
            return [
                search.first(start, options, partial(_off, start, arm, near), f"let go of {near[0]}", near)
            ]
    return []


def _off(start: ChunkStart, arm: str, near: list[str], option: tuple[float, float]) -> Chunk:
    robot, (farther, spare) = start.robot, option
    assert start.world.rig
    closure = robot.closures(start.qpos[start.world.rig.qpos])[robot.arms.index(arm)]
    path = Path(start).grip(arm, max(closure - 2 * spare / robot.profile.arms[arm].gripper.opening_m, 0))
    path.shift(arm, -path.pose(arm)[:3, 2] * 2 * NEAR_M, CAREFUL_SPEED)
    expect: list[Predicate] = [Apart(body=name, other=arm) for name in near]
    return Chunk(
        label=f"let go of {near[0]}",
        actions=(path.withdraw(arm, farther) if farther else path).actions,
        expect=expect,
        touches=near,
    )


def probe(search: Search, travel: Travel, returning: bool) -> GateTrial:
    """A short way along `travel` by the handle, where every depth camera is read; and back, if `returning`.

    It is the longest that would stay under the force cap if the part did not move at all. On an arm too stiff
    for any, it is the shortest, and the monitor has to stop it.
    """
    start, part, label = travel.start, travel.part, f"probe {travel.part}"
    attempt = Attempt(manoeuvre=Manoeuvre.PROBE, body=part)
    cameras = [name for name, camera in start.robot.profile.cameras.items() if camera.depth]
    reach = min(PROBES_M[0] / max(travel.lever(travel.handle), 1e-3), PROBE_RAD)
    short = replace(travel, amount=float(np.sign(travel.amount)) * reach)

    def write(option: tuple[Hold, float]) -> Chunk:
        hold, metres = option
        arm, lever = hold.grasp.arm, max(travel.lever(hold.grasp.pose[:3, 3]), 1e-3)
        amount = float(np.sign(travel.amount)) * min(metres / lever, PROBE_RAD)
        tools = travel.tools(hold, amount)
        path = _along(_taken(travel, hold), arm, tools).settle(1).capture(*cameras)
        if returning:
            _along(path, arm, [*tools[-2::-1], hold.grasp.pose])
        path = _left(path, travel, hold, amount * (not returning))
        return Chunk(label=label, actions=path.actions, may_touch=[part, *travel.riders], attempt=attempt)

    def options() -> Iterator[tuple[Hold, float]]:
        for hold in search.in_turn(attempt, holds_for(short, probing=True)):
            yield from (
                (hold, metres) for metres in (PROBES_M if travel.joint else [LIFT_M]) if hold.share == 1
            )

    harsh = []
    for trial in islice(search.passing(start, options(), write), 2 * len(PROBES_M)):
        if _gentle(trial, travel):
            return trial
        harsh.append(trial)
    if not harsh:
        raise search.no_plan(label)
    return harsh[: len(PROBES_M)][-1]


def _gentle(trial: GateTrial, travel: Travel) -> bool:
    """In a twin whose joint is locked. A lid that lifts off is held by friction alone."""
    start, twin = trial.start, trial.start.world.twin
    if travel.joint is None:
        return True
    assert trial.stream
    friction = f"joint.{travel.joint}.frictionloss"
    locked = World(declare(twin, friction).with_values({friction: 1e3}), start.robot, sensing=True)
    verdict = gate_stream(replace(start, world=locked), trial.chunk, trial.stream).verdict
    return not any(refusal.check == "contact_force" for refusal in verdict.refusals)
