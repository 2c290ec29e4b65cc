"""The built-in Sense on mechanisms: it writes those that the task speaks of, and the rest of the scene around them."""

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from dworld_cli.agents.builtin.sense_hands import touched
from dworld_cli.checks.grips import grips
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.observation import View
from dworld_cli.formats.records.mechanism import JointKind, Mechanism, MovingPart, PartRole
from dworld_cli.formats.records.twin import Pose, Thing, Twin, Viewpoint
from dworld_cli.robot import geometry
from dworld_cli.toolkit.language import mechanism_words
from dworld_cli.toolkit.language.mechanism_words import Sought
from dworld_cli.toolkit.mechanisms import inference, parts
from dworld_cli.toolkit.motion import poses
from dworld_cli.toolkit.perception.geometry.solids import Solid
from dworld_cli.toolkit.perception.geometry.surface_samples import distance, skin_of
from dworld_cli.toolkit.perception.mapping.table import Table
from dworld_cli.toolkit.perception.mechanisms import articulation, boxes, interior, writing
from dworld_cli.toolkit.perception.mechanisms.survey import Survey
from dworld_cli.toolkit.perception.pipeline import table_of
from dworld_cli.toolkit.perception.scene.categories import is_rough
from dworld_cli.toolkit.perception.scene.reading import solids_in, table_height
from dworld_cli.toolkit.perception.scene.static_stability import anchored
from dworld_cli.toolkit.perception.scene.writer import write_twin
from dworld_cli.toolkit.perception.tracking import locate
from dworld_cli.toolkit.perception.updating import rebuild_twin
from dworld_cli.twin.distance import gap
from dworld_cli.twin.world import World

SCRAP_M = 0.014
"""A shapeless body that keeps this near to a mechanism is a piece of it that its boxes have missed."""
WEDGED_M = 0.001
Plain = Callable[[Sequence[View], Twin | None], Twin]


def _task(situation: Situation) -> str:
    return " ".join([situation.task, *situation.instructions])


def _survey(situation: Situation, views: Sequence[View], table: float, sought: Sought) -> Survey:
    return Survey(views, table, situation.machine.profile.workspace, sought)


def reconstruct(situation: Situation, plain: Plain, views: Sequence[View], before: Twin | None) -> Twin:
    """`plain` makes a twin without mechanisms of views and the twin before."""
    if before and before.mechanisms and situation.begun:
        return _updated(situation, views, before)
    if not (sought := mechanism_words.sought(_task(situation))).roles:
        return plain(views, before)
    table = table_of(views)
    if not (found := _survey(situation, views, float(table.pos[2]), sought).mechanisms):
        return plain(views, before and writing.without_bodies(before, writing.bodies_of(before.mechanisms)))
    # What looks like a knob on a lid may be a thing on a carton, if the words are met without it.
    if not sought.certain and not (before and before.mechanisms):
        twin = plain(views, before)
        if mechanism_words.is_met_by(_task(situation), twin):
            return twin
    return _around(
        situation, views, _bare(table, found) if not situation.begun or not before else before, found, {}
    )


def _bare(table: Table, mechanisms: Mapping[str, Mechanism]) -> Twin:
    solids = _solids(writing.with_stand_ins(write_twin(table, []), mechanisms, {}))
    return write_twin(table.under(list(solids.values())), [])


def _around(
    situation: Situation,
    views: Sequence[View],
    rest: Twin,
    mechanisms: Mapping[str, Mechanism],
    lids: Mapping[str, Pose],
) -> Twin:
    """`rest` with the mechanisms, and with its own bodies as the views show them."""
    own = writing.bodies_of(mechanisms)
    before = writing.with_stand_ins(rest, mechanisms, lids)
    twin = rebuild_twin(views, before, touched(situation, before), grips(situation), own)
    solids, fixed = _solids(twin), [solid for name, solid in _solids(before).items() if name in own]
    new = (name for name in twin.things.keys() - before.things.keys() if name in solids)
    scraps = [name for name in new if _is_scrap(solids[name], twin.things[name], fixed)]
    scraps += _skirts(
        mechanisms, {name: solids[name] for name in solids.keys() - {*own, *scraps, "table"}}, fixed
    )
    if scraps:
        # Something may have been standing on one.
        twin = anchored(writing.without_bodies(twin, scraps), set(touched(situation, twin)) - set(scraps))
    twin = writing.with_mechanisms(writing.without_bodies(twin, own), mechanisms, lids)
    return writing.without_bodies(twin, _wedged(twin, own)).replace(mechanisms=twin.mechanisms)


def _wedged(twin: Twin, own: Collection[str]) -> list[str]:
    """The fixed bodies that are drawn into a jointed part, and would drive it along its joint."""
    world = World(twin)
    data, moving = world.posed(), [world.geoms_of(world.moved_by(joint)) for joint in world.joints]
    return [
        name
        for name in sorted(twin.things.keys() & world.bodies.keys() - {*own, *world.free, "table"})
        if any(gap(world.model, data, world.geoms_of(name), part, 0.0) < -WEDGED_M for part in moving)
    ]


def _solids(twin: Twin) -> dict[str, Solid]:
    world = World(twin)
    return solids_in(world, world.posed())


def _is_scrap(solid: Solid, thing: Thing, fixed: Sequence[Solid]) -> bool:
    shapeless = (
        is_rough(thing) or not solid.free or np.ptp(solid.local(solid.corners()), axis=0).min() < SCRAP_M
    )
    skin = skin_of(solid, 100)
    apart = np.min([distance(each, skin) for each in fixed], axis=0)
    # A floor may be drawn too high for what stands on it, but nothing passes through a wall.
    pierces = (
        np.mean(apart[skin[:, 2] > skin[:, 2].min() + SCRAP_M / 2] < 0) > 0.1
        if np.ptp(skin[:, 2]) > SCRAP_M
        else False
    )
    hangs_on = not (solid.free or thing.cavities) and apart.min() < SCRAP_M
    # One that needs props to stand is likelier a panel on the case than a thing beside it.
    return bool(
        pierces or hangs_on or (shapeless and np.mean(apart < SCRAP_M) > (0.4 if thing.note else 0.8))
    )


def _skirts(
    mechanisms: Mapping[str, Mechanism], others: Mapping[str, Solid], fixed: Sequence[Solid]
) -> list[str]:
    """The bodies that lie against a mechanism, and wholly where one of its knobs stands: they are that knob's foot."""
    found = []
    for mechanism in mechanisms.values():
        for part in (part for part in mechanism.parts if part.joint.role is PartRole.KNOB):
            frame = np.linalg.inv(boxes.frame_of(mechanism) @ boxes.frame_of(part))
            handle = np.vstack(part.handle) - part.joint.pivot
            for name, solid in others.items():
                skin = skin_of(solid, 100)
                local = boxes.moved(frame, skin) - part.joint.pivot
                within = np.hypot(*local.T[:2]).mean() < np.abs(handle[:, :2]).max() + SCRAP_M
                under = 0 < local[:, 2].mean() < handle[:, 2].max()
                if within and under and min(distance(each, skin).min() for each in fixed) < 0:
                    found.append(name)
    return sorted(set(found))


def _updated(situation: Situation, views: Sequence[View], before: Twin) -> Twin:
    """With each part's joint as its motion has shown it, its value and its hollow as the views do."""
    survey, world = _survey(situation, views, table_height(before), Sought()), World(before)
    mechanisms, lids, qpos = dict(before.mechanisms), {}, world.qpos()
    for name, mechanism, old in inference.parts_of(before):
        part = _placed(situation, survey, before, mechanism, old)
        if old.joint.role is PartRole.DRAWER and part.joint.role is PartRole.DRAWER:
            shift = world.posed().joint(old.name).xaxis * (part.position - before.state.joints[old.name])
            contents = parts.Shutter(world, old.name).contents(world.qpos())
            qpos = poses.with_moved(world, qpos, contents, geometry.matrix(shift, np.eye(3)))
        part = interior.measured(mechanism, part, survey.cloud, survey.images)
        if part.joint.kind is JointKind.LOOSE and old.name in world.free:
            part, lids[old.name] = _lid(views, before, survey, mechanism, part)
        own = [part if each.name == part.name else each for each in mechanisms[name].parts]
        mechanisms[name] = mechanism.replace(parts=own)
    rest = before.replace(state=before.state.replace(bodies=world.state(qpos).bodies))
    return _around(
        situation, views, writing.without_bodies(rest, writing.bodies_of(mechanisms)), mechanisms, lids
    )


def _placed(
    situation: Situation, survey: Survey, before: Twin, mechanism: Mechanism, old: MovingPart
) -> MovingPart:
    belief = inference.believed(situation, mechanism, old)
    part = belief.part.replace(explored=old.explored and belief.part.chosen == old.chosen)
    if part.joint.kind is JointKind.LOOSE:
        return part
    expected = belief.position if belief.attempts else before.state.joints.get(old.name, 0.0)
    part = interior.swung(mechanism, part.replace(position=expected), survey.cloud)
    seen = inference.reading(before, mechanism, part, survey.views, expected)
    if seen.found and part.joint.kind is JointKind.HINGE and abs(seen.value) > interior.AJAR_RAD:
        joint, seen = inference.tracker(before, mechanism, part, part.joint, survey.views).with_pivot(seen)
        part = part.with_joint(joint)
    position, (low, high) = round(seen.value if seen.found else expected, 5), part.joint.range
    stirred = abs(position) * articulation.lever(part, part.joint) > inference.MOVED_M
    part = part.with_joint(part.joint.replace(range=(low, max(high, position))))
    return part.replace(position=max(position, low) if stirred else 0.0)


def _lid(
    views: Sequence[View], before: Twin, survey: Survey, mechanism: Mechanism, part: MovingPart
) -> tuple[MovingPart, Pose]:
    """One that lifts off, and its pose. Lying on the table, it shows how thick it is."""
    part, pose = interior.lying(part, before.state.bodies[part.name], survey.table, survey.cloud)
    alone = {"case": mechanism.replace(parts=[part])}
    others = writing.without_bodies(before, writing.bodies_of(before.mechanisms))
    twin = writing.with_mechanisms(others, alone, {part.name: pose})
    return part, locate(twin, views, [part.name]).state.bodies[part.name]


def viewpoints(situation: Situation, twin: Twin, others: list[Viewpoint]) -> list[Viewpoint]:
    """Those for the mechanisms, and then the `others` that are worth the way."""
    task = _task(situation)
    sought = mechanism_words.sought(task)
    if not twin.mechanisms and (
        not sought.roles or (not sought.certain and mechanism_words.is_met_by(task, twin))
    ):
        return others
    own = (
        _survey(situation, situation.still_views, table_height(twin), sought).viewpoints()
        if not situation.begun
        else []
    )
    world = World(twin)
    # No camera sees through a cabinet's roof, and what a shut one hides is not to be found on the table.
    covered = {*writing.bodies_of(twin.mechanisms), *_under_a_roof(world, twin.mechanisms)}
    covered |= {""} if twin.mechanisms and mechanism_words.sources(task, world) else set()
    return own + [view for view in others if view.subject not in covered]


def _under_a_roof(world: World, mechanisms: Mapping[str, Mechanism]) -> Collection[str]:
    doors = [p.name for each in mechanisms.values() for p in each.parts if p.joint.role is PartRole.DOOR]
    return [name for door in doors for name in parts.Shutter(world, door).contents(world.qpos())]
