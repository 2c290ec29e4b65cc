"""What an episode has shown of the space around the robot so far: by depth, by moving through it, by touch."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from dworld_cli.checks.situation import Situation
from dworld_cli.checks.space.free_range import block_size
from dworld_cli.checks.space.swept_volume import LinkPoses, LinkSurface, robot_shells
from dworld_cli.checks.space.voxel_map import Space, VoxelMap
from dworld_cli.checks.space.wires import doubted_points
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import Observation, View
from dworld_cli.formats.records.journal import Entry, Record
from dworld_cli.formats.records.motion import Motion
from dworld_cli.robot.cameras import own_depth
from dworld_cli.robot.model import Robot

DOUBTED_M = 0.3
"""This near to a contact, space is unknown whatever the cameras made of it: they have missed something there."""
SHADED_M = 0.15
"""This near to something that shows in a box that the profile calls clear, the box frees nothing."""
_SWEEP_TICKS, _TRAIL_TICKS = 2, 5


@dataclass(frozen=True, eq=False)
class KnownSpace:
    robot: Robot
    shells: list[LinkSurface]
    """The robot's own."""
    seen: VoxelMap
    visited: VoxelMap
    """Free where the robot has been."""
    trail: Array
    """(T, joints) the way by which it came, oldest first, without the stretches that it has backed out of."""
    felt: Array
    """(N, 3) where the things may be that the robot has run into. No view clears them: they may be glass."""
    contacts: Array
    """(M, 3) where it did."""
    doubted: Array
    """(L, 3) readings that the depth filters rejected. A contact may yet show that some were of a wire."""
    sighted: Array
    """(K, 3) what a camera stopped the robot for, until a view sees through it. The next may not show it."""

    @classmethod
    def nothing(cls, robot: Robot) -> Self:
        unknown, none = VoxelMap.unknown(robot.profile.workspace), np.zeros((0, 3))
        trail = np.zeros((0, len(robot.joints)))
        return cls(robot, robot_shells(robot), unknown, unknown, trail, none, none, none, none)

    @cached_property
    def voxels(self) -> VoxelMap:
        """All of it as one map."""
        voxels = self._with_clear_boxes()
        for place in self.contacts:
            free = voxels.where(Space.FREE)
            voxels = voxels.with_points(free[np.linalg.norm(free - place, axis=1) < DOUBTED_M], Space.UNKNOWN)
        been = (self.visited.cells == Space.FREE.value) & (voxels.cells == Space.UNKNOWN.value)
        return voxels.with_voxels(np.flatnonzero(been), Space.FREE).with_points(self.felt, Space.OCCUPIED)

    def _with_clear_boxes(self) -> VoxelMap:
        """What the cameras show in one has a far side, of which the profile says nothing true."""
        if not (profile := self.robot.profile).clear:
            return self.seen
        from scipy.ndimage import maximum_filter

        cells = self.seen.cells
        # The last voxels reach past the workspace.
        centres = np.minimum(self.seen.centres(np.arange(cells.size)), profile.workspace.high)
        within = [((box.low <= centres) & (centres <= box.high)).all(1) for box in profile.clear]
        clear = np.any(within, axis=0).reshape(cells.shape)
        side = 2 * round(SHADED_M / self.seen.voxel_m) + 1
        shaded = maximum_filter(clear & (cells == Space.OCCUPIED.value), side)
        return self.seen.with_voxels(
            np.flatnonzero(clear & ~shaded & (cells == Space.UNKNOWN.value)), Space.FREE
        )

    def with_path(self, joints: Array) -> Self:
        poses = LinkPoses(self.robot, joints)
        points = [poses.points(shell)[np.r_[0, poses.rows(shell)]].reshape(-1, 3) for shell in self.shells]
        return replace(self, visited=self.visited.with_points(np.vstack(points), Space.FREE))

    def after(self, record: Record, entry: Entry) -> Self:
        known, views = self, list[tuple[View, Array]]()
        if entry.stage == "operator":
            # By speaking, the operator has Sense look at the scene anew: the obstacle may have been taken away.
            known = replace(known, felt=known.felt[:0])
        if "motion" in entry.files:
            motion = record.read(entry.files["motion"], Motion)
            kept = motion.sent[: 1 + int(motion.retreat.min(initial=len(motion.sent))) : _TRAIL_TICKS]
            known = replace(known.with_path(motion.joints[::_SWEEP_TICKS]), trail=np.r_[known.trail, kept])
            views += zip(motion.captures, motion.joints[motion.capture_ticks], strict=True)
            if not motion.contact:
                seen = known.seen.with_points(motion.occupied, Space.OCCUPIED)
                known = replace(known, seen=seen, sighted=np.r_[known.sighted, motion.occupied])
            elif len(motion.occupied):
                felt, contacts = (
                    np.r_[known.felt, motion.occupied],
                    np.r_[known.contacts, [motion.contact.place]],
                )
                known = replace(known, felt=felt, contacts=contacts)
        if "observation" in entry.files:
            observation = record.read(entry.files["observation"], Observation)
            joints = self.robot.vector(observation.reading.joints)
            known = known.with_path(joints[None])
            views += [(view, joints) for view in observation.views]
        for view, joints in (each for each in views if each[0].counts is not None):
            own = own_depth(self.robot, joints, view.camera, view.camera_to_world, block_size(view))
            doubted = np.r_[known.doubted, doubted_points(view, known.seen)]
            known = replace(known, seen=known.seen.with_view(view, own), doubted=doubted)
        return replace(known, sighted=known.sighted[known.seen.at(known.sighted) == Space.OCCUPIED.value])


def known_space(situation: Situation) -> KnownSpace:
    """From the record alone, so that a replay finds the same."""
    record, count = situation.record, len(situation.entries)

    def worked_out() -> KnownSpace:
        done = next((i for i in range(count, 0, -1) if record.memo.known(KnownSpace, i)), 0)
        known: KnownSpace = record.memo.known(KnownSpace, done) or KnownSpace.nothing(situation.machine)
        for entry in situation.entries[done:]:
            known = known.after(record, entry)
        return known

    return record.memo.recall(KnownSpace, count, worked_out, 4)
