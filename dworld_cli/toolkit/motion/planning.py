"""Motion planning for one arm: RRT-Connect (Kuffner and LaValle, 2000) in joint space, with shortcutting."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot import geometry
from dworld_cli.robot.control import ik
from dworld_cli.toolkit.motion import poses
from dworld_cli.toolkit.motion.collision import CollisionChecker

ROOM_M = 0.012
"""Around a planned path, whose corners the controller rounds off."""
LEAST_ROOM_M = 0.003
WIDENING = 0.1
"""From an end that has less room than is wanted, the room has to grow by this much for each metre."""
RESOLUTION_M = 0.02
STRIDE_M = 0.15
SPILL_RAD = 0.35
"""How much farther than at either end a load may be tilted on the way."""
MOST_SAMPLES = 250
SHORTCUTS = 25
LEAD_M, LEAD_STEPS = 0.04, 5


class FreeSpace:
    """The joints through which an arm may pass between two ends. Rows hold all of the robot's joints."""

    def __init__(self, checker: CollisionChecker, first: Array, last: Array, room: float) -> None:
        self.checker, self.first, self.last, self._room = checker, first, last, room
        self.robot, self.arm = checker.start.robot, checker.arm
        self.ends = np.array([self.tool(first), self.tool(last)])
        self.end_rooms = np.array([checker.arm_room(first), checker.arm_room(last)])
        self._levers = poses.levers(self.robot, self.arm)
        self._up, self._tilt = self.ends[0, 2, :3], np.pi

    def keep_level(self) -> None:
        self._tilt = np.arccos(np.clip(self.ends[1, 2, :3] @ self._up, -1, 1)) + SPILL_RAD

    def tool(self, joints: Array) -> Array:
        return poses.tool_of(self.robot, self.arm, joints)

    def lengths(self, changes: Array) -> Array:
        """About how far the hand moves [m] for (..., joints) changes."""
        return np.linalg.norm(changes * self._levers, axis=-1)

    def admits(self, joints: Array) -> bool:
        tool, box = self.tool(joints), self.robot.profile.workspace
        places = self.ends[:, :3, 3]
        low, high = np.minimum(box.low, places.min(0) - 1e-3), np.maximum(box.high, places.max(0) + 1e-3)
        if (tool[:3, 3] < low).any() or (tool[:3, 3] > high).any():
            return False
        if tool[2, :3] @ self._up < np.cos(min(self._tilt, np.pi)) - 1e-9:
            return False
        room = self.checker.arm_room(joints)
        near_ends = self.end_rooms - 0.001 + WIDENING * np.linalg.norm(places - tool[:3, 3], axis=1)
        return bool(room >= min(self._room, near_ends.min()))

    def connects(self, one: Array, other: Array) -> bool:
        """Along a straight line, from a point that is admitted already."""
        count = int(self.lengths(other - one) / RESOLUTION_M) + 1
        # Every fourth first, since most collisions are longer than that.
        steps = sorted(range(count, 0, -1), key=lambda step: (count - step) % 4)
        return all(self.admits(one + (other - one) * step / count) for step in steps)

    def follows(self, rows: Sequence[Array]) -> bool:
        return all(self.connects(one, other) for one, other in itertools.pairwise(rows))

    def solved(self, pose: Array, seed: Array) -> Array:
        """Joints that bring the tool as near to a pose as they get, downhill from `seed`."""
        columns, goal, joints = self.robot.columns(self.arm), geometry.as_pose(pose), seed.copy()
        joints[columns] = ik.solve(self.robot, self.arm, tuple(seed[columns]), goal.pos, goal.quat).joints
        return joints

    def sample(self, rng: np.random.Generator) -> Array:
        """By a tool pose around the direct way. Uniform joints would nearly all tip a load, or leave the table."""
        share, box = rng.uniform(), self.robot.profile.workspace
        direct = poses.between(self.ends[0], self.ends[1], share)
        place = direct[:3, 3] + rng.choice((0.06, 0.15, 0.3)) * rng.normal((0, 0, 0.4), 0.8)
        turn = geometry.turn_about(rng.normal(0, (0.5 if self._tilt >= np.pi else 0.0,) * 2 + (0.5,)))
        pose = geometry.matrix(np.clip(place, box.low, box.high), turn @ direct[:3, :3])
        return self.solved(pose, self.first + share * (self.last - self.first))


@dataclass
class _Tree:
    nodes: list[Array]
    parents: list[int] = field(default_factory=lambda: [-1])

    def add(self, node: Array, parent: int) -> int:
        self.nodes.append(node)
        self.parents.append(parent)
        return len(self.nodes) - 1

    def to_root(self, index: int) -> list[Array]:
        return [] if index < 0 else [self.nodes[index], *self.to_root(self.parents[index])]

    def grow(self, space: FreeSpace, target: Array) -> tuple[int, bool]:
        """From its nearest node towards `target`, as far as is free: the last node, and whether it got there."""
        lengths = space.lengths(np.array(self.nodes) - target)
        index = int(lengths.argmin())
        for node in np.linspace(self.nodes[index], target, int(lengths[index] / STRIDE_M) + 2)[1:]:
            if not space.connects(self.nodes[index], node):
                return index, False
            index = self.add(node, index)
        return index, True


def _rooted(space: FreeSpace, root: Array) -> _Tree:
    """With straight branches backwards and upwards: the ways out of a shelf or a bin, which chance seldom finds."""
    tree, tool = _Tree([root]), space.tool(root)
    for direction in (-tool[:3, 2], poses.UP):
        index = 0
        for step in range(1, LEAD_STEPS + 1):
            node = space.solved(poses.shifted(tool, direction * step * LEAD_M), tree.nodes[index])
            if not space.connects(tree.nodes[index], node):
                break
            index = tree.add(node, index)
    return tree


def _retrace(space: FreeSpace, tree: _Tree) -> None:
    """Add a branch back along the way by which the arm came, which may be too narrow for any other."""
    known, columns, index = space.checker.start.space, space.robot.columns(space.arm), 0
    for row in known.trail[::-1] if known else ():
        node = space.first.copy()
        node[columns] = row[columns]
        if (step := space.lengths(node - tree.nodes[index])) < RESOLUTION_M:
            continue
        if step > 4 * RESOLUTION_M or space.checker.arm_room(node) <= 0:
            return
        index = tree.add(node, index)


def _shortened(space: FreeSpace, route: list[Array], rng: np.random.Generator) -> list[Array]:
    for _ in range(SHORTCUTS):
        if len(route) < 3:
            break
        i, j = np.sort(rng.choice(len(route) - 1, 2, replace=False))
        one, other = (route[k] + rng.uniform() * (route[k + 1] - route[k]) for k in (i, j))
        if space.connects(one, other):
            route = [*route[: i + 1], one, other, *route[j + 1 :]]
    return _pruned(space, route)


def _pruned(space: FreeSpace, route: list[Array]) -> list[Array]:
    """From each corner to the farthest one that a straight line reaches."""
    kept = [0]
    while (at := kept[-1]) < len(route) - 1:
        farther = range(len(route) - 1, at + 1, -1)
        kept.append(next((i for i in farther if space.connects(route[at], route[i])), at + 1))
    return [route[i] for i in kept]


def plan(space: FreeSpace, rng: np.random.Generator) -> list[Array] | None:
    """The corners of a free path, with both ends; None if `MOST_SAMPLES` find none."""
    outward, inward = _rooted(space, space.first), _rooted(space, space.last)
    _retrace(space, outward)
    for attempt in range(MOST_SAMPLES):
        own, other = (inward, outward) if attempt % 2 else (outward, inward)
        tip, _ = own.grow(space, space.sample(rng) if attempt else other.nodes[-1])
        met, joined = other.grow(space, own.nodes[tip])
        if joined:
            route = own.to_root(tip)[::-1] + other.to_root(met)[1:]
            return _shortened(space, _pruned(space, route if own is outward else route[::-1]), rng)
    return None
