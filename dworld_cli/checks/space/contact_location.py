"""Where a collision was, from the torques that it left on the joints, and what to keep clear of because of it."""

from dataclasses import dataclass

import numpy as np

from dworld_cli.checks.gate.verdict import GateTrial
from dworld_cli.checks.space.known_space import KnownSpace
from dworld_cli.checks.space.swept_volume import LinkPoses, LinkSurface, load_shells
from dworld_cli.checks.space.voxel_map import Space, VoxelMap
from dworld_cli.checks.space.wires import wire_through
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.motion import Contact, Motion
from dworld_cli.robot import geometry
from dworld_cli.robot.control.collision_detection import Collision
from dworld_cli.robot.control.dynamics import Dynamics, point_jacobians
from dworld_cli.robot.model import PERIOD, Robot
from dworld_cli.twin import distance

REACH_M = 0.05
"""How far the thing is taken to go on from where it was met. Each earlier contact nearby adds as much."""
NEARBY_M = 0.3
_LATTICE_M = 0.012
_FORCE_N = 100.0
"""The standard deviation of a contact's force, before the torques are known."""
_MODEL_ERROR = 0.08
_SEEN_FREE, _LIKELY = 4.0, 5.0
"""In units of chi-squared: the price of a place that is taken to be free, and how far from the best one may be."""
_LEAST_SWEEP_M = 1e-4
_FIELDS = ("points", "normals", "costs")
_DECLARED_M, _MISDRAWN_M = 0.025, 0.01


@dataclass(frozen=True, eq=False)
class _Candidates:
    shell: LinkSurface
    points: Array
    normals: Array
    costs: Array


def _candidates(
    robot: Robot, shell: LinkSurface, joints: Array, collision: Collision, voxels: VoxelMap
) -> _Candidates:
    """The contact particle filter's likelihood (Manuelli and Tedrake, 2016), at every point of one shell.

    `joints` has the pose at the contact, after one from shortly before.
    """
    poses, columns = LinkPoses(robot, joints), robot.columns(shell.arm)
    (before, points), normals = poses.points(shell), poses.turned(shell, shell.normals)[1]
    twists = Dynamics.along(robot, joints[1:]).twists[0][:, columns] * np.isin(columns, shell.columns)
    sigmas = np.sqrt(collision.variances + (_MODEL_ERROR * collision.torques) ** 2)
    jacobians, torques = point_jacobians(twists, points) / sigmas, collision.torques / sigmas
    gram = jacobians @ jacobians.swapaxes(1, 2) + np.eye(3) / _FORCE_N**2
    forces = np.linalg.solve(gram, (jacobians @ torques)[..., None])[..., 0]
    # A contact only pushes, within its cone of friction.
    pressing = np.maximum(-np.vecdot(forces, normals), 0)[:, None]
    sideways = forces - np.vecdot(forces, normals)[:, None] * normals
    slip = np.maximum(np.linalg.norm(sideways, axis=1, keepdims=True), 1e-9)
    forces = sideways * np.minimum(1, pressing / slip) - pressing * normals
    costs = np.sum((np.vecmat(forces, jacobians) - torques) ** 2, 1) + np.sum(forces**2, 1) / _FORCE_N**2
    costs += _SEEN_FREE * np.isin(voxels.at(points + voxels.voxel_m * normals), (Space.FREE, Space.OUTSIDE))
    # A point is as likely to meet something as it sweeps new space.
    costs -= 2 * np.log(np.maximum(np.vecdot(points - before, normals), _LEAST_SWEEP_M))
    return _Candidates(shell, points, normals, costs)


def located(
    trial: GateTrial, space: KnownSpace, motion: Motion, collision: Collision, first: int = 0
) -> tuple[Contact, Array]:
    """The contact for the record, and (N, 3) points that stand for the thing. There are none if it was declared.

    The trial begins at the motion's tick `first`.
    """
    assert trial.rollout and trial.stream
    world, robot, tick = trial.start.world, space.robot, collision.tick
    qpos, voxels = trial.rollout.qpos[tick - first], space.voxels
    loads = load_shells(world, qpos, trial.rollout.joints[tick - first][None])
    shells = [shell for shell in (*space.shells, *loads) if shell.arm == collision.arm]
    found = [
        _candidates(robot, shell, motion.joints[[max(0, tick - 4), tick]], collision, voxels)
        for shell in shells
    ]
    points, normals, costs = (np.concatenate([getattr(each, name) for each in found]) for name in _FIELDS)
    owners = [each.shell.name for each in found for _ in each.costs]
    kept = np.flatnonzero(costs < costs.min() + _LIKELY)
    # Few joints move a forearm, so a whole stretch of it may fit. Its middle is the least wrong.
    middle = np.average(points[kept], axis=0, weights=np.exp((costs.min() - costs[kept]) / 2))
    best = kept[np.linalg.norm(points[kept] - middle, axis=1).argmin()]
    place, likely = points[best], points[kept] + 0.004 * normals[kept]

    data, carried = world.posed(qpos), {shell.name for shell in loads}
    apart = {
        name: distance.point_distances(world.model, data, world.geoms_of(name), likely).min(initial=np.inf)
        for name in world.bodies
        if name not in (*carried, "world")
    }
    # A load may meet any body of the twin, and the robot those that the chunk names.
    gaps = {
        name: gap for name, gap in apart.items() if name in trial.chunk.declared or owners[best] in carried
    }
    body = min(gaps, key=gaps.__getitem__) if min(gaps.values(), default=np.inf) < _DECLARED_M else ""
    force = float(np.linalg.norm(collision.force))
    contact = Contact(
        arm=collision.arm,
        seconds=round(tick * PERIOD, 2),
        force_n=round(force, 1),
        direction=geometry.vec3((collision.force / force).round(3)) if force else None,
        part=owners[best],
        place=geometry.vec3(place.round(3)),
        body=body,
    )
    if body:
        return contact, likely[:0]
    reach = REACH_M * (1 + np.sum(np.linalg.norm(space.contacts - place, axis=1) < NEARBY_M))
    measured = trial.start.unexplained[~np.isin(trial.start.unexplained[:, 0], space.felt[:, 0])]
    wire = wire_through(likely, np.r_[space.doubted, measured], space.seen)
    occupied = np.r_[likely, _beyond(place, normals[best], reach)]
    if reach == REACH_M and (met := [name for name in world.free if apart.get(name, np.inf) < _MISDRAWN_M]):
        # At first it is taken for a loose body that the twin has a little off.
        geoms = np.concatenate([world.geoms_of(name) for name in met])
        occupied = occupied[distance.point_distances(world.model, data, geoms, occupied).min(0) < _DECLARED_M]
    occupied = np.r_[occupied, wire]
    occupied = _off_path(occupied, robot, motion.joints[::-3], 0.002)
    # The way by which it came has to stay open, with the gate's clearance.
    way_back = np.r_[space.trail, motion.joints[: 1 + int(motion.retreat.min(initial=tick)) : 2]]
    return contact, _off_path(occupied, robot, way_back, 1.3 * trial.start.settings.clearance_m)


def _beyond(place: Array, normal: Array, reach: float) -> Array:
    """A lattice in the half ball that lies behind the place, as seen from the robot."""
    line = np.arange(-reach, reach, _LATTICE_M)
    offsets = np.stack(np.meshgrid(line, line, line), -1).reshape(-1, 3)
    return place + offsets[(np.linalg.norm(offsets, axis=1) < reach) & (offsets @ normal > 0)]


def _off_path(points: Array, robot: Robot, joints: Array, margin: float) -> Array:
    """Without those that the robot came this near to [m] along (T, joints)."""
    model = robot.model
    solid = np.flatnonzero(model.geom_contype | model.geom_conaffinity)
    for row in joints:
        points = points[distance.point_distances(model, robot.glimpsed(row), solid, points).min(0) > margin]
    return points
