"""Spatial relations and superlatives among the things of a scene graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from dworld_cli.checks import predicates
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import Ungrounded
from dworld_cli.robot.model import Robot
from dworld_cli.toolkit.language.lexicon import Rank
from dworld_cli.toolkit.language.scene_graph import Item
from dworld_cli.toolkit.language.syntax import Phrase, Relation, Spatial
from dworld_cli.toolkit.motion import poses
from dworld_cli.toolkit.perception.geometry import upright

NEXT_TO_M = 0.12
"""The widest gap at which a thing is still described as next to another."""
MIDDLE_M = 0.12
PLAINLY_M = 0.015
"""The least by which one thing must be nearer, or farther left, than another."""
PLAINLY_LARGER = 0.08
"""The same for sizes, as a share."""
ABREAST = 0.3
"""A thing is left of another if it is farther left by this share of how far it is in front or behind."""


class Undecidable(Ungrounded):
    """The words mean several things, or contradict each other. No further view would help."""


@dataclass(frozen=True, eq=False)
class Bearings:
    """Whose left is meant. Both are None where there is no robot."""

    right: Array | None = None
    middle: Array | None = None
    """Of the table."""

    @classmethod
    def of_arm(cls, robot: Robot | None) -> "Bearings":
        """As the first arm faces the workspace."""
        if robot is None:
            return cls()
        middle = np.add(robot.profile.workspace.low, robot.profile.workspace.high) * (0.5, 0.5, 0)
        return cls(poses.level(np.cross(middle - poses.base_of(robot, robot.arms[0]), poses.UP)), middle)

    @classmethod
    def of_viewer(cls, robot: Robot | None) -> "Bearings":
        """As in the picture of the first camera that stands still, or else as the first arm faces."""
        arm = cls.of_arm(robot)
        for name, camera in robot.profile.cameras.items() if robot else ():
            if robot and not camera.mount.body:
                return cls(
                    poses.level(robot.rig.frame(robot.posed(robot.home), robot.mount(name))[:3, 0]),
                    arm.middle,
                )
        return arm

    @classmethod
    def facing(cls, item: Item) -> "Bearings | None":
        """As one stands before a thing that has a front of its own: the side to which its walls step down."""
        from scipy.spatial import ConvexHull

        _, _, yaw = upright.footprint(item.points)
        axes = np.array([poses.turned(np.array([1.0, 0, 0]), yaw + turn) for turn in (0, np.pi / 2)])
        plan = item.points @ axes.T
        # By its hull, which does not depend on how many pieces a wall is drawn in.
        faces = ConvexHull(np.c_[plan, item.points[:, 2]], qhull_options="QJ").equations
        roofs, size = faces[faces[:, 2] > 0.3], np.ptp(plan, axis=0)
        shares = np.stack(np.meshgrid(*[np.linspace(0.1, 0.9, 5)] * 2, indexing="ij"), -1)
        heights = (-((plan.min(0) + shares * size) @ roofs[:, :2].T + roofs[:, 3]) / roofs[:, 2]).min(-1)
        rises = np.array([(side[-1] - side[0]).mean() for side in (heights, heights.T)])
        axis = int(np.abs(rises / size).argmax())
        if np.ptp(heights) < item.height / 4:
            return None
        return cls(np.cross(np.sign(rises[axis]) * axes[axis], poses.UP))

    def toward(self, ranks: Sequence[Rank]) -> Array:
        ways = {Rank.TOP: poses.UP, Rank.BOTTOM: -poses.UP}
        if self.right is not None:
            far = np.cross(poses.UP, self.right)
            ways |= {Rank.RIGHT: self.right, Rank.LEFT: -self.right, Rank.FAR: far, Rank.NEAR: -far}
        if unknown := [rank for rank in ranks if rank not in ways]:
            raise Undecidable(f"which way is {unknown[0].value!r} is not known here")
        return poses.unit(sum(ways[rank] for rank in ranks))

    def middle_of(self, item: Item) -> Array:
        """A twin's table reaches as far as the cameras saw it, so its middle is that of the workspace."""
        return self.middle if item.is_table and self.middle is not None else item.centre


def apart(item: Item, other: Item) -> float:
    return float(np.linalg.norm((item.centre - other.centre)[:2]))


def holds(item: Item, relation: Relation, anchor: Item, bearings: Bearings) -> bool:
    """Whether `item` stands so to `anchor`, the relation's negation apart."""
    carried = anchor.name in item.inside | item.on
    match relation.kind:
        case Spatial.IN:
            return anchor.name in item.inside
        case Spatial.ON:
            return anchor.name in item.on
        case Spatial.FROM | Spatial.TO:
            return carried or (anchor.is_table and relation.kind is Spatial.FROM)
        case Spatial.HOLDING:
            return item.name in anchor.inside | anchor.on
        case Spatial.UNDER:
            return item.name in anchor.on or (
                anchor.covers(item.centre) and item.centre[2] < anchor.centre[2]
            )
        case Spatial.MIDDLE:
            near = np.linalg.norm((item.centre - bearings.middle_of(anchor))[:2])
            return carried and bool(near < min(MIDDLE_M, anchor.width / 4))
    if carried or item.name in anchor.inside | anchor.on:
        return False
    if relation.kind is Spatial.BESIDE:
        return item.gap(anchor) < NEXT_TO_M
    assert relation.side
    way, offset = bearings.toward([relation.side]), item.centre - anchor.centre
    return bool(offset @ way > max(PLAINLY_M, ABREAST * abs(np.cross(offset, way)[2])))


def is_between(item: Item, first: Item, second: Item) -> bool:
    if item in (first, second) or {first.name, second.name} & (item.inside | item.on):
        return False
    return bool(predicates.betweenness(item.centre, first.centre, second.centre) > 0)


def leading(scores: Mapping[Item, float], plainly: float, phrase: Phrase) -> list[Item]:
    """Those with the highest scores: as many as the phrase counts, or all down to the widest gap."""
    order = sorted(scores, key=lambda item: -scores[item])
    gaps = [scores[first] - scores[second] for first, second in pairwise(order)]
    wanted = phrase.count or (int(np.argmax(gaps)) + 1 if phrase.plural and gaps else 1)
    if len(order) > wanted and gaps[wanted - 1] < plainly:
        raise Undecidable(
            f"{phrase.text!r} could be {order[wanted - 1].name} or {order[wanted].name}, which are too much alike"
        )
    return order[:wanted]


def ranked(found: list[Item], phrase: Phrase, bearings: Bearings) -> list[Item]:
    """Those that the phrase's sizes and places pick."""
    ways = []
    for rank in phrase.ranks:
        if rank in (Rank.LARGE, Rank.SMALL, Rank.TALL, Rank.SHORT, Rank.LONG):
            found = leading({item: _bigness(item, rank) for item in found}, PLAINLY_LARGER, phrase)
        elif rank is Rank.MIDDLE and found:
            middle = np.mean([item.centre for item in found], axis=0)
            found = leading({i: -float(np.linalg.norm(i.centre - middle)) for i in found}, PLAINLY_M, phrase)
        else:
            ways.append(rank)
    if ways and len(found) > 1:
        way = bearings.toward(ways)
        return leading({item: float(item.centre @ way) for item in found}, PLAINLY_M, phrase)
    return found


def _bigness(item: Item, rank: Rank) -> float:
    measure = {Rank.TALL: item.height, Rank.LONG: item.sides[2], Rank.SHORT: item.sides[2]}.get(
        rank, item.size
    )
    return float(np.log(max(measure, 1e-4))) * (-1 if rank in (Rank.SMALL, Rank.SHORT) else 1)
