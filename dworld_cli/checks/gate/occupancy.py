"""Measured points that are still believed to be there, and those of them that a twin does not explain."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import mujoco
import numpy as np

from dworld_cli.checks.predicates import points_of
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import Observation, View, with_depth
from dworld_cli.formats.records.decision import Decision
from dworld_cli.formats.records.motion import Motion
from dworld_cli.formats.records.reports import Verdict
from dworld_cli.formats.records.twin import Twin
from dworld_cli.twin import distance
from dworld_cli.twin.boxes import overlap
from dworld_cli.twin.world import World

VOXEL_M = 0.008
STRIDE = 2
FEWEST_SAMPLES = 2
"""A voxel with one sample may hold a flying pixel."""
NOISE_WIDTHS = 4.5
"""In units of kappa z^2, which is about one standard deviation of a single pixel."""
FEWEST_POINTS = 4
"""Fewer unexplained voxels than this are noise, not a thing."""
FEWEST_DEPARTED = 12
AROUND_WORKSPACE_M = 0.3
LONGEST_RAMP_M = 0.03
LOAD_M, ASKEW_M = 0.15, 0.03
"""How far a reading of what the fingers hold may be from them, and from where the twin has that."""


@dataclass(frozen=True, eq=False)
class MeasuredPoints:
    points: Array
    """(N, 3) in the world."""
    slack: Array
    """(N,) how far from the surface that it measured each point may lie."""

    def __getitem__(self, keep: Array) -> Self:
        return type(self)(self.points[keep], self.slack[keep])

    def __len__(self) -> int:
        return len(self.points)


def _slack(z: Array, view: View, floor: float) -> Array:
    return np.maximum(np.maximum(floor, NOISE_WIDTHS * view.noise * z * z), view.margin(z))


def _voxels(points: Array) -> Array:
    cells = np.floor(points / VOXEL_M).astype(np.int64) + 2**19
    return (cells[:, 0] << 40) | (cells[:, 1] << 20) | cells[:, 2]


def _seen_through(cloud: MeasuredPoints, view: View, floor: float) -> Array:
    own, measured = view.depth_at(cloud.points)
    return measured - own > np.maximum(cloud.slack, _slack(measured, view, floor))


def with_observation(cloud: MeasuredPoints, observation: Observation, situation: Situation) -> MeasuredPoints:
    robot, reading = situation.machine, observation.reading
    joints, targets = robot.vector(reading.joints), robot.vector(reading.targets)
    grips = robot.tools(joints[None])[0][0][robot.gripping(joints, targets, situation.settings.held_closure)]
    for view in observation.views:
        cloud = with_view(cloud, view, situation, grips)
    return cloud


def with_view(
    cloud: MeasuredPoints, view: View, situation: Situation, grips: Iterable[Array] = ()
) -> MeasuredPoints:
    """Drop what the view sees through, and add what it shows. At `grips`, fingers hold something."""
    if view.counts is None:
        return cloud
    floor = situation.settings.unexplained_m
    kept = cloud[~_seen_through(cloud, view, floor)]

    box = situation.machine.profile.workspace
    points, z = view.points(STRIDE).reshape(-1, 3), view.depth[::STRIDE, ::STRIDE].ravel()
    low, high = np.subtract(box.low, AROUND_WORKSPACE_M), np.add(box.high, AROUND_WORKSPACE_M)
    near = np.flatnonzero(overlap(points, points, low, high) & np.isfinite(z))
    _, firsts, counts = np.unique(_voxels(points.take(near, 0)), return_index=True, return_counts=True)
    # Far from the camera a voxel is too small to hold several samples.
    coarse = z[near[firsts]] * STRIDE / view.camera.fx > VOXEL_M / 2
    chosen = near[firsts[(counts >= FEWEST_SAMPLES) | coarse]]
    slack = _slack(z[chosen], view, floor)
    if view.sensor:
        from dworld_cli.robot.sensing.depth_filters import ramps

        slack += np.minimum(ramps(view, STRIDE).ravel()[chosen], LONGEST_RAMP_M)
    for grip in grips:
        # A load seldom hangs just as the twin has it, and is no obstacle to itself. Earlier readings stay sharp.
        held = np.linalg.norm(points[chosen] - grip, axis=1) < LOAD_M
        slack[held] = np.maximum(slack[held], ASKEW_M)
    both = MeasuredPoints(np.vstack([points[chosen], kept.points]), np.r_[slack, kept.slack])
    sharpest = np.argsort(both.slack, kind="stable")
    return both[sharpest[np.unique(_voxels(both.points[sharpest]), return_index=True)[1]]]


def far_from(
    world: World, data: mujoco.MjData, cloud: MeasuredPoints, geoms: Array, cloths: list[str]
) -> Array:
    """Indices of the points that none of these geoms and cloths explains."""
    model, left = world.model, np.arange(len(cloud))
    sizes = np.where(model.geom_rbound[geoms] > 0, model.geom_rbound[geoms], np.inf)
    # The table goes first and takes most of the points with it.
    for geom, size in sorted(zip(geoms, sizes, strict=True), key=lambda pair: -pair[1]):
        offsets = cloud.points[left] - data.geom_xpos[geom]
        close = np.einsum("ij,ij->i", offsets, offsets) < (size + cloud.slack[left]) ** 2
        apart = distance.point_distances(model, data, np.array([geom]), cloud.points[left[close]])[0]
        close[close] = apart <= cloud.slack[left[close]]
        left = left[~close]
    for name in cloths:
        vertices, flex = points_of(world, data, name), world.cloths[name]
        spacing = model.flexedge_length0[model.flex_edgeadr[flex] :][: model.flex_edgenum[flex]].max()
        points, reach = cloud.points[left], np.hypot(cloud.slack[left], spacing / 2)
        close = (np.maximum(vertices.min(0) - points, points - vertices.max(0)) <= reach[:, None]).all(1)
        close[close] = np.linalg.norm(points[close, None] - vertices, axis=-1).min(1) <= reach[close]
        left = left[~close]
    return left


def unexplained(world: World, cloud: MeasuredPoints) -> Array:
    """Indices of the points that lie off every surface of the twin, as it stands."""
    return far_from(world, world.posed(), cloud, world.geoms, list(world.cloths))


def standing(situation: Situation) -> MeasuredPoints:
    """What any view of the episode has shown, unless a later one saw through it or a chunk moved it.

    A wrist camera sees little at a time; this is how an obstacle counts while it is out of view.
    """
    record, entries = situation.record, situation.entries
    done = next(
        (i for i in range(len(entries), 0, -1) if record.memo.known(MeasuredPoints, i) is not None), 0
    )
    cloud = record.memo.known(MeasuredPoints, done) or MeasuredPoints(np.zeros((0, 3)), np.zeros(0))
    for index, entry in enumerate(entries[done:], done):
        if entry.stage == "intent" or entry.splices:
            cloud = _without_moved(cloud, Situation(record, index + 1))
        captures: list[View] = []
        if "motion" in entry.files and not _moving(Situation(record, index)):
            captures = record.read(entry.files["motion"], Motion).captures
        observed = [record.read(file, Observation)] if (file := entry.files.get("observation")) else []
        if (views := [*captures, *(view for each in observed for view in each.views)]) and len(cloud):
            cloud = _without_departed(cloud, views, Situation(record, index), entry.stage)
        for view in captures:
            cloud = with_view(cloud, view, situation)
        for observation in observed:
            cloud = with_observation(cloud, observation, situation)
    return record.memo.recall(MeasuredPoints, len(entries), lambda: cloud, 4)


def _without_departed(
    cloud: MeasuredPoints, views: Sequence[View], before: Situation, stage: str
) -> MeasuredPoints:
    """Forget all of a free body when the views see through most of it: the rest has gone along, unseen."""
    floor, through = before.settings.unexplained_m, np.zeros(len(cloud), bool)
    for view in with_depth(views):
        through |= _seen_through(cloud, view, floor)
    twin = before.latest("gated" if stage == "execute" else "twin", Twin)
    if twin is None or through.sum() < FEWEST_DEPARTED:
        return cloud
    world, kept = World(twin), np.ones(len(cloud), bool)
    data = world.posed()
    passed = cloud[through]
    for name in world.free:
        geoms = world.geoms_of(name)
        if len(passed) - len(far_from(world, data, passed, geoms, [])) < FEWEST_DEPARTED:
            continue
        on = np.delete(np.arange(len(cloud)), far_from(world, data, cloud, geoms, []))
        own = on[far_from(world, data, cloud[on], np.setdiff1d(world.geoms, geoms), list(world.cloths))]
        kept[own] &= through[own].sum() < max(FEWEST_DEPARTED, len(own) / 2)
    return cloud[kept]


def _moving(situation: Situation) -> list[str]:
    chunk = situation.required("decision", Decision, "plan").chunk
    return chunk.declared if chunk else []


def _without_moved(cloud: MeasuredPoints, situation: Situation) -> MeasuredPoints:
    """Forget the points on the bodies that the chunk of the last intent moves, in the twin where it does."""
    if not _moving(situation):
        return cloud
    world = World(situation.required("gated", Twin, "execute"))
    # A declaration alone moves nothing. A touch may move a real body farther than its twin.
    verdict = situation.required("verdict", Verdict, "gate")
    moved = [*verdict.moved, *(name for name in verdict.touched if not world.is_fixed(name))]
    geoms = [world.geoms_of(name) for name in moved if name in world.bodies]
    cloths = [name for name in moved if name in world.cloths]
    return cloud[far_from(world, world.posed(), cloud, np.concatenate([np.zeros(0, int), *geoms]), cloths)]
