"""Things that segmentation leaves in pieces, and that a template has to take whole."""

import numpy as np
import pytest
from desks import FLOOR, TABLE, room, studio, thing
from staging import Stage

from dworld_cli.toolkit.language import scene_graph
from dworld_cli.toolkit.language.grounding import presupposes_one_thing
from dworld_cli.toolkit.perception.geometry import shapes
from dworld_cli.toolkit.perception.geometry.solids import Part, Solid
from dworld_cli.toolkit.perception.mapping.table import Table
from dworld_cli.toolkit.perception.pipeline import build_twin
from dworld_cli.toolkit.perception.scene.naming import named
from dworld_cli.toolkit.perception.scene.writer import write_twin
from dworld_cli.toolkit.perception.tracking import locate
from dworld_cli.twin.world import World

POSES = studio.looking((0.1, -0.45, 0.45), (0, 0, 0.04)), studio.looking((-0.15, 0.3, 0.5), (0, 0, 0.04))


def twin_of(*things, single=False):
    scene = room(TABLE, FLOOR, *things)
    return build_twin([studio.photograph(*scene, studio.VGA, pose)[0] for pose in POSES], single=single)


def sensed(*things, single=False):
    twin = twin_of(*things, single=single)
    return {name: item for name, item in scene_graph.items(World(twin)).items() if not item.is_table}


def test_a_flat_bottle_with_a_cap_of_another_colour_is_one_bottle():
    (bottle,) = sensed(
        """<body><freejoint/>
          <geom type='ellipsoid' size='0.032 0.02 0.08' pos='0 0 0.04' rgba='0.8 0.3 0.1 1'/>
          <geom type='cylinder' size='0.013 0.02' pos='0 0 0.13' rgba='0.9 0.9 0.9 1'/></body>"""
    ).values()
    assert bottle.thing.category == "bottle"
    assert bottle.sides == pytest.approx([0.04, 0.064, 0.15], abs=0.009)


def test_a_can_on_a_wider_one_is_no_bottle():
    lower = thing("cylinder", (0.035, 0.045), (0, 0, 0.045), (0.1, 0.2, 0.8))
    items = sensed(lower, thing("cylinder", (0.02, 0.025), (0, 0, 0.115), (0.9, 0.8, 0.1)))
    assert items["yellow_can"].on == {"blue_can"}


def test_a_box_that_a_bowl_all_but_hides_is_one_body_and_carries_it():
    box = thing("box", (0.03, 0.045, 0.01), (0, 0, 0.01), (0.8, 0.1, 0.1))
    items = sensed(box, thing("bowl", (0.057, 0.05, 0.028), (0, 0, 0.02), (0.1, 0.2, 0.8)))
    assert items.keys() == {"bowl", "red_box"} and items["bowl"].on == {"red_box"}
    assert items["bowl"].bottom == pytest.approx(0.02, abs=0.005)


def test_a_basket_with_thick_leaning_walls_is_one_hollow_body():
    wall = "<geom type='box' size='0.007 0.082 0.069' pos='0.078 0 0.07' euler='0 7 0' rgba='0.7 0.6 0.3 1'/>"
    floor = "<geom type='box' size='0.07 0.07 0.004' pos='0 0 0.004' rgba='0.7 0.6 0.3 1'/>"
    (basket,) = sensed(
        f"<body euler='0 0 20'><freejoint/>{floor}<replicate count='4' euler='0 0 90'>{wall}</replicate></body>"
    ).values()
    assert basket.thing.category == "basket" and basket.thing.cavities
    assert basket.sides == pytest.approx([0.14, 0.186, 0.186], abs=0.012)


def test_a_board_that_the_views_see_under_is_a_shelf():
    assert build_twin(Stage("shelf", 4).observe().views).things["shelf"].category == "shelf"


def test_a_name_does_not_pass_to_another_body_when_its_own_becomes_something_else():
    def solid(category, x):
        return shapes.cylinder(0.03, 0.1).replace(category=category, pos=(x, 0, 0), rgb=(0.8, 0.1, 0.1))

    old = solid("can", 0).replace(name="red_can")
    later = named([solid("bottle", 0), solid("can", 0.2)], write_twin(Table(), [old]), {"red_can": old}, ())
    assert [each.name for each in later] == ["red_bottle", "red_can2"]
    assert np.array_equal(later[1].pos, (0.2, 0, 0))


def test_a_bowl_on_a_hidden_foot_keeps_its_rim_where_it_is_seen():
    foot = thing("cylinder", (0.015, 0.007), (0, 0, 0.007), (0.1, 0.2, 0.8))
    bowl = sensed(foot, thing("bowl", (0.07, 0.04, 0.045), (0, 0, 0.014), (0.1, 0.2, 0.8)))["bowl"]
    assert bowl.bottom + bowl.height == pytest.approx(0.054, abs=0.004)


def test_a_washer_keeps_its_round_hole():
    arc = "<geom type='box' size='0.012 0.009 0.008' pos='0.035 0 0.008' rgba='0.2 0.3 0.8 1'/>"
    arcs = "".join(f"<frame euler='0 0 {angle}'>{arc}</frame>" for angle in range(0, 360, 20))
    scene = room(TABLE, FLOOR, f"<body><freejoint/>{arcs}</body>")
    world = World(build_twin([studio.photograph(*scene, studio.VGA, pose)[0] for pose in POSES]))
    assert world.free.keys() == {"nut"}
    assert world.model.site("nut_cavity").size[0] == pytest.approx(0.023, abs=0.003)


@pytest.mark.parametrize(("rgb", "things"), [((0.7, 0.6, 0.5), 0), ((0.1, 0.2, 0.8), 1)])
def test_a_tables_lip_is_no_thing_and_a_bar_along_its_edge_is(rgb, things):
    assert len(sensed(thing("box", (0.12, 0.015, 0.01), (0, 0.335, 0.01), rgb))) == things


def located(believed, *things):
    """The red box of a twin, in views of other things."""
    scene = room(TABLE, FLOOR, *things)
    found = locate(believed, [studio.photograph(*scene, studio.VGA, pose)[0] for pose in POSES], ["red_box"])
    return found.findings["red_box"].verdict, found.state.bodies["red_box"].pos


def test_a_body_that_has_sunk_into_a_lining_is_still_found_there():
    tray = thing("tray", (0.08, 0.08, 0.03), (0, 0, 0), (0.1, 0.2, 0.8))
    lining = thing("box", (0.075, 0.075, 0.008), (0, 0, 0.012), (0.1, 0.2, 0.8))
    scene = room(TABLE, FLOOR, tray, lining, thing("box", (0.035, 0.02, 0.012), (0, 0, 0.032)))
    twin = build_twin([studio.photograph(*scene, studio.VGA, pose)[0] for pose in POSES])
    rough = {name: each.replace(roughness=0.006) for name, each in twin.things.items() if each.cavities}
    sunk = thing("box", (0.035, 0.02, 0.012), (0.01, 0.012, 0.026))
    verdict, pos = located(twin.replace(things=twin.things | rough), tray, lining, sunk)
    assert rough and verdict == "moved" and pos[:2] == pytest.approx((0.01, 0.012), abs=0.004)


def test_a_hammer_s_face_is_part_of_the_hammer():
    (hammer,) = sensed(
        """<body euler='0 0 20'><freejoint/>
          <geom type='box' size='0.018 0.1 0.018' pos='0 0.04 0.018' rgba='0.6 0.4 0.2 1'/>
          <geom type='box' size='0.045 0.02 0.02' pos='0 -0.08 0.02' rgba='0.7 0.7 0.7 1'/>
          <geom type='cylinder' size='0.013' fromto='0.045 -0.08 0.02 0.053 -0.08 0.02' rgba='0.7 0.7 0.7 1'/>
          <geom type='cylinder' size='0.019' fromto='0.053 -0.08 0.02 0.075 -0.08 0.02' rgba='0.7 0.7 0.7 1'/></body>"""
    ).values()
    assert hammer.sides[1] == pytest.approx(0.12, abs=0.02)


def test_touching_shapes_are_one_thing_only_if_the_task_says_that_there_is_one():
    bar = thing("box", (0.06, 0.02, 0.02), (0, 0, 0.02), (0.1, 0.2, 0.8))
    knob = thing("cylinder", (0.03, 0.03), (0.09, 0, 0.03), (0.9, 0.8, 0.1))
    apart = thing("box", (0.02, 0.02, 0.02), (-0.05, 0.12, 0.02), (0.8, 0.1, 0.1))
    assert len(sensed(bar, knob, apart)) == 3
    lengths = sorted(item.sides[2] for item in sensed(bar, knob, apart, single=True).values())
    assert lengths == pytest.approx([0.04, 0.18], abs=0.01)


@pytest.mark.parametrize(
    ("task", "single"),
    [
        ("hand the object to the other arm", True),
        ("Pick up the thing and put it on the table.", True),
        ("put the object in the bowl", False),
        ("pick up the red object", False),
        ("pick up an object", False),
        ("pick up the objects", False),
        ("juggle the object", False),
    ],
)
def test_which_tasks_say_that_there_is_one_thing(task, single):
    assert presupposes_one_thing(task) is single


def test_a_tool_s_weight_is_put_nearer_its_head_than_its_volume_is():
    world = World(
        twin_of(
            """<body euler='0 0 90'><freejoint/>
              <geom type='box' size='0.016 0.1 0.016' pos='0 0.04 0.016' rgba='0.6 0.4 0.2 1'/>
              <geom type='box' size='0.045 0.018 0.018' pos='0 -0.078 0.018' rgba='0.7 0.7 0.7 1'/></body>"""
        )
    )
    (name,) = world.free
    by_volume, neck = 0.003, 0.06
    assert by_volume + 0.02 < world.posed().subtree_com[world.body(name)][0] < neck


def test_a_thing_whose_weight_was_moved_can_still_be_fixed_in_place():
    rod = Solid("object", (Part("box", (0.1, 0.01, 0.01)),), (0, 0, 0.01), balance=(0.05, 0, 0), free=False)
    assert not World(write_twin(Table(), [rod])).free
