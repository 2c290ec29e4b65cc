"""How built-in Plan works through a task's steps: means-ends analysis over skills, each tried in the twin.

A step that holds already is left. Before any other come the steps that it needs, and before those theirs.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from dworld_cli.agents.builtin import plan_belief, plan_mechanisms
from dworld_cli.checks import predicates
from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.records.decision import Aim, Next, Purpose
from dworld_cli.robot import geometry
from dworld_cli.toolkit import skills
from dworld_cli.toolkit.language import scene_graph
from dworld_cli.toolkit.mechanisms import parts
from dworld_cli.toolkit.motion import free_placement, looking, pushing
from dworld_cli.toolkit.motion.path import NoPlan
from dworld_cli.toolkit.motion.search import Search, held_by, holds, surely_loose
from dworld_cli.toolkit.skills import Step, place

DEEPEST = 3
CROWDING_M = 0.04
"""A neighbour this near to a body or a handle may be why no grasp fits; or a farther one, for a wide hand."""
MOST_NEIGHBOURS = 2


def remaining(
    situation: Situation, search: Search, start: ChunkStart, steps: Sequence[Step]
) -> list[GateTrial]:
    """The chunks that are left of the task, as far as a probe or a look on which the rest depends."""
    purposes = (executed.chunk.purpose for executed in situation.history)
    reached = max((purpose.step or 0 for purpose in purposes if purpose), default=0)
    agenda = _Agenda(situation, search, start)
    for index, wanted in enumerate(steps):
        left_behind = wanted.untraceable or (wanted.passing and index < reached)
        if not (left_behind or agenda.waits or _finished(search, agenda.start, wanted)):
            agenda.index, agenda.settled = index, {step.object for step in steps[:index] if not step.passing}
            planned = list(agenda.trials)
            try:
                agenda.achieve(wanted)
            except NoPlan:
                agenda.trials = planned
                # What would only have bettered a result is left undone.
                if _finished(Search(), agenda.start, wanted):
                    continue
                if not (situation.begun and planned):
                    raise
                # A step that is under way is finished first, and what it shows may open a way for the next.
                agenda.take_stock()
    return agenda.trials


def searching(situation: Situation, search: Search, start: ChunkStart, part: str) -> list[GateTrial]:
    """The chunks that open a drawer, door or lid and look behind it, as far as the first probe."""
    agenda = _Agenda(situation, search, start)
    agenda.get_into(part, 0)
    return agenda.trials


def waits(trials: Sequence[GateTrial]) -> bool:
    """Whether nothing can be planned past the last chunk until it has run."""
    last = trials[-1].chunk if trials else None
    return bool(last and (last.next == "reconstruct" or (last.purpose and last.purpose.aim is Aim.PROBE)))


def meant_for(trial: GateTrial, purpose: Purpose) -> GateTrial:
    return replace(trial, chunk=trial.chunk.replace(purpose=purpose))


@dataclass
class _Agenda:
    situation: Situation
    search: Search
    first: ChunkStart
    trials: list[GateTrial] = field(default_factory=list)
    index: int | None = None
    """Of the task's step that is being planned."""
    settled: set[str] = field(default_factory=set)
    """The bodies that earlier steps have put in their places."""

    @property
    def start(self) -> ChunkStart:
        return self.trials[-1].end if self.trials else self.first

    @property
    def waits(self) -> bool:
        return waits(self.trials)

    def achieve(self, step: Step, depth: int = 0) -> None:
        if depth < DEEPEST:
            self._prepare(step, depth + 1)
        if self.waits:
            return
        try:
            self._perform(step)
        except NoPlan:
            # A fresh look comes first: the twin is likelier wrong than the way blocked.
            looked = self.situation.history and not self.situation.chunks
            if step.skill in ("open", "close") and not all(trial.chunk.only_looks for trial in self.trials):
                self.take_stock()
            elif not (looked and depth == 0 and self._without_a_neighbour(step)):
                raise

    def _prepare(self, step: Step, depth: int) -> None:
        for part in (
            () if skills.named(step.skill).in_place else [*plan_mechanisms.in_front_of(self.start, step)]
        ):
            self.get_into(part, depth)
        for name in [] if self.waits else list(_in_the_way(self.start, step, self.settled)):
            if not self.waits:
                self.achieve(self._clearing(step, name) or _putting_away(self.start, name), depth)
        if (
            step.skill == "close"
            and not self.waits
            and plan_mechanisms.holds_the_goal(self.search, self.start, step.object)
        ):
            done = [each.chunk.purpose for each in self.situation.history] + [
                t.chunk.purpose for t in self.trials
            ]
            last_look = Purpose(aim=Aim.LOOK, skill=step.skill, body=step.object, step=self.index)
            if last_look not in done[-2:]:
                self._look_inside(last_look, "continue")

    def _clearing(self, step: Step, name: str) -> Step | None:
        """The skill's own way to be rid of a body, as things are after the chunks so far."""
        clearings = skills.named(step.skill).clearings(self.start, step)
        return next((each for each in clearings if each.object == name), None)

    def get_into(self, part: str, depth: int) -> None:
        for other in plan_mechanisms.overhanging(self.start, part):
            if not self.waits:
                self.achieve(Step("close", other), depth)
        if not (self.waits or plan_mechanisms.is_open(self.start, part)):
            self.achieve(Step("open", part), depth)
        if not self.waits and plan_mechanisms.unexplored(self.situation, self.start.world, part):
            self._look_inside(Purpose(aim=Aim.LOOK, body=part, step=self.index), "reconstruct")

    def _look_inside(self, purpose: Purpose, then: Next) -> None:
        self.trials.append(
            meant_for(plan_mechanisms.look_inside(self.search, self.start, purpose.body, then), purpose)
        )

    def _perform(self, step: Step) -> None:
        situation, search, start = self.situation, self.search, self.start
        purpose = Purpose(aim=Aim.ACT, skill=step.skill, body=step.object, step=self.index)
        if not (probe := plan_mechanisms.probe(situation, search, start, step)):
            planned = skills.named(step.skill).plan(search, start, plan_mechanisms.narrowed(start, step))
            probe = None if self.trials else plan_belief.probe(situation, search, start, step, planned)
        if probe:
            self.trials.append(meant_for(probe, purpose.replace(aim=Aim.PROBE)))
        else:
            self.trials += [
                meant_for(t, purpose.replace(left=len(planned) - i)) for i, t in enumerate(planned, 1)
            ]
            if step.skill == "open" and not plan_mechanisms.is_open(self.start, step.object):
                self.take_stock()

    def take_stock(self) -> None:
        """The rest of a stroke is planned once what comes before has run, and has shown more of the part."""
        look = looking.look(self.search, self.start, [], "reconstruct")
        self.trials.append(meant_for(look, Purpose(aim=Aim.LOOK, step=self.index)))

    def _without_a_neighbour(self, step: Step) -> bool:
        """Try the step again without the loose things in its way, or else without one beside it. True if that helps."""
        before, start = list(self.trials), self.start
        clearings = skills.named(step.skill).clearings(start, step)
        barring = [each.object for each in clearings if each.object not in self.settled]
        beside = ([name] for name in _neighbours(start, step, self.settled))
        for names in [*([barring] if barring else []), *beside][:MOST_NEIGHBOURS]:
            with suppress(NoPlan):
                # What cannot be moved may leave a way all the same.
                if sum(self._cleared(step, name) for name in names):
                    self._perform(step)
                    return True
            self.trials = list(before)
        return False

    def _cleared(self, step: Step, name: str) -> bool:
        before = list(self.trials)
        with suppress(NoPlan):
            self.achieve(
                self._clearing(step, name) or replace(_putting_away(self.start, name), skill="aside"), 1
            )
            return True
        self.trials = before
        return False


def _finished(search: Search, start: ChunkStart, step: Step) -> bool:
    skill = skills.named(step.skill)
    if skill.unfinished(search, step):
        return False
    let_go = step.object not in {*start.world.free, *start.world.cloths} or not held_by(start, step.object)
    return holds(start, skill.goal(start.world, step)) and let_go != skill.keeps_hold


def _putting_away(start: ChunkStart, name: str) -> Step:
    world = start.world
    centre = geometry.vec3(predicates.centre(world, world.posed(start.qpos), name))
    return Step("aside" if name in world.cloths else "set_down", name, free_placement.table_of(world), centre)


def _in_the_way(start: ChunkStart, step: Step, settled: set[str]) -> Iterator[str]:
    """What a hand still holds, lies on the object, leaves it no room on its target, or is in a part's sweep."""
    scene = scene_graph.items(start.world, start.qpos)
    body = scene[step.object]
    items = [item for item in scene.values() if item.loose and held_by(start, item.name)]
    if not skills.named(step.skill).in_place or (step.skill == "open" and body.thing.category == "lid"):
        items += scene_graph.load(scene, body.name)
    if step.skill in ("place", "balance"):
        mat = place.surface(start.world, step)
        there = [item for item in scene_graph.load(scene, step.target) if item.name not in (body.name, mat)]
        if scene[step.target].sides[2] < body.width + max((item.width for item in there), default=0):
            items += [item for item in there if item.name not in settled]
    names = [*(item.name for item in items), *plan_mechanisms.in_its_way(start, step)]
    return (name for name in dict.fromkeys(names) if name != body.name)


def _neighbours(start: ChunkStart, step: Step, settled: set[str]) -> list[str]:
    """The loose things beside the step's body that the task has no other use for, the nearest first."""
    world, data = start.world, start.world.posed(start.qpos)
    spared = {
        step.object,
        step.target,
        step.other,
        *settled,
        *(part.name for part in parts.every_shutter(world)),
    }
    item = scene_graph.items(world, start.qpos)[step.object]
    spared |= item.inside | item.on
    gaps = {
        name: predicates.gap(world, data, name, step.object, 1)
        for name in world.free
        if name not in spared and surely_loose(world, name)
    }
    within = max(CROWDING_M, pushing.half_width(start) - item.sides[0] / 2)
    return sorted((name for name, gap in gaps.items() if gap < within), key=gaps.__getitem__)
