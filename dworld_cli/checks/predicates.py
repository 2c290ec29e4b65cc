"""Signed margins of predicates: metres, or radians for `upright`, or the joint's or closure's own unit."""

from collections.abc import Iterable, Sequence

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput, unknown
from dworld_cli.formats.records import predicates as kinds
from dworld_cli.formats.records.predicates import Predicate
from dworld_cli.formats.records.reports import Outcome
from dworld_cli.formats.settings import Settings
from dworld_cli.twin import distance, polytopes
from dworld_cli.twin.cloth import Material
from dworld_cli.twin.world import World

TOUCHING_M = 0.003
DISHES = "bowl", "plate"
OVERHANG = 0.1
"""The share of a cloth that may lie outside a cavity that it is in."""


def points_of(world: World, data: mujoco.MjData, name: str) -> Array:
    """Points that bound a body (without its parts) or a cloth, or an arm's tool."""
    model = world.model
    if world.rig and name in world.rig.tools:
        return data.site_xpos[[world.rig.tools[name]]]
    if name in world.cloths:
        return data.flexvert_xpos[model.flex_vertadr[world.cloths[name]] :][
            : model.flex_vertnum[world.cloths[name]]
        ]
    if name not in world.bodies:
        raise unknown(
            "body or arm", name, [*world.bodies, *world.cloths, *(world.rig.tools if world.rig else ())]
        )
    own = world.own_geoms(name)
    return distance.corners(model, data, own) if len(own) else data.xpos[[world.bodies[name]]]


def centre(world: World, data: mujoco.MjData, name: str) -> Array:
    """The middle of a body's bounding box, of a cloth's vertices, or an arm's tool."""
    points = points_of(world, data, name)
    if name not in world.bodies:
        return points.mean(0)
    axes = data.xmat[world.bodies[name]].reshape(3, 3)
    local = points @ axes
    return axes @ (local.min(0) + local.max(0)) / 2


def size(world: World, data: mujoco.MjData, name: str) -> Array:
    """The sides [m] of a body's or a cloth's bounding box, along its own axes."""
    return np.ptp(points_of(world, data, name) @ data.xmat[world.seen_as[name]].reshape(3, 3), axis=0)


def _from_tool(world: World, data: mujoco.MjData, name: str, arm: str) -> float:
    """A neighbour that brushes the side of a hand is not in it."""
    tool = points_of(world, data, arm)
    if name in world.cloths:
        return float(np.linalg.norm(points_of(world, data, name) - tool, axis=1).min())
    return float(distance.point_distances(world.model, data, world.geoms_of(name), tool).min(initial=1.0))


def gap(world: World, data: mujoco.MjData, name: str, other: str, farthest: float) -> float:
    """Between the surfaces of two bodies, arms or cloths, or `farthest` if it is more than that."""
    if other in world.cloths:
        name, other = other, name
    if name in world.cloths:
        reach = distance.point_distances(
            world.model, data, world.geoms_of(other), points_of(world, data, name)
        )
        return float(reach.min(initial=farthest) - world.model.flex_radius[world.cloths[name]])
    return distance.gap(world.model, data, world.geoms_of(name), world.geoms_of(other), farthest)


def _on(world: World, data: mujoco.MjData, body: str, support: str) -> float:
    middle, geoms = centre(world, data, body), world.geoms_of(support)
    touching = TOUCHING_M - gap(world, data, body, support, 1.0)
    # Straight down from the centre, the support has to be met.
    plumb = middle - np.outer(
        np.linspace(0, middle[2] - points_of(world, data, body)[:, 2].min() + 0.01, 12), (0, 0, 1)
    )
    over = TOUCHING_M - distance.point_distances(world.model, data, geoms, plumb).min(initial=1.0)
    if over <= 0 and (thing := world.twin.things.get(support)) and thing.category in DISHES:
        # What is wedged across a bowl has only air under its centre.
        over = max([over, *(depth_in(world, data, body, cavity) for cavity in thing.cavities)])
    return float(min(touching, over))


def cavities(world: World, container: str) -> list[str]:
    if container in world.twin.things and world.twin.things[container].cavities:
        return world.twin.things[container].cavities
    if mujoco.mj_name2id(world.model, mujoco.mjtObj.mjOBJ_SITE, container) < 0:
        things = world.twin.things
        valid = [
            name for thing in things if things[thing].cavities for name in (thing, *things[thing].cavities)
        ]
        raise unknown("container", container, valid)
    return [container]


def depth_in(world: World, data: mujoco.MjData, body: str, cavity: str) -> float:
    """The margin by which a body is in a cavity."""
    site, pose = world.model.site(cavity), data.site(cavity)
    axes = pose.xmat.reshape(3, 3)
    points = (points_of(world, data, body) - pose.xpos) @ axes
    # A cloth that is draped over the rim has its centre over the cavity too, so most of it has to be.
    middles = points if body in world.cloths else ((centre(world, data, body) - pose.xpos) @ axes)[None]
    if site.type[0] == mujoco.mjtGeom.mjGEOM_BOX:
        rooms, half_depth = np.min(site.size[:2] - np.abs(middles[:, :2]), axis=1), site.size[2]
    else:
        rooms, half_depth = site.size[0] - np.hypot(*middles.T[:2]), site.size[1]
    sideways = np.quantile(rooms, OVERHANG, method="lower")
    heights = points[rooms >= sideways, 2] if body in world.cloths else points[:, 2]
    # In by a quarter of its own height, or by half of a shallow cavity; and not underneath the container.
    sunk = half_depth - heights.min() - min(np.ptp(heights) / 4, half_depth)
    margin = float(min(sideways, sunk, heights.max() + half_depth))
    walls = world.geoms[world.model.geom_bodyid[world.geoms] == site.bodyid[0]]
    if margin > 0 and heights.min() < -half_depth and site.bodyid[0] and len(walls) and body in world.bodies:
        # Nor around its foot, like a cup with a bowl in its mouth. The box around a mesh would reach too low.
        bottom, lowest = (
            (polytopes.vertices(world.model, data, geoms) @ axes[:, 2]).min(initial=np.inf)
            for geoms in (walls, world.own_geoms(body))
        )
        if (below := bottom - lowest - 2 * TOUCHING_M) > 0:
            return -float(below)
    return margin


def sidedness(offsets: Array, direction: Array, aside: float | None = None) -> Array:
    """How far (..., 3) offsets lie within the horizontal quadrant around a direction, and `aside` of its axis."""
    x, y = direction[:2] / np.hypot(*direction[:2])
    along, across = offsets[..., :2] @ (x, y), np.abs(offsets[..., :2] @ (-y, x))
    return np.minimum((along - across) / np.sqrt(2), (aside or np.inf) - across)


def betweenness(points: Array, first: Array, second: Array) -> Array:
    """How far (..., 3) points lie within the middle of the strip that joins two others, seen from above."""
    x, y = (second - first)[:2]
    length, offsets = max(np.hypot(x, y), 1e-9), (points - (first + second) / 2)[..., :2]
    along, across = np.abs(offsets @ (x, y)) / length, np.abs(offsets @ (-y, x)) / length
    return np.minimum(0.4 * length - along, 0.25 * length - across)


def _closure(world: World, data: mujoco.MjData, arm: str) -> float:
    if not (world.robot and world.rig) or arm not in world.robot.arms:
        raise unknown("arm", arm, world.robot.arms if world.robot else ())
    return float(world.robot.closures(data.qpos[world.rig.qpos])[world.robot.arms.index(arm)])


def margin(world: World, data: mujoco.MjData, predicate: Predicate, settings: Settings) -> float:
    """In the poses that `data` holds."""
    match predicate:
        case kinds.Position(subject=subject, axis=axis):
            value = centre(world, data, subject)["xyz".index(axis)]
        case kinds.Closure(arm=arm):
            value = _closure(world, data, arm)
        case kinds.Joint(joint=joint):
            if joint not in world.joints:
                raise unknown("joint", joint, world.joints)
            value = data.qpos[world.joints[joint]]
        case kinds.Near(subject=subject, point=point, within=within):
            return within - float(np.linalg.norm(centre(world, data, subject) - point))
        case kinds.Away(subject=subject, point=point, by=by):
            return float(np.linalg.norm((centre(world, data, subject) - point)[:2])) - by
        case kinds.On(body=body, support=support):
            if body == support:
                raise BadInput(f"{body!r} cannot be on itself")
            return _on(world, data, body, support)
        case kinds.Inside(body=body, container=container):
            return max(depth_in(world, data, body, cavity) for cavity in cavities(world, container))
        case kinds.Held(body=body, arm=arm):
            deficit = 1 - _closure(world, data, arm) - settings.held_closure
            assert world.robot
            opening = world.robot.profile.arms[arm].gripper.opening_m
            touch = TOUCHING_M - gap(world, data, body, arm, 1.0)
            return min(deficit * opening, touch, opening / 2 - _from_tool(world, data, body, arm))
        case kinds.Apart(body=body, other=other, by=by):
            return gap(world, data, body, other, by + 0.1) - by
        case kinds.Beside(body=body, other=other, within=within):
            return within - gap(world, data, body, other, 1.0)
        case kinds.Side(body=body, other=other, direction=direction, aside=aside):
            if not any(direction[:2]):
                raise BadInput("the direction of `side` has no horizontal part")
            return float(
                sidedness(centre(world, data, body) - centre(world, data, other), np.array(direction), aside)
            )
        case kinds.Between(body=body, other=other, second=second):
            return float(betweenness(*(centre(world, data, name) for name in (body, other, second))))
        case kinds.Upright(body=body, axis=axis, within=within):
            up = data.xmat[world.body(body)].reshape(3, 3) @ axis
            return within - float(np.arctan2(np.hypot(*up[:2]), up[2]))
        case kinds.Folded(body=body, within=within):
            return Material.of(world, body).fold_margin(points_of(world, data, body), within)
    return float(min(value - predicate.min, predicate.max - value))


def outcomes(
    world: World, qpos: Iterable[Array], predicates: Sequence[Predicate], settings: Settings
) -> list[Outcome]:
    """`qpos` holds the positions after each action."""
    rows, results = list(qpos), []
    for predicate in predicates:
        relevant = rows[-1:] if predicate.when == "end" else rows
        margins = [margin(world, world.posed(row, world.scratch), predicate, settings) for row in relevant]
        results.append(
            Outcome(predicate=predicate, margin=round((max if predicate.when == "ever" else min)(margins), 6))
        )
    return results


def measurable(predicate: Predicate, arms: Sequence[str]) -> bool:
    """Whether the robot's own joints decide it (App. A)."""
    return isinstance(predicate, kinds.Closure) or getattr(predicate, "subject", None) in arms


def names(predicate: Predicate) -> list[str]:
    """The bodies, joints and arms that it speaks of."""
    roles = ("subject", "body", "support", "container", "other", "second", "joint", "arm")
    return [getattr(predicate, role) for role in roles if hasattr(predicate, role)]


def describe(predicate: Predicate) -> str:
    fields = predicate.model_dump(exclude_defaults=True, exclude={"kind"})
    return f"{predicate.kind}({', '.join(f'{name}={value}' for name, value in fields.items())})"
