"""The rest of the completion check: whether the robot may have upset something that the task did not name.

Cameras watch only the path during a chunk, so Sense cannot tell who moved a thing. It goes by where the robot passed.
"""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from dworld_cli.checks.situation import Executed, Situation
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.decision import Completion
from dworld_cli.formats.records.twin import Twin, Viewpoint
from dworld_cli.toolkit.perception import colours
from dworld_cli.toolkit.perception.active import changes
from dworld_cli.toolkit.perception.active.viewpoints import looking_at
from dworld_cli.toolkit.perception.geometry.solids import Solid
from dworld_cli.toolkit.perception.mapping.point_cloud import PointCloud
from dworld_cli.toolkit.perception.mapping.range_image import range_images
from dworld_cli.toolkit.perception.scene.reading import solids_in, table_height
from dworld_cli.twin import distance
from dworld_cli.twin.world import World

NEAR_M = 0.04
"""An arm that passed this near to a thing may have struck it, or what it carried may have."""
SAME_PLACE_M = 0.003
FOLD_M = 0.05
"""How far a cloth's folds may be from the twin's vertices."""


def doubt(situation: Situation, done: Twin, subjects: Collection[str], tries: int) -> Completion | None:
    """`done` has the task's `subjects` where the views show them. `tries` counts the looks so far."""
    # The operator, by speaking, accepts the scene as it then is.
    first = len(situation.entries) - len(situation.since("operator"))
    starts = [
        Situation(situation.record, i + 1)
        for i, entry in enumerate(situation.entries[first:], first)
        if entry.stage == "sense"
    ]
    if not starts:
        return None
    world, top, now = World(done), table_height(done), situation.still_views
    handled = {*subjects, *(name for executed in situation.history for name in executed.chunk.declared)}
    own = _solids(world, handled)
    stayed: list[Array] = []
    upset = list(
        dict.fromkeys(reason for start in starts for reason in _displaced(situation, start, handled, stayed))
    )

    then, original = starts[0].still_views, World(starts[0].current)
    everything = changes.raised(now, top)
    rest = _off_cloths(
        changes.apart_from(everything, [*own, *_solids(original, original.bodies.keys() - handled)]), done
    )
    wanted = changes.unmeasured(world, everything, then, now, situation.machine.profile.workspace)
    for thing in changes.newcomers(rest, then, now, top):
        middle = thing.cloud.points.mean(0)
        if not thing.lies:
            continue
        if not thing.whole:
            wanted.append(middle)
        elif thing.rolls or _passed(situation, situation.history, middle[None], thing.length + NEAR_M):
            what = (
                f"something {colours.word(thing.cloud.colour())}, {thing.length:.2f} m long, has come to lie"
            )
            upset.append(f"{what} at {_place(middle)}, and the robot may have knocked it over")
    if upset:
        return Completion(verdict="unseen", reasons=upset)
    views = [_view_of(place, tries) for place in wanted[:2]]
    return (
        Completion(verdict="unseen", reasons=[v.reason for v in views], viewpoints=views) if views else None
    )


def _solids(world: World, names: Collection[str]) -> list[Solid]:
    """Of those of the bodies that the world has, with their parts."""
    parts = {
        part for name in names if name in world.bodies and name != "world" for part in world.family(name)
    }
    return [
        solid for name, solid in solids_in(world, world.posed()).items() if name in parts or name in names
    ]


def _bounds(solid: Solid) -> Array:
    corners = solid.corners()
    return np.array([corners.min(0), corners.max(0)])


def _displaced(
    situation: Situation, start: Situation, handled: Collection[str], stayed: list[Array]
) -> Iterator[str]:
    """The bodies of the twin at `start` that no chunk declared and that have left a place by the robot's path.

    `stayed` gathers the bounds of those that have not, so that the next twin's are not looked for again.
    """
    world, top = World(start.current), table_height(start.current)
    bystanders = [
        solid
        for solid in _solids(world, world.free.keys() - set(handled))
        if not (stayed and np.abs(_bounds(solid) - stayed).max((1, 2)).min() < SAME_PLACE_M)
    ]
    if not bystanders:
        return
    then, now = changes.raised(start.still_views, top), range_images(situation.still_views, top)
    since = situation.history[start.progress.chunks :]
    left = [(solid, changes.has_left(solid, then, now)) for solid in bystanders]
    stayed += [_bounds(solid) for solid, gone in left if gone is False]
    for solid in (solid for solid, gone in left if gone):
        # It may have been handled after all, under the name that a later twin gave it.
        taken = [
            each for executed in since for each in _solids(World(executed.twin), executed.chunk.declared)
        ]
        if changes.has_left(solid, changes.apart_from(then, taken), now) and _passed(
            situation, since, solid.corners(), NEAR_M
        ):
            yield f"{solid.name} has left its place at {_place(solid.pos)}, which the robot passed; no chunk was to move it"


def _passed(situation: Situation, chunks: Sequence[Executed], points: Array, within: float) -> bool:
    """Whether an arm, as its joints were measured, came that near [m] to one of (N, 3) points."""
    world = World(situation.current, situation.machine)
    arms, data = np.concatenate([world.geoms_of(arm) for arm in situation.machine.arms]), world.posed()
    for joints in (row for executed in chunks for row in executed.motion.joints[::5]):
        world.posed(world.qpos(joints=joints), data)
        if distance.point_distances(world.model, data, arms, points).min() < within:
            return True
    return False


def _off_cloths(cloud: PointCloud, twin: Twin) -> PointCloud:
    for vertices in twin.state.cloths.values():
        cloud = cloud[np.linalg.norm(cloud.points[:, None] - np.array(vertices), axis=2).min(1) > FOLD_M]
    return cloud


def _view_of(place: Array, tries: int) -> Viewpoint:
    """From the middle of the table, since what has rolled away lies at the edge of the robot's reach."""
    reason = f"table: something new is at {_place(place)}, and no depth view shows it whole"
    return looking_at(place, -place, (25, 50)[tries % 2], reason, 0.35)


def _place(point: Sequence[float] | Array) -> str:
    return f"({point[0]:.2f}, {point[1]:.2f})"
