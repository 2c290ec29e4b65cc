"""What Plan takes in without a reconstruction, and what the harness lets pass without Plan."""

import json

import numpy as np
import pytest
from running import dworld, dworld_json
from stagecraft import BLOCK, begin, gated, kitchen, nod, table

from dworld_cli import api
from dworld_cli.agents.llm.tools.twin_editing import without
from dworld_cli.checks import predicates
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.predicates import Upright
from dworld_cli.formats.records.twin import Thing
from dworld_cli.formats.settings import Settings
from dworld_cli.toolkit.language import grounding
from dworld_cli.toolkit.revision import remeasurement
from dworld_cli.twin.world import World

STACK = "stack the red block on the green block"
HAND = "put the red bar on the blue box"


@pytest.fixture(scope="module")
def looked(tmp_path_factory):
    """As things stand after the look at a bar whose far end the first views did not show."""
    folder = tmp_path_factory.mktemp("revising")
    truth = ("--truth-out", folder / "truth.json")
    summary = dworld_json("episode", "--task", HAND, "--seed", 1, "--out", folder / "record", *truth)
    record = Record(folder / "record")
    after = 1 + [entry.stage for entry in record.entries].index("execute")
    return summary, Situation(record, after), json.loads((folder / "truth.json").read_text())


def test_a_closer_look_is_a_revision(looked):
    summary, situation, truth = looked
    assert (summary["status"], summary["reconstructions"]) == ("success", 0) and truth["solved"][HAND]
    before, after = (
        each.current.parameters["red_box.length"] for each in (situation, Situation(situation.record))
    )
    assert np.ptp(after.range) < np.ptp(before.range) / 3 and after.provenance == "estimated"
    assert after.range[0] < max(truth["properties"]["red_bar"]["size"]) < after.range[1]


def test_a_body_that_the_twin_lacks_is_no_revision(looked):
    situation = looked[1]
    with pytest.raises(remeasurement.Structural, match="blue_box"):
        remeasurement.remeasured(without(situation.current, "blue_box"), situation.still_views)


@pytest.mark.parametrize("value", [0.5, {"pos": [0, 0, 0]}])
def test_a_range_has_to_hold_its_value(value):
    with pytest.raises(ValueError, match="within it"):
        api.Change(field="a", value=value, range=(0, 0.1), reason="seen", evidence="seen")


def test_a_grasp_at_a_block_that_was_moved_says_nothing_of_its_size(tmp_path):
    options = ("--task", STACK, "--scene", "moved", "--seed", 100, "--truth-out", tmp_path / "truth.json")
    # A survey would give the cameras time to see it move before the grasp.
    dworld("episode", *options, "--set", "unseen_slowdown=1", "--out", tmp_path / "record")
    report = dworld_json("scan", tmp_path / "record", "--joint", "--param", "red_block.length", "--tries", 8)
    low, high = report["parameters"]["red_block.length"]["interval"]
    true = json.loads((tmp_path / "truth.json").read_text())["properties"]["red_block"]["size"][0]
    assert (report["outcome"], report["set_aside"]) == ("consistent", ["grasp red_block"])
    assert low < true < high, "with the empty grasp as evidence, the block would be 6 mm shorter"


@pytest.mark.parametrize(
    ("shift", "named", "follows"), [(0.01, 0, "listed"), (0.01, 1, "replan"), (0.04, 0, "replan")]
)
def test_a_bystander_may_be_farther_off_than_what_the_trajectory_deals_with(tmp_path, shift, named, follows):
    slides = f'<custom><numeric name="move:block" data="0.1 0 {shift} 0 0"/></custom></mujoco>'
    with begin(tmp_path, table(BLOCK).replace("</mujoco>", slides), table(BLOCK)) as session:
        later = api.Chunk(expect=[Upright(body="block")] * named)
        assert gated(session, nod(session), later=[later]).passed
        api.execute(session)
        assert session.record.entries[-1].outcome == follows


def test_a_bar_on_its_end_is_not_balanced():
    def balanced(size):
        bar = f"""<body name="bar" pos="-0.08 -0.1 {0.04 + size[2]}"><freejoint/>
          <geom type="box" size="{size[0]} {size[1]} {size[2]}"/></body>"""
        things = {
            "bar": Thing(category="box", colour="red"),
            "block": Thing(category="block", colour="green"),
        }
        world = World(api.Twin(mjcf=table(BLOCK, bar), things=things))
        goal = grounding.ground("balance the red bar on the green block", world.twin).goal
        return all(predicates.margin(world, world.posed(), each, Settings()) > 0 for each in goal)

    assert balanced((0.08, 0.016, 0.015)) and not balanced((0.016, 0.015, 0.08))


@pytest.mark.parametrize(("travel", "status"), [(0.008, "success"), (0.001, "stalled")])
@pytest.mark.slow
def test_a_lever_whose_stop_comes_sooner_than_was_thought_possible_is_down_unless_it_is_stuck(
    tmp_path, travel, status
):
    twin = kitchen()
    scene = twin.mjcf.replace('range="0 0.03"', f'range="0 {travel}"')
    with begin(tmp_path, scene, twin, "press the lever") as session:
        assert api.run_episode(session).status == status
        situation = session.situation
    if status == "success":
        assert situation.current.values["toaster.travel"] == pytest.approx(travel, abs=0.003)
        assert sum(not executed.chunk.only_looks for executed in situation.history) <= 2
