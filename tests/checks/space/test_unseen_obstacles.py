"""Whole episodes under default settings, past things that the first views miss, judged by the true forces."""

import json
from collections import Counter

import numpy as np
import pytest
import stagecraft

from dworld_cli import api
from dworld_cli.checks.review import start_of
from dworld_cli.formats.records.reports import Verdict
from dworld_cli.toolkit.motion.overlapping import overlapped
from dworld_cli.toolkit.motion.poses import tool_pose

TASK = "stack the red block on the green block"
CUBE = """<body name="{0}_block" pos="-0.07 {1} 0"><freejoint/>
  <geom type="box" size="0.019 0.019 0.019" pos="0 0 0.019" rgba="{2} 1" density="600" friction="0.7"/></body>"""
BLOCKS = CUBE.format("red", -0.15, "0.8 0.1 0.1"), CUBE.format("green", 0.15, "0.1 0.6 0.2")
OBSTACLES = {
    "shelf": '<geom type="box" size="0.18 0.12 0.01" pos="-0.14 -0.26 0.39"/>',
    "low shelf": '<geom type="box" size="0.18 0.1 0.01" pos="-0.1 0.27 0.28"/>',
    "rod": '<geom type="cylinder" size="0.001" fromto="-0.07 0 0 -0.07 0 0.3"/>',
    "collider in group 3": '<geom type="box" size="0.06 0.005 0.1" pos="-0.07 0 0.1" group="3"/>',
    "tall bottle": '<freejoint/><geom type="cylinder" size="0.035 0.16" pos="-0.07 0 0.16" density="900"/>',
}


def episode(folder, *bodies):
    (folder / "scene.xml").write_text(stagecraft.table(*BLOCKS, *bodies))
    options = api.Options(TASK, scene=str(folder / "scene.xml"), truth_out=folder / "truth.json")
    with api.start(folder / "record", options) as session:
        status = api.run_episode(session).status
    return status, session.situation, json.loads((folder / "truth.json").read_text())


@pytest.mark.parametrize(
    "kind",
    [kind if kind in ("shelf", "rod") else pytest.param(kind, marks=pytest.mark.slow) for kind in OBSTACLES],
)
def test_no_blow_passes_the_cap_and_the_task_is_done(tmp_path, kind):
    status, _, truth = episode(tmp_path, f'<body name="obstacle">{OBSTACLES[kind]}</body>')
    hits = [touch for touch in truth["touches"] if touch["thing"] == "obstacle"]
    assert all(hit["force_n"] < 40 and not hit["last_n"] for hit in hits)
    assert max(Counter(hit["by_load"] for hit in hits).values(), default=0) <= 2
    red, green, obstacle = (truth["bodies"][name] for name in ("red_block", "green_block", "obstacle"))
    assert status == "success" and np.subtract(red["pos"], green["pos"]) == pytest.approx(
        (0, 0, 0.038), abs=0.01
    )
    assert obstacle["quat"][0] > 0.99


def test_one_survey_lets_the_rest_run_at_nearly_full_speed_and_sense_does_not_use_it(tmp_path):
    _, situation, _ = episode(tmp_path)
    survey, *rest = situation.history
    assert survey.chunk.surveys and not any(ran.chunk.surveys for ran in rest)
    np.testing.assert_allclose(survey.motion.sent[-1], survey.motion.sent[0], atol=1e-3)
    verdicts = [
        situation.record.read(e.files["verdict"], Verdict) for e in situation.entries if e.stage == "gate"
    ]
    assert sum(each.slowed_s for each in verdicts) < 0.25 * sum(each.motion_s for each in verdicts)
    after = api.Situation(situation.record, 1 + [e.stage for e in situation.entries].index("execute"))
    assert survey.motion.captures and len(after.still_views) == 2 * len(after.observation.views)


@pytest.mark.parametrize(("y", "together"), [(0.25, True), (0.0, False)])
def test_an_arm_sets_off_while_the_other_parks_only_as_far_as_they_stay_apart(tmp_path, y, together):
    with stagecraft.begin(
        tmp_path, stagecraft.table(), stagecraft.table(), settings=stagecraft.UNGUARDED
    ) as session:
        start = start_of(session.situation, session.situation.current)
        way = stagecraft.path(session).travel("left", stagecraft.down_at(0.1, 0, 0.15)).wait()
        way.park("left").travel("right", tool_pose((0.15 if together else -0.15, y, 0.15), (0, -1, 0)))
        actions = overlapped(start, way.actions)
        for arm in start.robot.arms:
            own, before = ([a.arms[arm] for a in each if arm in a.arms] for each in (actions, way.actions))
            assert own == before
        assert len(actions) < len(way.actions) - 3 or not together
        assert stagecraft.gated(session, api.Chunk(actions=actions)).passed
