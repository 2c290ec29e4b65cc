"""When a listed chunk may follow without a planning call."""

from dataclasses import replace

import numpy as np
import pytest
from stagecraft import begin, gated, path, table

from dworld_cli import api
from dworld_cli.checks.residuals.continuation import assess


@pytest.fixture(scope="module")
def situation(tmp_path_factory):
    with begin(tmp_path_factory.mktemp("continuation"), table(), table()) as session:
        way = path(session).shift("left", np.array([0.1, 0, 0]), 0.1)
        assert gated(session, api.Chunk(actions=way.actions)).passed
        api.execute(session)
        return session.situation


@pytest.mark.parametrize(
    ("action", "turn", "recalled"), [(2, 0.035, False), (2, 0.08, True), (-1, 0.028, True)]
)
def test_only_a_small_mismatch_that_is_over_by_the_end_is_let_pass(situation, action, turn, recalled):
    ran = situation.chunks[-1]
    joints = ran.motion.joints.copy()
    joints[ran.motion.ends[action], 0] += turn
    astray = replace(ran, motion=replace(ran.motion, joints=joints))
    _, report = assess(astray, [api.Chunk()], ran.observation, situation.machine, situation.settings)
    assert report.residuals["position:left"].excess > 1
    assert any(text.startswith("position:left") for text in report.discrepancies) == recalled
