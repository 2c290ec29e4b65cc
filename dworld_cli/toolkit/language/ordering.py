"""The order of a task's steps, and which of their goals have to last."""

from collections.abc import Sequence
from dataclasses import replace

from dworld_cli.toolkit import skills
from dworld_cli.toolkit.language.spatial import Undecidable
from dworld_cli.toolkit.skills import Step


def ordered(stages: Sequence[Sequence[Step]]) -> list[Step]:
    """A topological sort within each stage; the stages are those that the task joins by "then"."""
    steps = [step for stage in stages for step in _supports_first(list(stage))]
    for i, step in enumerate(steps):
        later = [each.object for each in steps[i + 1 :] if each.skill != "press"]
        carried = {each.object for each in steps[i + 1 :] if not skills.named(each.skill).in_place}
        if later and skills.named(step.skill).keeps_hold and later[0] != step.object:
            raise Undecidable(f"the robot cannot go on holding {step.object} while it moves {later[0]}")
        if step.skill in ("place", "balance") and step.target in carried and step.object not in later:
            raise Undecidable(f"no skill moves {step.target} with {step.object} on top of it")
        left_behind = step.skill in ("set_down", "push") and bool({step.target, step.other} & carried)
        steps[i] = replace(step, passing=step.object in later or left_behind)
    return steps


def _moves(step: Step) -> bool:
    """Whether it takes a body to a place."""
    skill = skills.named(step.skill)
    return not (skill.in_place or skill.keeps_hold)


def _supports_first(steps: list[Step]) -> list[Step]:
    """A body is put in its own place before another is put on, in or beside it."""
    once = [step for step in steps if sum(each.object == step.object for each in steps) == 1]
    movers = [step for step in once if _moves(step)]
    result = []
    while steps:
        waiting = {step.object for step in movers if step in steps}
        ready = next((step for step in steps if not waiting & {step.target, step.other}), None)
        if ready is None:
            raise Undecidable(f"each of {', '.join(sorted(waiting))} has to be in its place before another")
        # What is worked in place, or moved twice, stays behind all that the task says before it.
        if ready not in movers and ready is not steps[0]:
            ready = steps[0]
        steps.remove(ready)
        result.append(ready)
    return result
