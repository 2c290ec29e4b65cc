"""What built-in Plan does about mechanisms before a step: open what is shut, probe what is in doubt, look inside."""

from collections.abc import Iterator
from dataclasses import replace

from dworld_cli.checks import predicates
from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.records.decision import Aim, Next
from dworld_cli.formats.records.mechanism import Mechanism, MovingPart, PartRole
from dworld_cli.formats.records.predicates import Inside
from dworld_cli.robot import geometry
from dworld_cli.toolkit import probing
from dworld_cli.toolkit.language import mechanism_words
from dworld_cli.toolkit.language.spatial import Bearings
from dworld_cli.toolkit.mechanisms import clearing, inference, parts, strokes
from dworld_cli.toolkit.mechanisms.parts import Shutter
from dworld_cli.toolkit.mechanisms.travel import Travel
from dworld_cli.toolkit.motion import free_placement, looking, poses
from dworld_cli.toolkit.motion.search import Search, holds
from dworld_cli.toolkit.perception.mechanisms import interior
from dworld_cli.toolkit.skills import Step, turn
from dworld_cli.twin.world import World

MOST_PROBES = 5
MOST_LOOKS_INSIDE = 2
ROOM_M = 0.012
"""That a moving part keeps from loose things."""


def _described(world: World, name: str) -> tuple[Mechanism, MovingPart] | None:
    return next(((m, part) for _, m, part in inference.parts_of(world.twin) if part.name == name), None)


def _count(situation: Situation, aim: Aim, body: str) -> int:
    purposes = (executed.chunk.purpose for executed in situation.history)
    return sum((each.aim, each.body) == (aim, body) for each in purposes if each)


def is_open(start: ChunkStart, name: str) -> bool:
    return holds(start, Shutter(start.world, name).opened())


def unexplored(situation: Situation, world: World, name: str) -> bool:
    """Whether Sense has yet to see what a part shuts. Without feedback, a look would be of no use."""
    found = _described(world, name)
    worthwhile = (
        situation.settings.feedback != "none" and _count(situation, Aim.LOOK, name) < MOST_LOOKS_INSIDE
    )
    return bool(found and not found[1].explored and worthwhile)


def to_search(situation: Situation, start: ChunkStart, everywhere: bool) -> str | None:
    """The next part behind which the task says that something is, and that Sense has not looked behind.

    Unless `everywhere`, only a task that may mean several things needs that.
    """
    world, task = start.world, situation.reading.task if situation.reading else ""
    task = task or situation.task
    if not world.twin.mechanisms or not (everywhere or mechanism_words.means_several(task)):
        return None
    names = mechanism_words.sources(task, world, Bearings.of_viewer(start.robot))
    return next((name for name in names if unexplored(situation, world, name)), None)


def in_front_of(start: ChunkStart, step: Step) -> Iterator[str]:
    """The parts that have to be open for a step: those that shut its body in, and one that shuts its target."""
    world = start.world
    yield from (part.name for part in parts.every_shutter(world) if step.object in part.contents(start.qpos))
    if step.skill in ("insert", "sort") and (own := parts.shutters(world, step.cavity or step.target)):
        yield next((name for name in own if is_open(start, name)), own[0])


def overhanging(start: ChunkStart, name: str) -> list[str]:
    """The other drawers of its case that stand out above a part."""
    world, part, data = start.world, Shutter(start.world, name), start.world.posed(start.qpos)
    return [
        other.name
        for other in parts.every_shutter(world)
        if other.case == part.case and world.twin.things[other.name].category == "drawer"
        if predicates.centre(world, data, other.name)[2] > predicates.centre(world, data, name)[2] + ROOM_M
        if not holds(start, other.shut())
    ]


def in_its_way(start: ChunkStart, step: Step) -> list[str]:
    """The loose things that a drawer, door or lid would strike."""
    if step.skill not in ("open", "close") or (part := Shutter(start.world, step.object)).lifts_off:
        return []
    return part.obstacles(start.qpos, part.travel * (step.skill == "open"), ROOM_M)


def narrowed(start: ChunkStart, step: Step) -> Step:
    """With the cavity that stands open as its target, or a place on the table that no part sweeps."""
    world = start.world
    if step.skill == "insert" and len(own := parts.shutters(world, step.target)) > 1:
        return replace(
            step, target=Shutter(world, max(own, key=lambda name: is_open(start, name))).cavities[0]
        )
    anywhere = step.skill == "set_down" and not step.point and step.object in world.free
    if anywhere and parts.every_shutter(world) and step.target == free_placement.table_of(world):
        box = poses.body_box(world, world.posed(start.qpos), step.object)
        for place in clearing.places(start, step.object, box)[:1]:
            return replace(step, point=geometry.vec3(place))
    return step


def holds_the_goal(search: Search, start: ChunkStart, name: str) -> bool:
    """Whether a part is about to hide something that the task wants inside."""
    wanted = {each.body for each in search.goal if isinstance(each, Inside)}
    return bool(wanted.intersection(Shutter(start.world, name).contents(start.qpos)))


def look_inside(search: Search, start: ChunkStart, name: str, then: Next) -> GateTrial:
    world, data = start.world, start.world.posed(start.qpos)
    if found := _described(world, name):
        position = float(start.qpos[world.joints[name]]) if name in world.joints else 0.0
        views = interior.viewpoints(*found, inference.as_compiled(world, found[1]), position)
    else:
        middle = data.site(Shutter(world, name).cavities[0]).xpos
        views = [looking.viewpoint_on(middle, poses.near_side(start.robot, middle))]
    return looking.look(search, start, views, then)


def probe(situation: Situation, search: Search, start: ChunkStart, step: Step) -> GateTrial | None:
    """A probe of the step's joint, if that has yet to move and Proposition 2 says that one pays."""
    world, name = start.world, step.target or step.object
    if step.skill not in ("open", "turn") or not (
        situation.settings.probing and (found := _described(world, name))
    ):
        return None
    belief, role = inference.believed(situation, *found), found[1].joint.role
    # Nothing shows which way a knob turns.
    confidence = belief.confidence * (0.5 if role is PartRole.KNOB else 1)
    # A lever says which way its door opens.
    shows = found[1].position or found[1].latch
    if belief.moved or shows or confidence >= probing.threshold(situation.settings):
        return None
    if _count(situation, Aim.PROBE, step.object) >= MOST_PROBES:
        raise search.no_plan(f"move {name}: {MOST_PROBES} probes have not stirred it")
    if name in world.free:
        travel = Travel.upwards(start, name, strokes.PROBES_M[0])
    else:
        value = turn.aim(world, step)[1] if step.skill == "turn" else Shutter(world, name).travel
        travel = Travel.to(start, name, value)
    return strokes.probe(search, travel, returning=role in inference.PUT_BACK)
