"""What may come near to points that the twin does not explain."""

from dataclasses import replace

import numpy as np
import pytest
from stagecraft import BLOCK, checks, down_at, table
from true_twins import body, box, performed, start_in

from dworld_cli.checks.gate.verdict import gate
from dworld_cli.checks.space import pacing
from dworld_cli.checks.space.known_space import KnownSpace
from dworld_cli.checks.space.voxel_map import Space
from dworld_cli.toolkit.motion.path import Path

WALLS = [box((s * 0.05 - 0.002, -0.05, 0), (s * 0.05 + 0.002, 0.05, 0.02)) for s in (-1, 1)]
TRAY = body(
    "tray",
    0,
    0.12,
    '<site name="tray" type="box" size="0.048 0.05 0.018" pos="0 0 0.022"/>',
    box((-0.05, -0.05, 0), (0.05, 0.05, 0.004)),
    *WALLS,
    free=False,
)
SLIDER = f"""<body name="slider" pos="-0.1 0.05 0.002">
  <joint name="slider" type="slide" axis="0 1 0" range="0 0.06" frictionloss="0.5" damping="2"/>
  {box((-0.01, -0.01, 0), (0.01, 0.01, 0.08))}{box((-0.04, 0, 0), (0.04, 0.1, 0.004))}
  {box((-0.04, 0.096, 0), (0.04, 0.1, 0.03))}</body>"""


def regated(trial, points, **changed):
    return checks(gate(replace(trial.start, unexplained=points), trial.chunk.replace(**changed)).verdict)


def test_a_load_may_brush_the_lining_of_its_container_and_nothing_else():
    trial = performed(start_in(table(TRAY, BLOCK)), "insert", "block", "tray")[-1]
    pose = trial.end.world.posed(trial.end.qpos).body("block")
    side = np.array([(x, 0.023, 0.003) for x in np.linspace(-0.015, 0.015, 6)])
    brushed = pose.xpos + side @ pose.xmat.reshape(3, 3).T
    assert not regated(trial, brushed)
    assert regated(trial, brushed, expect=[]) == {"unexplained_depth"}
    assert regated(trial, pose.xpos + side * (0.3, 0, 5)) == {"unexplained_depth"}


@pytest.mark.parametrize(("z", "refused"), [(0.018, False), (0.06, True)])
def test_what_lies_in_a_vessel_is_lifted_with_it(z, refused):
    site = '<site name="cup" type="box" size="0.04 0.04 0.018" pos="0 0 0.022"/>'
    walls = [box((s * 0.05 - 0.002, -0.05, 0), (s * 0.05 + 0.002, 0.05, 0.04)) for s in (-1, 1)]
    cup = body("cup", -0.1, 0, site, box((-0.05, -0.05, 0), (0.05, 0.05, 0.002)), *walls)
    (trial,) = performed(start_in(table(cup)), "pick", "cup")
    points = np.array([(-0.1, y, z) for y in np.linspace(-0.01, 0.01, 5)])
    assert ("unexplained_depth" in regated(trial, points)) == refused


@pytest.mark.parametrize(("x", "refused"), [(-0.145, False), (-0.19, True)])
def test_what_lies_within_a_load_s_hull_goes_with_it(x, refused):
    """Over the bar of a handle that is open above, or over the end of it that sticks out."""
    pot = body(
        "pot",
        -0.1,
        0,
        box((-0.02, -0.02, 0), (0.02, 0.02, 0.07), 'mass="0.1"'),
        box((-0.075, -0.004, 0.01), (-0.07, 0.004, 0.07), 'mass="0.001"'),
        box((-0.095, -0.004, 0.005), (-0.02, 0.004, 0.01), 'mass="0.001"'),
    )
    (trial,) = performed(start_in(table(pot)), "pick", "pot")
    points = np.array([(x, y, 0.04) for y in np.linspace(-0.002, 0.002, 5)])
    assert ("unexplained_depth" in regated(trial, points)) == refused


@pytest.mark.parametrize(("y", "refused"), [(0.13, False), (0.19, True)])
def test_what_lies_within_a_part_goes_with_it_and_what_lies_in_its_way_does_not(y, refused):
    trial = performed(start_in(table(SLIDER)), "actuate", "slider", value=0.055)[-1]
    points = np.array([(x, y, 0.02) for x in np.linspace(-0.13, -0.07, 6)])
    assert ("unexplained_depth" in regated(trial, points)) == refused


def test_a_hand_slows_beside_a_body_of_the_twin_although_the_map_has_it_free():
    def periods(*bodies):
        start = start_in(table(*bodies))
        known = KnownSpace.nothing(start.robot)
        space = replace(known, seen=known.seen.with_voxels(np.arange(known.seen.cells.size), Space.FREE))
        path = Path(start).grip("left", 1).line("left", down_at(-0.1, 0.1, 0.175))
        rows = np.array([path.joints, path.line("left", down_at(-0.1, 0.1, 0.155)).joints])
        return pacing.paced(space, start.world, start.qpos, start.settings, rows, np.ones(1))[0]

    assert periods() == 1 and periods(body("post", -0.1, 0.1, box((-0.03, -0.03, 0), (0.03, 0.03, 0.14)))) > 2


def test_a_load_is_lowered_at_a_guarded_pace_well_before_the_twin_has_it_land():
    held = performed(start_in(table(BLOCK)), "pick", "block")[-1].end
    known = KnownSpace.nothing(held.robot)
    voxels = np.arange(known.seen.cells.size)
    above = known.seen.with_voxels(voxels[known.seen.centres(voxels)[:, 2] > 0.01], Space.FREE)
    space, arm = replace(known, seen=above), "left"
    height = held.qpos[held.world.free["block"] + 2]

    def periods(top):
        path = Path(held).shift(arm, np.array([0, 0, top - height]))
        rows = np.array([path.joints, path.shift(arm, np.array([0, 0, -0.02])).joints])
        qpos = held.qpos.copy()
        qpos[held.world.free["block"] + 2] = top
        return pacing.paced(space, held.world, qpos, held.settings, rows, np.ones(1))[0]

    assert periods(0.08) > 2 and periods(0.18) == 1
