"""What a hand holds, how that hangs, and where it comes down."""

import re
from dataclasses import replace

import numpy as np
import pytest
from stagecraft import BLOCK, table
from true_twins import at_end, body, box, performed, start_in

from dworld_cli.agents.llm.prompts.prompt_builder import EMPTY
from dworld_cli.checks import predicates
from dworld_cli.checks.gate.verdict import gate
from dworld_cli.formats.records.decision import Chunk
from dworld_cli.formats.records.predicates import Side
from dworld_cli.toolkit import skills
from dworld_cli.toolkit.motion import looking, poses
from dworld_cli.toolkit.motion.path import Path
from dworld_cli.toolkit.motion.search import Search, held_by
from dworld_cli.twin.rollout import rollout

MAT = body("mat", 0, 0.1, box((-0.06, -0.06, 0), (0.06, 0.06, 0.012)), free=False)


def test_a_neighbour_against_the_side_of_a_hand_is_not_held():
    post = body("post", 0.2, 0.25, box((-0.015, -0.015, 0), (0.015, 0.015, 0.03)))
    held = performed(start_in(table(BLOCK, post)), "pick", "block")[-1].end
    tool, qpos = poses.tool_of(held.robot, "left", held.targets), held.qpos.copy()
    qpos[held.world.free["post"] :][:3] = tool[:3, 3] - 0.11 * tool[:3, 2]
    assert predicates.gap(held.world, held.world.posed(qpos), "post", "left", 1) < 0
    assert [held_by(replace(held, qpos=qpos), name) for name in ("block", "post")] == ["left", None]


@pytest.mark.parametrize(("rise", "opens"), [(0.0, True), (0.15, False)])
def test_a_look_does_not_drop_what_the_twin_has_lost_from_the_fingers(rise, opens):
    held = performed(start_in(table(BLOCK)), "pick", "block")[-1].end
    lower = 0.05 - poses.tool_of(held.robot, "left", held.targets)[2, 3]
    path = Path(held).shift("left", poses.UP * (lower + rise), 0.1).wait()
    held = gate(held, Chunk(actions=path.actions, may_touch=["block"])).end
    qpos = held.qpos.copy()
    qpos[held.world.free["block"] :][:7] = (0.2, 0.25, 0, 1, 0, 0, 0)
    end = looking.look(Search(), replace(held, qpos=qpos), [], "reconstruct").end
    assert (end.robot.closures(end.targets)[0] < 0.5) == opens


def test_a_load_that_is_held_off_its_centre_does_not_creep_round_in_a_twin():
    def turn_in_20_s(option):
        bar = body("block", -0.08, -0.1, box((-0.02, -0.02, 0), (0.02, 0.02, 0.04), 'mass="0.02"'))
        held = performed(start_in(re.sub("<option[^>]*>", option, table(bar))), "pick", "block")[-1].end
        block = held.world.model.body("block")
        block.ipos += held.world.posed(held.qpos).body("block").xmat.reshape(3, 3).T @ (
            0.12 * poses.tool_of(held.robot, "left", held.targets)[:3, 0]
        )
        block.mass[:], block.sameframe[:] = 0.05, 0
        run = rollout(held.world, held.qpos, np.tile(held.targets, (1000, 1)))
        first, last = (poses.free_pose(held.world, qpos, "block") for qpos in run.qpos[[50, -1]])
        return np.arccos(min((first[:3, :3].T @ last[:3, :3])[2, 2], 1))

    assert turn_in_20_s(re.search("<option[^>]*>", EMPTY.mjcf)[0]) < turn_in_20_s("") / 4


@pytest.mark.parametrize("way", [(1, 0, 0), (-1, 0, 0), (0, 1, 0)])
def test_a_handle_is_turned_away_from_where_the_next_thing_goes(way):
    jug = body(
        "jug",
        -0.08,
        -0.1,
        box((-0.02, -0.02, 0), (0.02, 0.02, 0.06)),
        box((0.02, -0.004, 0.03), (0.06, 0.004, 0.04)),
    )
    beside = Side(body="other", other="mat", direction=way)
    start = start_in(table(jug, MAT, body("other", 0.1, -0.2, box((0, 0, 0), (0.02, 0.02, 0.02)))))
    _, data = at_end(performed(start, "place", "jug", "mat", goal=[beside]))
    assert data.body("jug").xmat[::3] @ way < 0.3


def test_a_long_thing_is_set_down_close_beside_its_target():
    bar = body("bar", -0.08, -0.15, box((-0.05, -0.012, 0), (0.05, 0.012, 0.03)))
    step = skills.Step("set_down", "bar", "mat", direction=(0, -1, 0))
    end = skills.named("set_down").plan(Search(), start_in(table(bar, MAT)), step)[-1].end
    data = end.world.posed(end.qpos)
    assert 0.005 < predicates.gap(end.world, data, "bar", "mat", 1) < 0.022


def test_a_cup_goes_under_a_low_roof_by_its_handle():
    """The rim has hundreds of better grasps, and no hand fits in there with any of them."""
    staves = (
        f'<geom type="box" size="0.002 0.0095 0.04" pos="{0.046 * np.cos(a)} {0.046 * np.sin(a)} 0.04" '
        f'euler="0 0 {np.degrees(a)}" density="100"/>'
        for a in np.arange(16) * np.pi / 8
    )
    foot = '<geom type="cylinder" size="0.046 0.002" pos="0 0 0.002" density="100"/>'
    cup = body(
        "cup", -0.02, 0, *staves, foot, box((-0.095, -0.006, 0.05), (-0.048, 0.006, 0.07), 'density="100"')
    )
    boards = [box((-0.06, -0.1, z), (0.06, 0.1, z + 0.01)) for z in (0.03, 0.155)]
    oven = body("oven", 0.16, 0, boards[0], free=False) + body("roof", 0.16, 0, boards[1], free=False)
    trials = performed(start_in(table(cup, oven)), "place", "cup", "oven")
    assert at_end(trials)[1].body("cup").xpos[2] == pytest.approx(0.04, abs=0.003)
