"""The monitor's sense of sight: depth frames in motion, searched for something new in the robot's way."""

from collections.abc import Sequence

import numpy as np

from dworld_cli.checks.gate.verdict import GateTrial
from dworld_cli.checks.space.known_space import KnownSpace
from dworld_cli.checks.space.swept_volume import LinkPoses, load_shells
from dworld_cli.checks.space.voxel_map import Space
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import Intrinsics, View, pixel_rays
from dworld_cli.robot import geometry, rays
from dworld_cli.robot.control.streaming import Streamer
from dworld_cli.robot.model import PERIOD
from dworld_cli.robot.wire.messages import Message
from dworld_cli.twin import distance
from dworld_cli.twin.world import ROBOT_GROUP, SCENE_GROUP

FRAME_TICKS = 10
"""Each camera gives five frames a second."""
APART_M = 0.025
"""A point is new this far from all that was known, noise aside: a mount's error and a fattened edge together."""
FOLDS_M = 0.06
"""The same for a cloth."""
SIGMAS = 4.0
LEAST_AREA_M2, FEWEST_PIXELS = 2e-4, 6
TOO_NEAR_M = 0.13
"""A stereo camera gives wrong readings, and not only holes, for what is nearer than this."""
BASELINE_M = 0.025
"""Between the imagers of a stereo camera for short range, at most. The second is on the right."""
_MASK_RAD = 0.07
_SWEEP_TICKS = 2


class IntrusionGuard:
    """It stops the robot when two frames in a row of one camera show a new surface at one place in its path."""

    def __init__(self, trial: GateTrial, space: KnownSpace, views: Sequence[View]) -> None:
        """`views` are the depth views from just before the chunk, of the cameras that are to watch."""
        assert trial.rollout and trial.stream
        self._start, self._run, self._robot = trial.start, trial.rollout, space.robot
        self._views = {view.name: view for view in views}
        world, joints = trial.start.world, trial.rollout.joints[::_SWEEP_TICKS]
        poses, self._grid = LinkPoses(self._robot, joints), space.seen
        swept = np.full(self._grid.cells.shape, -1, np.int32)
        for shell in (*space.shells, *load_shells(world, trial.start.qpos, joints)):
            rows = poses.rows(shell)
            index = self._grid.index(poses.points(shell)[rows])
            np.maximum.at(swept.ravel(), index.ravel(), (rows * _SWEEP_TICKS).repeat(index.shape[1]))
        # The outer layer stands for all that is beyond the workspace, however far.
        outside = self._grid.cells == Space.OUTSIDE
        swept[outside] = -1
        for axis in range(3):
            swept = np.maximum(swept, np.maximum(np.roll(swept, 1, axis), np.roll(swept, -1, axis)))
        swept[outside] = -1
        self._swept = swept.ravel()
        """For each voxel, the last tick at which the robot or its load moves in it or next to it."""
        self._last = int(swept.max())
        self._before = world.posed(trial.start.qpos)
        self._suspects: dict[str, Array] = {}
        self._first = 0
        self.frames: list[View] = []
        self.ticks: list[int] = []
        self.intruder = np.zeros((0, 3))
        """The points for which it stopped the robot."""

    def take_over(self, earlier: "IntrusionGuard", first: int) -> None:
        """In motion. This guard's trial begins at the tick `first`."""
        self._suspects, self.frames, self.ticks = earlier._suspects, earlier.frames, earlier.ticks
        self._first = first

    def cameras(self, tick: int) -> Sequence[str]:
        """They take turns. One that has seen something is asked again at once."""
        names = list(self._views) if tick < self._first + self._last else []
        return [
            name
            for i, name in enumerate(names)
            if tick % FRAME_TICKS == i * FRAME_TICKS // len(names)
            or (name in self._suspects and not tick % 2)
        ]

    def check(self, run: Streamer) -> str:
        while run.frames:
            name, frame = run.frames.popleft()
            tick = max(0, run.tick - round(frame["age_s"] / PERIOD))
            row = max(0, tick - self._first)
            view = self._view(name, frame, row, run.joints[tick])
            self.frames.append(view)
            self.ticks.append(tick)
            earlier, points = (
                self._suspects.pop(name, None),
                self._intruding(view, row, run.tick - self._first),
            )
            if len(points):
                self._suspects[name] = points
                if earlier is not None and not _apart(points, earlier, APART_M).all():
                    self.intruder = points
                    where = "({:.2f}, {:.2f}, {:.2f})".format(*np.median(points, axis=0))
                    return f"camera {name} saw something in its path at {where}"
        return ""

    def _view(self, name: str, frame: Message, tick: int, joints: Array) -> View:
        """The robot's pixels are left out widely, and with them those that the twin says stereo cannot match."""
        import cv2

        world, qpos = self._start.world, self._run.qpos[tick].copy()
        assert world.rig
        world.rig.place(qpos, joints)
        data = world.posed(qpos, world.scratch)
        camera = Intrinsics(**{field: frame[field] for field in Intrinsics.model_fields})
        pose = world.rig.frame(data, self._robot.mount(name))
        if sensor := (last := self._views[name]).sensor:
            # The mount is as far off as the registration of its last view found.
            pose = pose @ geometry.matrix(sensor.shift, geometry.turn_about(sensor.turn))
        directions = pixel_rays(camera, 3) @ pose[:3, :3].T
        hits = rays.cast(world.model, data, pose[:3, 3], directions, groups=(SCENE_GROUP, ROBOT_GROUP))
        own = np.isin(hits.geom, np.flatnonzero(world.rig.geoms)) | (hits.depth < TOO_NEAR_M)
        # A pixel has no true match if something to its right hides it from the second imager.
        landing = 3 * np.arange(own.shape[1]) - camera.fx * BASELINE_M / np.maximum(
            hits.depth, TOO_NEAR_M / 2
        )
        hidden = landing > np.minimum.accumulate(landing[:, ::-1], axis=1)[:, ::-1]
        unsure = (own | hidden).repeat(3, 0).repeat(3, 1)[: camera.height, : camera.width]
        mask = cv2.dilate(
            unsure.astype(np.uint8), np.ones((2 * round(_MASK_RAD * camera.fx) + 1,) * 2, np.uint8)
        )
        return View(
            name, camera, pose, b"", frame["depth"], frame["depth_unit"], mask > 0, last.noise, last.sensor
        )

    def _intruding(self, view: View, tick: int, now: int) -> Array:
        """(N, 3) of a frame that was exposed at `tick`, in what is left of the path; none if they are too few."""
        import cv2

        depth, window = np.nan_to_num(view.depth), np.ones((3, 3), np.uint8)
        # A flying pixel hangs between two surfaces, and so differs from its neighbours.
        smooth = cv2.morphologyEx(depth, cv2.MORPH_GRADIENT, window) < APART_M + SIGMAS * view.sigma(depth)
        points, z = view.points()[smooth & (depth > 0)], depth[smooth & (depth > 0)]
        ahead = self._swept[self._grid.index(points)] > now
        points, z = points[ahead], z[ahead]
        world = self._start.world
        # A body that the chunk was to move may have stayed where it was.
        for data in (self._before, world.posed(self._run.qpos[tick], world.scratch)):
            for geom in np.flatnonzero(world.model.geom_contype | world.model.geom_conaffinity):
                if len(points) < FEWEST_PIXELS:
                    return points[:0]
                apart = distance.point_distances(world.model, data, np.array([geom]), points)[0]
                new = apart > APART_M + SIGMAS * view.sigma(z)
                points, z = points[new], z[new]
            if world.cloths:
                new = _apart(points, data.flexvert_xpos, FOLDS_M)
                points, z = points[new], z[new]
        new = _apart(points, self._start.unexplained, APART_M)
        enough = new.sum() >= FEWEST_PIXELS and np.sum((z[new] / view.camera.fx) ** 2) > LEAST_AREA_M2
        return points[new & enough]


def _apart(points: Array, others: Array, least: float) -> Array:
    """Which of the points are farther than `least` from all the others."""
    if not (len(points) and len(others)):
        return np.ones(len(points), bool)
    from scipy.spatial import KDTree

    return np.asarray(KDTree(others).query(points, distance_upper_bound=least)[0] > least)
