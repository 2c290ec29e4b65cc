"""The built-in Sense (Sec. 4.1): a thin policy over the toolkit's perception."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from dworld_cli.agents.builtin import naming, sense_cloth, sense_judging, sense_mechanisms
from dworld_cli.agents.builtin.sense_hands import touched, with_felt_widths
from dworld_cli.checks import physics
from dworld_cli.checks.grips import grips
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.errors import Ungrounded
from dworld_cli.formats.library import Library
from dworld_cli.formats.observation import Observation, View
from dworld_cli.formats.records.decision import Completion, TaskReading
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.twin import Twin, Viewpoint
from dworld_cli.toolkit.language.grounding import named_scene, presupposes_one_thing
from dworld_cli.toolkit.library_recall import recalled
from dworld_cli.toolkit.perception.active.unmodelled import unmodelled
from dworld_cli.toolkit.perception.active.viewpoints import wanted_viewpoints
from dworld_cli.toolkit.perception.mechanisms import boxes
from dworld_cli.toolkit.perception.pipeline import build_twin
from dworld_cli.toolkit.perception.scene.merge_twins import fixed
from dworld_cli.toolkit.perception.scene.static_stability import UNSUPPORTED
from dworld_cli.toolkit.perception.updating import rebuild_twin
from dworld_cli.twin.rollout import hold_still
from dworld_cli.twin.world import World

MOST_VIEWPOINTS = 4
MOST_LOOKS = 3
"""Chunks in a row that only look."""
OUT_OF_REACH_M = 0.15
"""What lies farther than this outside the workspace is worth no look."""


class BuiltinSense:
    def reconstruct(self, situation: Situation) -> Twin:
        if situation.robot is None:
            return _with_gaps(build_twin(situation.still_views), situation.still_views, by_colour=True)
        twin = sense_cloth.reconstruct(
            situation, partial(sense_mechanisms.reconstruct, situation, partial(_rigid, situation))
        )
        twin = _at_rest(situation, twin)
        twin = recalled(with_felt_widths(situation, twin), situation.latest("library", Library))
        return twin.replace(viewpoints=_viewpoints(situation, twin))

    def confirm(self, situation: Situation) -> Completion:
        return sense_judging.confirm(situation)

    def answer(self, situation: Situation, question: str) -> str:
        return sense_judging.answer(situation, question)


def make(role: str, record: Record) -> BuiltinSense:
    return BuiltinSense()


def _rigid(situation: Situation, views: Sequence[View], before: Twin | None) -> Twin:
    single = presupposes_one_thing(situation.task)
    if before is None or _only_looked(situation, before):
        return _with_gaps(build_twin(views, before, single=single), views)
    return _with_gaps(
        rebuild_twin(views, before, touched(situation, before), grips(situation), single=single), views
    )


def _at_rest(situation: Situation, twin: Twin) -> Twin:
    """By the harness's own test. One body that is only just balanced would have the gate refuse every motion."""
    world = World(twin, situation.machine)
    run = hold_still(world, world.qpos(joints=situation.joints), physics.STILL_S)
    restless = physics.drifts(run, situation.settings.moved_m).keys() & world.free.keys()
    # A load that the twin's fingers drop knocks over what would stand.
    if not restless or restless.intersection(touched(situation, twin)):
        return twin
    return fixed(twin, sorted(restless), UNSUPPORTED)


def _with_gaps(twin: Twin, views: Sequence[View], by_colour: bool = False) -> Twin:
    """A robot goes and looks at what shows only in colour, so that is no gap yet."""
    return twin.replace(unmodelled=unmodelled(twin, views, by_colour))


def _only_looked(situation: Situation, before: Twin) -> bool:
    """Whether the views are worth more than the twin: nothing is fitted, and they go back to the start, or hold
    a whole look since one was cut short."""
    first = next(entry.files["observation"] for entry in situation.entries if "observation" in entry.files)
    oldest, earliest = situation.still_views[0], situation.record.read(first, Observation).views[0]
    unbroken = oldest.image == earliest.image and np.array_equal(oldest.counts, earliest.counts)  # type: ignore[arg-type]
    looked_again = not situation.begun and len(situation.still_views) > 2 * len(situation.observation.views)
    return (unbroken or looked_again) and all(p.provenance != "fitted" for p in before.parameters.values())


def _viewpoints(situation: Situation, twin: Twin) -> list[Viewpoint]:
    if not sense_judging.can_look(situation):
        return []
    asked = [
        {viewpoint.subject for viewpoint in situation.record.read(file, Twin).viewpoints}
        for entry in situation.entries
        if entry.stage == "sense" and (file := entry.files.get("twin"))
    ]
    if len(asked) >= MOST_LOOKS and all(asked[-MOST_LOOKS:]):
        return []
    times = Counter(subject for subjects in asked for subject in subjects)
    task = " ".join([situation.task, *situation.instructions])
    reading, closer = naming.inquiry(situation, twin)
    scene = None
    # Plan says what is wrong with a name.
    with suppress(Ungrounded):
        scene = named_scene(World(twin), situation, reading or situation.reading or TaskReading())[0]
    workspace = situation.machine.profile.workspace
    around = boxes.grown((workspace.low, workspace.high), OUT_OF_REACH_M)
    wanted = wanted_viewpoints(twin, situation.still_views, task, workspace, scene)
    wanted = sense_mechanisms.viewpoints(situation, twin, wanted)
    fresh = [
        v
        for v in sense_cloth.viewpoints(situation, twin) + wanted
        if times[v.subject] < sense_judging.MOST_TRIES and boxes.inside(around, np.array(v.look_at))
    ]
    # Looks for a name show the shapes too.
    return closer + fresh[: MOST_VIEWPOINTS if not closer else 1]
