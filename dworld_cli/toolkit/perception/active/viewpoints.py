"""Where a camera should look next, and whether that is worth the robot's time."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View
from dworld_cli.formats.records.twin import Twin, Viewpoint
from dworld_cli.formats.robot import Box
from dworld_cli.robot.geometry import rotation, vec3
from dworld_cli.toolkit.language.grounding import mentioned
from dworld_cli.toolkit.language.scene_graph import Item
from dworld_cli.toolkit.perception.active.blind_spots import unknown_patches, unseen
from dworld_cli.toolkit.perception.geometry.solids import Solid
from dworld_cli.toolkit.perception.geometry.surface_samples import gap_between, sample_surface
from dworld_cli.toolkit.perception.mapping.range_image import RangeImage, best_images, range_images
from dworld_cli.toolkit.perception.scene.categories import lacks_lever
from dworld_cli.toolkit.perception.scene.reading import solids_in, table_height
from dworld_cli.twin.world import World

RANGE = 0.27
TIGHT, LOOSE = 0.004, 0.005
"""The most depth noise [m] that will do for a slice or a slot, and for anything else that a task names."""
OPEN = 0.025
LOWEST_PILE = 0.045


def looking_at(
    target: Array, side: Array, degrees: float, reason: str, far: float = RANGE, subject: str = ""
) -> Viewpoint:
    """From `degrees` off the vertical, towards the horizontal direction `side`."""
    tilt, side = np.radians(degrees), side[:2] / (np.linalg.norm(side[:2]) + 1e-9)
    return Viewpoint(
        pos=vec3(target + far * np.r_[np.sin(tilt) * side, np.cos(tilt)]),
        look_at=vec3(target),
        reason=reason,
        subject=subject,
    )


def _summit(solid: Solid) -> Array:
    corners = solid.corners()
    return np.r_[(corners.min(0) + corners.max(0))[:2] / 2, corners[:, 2].max()]


def _doubts(twin: Twin, name: str, solid: Solid, images: Sequence[RangeImage]) -> str:
    thing, top = twin.things[name], _summit(solid)
    own = {key: p for key, p in twin.parameters.items() if key.startswith(f"{name}.")}
    best = best_images(images, solid.corners(), 1)
    noise = best[0].noise_at(top) if best else 1.0
    closer = bool(best) and np.linalg.norm(best[0].origin - top) > 1.25 * RANGE
    if lacks_lever(thing):
        return "no lever was found"
    # After a close look, only a size that is still wholly open is worth another.
    exacting = thing.controls or f"{name}.thickness" in own
    least = OPEN if not closer else 1.6 * (TIGHT if exacting else LOOSE)
    sizes = {key: p for key, p in own.items() if p.provenance == "estimated"}
    if hidden := [
        k for k, p in sizes.items() if p.range[1] - p.value > (OPEN if k.endswith(".floor") else least)
    ]:
        return f"{hidden[0]} was not seen from end to end"
    if any(p.provenance == "fitted" for p in own.values()):
        return ""
    if closer and (noise > (TIGHT if exacting else LOOSE) or thing.category == "object"):
        return f"the best view of it has {1e3 * noise:.1f} mm of noise"
    if closer and thing.category == "can" and thing.roughness > LOOSE and f"{name}.length" in own:
        return "a lying cylinder fits it badly, and it may have a neck"
    return ""


def _centres(points: Array, radius: float, fewest: int) -> Iterator[Array]:
    """Greedy set cover of (N, 3) points by balls, until only `fewest` are left."""
    while len(points) > fewest:
        near = np.linalg.norm(points[:, None] - points, axis=2) < radius
        group = near[near.sum(1).argmax()]
        yield points[group].mean(0)
        points = points[~group]


def _of_stretches(solid: Solid, name: str, images: Sequence[RangeImage]) -> Iterator[Viewpoint]:
    """No one close view holds a large container, so each stretch of its top needs its own."""
    top = sample_surface(solid.parts, 600).on(solid.parts) @ rotation(solid.quat).T + solid.pos
    top = top[top[:, 2] > top[:, 2].max() - OPEN]
    seen = ((image, *image.cells(top)) for image in images)
    sharp = [~image.masked[pixel] & (image.noise(depths) < LOOSE) for image, pixel, depths in seen]
    for place in _centres(top[~np.any(sharp, axis=0)], RANGE, len(top) // 10):
        yield looking_at(place, place, 5, f"{name}: part of it was seen only from afar", 1.3 * RANGE, name)


def _of_things(
    twin: Twin, world: World, names: list[str], images: Sequence[RangeImage]
) -> Iterator[Viewpoint]:
    data = world.posed()
    solids = solids_in(world, data)
    for name in (name for name in names if name in solids and name in twin.things):
        solid, thing = solids[name], twin.things[name]
        if thing.cavities and np.ptp(solid.corners()[:, :2], axis=0).max() > 1.5 * RANGE:
            yield from _of_stretches(solid, name, images)
            continue
        if not (doubt := _doubts(twin, name, solid, images)):
            continue
        top, axes = _summit(solid), rotation(solid.quat).T
        look = partial(looking_at, reason=f"{name}: {doubt}", subject=name)
        near = [image.origin - top for image in images if np.linalg.norm(image.origin - top) < 1.25 * RANGE]
        if thing.controls and not near:
            yield look(top, data.site(thing.controls[0]).xpos - top, 20)
        elif not near:
            yield look(top, top, 12)
        elif lacks_lever(thing):
            # At each end itself: what is off the middle of the image may be behind a finger.
            half = np.ptp(solid.corners() @ axes[0]) / 2
            ends = (side * half * axes[0] for side in (1, -1))
            yield from (look(top + end - [0, 0, 0.04], end, 35) for end in ends)
        else:
            yield look(top, min((axes[1], -axes[1]), key=lambda side: side @ sum(near)), 35)


def _of_sides(solids: Sequence[Solid], images: Sequence[RangeImage]) -> Iterator[Viewpoint]:
    """From above, a shelf is a box."""
    for solid in solids:
        middle, across = (
            solid.corners().mean(0),
            rotation(solid.quat)[:, 1] * np.sign(-rotation(solid.quat)[:2, 1] @ solid.pos[:2]),
        )
        facing = [
            abs((image.origin - middle) @ across) / np.linalg.norm(image.origin - middle) for image in images
        ]
        if solid.parts[0].shape == "box" and solid.parts[0].half[0] > 0.07 and max(facing) < 0.5:
            yield looking_at(
                middle, across, 45, f"{solid.name}: no view shows its long side", 0.3, solid.name
            )


def _of_piles(solids: Sequence[Solid], images: Sequence[RangeImage]) -> Iterator[Viewpoint]:
    """From above, a small thing under a larger one is the lower part of that."""
    for solid in solids:
        low, top = solid.corners()[:, 2].min(), _summit(solid)
        foot = np.r_[top[:2], (3 * low + top[2]) / 4]
        rays = [image.origin - foot for image in images]
        aside = any(ray[2] < 0.7 * np.linalg.norm(ray) < RANGE for ray in rays)
        if solid.free and solid.parts[0].shape == "box" and top[2] - low > LOWEST_PILE and not aside:
            yield looking_at(foot, -foot, 62, f"{solid.name}: it may lie on what the task names")


def _of_places(
    twin: Twin, world: World, lacking: bool, views: Sequence[View], room: Box
) -> Iterator[Viewpoint]:
    top = table_height(twin)
    images, flat = range_images(views, top), [view for view in views if view.counts is None and view.image]
    for patch in unknown_patches(world, flat[-1], room) if flat else []:
        place = patch.mean(0)
        if unseen(place + np.array([[0, 0, 0], [0, 0, -0.015]]), images).any():
            yield looking_at(place, place, 12, "table: a camera without depth shows something there", 0.32)
    if lacking:
        middle, half = np.add(room.low, room.high)[:2] / 2, np.subtract(room.high, room.low)[:2] / 2
        grid = np.stack(np.meshgrid(*[np.linspace(-0.65, 0.65, 24)] * 2), -1).reshape(-1, 2) * half + middle
        grid = np.c_[grid, np.full(len(grid), top + 0.01)]
        for place in _centres(grid[unseen(grid, images)], 0.13, 3):
            yield looking_at(place, place, 10, "table: the task names something that was not found", 0.35)


def wanted_viewpoints(
    twin: Twin, views: Sequence[View], task: str, room: Box, scene: Mapping[str, Item] | None = None
) -> list[Viewpoint]:
    """Most useful first. `room` is the workspace, and `scene` has the names that bodies have been given."""
    world, images = World(twin), range_images(views, table_height(twin))
    names, lacking = mentioned(task, world, scene)
    # A lever is looked for on its own thing, and not all over the table.
    lacking &= not any(lacks_lever(twin.things[name]) for name in names)
    # What the task names may be among the others, seen too badly to be recognised.
    others = [name for name, thing in twin.things.items() if name not in names and thing.category != "table"]
    solids = solids_in(world, world.posed())
    # What is against one that the task names may be more of that, or another like it.
    drawn = [name for name in others if name in solids]
    names = [
        *names,
        *(n for n in drawn if any(gap_between(solids[n], solids[m]) < 0.04 for m in names if m in solids)),
    ]
    wanted: list[Viewpoint] = []
    for viewpoint in [
        *_of_things(twin, world, names, images),
        *_of_things(twin, world, others if lacking else [], images),
        *_of_sides(
            [solids[name] for name in drawn if lacking and twin.things[name].category == "box"], images
        ),
        *_of_places(twin, world, lacking, views, room),
        *_of_piles([solids[name] for name in drawn if lacking], images),
    ]:
        if all(np.linalg.norm(np.subtract(viewpoint.pos, other.pos)) > 0.08 for other in wanted):
            wanted.append(viewpoint)
    return wanted
