"""What briefs, checks and the kit tell an agent, on the recorded episode and without a model."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stagecraft import BLOCK, POST, begin, table
from staging import believing
from towels import spread

from dworld_cli.agents.llm import prompts
from dworld_cli.agents.llm.backends.external import External
from dworld_cli.agents.llm.backends.model_backend import seconds_left
from dworld_cli.agents.llm.kit import explaining, shaping
from dworld_cli.agents.llm.prompts import describe
from dworld_cli.agents.llm.prompts.deduplication import without_repeats
from dworld_cli.agents.llm.prompts.earlier_views import earlier_views
from dworld_cli.agents.llm.tools import findings
from dworld_cli.agents.llm.tools.twin_editing import with_body, without
from dworld_cli.agents.llm.transcript import Conversation, Message, Request, usage
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.errors import BadInput, Refused, Stopped, Ungrounded
from dworld_cli.formats.records.decision import Change
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.twin import Thing, Twin
from dworld_cli.toolkit import picture
from dworld_cli.toolkit.skills import Step, insert
from dworld_cli.twin.world import World

EPISODE = Path(__file__).parents[2] / "records/ep12"


@pytest.fixture(scope="module")
def first():
    return Situation(Record(EPISODE), 2)


def test_a_face_that_is_misplaced_is_reported_with_its_view_and_sign(first):
    twin = first.current
    height = twin.values["toaster.height"]
    assert "the twin's toaster;" not in findings.compared(first, twin).text
    for change, words in (-0.02, "in front of the twin's toaster;"), (0.02, "behind the twin's toaster;"):
        assert words in findings.compared(first, twin.with_values({"toaster.height": height + change})).text


def test_a_stereo_cameras_ramps_at_outlines_are_no_patches_and_a_missing_block_is(tmp_path):
    with begin(tmp_path, table(BLOCK, POST), table(BLOCK, POST)) as session:
        situation = session.situation
        assert "wrong depth: none" in findings.compared(situation, situation.current).text
        assert "lacks something from (-0.1" in findings.compared(situation, Twin(mjcf=table(POST))).text


def test_a_silhouette_names_its_view_and_place(first):
    ghost = '<body name="ghost" pos="0 0 0.16"><geom name="ghost" type="sphere" size="0.02"/></body>'
    text = findings.compared(first, with_body(first.current, ghost, Thing())).text
    line = next(line for line in text.splitlines() if line.startswith("- silhouette:ghost: view "))
    assert np.allclose(np.array(line.rsplit("(")[-1].strip(")").split(","), float), (0, 0, 0.16), atol=0.021)


def test_only_changes_are_listed_again(first):
    def listing(twin):
        return f"{describe.bodies(twin)}\nParameters:\n{describe.parameters(twin)}"

    old = listing(first.current)
    new = listing(first.current.with_values({"toaster.travel": 0.05}))
    assert without_repeats(old, []) == old
    assert without_repeats(old, [old]).count("\n") == 2
    short = without_repeats(new, [old])
    assert "toaster.travel 0.05" in short and "slide joint" in short and "bread.mass" not in short
    assert "toaster.travel" in without_repeats(old, [old, short]), "a return to an earlier value is news"
    assert "bread" not in without_repeats(describe.bodies(without(first.current, "bread")), [old])


def test_the_check_is_shown_the_start_and_the_last_sight_of_what_is_hidden():
    whole = Situation(Record(EPISODE))
    ((caption, start),) = earlier_views(whole)
    assert caption.endswith("before anything was moved")
    first = next(i for i, executed in enumerate(whole.history) if executed.chunk.moves)
    assert start.image not in {
        v.image for executed in whole.history[first:] for v in executed.observation.views
    }

    class Shut(Situation):
        @property
        def current(self):
            return believing(whole.current, bread=((0, 0, -0.3), (1, 0, 0, 0)))

    _, (caption, view) = earlier_views(Shut(whole.record))
    assert caption.endswith("the last to show bread")
    assert view.image in {v.image for v in whole.history[-1].observation.views}


def test_a_cloth_is_listed_with_its_corners():
    (line,) = [line for line in describe.bodies(spread((0, 0))).splitlines() if "towel" in line]
    assert "spread size (0.16, 0.14, 0.006)" in line
    assert all(f"({x}, {y}, 0.003)" in line for x in (-0.07, 0.07) for y in (-0.08, 0.08))


def test_a_pose_is_listed_once():
    every = Situation(Record(EPISODE)).still_views
    assert len(every) > 3 and describe.views(every).count("head") == 1
    assert describe.distinct(every)[-3:] == list(range(len(every)))[-3:]


def test_a_revision_outside_its_range_is_flagged(first):
    low, high = first.current.parameters["toaster.travel"].range
    changes = [Change(field="toaster.travel", value=x, reason="r", evidence="e") for x in (low, 2 * high)]
    (warning,) = describe.out_of_range(first.current, changes)
    assert f"{2 * high:.4g} is OUTSIDE" in warning


def test_insert_takes_a_cavity_or_its_body(first):
    world = World(first.current)
    assert insert.goal(world, Step("insert", "bread", "toaster_slot"))[0].container == "toaster_slot"
    with pytest.raises(Ungrounded, match="valid: toaster, toaster_slot"):
        insert.goal(world, Step("insert", "bread", "table"))


def test_no_twin_is_sampled_where_none_agrees(monkeypatch):
    record = Record(EPISODE)
    grasped = next(i for i, entry in enumerate(record.entries) if "execution" in entry.files) + 1
    situation = Situation(record, grasped + 4)
    thick = situation.current.parameters["bread.thickness"].at(0.04).replace(range=(0.04, 0.041))
    twin = situation.current.replace(parameters=situation.current.parameters | {"bread.thickness": thick})
    monkeypatch.setattr(explaining, "now", lambda: situation)
    monkeypatch.setattr(explaining, "_declared", lambda names: twin)
    with pytest.raises(Refused, match="tolerances off"):
        explaining.sampled(["bread.thickness"], 1)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(0.015, 0.04), st.floats(-3, 3))
def test_a_lying_cylinder_is_fitted_from_its_upper_side(radius, yaw):
    rng = np.random.default_rng(0)
    along, around = rng.uniform(-0.06, 0.06, 1500), rng.uniform(0, np.pi, 1500)
    flat = (along + 1j * radius * np.cos(around)) * np.exp(1j * yaw) + 0.1
    points = np.c_[flat.real, flat.imag, radius * (1 + np.sin(around))] + rng.normal(0, 0.001, (1500, 3))
    solid = shaping.fit_cylinder(points, lying=True).solid
    assert np.allclose([*solid.parts[0].size, *solid.pos], (radius, 0.06, 0.1, 0, 0), atol=0.002)


def test_a_fitted_shape_and_the_prompts_door_make_a_body(first):
    door = next(line for line in (Path(prompts.__file__).parent / "sense.md").open() if 'name="door"' in line)
    points = np.random.default_rng(0).uniform((0.5, 0.46, 0), (0.6, 0.54, 0.1), (2000, 3))
    twin = with_body(first.current, shaping.fit_box(points).xml("safe", 'mass="1"', door), Thing())
    assert "hinge joint door" in describe.bodies(twin)
    assert np.allclose(World(twin).model.geom("safe").size, (0.05, 0.04, 0.05), atol=0.002)
    with pytest.raises(BadInput, match="at least 10"):
        shaping.fit_box(points[:0])


def test_noise_is_pale_and_a_camera_without_depth_shows_outlines(first):
    world = World(first.current)
    head, wrist = (picture.panels(world, world.posed(), view) for view in first.still_views[:2])
    changed = np.abs(head[2].astype(int) - head[0]).max(2) > 40
    assert 0.002 < changed.mean() < 0.1
    assert np.mean(cv2.cvtColor(wrist[2], cv2.COLOR_RGB2HSV)[..., 1] > 150) < 0.01


def test_caps_count_from_the_latest_stop(tmp_path):
    record = Record(shutil.copytree(EPISODE, tmp_path / "record"))
    caps, speaker = record.setup.settings.replace(max_tokens=100), SimpleNamespace(capped=True)
    for _ in range(2):
        assert seconds_left(speaker, record, caps) > 0
        spent = Request(model="", input_tokens=100)
        Conversation(record.folder, "plan").add(
            Message(role="assistant", request=spent, entry=len(record.entries))
        )
        with pytest.raises(Stopped, match="used 100 tokens"):
            seconds_left(speaker, record, caps)
        with record.writing():
            record.append("stop", "token_cap")
    assert usage(record.folder).tokens == 200


def test_an_external_agent_is_told_once_across_both_roles_and_again_after_a_resume(first, tmp_path):
    listing, external = describe.parameters(first.current), External()
    sense, plan = Conversation(tmp_path, "sense"), Conversation(tmp_path, "plan")
    for conversation in sense, plan:
        conversation.add(Message(role="user", text=listing))
    assert [external.news(each).text for each in (sense, plan)] == [listing, "- as last listed: all"]
    assert External().news(plan).text == listing
