"""The conformance suite: whether a server and its driver keep to the protocol, checked from the client's end.

It asks only for the pose that the robot holds already, and for one step of a gripper that must be refused.
"""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import OutsideFailure
from dworld_cli.robot.client.link import Declined, Link
from dworld_cli.robot.control.driver_limits import describe
from dworld_cli.robot.model import PERIOD, Robot
from dworld_cli.robot.wire.messages import Message
from dworld_cli.robot.wire.service import LONGEST_PIECE, SILENCE_S

SLOWEST = 1.3
"""Times the period. A slower driver moves more slowly than the twin, which mispredicts dynamic contact."""


@dataclass(frozen=True)
class ConformanceResult:
    check: str
    ok: bool | None
    """None for a check that was not made."""
    detail: str
    fix: str = ""


class Broken(Exception):
    """A rule of the protocol does not hold."""


@dataclass(frozen=True)
class _Subject:
    link: Link
    robot: Robot

    def still(self, ticks: int) -> Array:
        return np.tile(self.link.ask("read")["targets"], (ticks, 1))

    def begin(self) -> str:
        return str(self.link.ask("begin")["chunk"])

    def move(self, chunk: str, start: int, targets: Array) -> Message:
        return self.link.ask("move", chunk=chunk, start=start, targets=targets)

    def must_refuse(self, chunk: str, start: int, targets: Array, what: str) -> None:
        with contextlib.suppress(Declined):
            if len(self.move(chunk, start, targets)["sent"]):
                raise Broken(f"it ran {what}")


def _reads_joints(subject: _Subject) -> None:
    """read() and targets() give each joint of the profile, in radians or metres."""
    limits, reply = describe(subject.robot).limits, subject.link.ask("read")
    slack = 0.1 * (limits.upper - limits.lower)
    for name in ("joints", "targets"):
        for i in np.flatnonzero((reply[name] < limits.lower - slack) | (reply[name] > limits.upper + slack)):
            span = f"{limits.lower[i]:.3g} to {limits.upper[i]:.3g}"
            raise Broken(
                f"{name} has {limits.joints[i]} at {reply[name][i]:.3g}, outside its range of {span}"
            )


def _captures_frames(subject: _Subject) -> None:
    """capture() gives a new frame each time: uint8 colour, and uint16 depth where the profile says so."""
    for name, camera in subject.robot.profile.cameras.items():
        first, second = (subject.link.ask("capture", camera=name, colour=True) for _ in range(2))
        if camera.depth and (first.get("depth") is None or not first["depth"].any()):
            raise Broken(f"camera {name} gives no depth")
        # Only a simulator's images are free of noise.
        if not subject.link.lockstep and np.array_equal(first["rgb"], second["rgb"]):
            raise Broken(f"camera {name} gave the same image twice")


def _survives_mistakes(subject: _Subject) -> None:
    """A request that cannot be met gets an error, and the connection stays open."""
    for op, fields in (("no such request", {}), ("capture", {"camera": "", "colour": False})):
        with contextlib.suppress(Declined):
            subject.link.ask(op, **fields)
            raise Broken(f"it accepted {op!r} with {fields}")


def _holds_still(subject: _Subject) -> None:
    """step() returns what it sent, targets() repeats it, and both are in read()'s units."""
    targets, before = subject.still(10), subject.link.ask("read")["joints"]
    reply, step = subject.move(subject.begin(), 0, targets), subject.robot.speed_limits * PERIOD
    if reply.get("ended"):
        raise Broken(str(reply["ended"]))
    if np.any(np.abs(reply["sent"] - targets) > step) or np.any(np.abs(reply["joints"] - before) > step):
        raise Broken("told to hold its targets, it moved or sent others")
    if not np.allclose(subject.link.ask("read")["targets"], reply["sent"][-1], atol=1e-6):
        raise Broken("its targets are not the last that it sent")


def _keeps_time(subject: _Subject) -> None:
    """step() and read() together take under one period of 20 ms, and do not wait themselves."""
    targets, chunk, began = subject.still(LONGEST_PIECE), subject.begin(), time.monotonic()
    subject.move(chunk, 0, targets)
    if not 0.9 < (periods := (time.monotonic() - began) / (LONGEST_PIECE * PERIOD)) < SLOWEST:
        raise Broken(f"a target took {periods * PERIOD * 1e3:.0f} ms")


def _runs_nothing_twice(subject: _Subject) -> None:
    """A piece runs only in its turn, and only in the chunk that was begun last."""
    targets, chunk = subject.still(2), subject.begin()
    subject.move(chunk, 0, targets)
    subject.must_refuse(chunk, 0, targets, "a piece twice")
    chunk = subject.begin()
    subject.must_refuse(chunk, 2, targets, "a piece out of turn")
    chunk, _ = subject.begin(), subject.begin()
    subject.must_refuse(chunk, 0, targets, "a piece of an earlier chunk")


def _stops(subject: _Subject) -> None:
    """A stop ends the chunk, ahead of the pieces that wait."""
    link, targets, chunk = subject.link, subject.still(LONGEST_PIECE), subject.begin()
    starts = range(0, 3 * LONGEST_PIECE, LONGEST_PIECE)
    for start in starts:
        link.send("move", chunk=chunk, start=start, targets=targets)
    link.send("stop")
    ran = sum(len(link.reply()["sent"]) for _ in starts)
    link.reply()
    if ran == starts.stop and not link.lockstep:
        raise Broken("the stop waited for every piece")
    subject.must_refuse(chunk, ran, targets, "a piece after a stop")


def _enforces_speed(subject: _Subject) -> None:
    """The server refuses a piece that passes a limit."""
    limits, targets = describe(subject.robot).limits, subject.still(1)
    i = subject.robot.grippers[0]
    inwards = 1 if targets[0, i] < (limits.lower[i] + limits.upper[i]) / 2 else -1
    targets[0, i] += 2 * inwards * limits.speed[i] * PERIOD
    subject.must_refuse(subject.begin(), 0, targets, "a gripper at twice its speed limit")


def _lapses(subject: _Subject) -> None:
    """A chunk whose first piece is late does not run."""
    targets, chunk = subject.still(2), subject.begin()
    time.sleep(1.3 * SILENCE_S)
    subject.must_refuse(chunk, 0, targets, "a piece after a silence")


_PASSIVE = (_reads_joints, _captures_frames, _survives_mistakes)
_ACTIVE = (_holds_still, _keeps_time, _runs_nothing_twice, _stops, _enforces_speed, _lapses)


def check(link: Link, robot: Robot) -> Iterator[ConformanceResult]:
    """One finding for each rule. Those that send targets wait for the operator's consent."""
    subject, trusted = _Subject(link, robot), True
    for rule in (*_PASSIVE, *_ACTIVE):
        name = f"driver {rule.__name__.replace('_', ' ').strip()}"
        if rule in _ACTIVE and not (trusted and (link.simulated or link.may_move)):
            yield ConformanceResult(
                name, None, "needs the operator's yes" if trusted else "needs sound joint readings"
            )
        elif link.lockstep and rule in (_keeps_time, _lapses):
            yield ConformanceResult(name, None, "it does not run in real time")
        else:
            yield (finding := _tried(name, rule, subject))
            trusted &= bool(finding.ok) or rule not in (_reads_joints, _holds_still)


def _tried(name: str, rule: Callable[[_Subject], None], subject: _Subject) -> ConformanceResult:
    try:
        rule(subject)
    except (Broken, OutsideFailure) as error:
        return ConformanceResult(name, False, str(error), rule.__doc__ or "")
    return ConformanceResult(name, True, "")
