"""The examples for contributors in docs/code.md work as they are written."""

import re
import sys
from types import ModuleType

import pytest
from running import ROOT
from stagecraft import BLOCK, table
from true_twins import at_end, performed, start_in

from dworld_cli import api
from dworld_cli.toolkit import skills
from dworld_cli.toolkit.perception.templates import TEMPLATES

SHAPE, SKILL = re.findall(r"```python\n(.*?)```", (ROOT / "docs/code.md").read_text(), re.DOTALL)
PYRAMID = '<mesh name="p" vertex="-.04 -.04 0 .04 -.04 0 .04 .04 0 -.04 .04 0 0 0 .06"/>'


def loaded(source):
    module = ModuleType("example")
    exec(source, module.__dict__)
    return module


@pytest.fixture
def with_the_template():
    TEMPLATES.insert(-1, loaded(SHAPE).propose)
    yield
    del TEMPLATES[-2]


def test_the_template_wins_on_a_pyramid_and_not_on_a_block(tmp_path, with_the_template):
    body = '<body pos="0.05 0.1 0"><freejoint/><geom type="mesh" mesh="p" rgba=".1 .7 .2 1"/></body>'
    (tmp_path / "scene.xml").write_text(
        table(BLOCK, body).replace("<worldbody>", f"<asset>{PYRAMID}</asset><worldbody>")
    )
    with api.start(
        tmp_path / "record", api.Options("pick up the red block", scene=str(tmp_path / "scene.xml"))
    ) as session:
        twin, _ = api.sense(session)
    assert set(re.findall(r"(\w+)_pyramid", twin.mjcf)) == {"green_object"}


def test_the_skill_moves_a_block(monkeypatch):
    monkeypatch.setattr(skills, "NAMES", (*skills.NAMES, "nudge"))
    monkeypatch.setitem(sys.modules, f"{skills.__name__}.nudge", loaded(SKILL))
    trials = performed(start_in(table(BLOCK)), "nudge", "block")
    assert at_end(trials)[1].body("block").xpos[0] > -0.06
