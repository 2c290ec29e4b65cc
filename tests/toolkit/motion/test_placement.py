"""Setting things down on and in others."""

from dataclasses import replace

import numpy as np
import pytest
from stagecraft import BLOCK, table
from true_twins import at_end, body, box, performed, start_in

from dworld_cli.formats.records.predicates import Inside, On
from dworld_cli.formats.records.twin import Thing
from dworld_cli.robot import geometry
from dworld_cli.robot.conversion.loading import load_robot
from dworld_cli.simulator import building
from dworld_cli.toolkit.motion import grasping, handover, placement, poses
from dworld_cli.toolkit.motion.path import NoPlan, Path

STEPS = {
    "mug": ("place", "mug", "plate"),
    "basket": ("insert", "banana", "basket"),
    "pen": ("insert", "pen", "cup"),
    "shelf": ("place", "carton", "shelf"),
    "bottle": ("stand", "bottle"),
}
MODELS = {
    "aloha": "aloha/aloha.xml",
    "panda": "franka_emika_panda/panda.xml",
    "so101": "so101/so101_new_calib.xml",
}


def solves(name, seed, robot):
    scene = building.bundled()[name]
    spec = building._laid_out(scene, robot, np.random.default_rng(seed))
    spec.compile()
    start, (judge,) = start_in(spec.to_xml(), robot), scene.TASKS.values()
    assert not judge(start.world.model, start.world.posed())
    return judge(*at_end(performed(start, *STEPS[name])))


def bin_(half_x, half_y, height):
    x, y = half_x + 0.004, half_y + 0.004
    walls = [box((s * x - 0.004, -y, 0), (s * x + 0.004, y, height)) for s in (-1, 1)]
    walls += [box((-x, s * y - 0.004, 0), (x, s * y + 0.004, height)) for s in (-1, 1)]
    site = f'<site name="bin" type="box" size="{half_x} {half_y} {height / 2 - 0.002}" pos="0 0 {height / 2 + 0.002}"/>'
    return body("bin", 0, 0.12, site, box((-x, -y, 0), (x, y, 0.004)), *walls)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", STEPS)
def test_a_household_scene_is_solved_in_its_true_twin(name, seed):
    assert solves(name, seed, load_robot())


@pytest.mark.parametrize("robot", MODELS)
def test_every_shipped_robot_puts_a_mug_on_a_plate(outside, robot):
    assert solves("mug", 0, load_robot(robot, outside / "robots" / MODELS[robot]))


def test_a_block_goes_beside_what_the_bin_holds():
    old = body("old", 0, 0.12, box((-0.02, -0.02, 0), (0.02, 0.02, 0.04)), z=0.004)
    _, data = at_end(performed(start_in(table(bin_(0.1, 0.06, 0.05), old, BLOCK)), "insert", "block", "bin"))
    assert data.body("block").xpos[2] < 0.01 and data.body("old").xpos[:2] == pytest.approx(
        (0, 0.12), abs=0.002
    )


def test_the_first_of_two_things_leaves_the_second_room_on_the_floor():
    slab = body("slab", 0.1, -0.1, box((-0.025, -0.04, 0), (0.025, 0.04, 0.03), 'density="300"'))
    start, goal = (
        start_in(table(bin_(0.085, 0.055, 0.05), slab, BLOCK)),
        [Inside(body="slab", container="bin")],
    )
    first = performed(start, "insert", "block", "bin", goal=goal)
    _, data = at_end(performed(first[-1].end, "insert", "slab", "bin"))
    assert max(data.body(name).xpos[2] for name in ("block", "slab")) < 0.01


def test_the_first_of_two_things_leaves_the_second_room_on_a_support():
    stand = body("stand", 0, 0.12, box((-0.06, -0.06, 0), (0.06, 0.06, 0.03)), free=False)
    start = start_in(
        table(stand, BLOCK, body("other", 0.1, -0.1, box((-0.02, -0.02, 0), (0.02, 0.02, 0.04))))
    )
    first = performed(start, "place", "block", "stand", goal=[On(body="other", support="stand")])
    assert np.linalg.norm(at_end(first)[1].body("block").xpos[:2] - (0, 0.12)) > 0.025
    _, data = at_end(performed(first[-1].end, "place", "other", "stand"))
    assert [data.body(name).xpos[2] for name in ("block", "other")] == pytest.approx([0.03] * 2, abs=0.002)


def test_a_thing_goes_on_the_mat_that_covers_its_support():
    stand = body("stand", 0, 0.12, box((-0.07, -0.07, 0), (0.07, 0.07, 0.03)), free=False)
    mat = body("mat", 0, 0.12, box((-0.06, -0.06, 0), (0.06, 0.06, 0.004)), z=0.03)
    start = start_in(table(stand, mat, BLOCK), things={"mat": Thing()})
    _, data = at_end(performed(start, "place", "block", "stand"))
    assert data.body("block").xpos[2] == pytest.approx(0.034, abs=0.002)


def test_a_bin_is_carried_with_what_it_holds():
    old = body("old", 0, 0.12, box((-0.01, -0.01, 0), (0.01, 0.01, 0.02)), z=0.004)
    (trial,) = performed(start_in(table(bin_(0.03, 0.04, 0.05), old)), "pick", "bin")
    assert trial.chunk.moves == ["bin", "old"] and at_end([trial])[1].body("old").xpos[2] > 0.1


def test_what_cannot_go_in_is_refused_before_any_grasp():
    with pytest.raises(NoPlan, match="no room there for block"):
        performed(start_in(table(bin_(0.012, 0.012, 0.05), BLOCK)), "insert", "block", "bin")


def test_a_can_goes_onto_a_lower_board_when_the_top_is_full():
    boards = [box((-0.06, -0.12, z - 0.01), (0.06, 0.12, z)) for z in (0.08, 0.28)]
    rack = body("rack", 0.15, 0.1, *boards, box((0.06, -0.12, 0), (0.07, 0.12, 0.28)), free=False)
    full = body("crate", 0.15, 0.1, box((-0.06, -0.12, 0), (0.07, 0.12, 0.04)), z=0.28, free=False)
    can = body("can", -0.05, -0.12, '<geom type="cylinder" size="0.025 0.06" pos="0 0 0.06" density="400"/>')
    _, data = at_end(performed(start_in(table(rack, full, can)), "place", "can", "rack"))
    assert data.body("can").xpos[2] == pytest.approx(0.08, abs=0.002) and data.body("can").xmat[8] > 0.99


def test_a_thing_held_badly_is_set_down_and_grasped_anew():
    """Held from above, it cannot go under the board."""
    boards = [box((-0.06, -0.12, z - 0.01), (0.06, 0.12, z)) for z in (0.06, 0.25)]
    rack = body("rack", 0.15, 0.1, boards[0], free=False) + body("roof", 0.15, 0.1, boards[1], free=False)
    can = body("can", -0.1, -0.12, '<geom type="cylinder" size="0.025 0.06" pos="0 0 0.06" density="400"/>')
    held = performed(start_in(table(rack, can)), "pick", "can")[-1].end
    trials = performed(held, "place", "can", "rack")
    assert [trial.chunk.label.split()[0] for trial in trials] == ["set", "grasp", "place"]
    assert at_end(trials)[1].body("can").xpos[2] == pytest.approx(0.06, abs=0.002)


@pytest.mark.parametrize("side", [1, -1])
def test_a_tool_is_offered_handle_first_although_its_head_is_farther(side):
    shaft, head = box((-0.09, -0.012, 0), (0.09, 0.012, 0.024)), (0.09 * side, 0.12 * side)
    mallet = body("mallet", -0.1, 0, shaft + box((min(head), -0.05, 0), (max(head), 0.05, 0.03)))
    start = start_in(table(mallet))
    joints = poses.reach(start.robot, "left", poses.tool_pose((-0.1, 0, 0.012), (0, 1, 0)), start.targets)
    end = handover._far_end(replace(start, targets=joints), "mallet", "left")
    assert side * (end[0] + 0.1) < -0.06


def test_nothing_is_balanced_on_a_trays_rim():
    start = start_in(table(bin_(0.05, 0.05, 0.015), BLOCK))
    block = poses.body_box(start.world, start.world.posed(start.qpos), "block")
    places = np.array([spot.bottom for group in placement.on(start, "block", block, "bin") for spot in group])
    assert len(places) and np.abs(places[:, :2] - (0, 0.12)).max() < 0.04


def test_what_stands_around_a_bins_foot_is_not_in_it():
    posts = (box((x - 0.004, -0.02, -0.02), (x + 0.004, 0.02, 0.01)) for x in (-0.07, 0.07))
    cradle = body("cradle", 0, 0.12, box((-0.07, -0.02, -0.02), (0.07, 0.02, 0)), *posts)
    start = start_in(table(bin_(0.05, 0.05, 0.05), cradle))
    assert grasping.contents(start, "bin") == []


def test_a_lumpy_thing_is_in_a_bin_although_the_box_around_it_reaches_below():
    corners = "0 0 0  0.03 0 0.03  -0.03 0 0.03  0 0.04 0.05  0 -0.02 0.01  0.01 0.01 0.06"
    lump = body("lump", 0, 0.12, '<geom type="mesh" mesh="lump"/>', z=0.004)
    asset = f'<asset><mesh name="lump" vertex="{corners}"/></asset><worldbody>'
    start = start_in(table(bin_(0.06, 0.06, 0.06), lump).replace("<worldbody>", asset))
    assert grasping.contents(start, "bin") == ["lump"]


def test_a_thing_is_lowered_past_what_overhangs_its_place():
    stand = body("stand", 0, 0.12, box((-0.03, -0.03, 0), (0.03, 0.03, 0.02)), free=False)
    ledge = body("ledge", 0, 0.12, box((-0.1, 0.045, 0.1), (0.1, 0.15, 0.11)), free=False)
    plank = body("plank", -0.1, -0.1, box((-0.015, -0.06, 0), (0.015, 0.06, 0.03), 'density="300"'))
    held = performed(start_in(table(stand, ledge, plank)), "pick", "plank")[-1].end
    tool = poses.tool_of(held.robot, "left", held.targets)
    there = geometry.matrix((0, 0.12, 0.05), tool[:3, :3])
    joints = poses.reach(held.robot, "left", there, held.targets)
    qpos = poses.with_moved(held.world, held.qpos, ["plank"], there @ np.linalg.inv(tool))
    held.world.rig.place(qpos, joints)
    x, y, z = Path(replace(held, qpos=qpos, targets=joints)).sidestep("left", 0.15, ["plank"])
    assert -0.03 < y < -0.015 and abs(x) < 1e-9 and z == 0


def test_a_vessel_is_not_stood_on_end_to_get_it_in():
    site = '<site name="dish" type="box" size="0.03 0.045 0.004" pos="0 0 0.02"/>'
    slab = box((-0.035, -0.05, 0), (0.035, 0.05, 0.02))

    def spots(*geoms):
        start = start_in(table(bin_(0.03, 0.045, 0.08), body("dish", -0.1, -0.1, *geoms)))
        data = start.world.posed(start.qpos)
        dish, cavity = poses.body_box(start.world, data, "dish"), poses.site_box(start.world, data, "bin")
        return [spot for group in placement.inside(start, "dish", dish, cavity) for spot in group]

    assert spots(slab) and not spots(slab, site)
