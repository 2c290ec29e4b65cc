"""How built-in Plan works through a task's steps: leave what is done, and first move what is in the way."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dworld_cli.agents.builtin import plan_belief
from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.records.decision import Aim, Purpose
from dworld_cli.robot import geometry
from dworld_cli.toolkit import skills
from dworld_cli.toolkit.language import scene_graph
from dworld_cli.toolkit.motion import free_placement
from dworld_cli.toolkit.motion.search import Search, held_by, holds
from dworld_cli.toolkit.skills import Step


def remaining(
    situation: Situation, search: Search, start: ChunkStart, steps: Sequence[Step]
) -> list[GateTrial]:
    """The chunks that are left of the task, or else one probe that pays before the first of them."""
    purposes = (executed.chunk.purpose for executed in situation.history)
    reached = max((purpose.step or 0 for purpose in purposes if purpose), default=0)
    trials: list[GateTrial] = []
    for index, wanted in enumerate(steps):
        if (wanted.passing and index < reached) or _finished(search, start, wanted):
            continue
        settled = {step.object for step in steps[:index] if not step.passing}
        for step in (*_prerequisites(start, wanted, settled), wanted):
            planned = skills.named(step.skill).plan(search, start, step)
            purpose = Purpose(aim=Aim.ACT, skill=step.skill, body=step.object, step=index)
            if not trials and (probe := plan_belief.probe(situation, search, start, step, planned)):
                return [meant_for(probe, purpose.replace(aim=Aim.PROBE))]
            trials += [meant_for(t, purpose.replace(left=len(planned) - i)) for i, t in enumerate(planned, 1)]
            start = trials[-1].end
    return trials


def meant_for(trial: GateTrial, purpose: Purpose) -> GateTrial:
    return replace(trial, chunk=trial.chunk.replace(purpose=purpose))


def _finished(search: Search, start: ChunkStart, step: Step) -> bool:
    skill = skills.named(step.skill)
    if skill.unfinished(search, step):
        return False
    let_go = step.object not in {*start.world.free, *start.world.cloths} or not held_by(start, step.object)
    return holds(start, skill.goal(start.world, step)) and let_go != skill.keeps_hold


def _prerequisites(start: ChunkStart, step: Step, settled: set[str]) -> Iterator[Step]:
    """Set down what a hand still holds, what lies on the object, and what leaves it no room on its target."""
    world, scene = start.world, scene_graph.items(start.world, start.qpos)
    body = scene[step.object]
    in_the_way = [item for item in scene.values() if item.loose and held_by(start, item.name)]
    if step.skill != "press":
        in_the_way += scene_graph.load(scene, body.name)
    if step.skill in ("place", "balance"):
        there = [item for item in scene_graph.load(scene, step.target) if item is not body]
        if scene[step.target].sides[2] < body.width + max((item.width for item in there), default=0):
            in_the_way += [item for item in there if item.name not in settled]
    for item in dict.fromkeys(in_the_way):
        if item is not body:
            skill = "aside" if item.name in world.cloths else "set_down"
            yield Step(skill, item.name, free_placement.table_of(world), geometry.vec3(item.centre))
