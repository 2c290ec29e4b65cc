"""Where the views show a twin's free bodies and joints, whatever the twin believes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

import mujoco
import numpy as np

from dworld_cli.formats.errors import unknown
from dworld_cli.formats.observation import View
from dworld_cli.formats.twin import Pose, State, Twin
from dworld_cli.robot import geometry
from dworld_cli.toolkit.perception.multiview.cloud import Cloud, cloud_of, clumps
from dworld_cli.toolkit.perception.multiview.marks import distance, marks_of, part_distance
from dworld_cli.toolkit.perception.multiview.matching import FREE, agreement, refine
from dworld_cli.toolkit.perception.multiview.peeling import top_under
from dworld_cli.toolkit.perception.multiview.reading import levelled, solids_in, table_height
from dworld_cli.toolkit.perception.multiview.searching import Placing, judged, layings
from dworld_cli.toolkit.perception.multiview.sights import Sight, alike, best_sights, sights_of
from dworld_cli.toolkit.perception.solids import Solid, rotation_of
from dworld_cli.toolkit.perception.table import Table
from dworld_cli.twin.world import World

SAME_M = 0.002
"""A smaller change is within the error of a camera's pose."""
OVERTRAVEL_M = 0.04
"""How far past its range a slide joint is looked for, as the range is itself a guess."""


@dataclass(frozen=True)
class Finding:
    verdict: Literal["seen", "moved", "missing", "hidden"]
    """Where the twin has it; elsewhere; not there and found nowhere; the views cannot tell."""
    shift: float
    """From where the twin has it [m, or rad for a hinge]."""
    reason: str

    @property
    def found(self) -> bool:
        return self.verdict in ("seen", "moved")


@dataclass(frozen=True)
class Located:
    state: State
    """The twin's own, but for what has moved."""
    findings: dict[str, Finding]


def locate(twin: Twin, views: Sequence[View], names: Collection[str] | None = None) -> Located:
    """`names` are free bodies and joints, by default all. A joint's free body is located with it."""
    world, top = World(twin), table_height(twin)
    known = [*world.free, *world.joints]
    for name in set(names or ()) - set(known):
        raise unknown("free body or joint", name, known)
    names = known if names is None else names
    joints = [name for name in world.joints if name in names]
    roots = {
        world.model.body(world.model.body_rootid[world.model.joint(name).bodyid[0]]).name for name in joints
    }
    state, findings, sights = twin.state, {}, sights_of(views, top)
    solids = solids_in(world, world.posed())
    bodies = [name for name in world.free if (name in names or name in roots) and name in solids]
    if not sights:
        return Located(state, dict.fromkeys([*bodies, *joints], Finding("hidden", 0, "no view has depth")))
    cloud = cloud_of(sights, Table((0, 0, top), size=(3, 3)))
    owned = {name: _owned(solid, cloud) for name, solid in solids.items()}
    # Large things first, since small ones rest on them.
    for name in sorted(bodies, key=lambda name: -np.ptp(solids[name].corners(), axis=0).prod()):
        others = [other for other in solids if other not in world.family(name)]
        spoken_for = np.any([np.zeros(len(cloud), bool), *(owned[o] for o in solids if o != name)], axis=0)
        findings[name], solid = _body(solids[name], cloud[~spoken_for], sights)
        if findings[name].verdict == "moved":
            solids[name] = solid = _rested(solid, [solids[other] for other in others], top)
            owned[name] = _owned(solid, cloud)
            pose = Pose(pos=geometry.vec3(solid.pos), quat=geometry.quat4(solid.quat))
            state = state.replace(bodies=state.bodies | {name: pose})
    for name in joints:
        findings[name], value = _joint(world, state, name, sights)
        if findings[name].verdict == "moved":
            state = state.replace(joints=state.joints | {name: round(value, 6)})
    return Located(state, findings)


def _owned(solid: Solid, cloud: Cloud) -> np.ndarray:
    owned = distance(solid, cloud.points) < cloud.slack
    tones = {tuple(part.rgb if part.rgb is not None else solid.rgb) for part in solid.parts}
    owned[owned] = np.any([alike(cloud.rgb[owned], tone) for tone in tones], axis=0)
    return owned


def _body(solid: Solid, cloud: Cloud, sights: Sequence[Sight]) -> tuple[Finding, Solid]:
    marks, middle = marks_of(solid.parts, 400), solid.corners().mean(0)
    cloud = cloud[alike(cloud.rgb, solid.rgb) & (cloud.z > 0.001 + 2 * cloud.noise)]
    pieces = [cloud[members] for members in clumps(cloud, 15, 0.007)]
    pieces = [piece[np.arange(0, len(piece), 1 + len(piece) // 600)] for piece in pieces]
    pieces.sort(key=lambda piece: np.linalg.norm(piece.points.mean(0) - middle))
    here = [piece for piece in pieces if (distance(solid, piece.points) < piece.slack).mean() > 0.05]
    nearby = max(here, key=len, default=cloud[np.arange(0)])

    def polished(start: Solid, piece: Cloud) -> Placing:
        seen_by = best_sights(sights, start.corners(), 3)
        fitted = refine(start, seen_by, motions=FREE, marks=marks).solid if seen_by else start
        return judged(levelled(fitted, SAME_M), piece, sights, marks)

    believed = judged(solid, nearby, sights, marks)
    best = polished(solid, nearby) if here or believed.amount > 0.3 else believed
    if best.merit < 0.88:
        for piece in (here if best.good else pieces)[:5]:
            camera = min(sights, key=lambda sight: sight.noise_at(piece.points[0])).origin
            starts = [judged(start, piece, sights, marks) for start in layings(solid, piece, camera)]
            for start in sorted(starts, key=lambda start: -start.merit)[:2]:
                if start.merit > 0.2 and best.merit < 0.88:
                    option = polished(start.solid, piece)
                    best = option if option.good and (option.merit > best.merit or not best.good) else best
    if not best.good:
        if believed.contradicted:
            return Finding(
                "missing", 0, f"{_evidence(believed)} where the twin has it, and it is nowhere else"
            ), solid
        return Finding("hidden", 0, f"too little of it shows: {_evidence(believed)}"), solid
    points = marks.on(solid.parts) @ rotation_of(best.solid.quat).T + best.solid.pos
    shift = float(np.linalg.norm(best.solid.corners().mean(0) - middle))
    if (
        np.percentile(np.abs(distance(solid, points)), 98) < SAME_M + nearby.sigma / 2
        if len(nearby)
        else shift < SAME_M
    ):
        return Finding("seen", shift, _evidence(best)), solid
    return Finding(
        "moved", shift, f"{1e3 * shift:.0f} mm from where the twin has it; {_evidence(best)}"
    ), best.solid


def _evidence(placing: Placing) -> str:
    seen = placing.seen
    return (
        f"{1e4 * seen.shown:.1f} cm^2 agree in depth and colour, "
        f"{1e4 * seen.empty:.1f} are empty and {1e4 * seen.miscoloured:.1f} have another colour"
    )


def _rested(solid: Solid, others: Sequence[Solid], table: float) -> Solid:
    """On its support, if it is within the cameras' error of that."""
    gap = float(solid.corners()[:, 2].min()) - top_under(solid, others, table)
    return solid.replace(pos=np.subtract(solid.pos, [0, 0, gap])) if abs(gap) < 1.5 * SAME_M else solid


def _joint(world: World, state: State, name: str, sights: Sequence[Sight]) -> tuple[Finding, float]:
    """Try the whole of its range."""
    model, joint, qpos = world.model, world.model.joint(name), world.qpos(state)
    believed, body = float(qpos[world.joints[name]]), model.body(joint.bodyid[0])
    data = world.posed(qpos)
    solids = solids_in(world, data)
    if body.name not in solids:
        return Finding("hidden", 0, "it moves nothing that could be seen"), believed
    solid, parent = _handle_of(world, solids[body.name]), solids.get(model.body(body.parentid[0]).name)
    marks, sliding = marks_of(solid.parts, 150), joint.type[0] == mujoco.mjtJoint.mjJNT_SLIDE
    low, high = (
        joint.range if joint.limited[0] else believed + np.array([-1, 1]) * (0.1 if sliding else np.pi)
    )
    step = 0.002 if sliding else 0.04
    values = np.arange(low - 2 * step, high + (OVERTRAVEL_M if sliding else 2 * step), step)
    sights = best_sights(sights, solid.corners(), 3) or sights

    def placed(value: float) -> Placing:
        qpos[world.joints[name]] = value
        world.posed(qpos, data)
        moved = solid.replace(pos=data.xpos[body.id].copy(), quat=data.xquat[body.id].copy())
        # A dial in the lever's track is not the lever.
        clear = parent is None or distance(parent, moved.corners().mean(0)[None])[0] > 0
        return Placing(moved, agreement(moved, sights, marks), float(clear))

    placings = [placed(value) for value in values]
    scores = np.array([(p.seen.shown - p.seen.empty - p.seen.miscoloured) * p.good for p in placings])
    if scores.max() <= 0:
        there = placed(believed)
        return Finding("missing" if there.contradicted else "hidden", 0, _evidence(there)), believed
    # Of two places that fit, the less pressed one claims less.
    first = int((scores > 0.8 * scores.max()).argmax())
    index = first + int(scores[first : first + 4].argmax())
    value, best = float(values[index]), placings[index]
    if sliding:
        axis = data.xaxis[joint.id].copy()
        fitted = refine(
            best.solid, sights, motions=np.r_[axis, 0, 0, 0][None], marks=marks, reaches=(0.003, 0.002)
        )
        value += float(np.subtract(fitted.solid.pos, best.solid.pos) @ axis)
    value = max(value, low)
    shift = abs(value - believed)
    return Finding("seen" if shift < step else "moved", shift, f"at {value:.3f}; {_evidence(best)}"), value


def _handle_of(world: World, solid: Solid) -> Solid:
    """Only the parts at a control site, if the body has one: the rest of a lever is hidden and was guessed."""
    sites = [world.model.site(site) for thing in world.twin.things.values() for site in thing.controls]
    middles = np.array([site.pos for site in sites if site.bodyid[0] == world.bodies[solid.name]]).reshape(
        -1, 3
    )
    parts = tuple(part for part in solid.parts if (part_distance(part, middles) < 0.003).any())
    return solid.replace(parts=parts or solid.parts)
