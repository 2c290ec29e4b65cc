"""The physics check of a draft twin (Sec. 4.1): what it implies before anything runs."""

import itertools
from collections.abc import Iterator

import mujoco
import numpy as np

from dworld_cli.checks import predicates
from dworld_cli.checks.residuals import metrics
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.reports import BodyReport, Physics
from dworld_cli.formats.records.twin import Twin
from dworld_cli.robot import geometry
from dworld_cli.twin import distance
from dworld_cli.twin.rollout import Rollout, hold_still
from dworld_cli.twin.world import World

OVERLAP_M = DRIFT_M = HOLLOW_M = 0.002
STILL_S = 1.0


def physics_check(situation: Situation, twin: Twin) -> Physics:
    world = World(twin, situation.robot)
    start = world.qpos(joints=situation.joints if situation.robot else None)
    data = world.posed(start)
    entries = metrics.static_residuals(world, situation.observation.views, situation.settings)
    bodies = {}
    for name in world.seen_as:
        size = predicates.size(world, data, name)
        if size.any():
            depth = entries.get(f"depth:{name}")
            bodies[name] = BodyReport(size=geometry.vec3(size), depth_residual=depth.value if depth else None)
    return Physics(
        problems=[*_overlaps(world, data), *_hollow_meshes(world), *_drift(world, start)], bodies=bodies
    )


def _overlaps(world: World, data: mujoco.MjData) -> Iterator[str]:
    """By distance, since fixed bodies, and a part with its parent, overlap without making contacts."""
    model = world.model
    geoms = {name: world.own_geoms(name) for name in world.bodies}
    arms = {f"arm {arm}": world.geoms_of(arm) for arm in (world.robot.arms if world.robot else ())}
    neighbours = [
        (name, model.body(other).name)
        for name, body in world.bodies.items()
        for other in distance.bodies_near(model, data, geoms[name], world.geoms, 0.0)
        if other > body and model.body(other).name in geoms
    ]
    for first, second in itertools.chain(neighbours, itertools.product(geoms, arms)):
        depth = -distance.gap(model, data, geoms[first], (geoms | arms)[second], 0.0)
        if depth > OVERLAP_M:
            yield f"{first} and {second} overlap by {depth * 1e3:.1f} mm"


def _hollow_meshes(world: World) -> Iterator[str]:
    model = world.model
    for geom in world.geoms[model.geom_type[world.geoms] == mujoco.mjtGeom.mjGEOM_MESH]:
        mesh = model.geom_dataid[geom]
        faces = model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]
        centres = model.mesh_vert[model.mesh_vertadr[mesh] + faces[:: len(faces) // 2000 + 1]].mean(1)
        if (depth := -distance.local_distances(model, geom, centres).min()) > HOLLOW_M:
            yield (
                f"the mesh of {model.body(model.geom_bodyid[geom]).name} is hollow by {depth * 1e3:.0f} mm but "
                "collides as its convex hull; build the cavity from several convex geoms"
            )


def _drift(world: World, start: Array) -> Iterator[str]:
    run = hold_still(world, start, STILL_S)
    if run.diverged:
        yield "the simulation diverges while the robot holds still"
        return
    yield from drifts(run, DRIFT_M).values()


def drifts(run: Rollout, most: float) -> dict[str, str]:
    """In words, each body that goes farther than `most` [m] in a rollout in which the robot holds still."""
    free, found = run.world.free, {}
    for name, shift in run.displacements(np.arange(len(run.qpos))).items():
        if shift.max() > most:
            drop = run.qpos[0, free[name] + 2] - run.qpos[-1, free[name] + 2] if name in free else 0.0
            cause = (
                f"is unsupported and falls {drop * 1e3:.0f} mm"
                if drop > shift.max() / 2
                else f"moves {shift.max() * 1e3:.0f} mm"
            )
            found[name] = f"{name} {cause} while the robot holds still"
    return found
