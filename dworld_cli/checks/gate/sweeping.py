"""The gate's checks against what has no body in the twin: keep-outs, and points that it does not explain."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import mujoco
import numpy as np

from dworld_cli.checks.gate.occupancy import FEWEST_POINTS
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.decision import Chunk
from dworld_cli.formats.records.predicates import Inside
from dworld_cli.formats.records.reports import Refusal
from dworld_cli.formats.robot import Box
from dworld_cli.robot import geometry
from dworld_cli.robot.control.controller import Stream
from dworld_cli.robot.model import PREFIX
from dworld_cli.twin import distance, polytopes
from dworld_cli.twin.rollout import Rollout
from dworld_cli.twin.world import World

SWEEP_TICKS = 2
"""At full speed the robot moves a centimetre in this many periods."""
KEEP_OUT_SPACING_M = 0.01
GRAZING_M = 0.003
LINING_M = 0.035
"""What is seen this near to a container may be its lining, which a load that goes into it may press back by the clearance."""


def keep_outs(
    boxes: Sequence[Box], moved: Sequence[str], stream: Stream, run: Rollout, clearance: float
) -> Iterator[Refusal]:
    points = keep_out_points(boxes)
    kept = dict.fromkeys(moved, np.full(len(points), clearance))
    return _sweep("keep_out", "a keep-out", points, kept, stream, run, clearance)


def unexplained_depth(
    points: Array, chunk: Chunk, moved: Sequence[str], stream: Stream, run: Rollout, clearance: float
) -> Iterator[Refusal]:
    """The robot keeps its clearance from every point. So does what it moves, but for a container's lining, what
    lies in a vessel, a load's hull or a jointed part and goes along with it, and what such a part slides by."""
    world, common = run.world, np.full(len(points), clearance)
    data, by_part = world.posed(run.qpos[0]), {}
    for container in {each.container for each in chunk.expect if isinstance(each, Inside)}:
        if (owner := world.twin.cavity_owners.get(container, container)) in world.bodies:
            apart = distance.point_distances(world.model, data, world.geoms_of(owner), points)
            common[apart.min(0, initial=np.inf) < LINING_M] = -clearance
    carried = world.free.keys() & moved
    for cavity in (site for site, owner in world.twin.cavity_owners.items() if owner in carried):
        site, pose = world.model.site(cavity), data.site(cavity)
        local = (points - pose.xpos) @ pose.xmat.reshape(3, 3)
        common[distance.shape_distance(site.type[0], site.size, local) < 0] = -np.inf
    for name in (name for name in carried if len(world.geoms_of(name))):
        by_part[name] = _in_hull(polytopes.vertices(world.model, data, world.geoms_of(name)), points)
    for joint in world.joints:
        if (part := world.moved_by(joint)) in moved and len(world.geoms_of(part)):
            within, by_part[part] = _against_part(world, data, joint, points, clearance)
            common[within] = -np.inf
    kept = {name: np.where(by_part.get(name, False), -np.inf, common) for name in moved}
    what = "something that the cameras saw and the twin lacks"
    return _sweep("unexplained_depth", what, points, kept, stream, run, clearance)


def _in_hull(vertices: Array, points: Array) -> Array:
    """Which points lie in the convex hull of a body's vertices, as the unmodelled rest of its handle does."""
    within = ((points > vertices.min(0) - GRAZING_M) & (points < vertices.max(0) + GRAZING_M)).all(1)
    if within.any():
        from scipy.spatial import ConvexHull

        planes = ConvexHull(vertices).equations
        within[within] = (points[within] @ planes[:, :3].T + planes[:, 3]).max(1) < GRAZING_M
    return np.asarray(within)


def _against_part(
    world: World, data: mujoco.MjData, joint: str, points: Array, clearance: float
) -> tuple[Array, Array]:
    """Which points lie within its bounds; and which at or past an end of it that its joint keeps in one plane."""
    part, axis = world.moved_by(joint), data.joint(joint).xaxis
    axes = data.xmat[world.body(part)].reshape(3, 3)
    corners, local = distance.corners(world.model, data, world.geoms_of(part)) @ axes, points @ axes
    outside = np.maximum(corners.min(0) - local, local - corners.max(0))
    slides = world.model.joint(joint).type[0] == mujoco.mjtJoint.mjJNT_SLIDE
    unchanged = np.isclose(np.abs(axis @ axes), 0 if slides else 1, atol=1e-3)
    return (outside < clearance).all(1), (outside[:, unchanged] > -GRAZING_M).any(1)


def keep_out_points(boxes: Sequence[Box]) -> Array:
    """Points all over the faces of the boxes."""
    faces = [np.zeros((0, 3))]
    for box, axis in itertools.product(boxes, range(3)):
        spans = zip(box.low, box.high, strict=True)
        lines = [np.linspace(low, high, int((high - low) / KEEP_OUT_SPACING_M) + 2) for low, high in spans]
        lines[axis] = lines[axis][[0, -1]]
        faces.append(np.stack(np.meshgrid(*lines), -1).reshape(-1, 3))
    return np.vstack(faces)


def _sweep(
    check: str,
    what: str,
    points: Array,
    moved: Mapping[str, Array],
    stream: Stream,
    run: Rollout,
    clearance: float,
) -> Iterator[Refusal]:
    """Refuse if the robot comes within the clearance of (N, 3) points, or a body that it has `moved` within its own (N,)."""
    world, model = run.world, run.world.model
    if len(points) < FEWEST_POINTS:
        return
    assert world.rig
    movers = [*world.rig.shoulders, *(name for name in moved if name in world.bodies)]
    geoms = np.unique(np.concatenate([world.geoms_of(name) for name in movers]))
    ticks = np.r_[np.arange(0, len(run.qpos) - 1, SWEEP_TICKS), len(run.qpos) - 1]
    pos, axes = run.geom_poses(ticks, geoms)
    reach = model.geom_rbound[geoms, None] + clearance
    low, high = pos.min(0) - reach, pos.max(0) + reach
    around = np.all((points > low.min(0)) & (points < high.max(0)), 1)
    own = {world.body(name): moved[name][around] for name in moved if name in world.bodies}
    points = points[around]
    reached, nearest = np.full(len(points), len(ticks)), np.full(len(points), np.inf)
    culprit = np.zeros(len(points), int)
    for g, geom in enumerate(geoms if len(points) >= FEWEST_POINTS else ()):
        close = np.flatnonzero(((points > low[g]) & (points < high[g])).all(1))
        for batch in (close[i : i + 2000] for i in range(0, len(close), 2000)):
            apart = distance.local_distances(
                model, geom, (points[batch] - pos[:, g, None]) @ axes[:, g].reshape(-1, 3, 3)
            )
            least = own[body][batch] if (body := model.geom_bodyid[geom]) in own else clearance
            # What is that close already may be left, but not approached.
            inside = apart < np.minimum(least, apart[0] - GRAZING_M)
            when = np.where(inside.any(0), inside.argmax(0), len(ticks))
            culprit[batch[when < reached[batch]]] = geom
            reached[batch] = np.minimum(reached[batch], when)
            nearest[batch] = np.minimum(nearest[batch], apart.min(0))
    if len(hit := np.flatnonzero(reached < len(ticks))) >= FEWEST_POINTS:
        first = hit[reached[hit].argmin()]
        part = model.body(model.geom_bodyid[culprit[first]]).name.removeprefix(PREFIX)
        yield Refusal(
            check=check,
            message=f"{part} sweeps through {what}, at {np.round(points[first], 3).tolist()}",
            action=stream.action_at(ticks[reached[first]]),
            bodies=[part],
            margin=nearest[hit].min() - clearance,
            point=geometry.vec3(points[first]),
        )
