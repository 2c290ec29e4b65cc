"""Where the views show a twin's free bodies and joints, whatever the twin believes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import mujoco
import numpy as np

from dworld_cli.checks.residuals.colour_similarity import DEEP_SHADOW, alike_any
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import unknown
from dworld_cli.formats.observation import View
from dworld_cli.formats.records.twin import Pose, State, Twin
from dworld_cli.robot import geometry
from dworld_cli.toolkit.perception.body_search import SAME_M, BodyFinding, BodySearch, apart, evidence_for
from dworld_cli.toolkit.perception.fitting.pose_hypotheses import (
    PoseHypothesis,
)
from dworld_cli.toolkit.perception.fitting.refinement import agreement, refine
from dworld_cli.toolkit.perception.geometry.solids import Solid
from dworld_cli.toolkit.perception.geometry.surface_samples import (
    distance,
    part_distance,
    sample_surface,
)
from dworld_cli.toolkit.perception.mapping.point_cloud import PointCloud, fuse
from dworld_cli.toolkit.perception.mapping.range_image import RangeImage, best_images, range_images
from dworld_cli.toolkit.perception.scene.reading import solids_in, table_height
from dworld_cli.twin.attachment import IN_GRIP_M
from dworld_cli.twin.world import World

OVERTRAVEL_M = 0.04
"""How far past its range a slide joint is looked for, as the range is itself a guess."""


@dataclass(frozen=True)
class Located:
    state: State
    """The twin's own, but for what has moved."""
    findings: dict[str, BodyFinding]


def locate(
    twin: Twin, views: Sequence[View], names: Collection[str] | None = None, grips: Sequence[Array] = ()
) -> Located:
    """`names` are free bodies and joints, by default all. A joint's free body is located with it.

    `grips` are the (4, 4) tools whose fingers hold something. That body is looked for only between them.
    """
    world, top = World(twin), table_height(twin)
    known = [*world.free, *world.joints]
    for name in set(names or ()) - set(known):
        raise unknown("free body or joint", name, known)
    names = known if names is None else names
    joints = [name for name in world.joints if name in names]
    roots = {
        world.model.body(world.model.body_rootid[world.model.joint(name).bodyid[0]]).name for name in joints
    }
    state, findings, images = twin.state, {}, range_images(views, top)
    solids, written = (solids_in(world, world.posed(qpos)) for qpos in (None, world.model.qpos0))
    bodies = [name for name in world.free if (name in names or name in roots) and name in solids]
    if not images:
        return Located(
            state, dict.fromkeys([*bodies, *joints], BodyFinding("hidden", 0, "no view has depth"))
        )
    cloud, hands = fuse(images), _hands({name: solids[name] for name in world.free if name in solids}, grips)
    owned = {name: _owned(solid, cloud) for name, solid in solids.items()}
    # Large things first, since small ones rest on them.
    for name in sorted(bodies, key=lambda name: -np.ptp(solids[name].corners(), axis=0).prod()):
        others = [other for other in solids if other not in world.family(name)]
        spoken_for = np.any([np.zeros(len(cloud), bool), *(owned[o] for o in solids if o != name)], axis=0)
        search = BodySearch(solids[name], images, [solids[other] for other in others], top, hands.get(name))
        findings[name], solid = search.among(cloud[~spoken_for])
        if findings[name].verdict == "moved":
            # Back where it was first fitted, that pose is the better one: it suits what stands around it.
            solid = written[name] if apart(written[name], solid) < 2 * SAME_M else solid
            solids[name], owned[name] = solid, _owned(solid, cloud)
            pose = Pose(pos=geometry.vec3(solid.pos), quat=geometry.quat4(solid.quat))
            state = state.replace(bodies=state.bodies | {name: pose})
    for name in joints:
        findings[name], value = _joint(world, state, name, images)
        if findings[name].verdict == "moved":
            state = state.replace(joints=state.joints | {name: round(value, 6)})
    return Located(state, findings)


def _hands(loose: Mapping[str, Solid], grips: Sequence[Array]) -> dict[str, Array]:
    """The tool of each body that is the nearest to one, and within its grip."""
    hands: dict[str, Array] = {}
    for tool in grips if loose else ():
        gap, name = min((distance(solid, tool[None, :3, 3])[0], name) for name, solid in loose.items())
        hands |= {name: tool} if gap < IN_GRIP_M else {}
    return hands


def _owned(solid: Solid, cloud: PointCloud) -> np.ndarray:
    owned = distance(solid, cloud.points) < cloud.slack + 2 * solid.roughness
    owned[owned] = alike_any(
        cloud.rgb[owned],
        np.r_[solid.tones(), DEEP_SHADOW * solid.tones()] if solid.roughness else solid.tones(),
    )
    return owned


def _joint(world: World, state: State, name: str, images: Sequence[RangeImage]) -> tuple[BodyFinding, float]:
    """Try the whole of its range."""
    model, joint, qpos = world.model, world.model.joint(name), world.qpos(state)
    believed, body = float(qpos[world.joints[name]]), model.body(joint.bodyid[0])
    data = world.posed(qpos)
    solids = solids_in(world, data)
    if body.name not in solids:
        return BodyFinding("hidden", 0, "it moves nothing that could be seen"), believed
    solid, parent = _handle_of(world, solids[body.name]), solids.get(model.body(body.parentid[0]).name)
    samples, sliding = sample_surface(solid.parts, 150), joint.type[0] == mujoco.mjtJoint.mjJNT_SLIDE
    low, high = (
        joint.range if joint.limited[0] else believed + np.array([-1, 1]) * (0.1 if sliding else np.pi)
    )
    step = 0.002 if sliding else 0.04
    values = np.arange(low - 2 * step, high + (OVERTRAVEL_M if sliding else 2 * step), step)
    images = best_images(images, solid.corners(), 3) or images

    def placed(value: float) -> PoseHypothesis:
        qpos[world.joints[name]] = value
        world.posed(qpos, data)
        moved = solid.replace(pos=data.xpos[body.id].copy(), quat=data.xquat[body.id].copy())
        # A dial in the lever's track is not the lever.
        clear = parent is None or distance(parent, moved.corners().mean(0)[None])[0] > 0
        return PoseHypothesis(moved, agreement(moved, images, samples), float(clear))

    placings = [placed(value) for value in values]
    scores = np.array([(p.seen.shown - p.seen.against) * p.good for p in placings])
    if scores.max() <= 0:
        there = placed(believed)
        return BodyFinding("missing" if there.contradicted else "hidden", 0, evidence_for(there)), believed
    # Of two places that fit, the less pressed one claims less.
    first = int((scores > 0.8 * scores.max()).argmax())
    index = first + int(scores[first : first + 4].argmax())
    value, best = float(values[index]), placings[index]
    if sliding:
        axis = data.xaxis[joint.id].copy()
        fitted = refine(
            best.solid, images, motions=np.r_[axis, 0, 0, 0][None], samples=samples, reaches=(0.003, 0.002)
        )
        value += float(np.subtract(fitted.solid.pos, best.solid.pos) @ axis)
    value = max(value, low)
    shift = abs(value - believed)
    return BodyFinding(
        "seen" if shift < step else "moved", shift, f"at {value:.3f}; {evidence_for(best)}"
    ), value


def _handle_of(world: World, solid: Solid) -> Solid:
    """Only the parts at a control site, if it has one: the rest of a lever is hidden and was guessed."""
    sites = [world.model.site(site) for thing in world.twin.things.values() for site in thing.controls]
    middles = np.array([site.pos for site in sites if site.bodyid[0] == world.bodies[solid.name]]).reshape(
        -1, 3
    )
    parts = tuple(part for part in solid.parts if (part_distance(part, middles) < 0.003).any())
    return solid.replace(parts=parts or solid.parts)
