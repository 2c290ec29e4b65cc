"""What built-in Plan does with its belief: centre the twin in it, probe when that pays, state its confidence.

A skill takes part through `Skill.hidden` and `Skill.probes`.
"""

from collections.abc import Sequence
from itertools import islice
from statistics import fmean

from dworld_cli.checks import belief, outlook
from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.checks.identification.consistency import Sample
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.records.decision import Aim, Change, Chunk
from dworld_cli.toolkit import probing, skills
from dworld_cli.toolkit.motion.search import Search
from dworld_cli.toolkit.skills import Step
from dworld_cli.twin.world import World

TWINS_PER_SAMPLED = 4
"""A decision to probe rests on this many times the twins of the gate's report."""
CANDIDATES, RANKING_TWINS = 2, 6
MOST_PROBES = 4
NEAR_MISS = 2.0
"""In tolerances."""


def _hidden(world: World, step: Step) -> list[str]:
    return skills.named(step.skill).hidden(world, step)


def _belief(situation: Situation, world: World, step: Step) -> Sample | None:
    """Mass and friction vary too: a heavy body bends the arm, which would be blamed on what is hidden."""
    twin, count = world.twin, TWINS_PER_SAMPLED * situation.settings.sampled_twins
    if not (hidden := _hidden(world, step)) or not count:
        return None
    own = belief.parameters_of(world, [step.object])
    names = [name for name in own if name in hidden or twin.parameters[name].provenance != "estimated"]
    return belief.sampled(situation, twin, names, count)


def centred(situation: Situation, world: World, steps: Sequence[Step]) -> list[Change]:
    """Revisions that put the hidden parameters of what the last chunk moved in the middle of the joint set.

    Least squares would stop at the first value that explains the record, which is often the set's very edge.
    If no twin comes near, there are none: Plan then fits beyond the ranges, or looks again.
    """
    last = [name for executed in situation.chunks[-1:] for name in executed.chunk.may_touch]
    changes = []
    for step in (step for step in steps if step.object in last):
        sample = _belief(situation, world, step)
        if not sample or not sample.members or max(sample.missed.values(), default=0) > NEAR_MISS:
            continue
        agree = "nearly agree" if sample.missed else "agree"
        evidence = f"{len(sample.members)} twins {agree} with every record, of {sample.evaluations} tried"
        for name in _hidden(world, step):
            value = round(fmean(member[name] for member in sample.members), 5)
            changes.append(
                Change(field=name, value=value, reason="the middle of the joint set", evidence=evidence)
            )
    return changes


def probe(
    situation: Situation, search: Search, start: ChunkStart, step: Step, trials: Sequence[GateTrial]
) -> GateTrial | None:
    """The probe to run in place of a step's `trials`, if Proposition 2 says that one pays."""
    settings, probes = situation.settings, skills.named(step.skill).probes
    if not (settings.probing and probes):
        return None
    if not (sample := _belief(situation, start.world, step)) or not sample.members:
        return None
    confidence = outlook.confidences(trials, sample.members[: 2 * RANKING_TWINS])[-1]
    if confidence >= probing.threshold(settings):
        return None
    candidates = list(islice(probes(search, start, step, sample.members), CANDIDATES))
    purposes = (executed.chunk.purpose for executed in situation.history)
    probed = sum(each.aim is Aim.PROBE and each.body == step.object for each in purposes if each)
    for best in probing.rank(candidates, sample.members[:RANKING_TWINS])[:1]:
        if probing.pays(best, confidence, settings) and probed < MOST_PROBES:
            return best.trial
    return None


def with_confidence(situation: Situation, trials: Sequence[GateTrial]) -> list[Chunk]:
    """Where nothing is sampled, the belief is the one twin in which the chunks have passed."""
    sample = outlook.in_play(situation, trials)
    expecting = max((i + 1 for i, trial in enumerate(trials) if trial.chunk.expect), default=0)
    shares = outlook.confidences(trials[:expecting], sample.members) if sample and sample.members else [1.0]
    shares += shares[-1:] * len(trials)
    return [trial.chunk.replace(confidence=round(q, 2)) for trial, q in zip(trials, shares, strict=False)]
