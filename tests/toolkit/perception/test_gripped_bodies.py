"""Tracking a body that fingers hold."""

import numpy as np
import pytest
from desks import FLOOR, TABLE, room, studio

from dworld_cli.formats.records.twin import Pose
from dworld_cli.robot import geometry
from dworld_cli.toolkit.perception.pipeline import build_twin
from dworld_cli.toolkit.perception.tracking import locate

POSES = studio.looking((0.1, -0.45, 0.45), (0, 0, 0.1)), studio.looking((-0.15, 0.3, 0.5), (0, 0, 0.1))
TOOL = geometry.matrix((-0.06, 0, 0.2), np.diag([-1.0, 1, -1]))


def views(*bars):
    return [studio.photograph(*room(TABLE, FLOOR, *bars), studio.VGA, pose)[0] for pose in POSES]


def bar(end, degrees=0, rgb="0.8 0.1 0.1"):
    return f"""<body pos='{" ".join(map(str, end))}' euler='0 {degrees} 0'>
      <geom type='box' size='0.08 0.012 0.012' pos='0.06 0 0' rgba='{rgb} 1'/></body>"""


@pytest.fixture(scope="module")
def believed():
    """With the bar level in the fingers."""
    twin = build_twin(views(bar((-0.06, 0, 0.012))))
    ((name, pose),) = twin.state.bodies.items()
    lifted = Pose(pos=(*pose.pos[:2], pose.pos[2] + 0.188), quat=pose.quat)
    return twin.replace(state=twin.state.replace(bodies={name: lifted})), name


@pytest.mark.parametrize("degrees", [9, 50, 80])
def test_one_that_has_swung_down_between_the_pads_is_found(believed, degrees):
    twin, name = believed
    found = locate(twin, views(bar(TOOL[:3, 3], degrees)), grips=[TOOL]).state.bodies[name]
    turned = geometry.angle_between(np.array(found.quat), np.array(twin.state.bodies[name].quat))
    assert np.degrees(turned) == pytest.approx(degrees, abs=2)


def test_it_is_not_taken_for_a_like_thing_on_the_table(believed):
    twin, name = believed
    seen = views(bar((-0.06, 0.12, 0.012)))
    assert locate(twin, seen).findings[name].verdict == "moved"
    assert locate(twin, seen, grips=[TOOL]).findings[name].verdict == "missing"


def test_the_fingers_say_where_it_is_along_their_closing_line(believed):
    twin, name = believed
    aside = TOOL[:3, 3] + (0, 0.007, 0)
    found = locate(twin, views(bar(aside, 30)), grips=[TOOL]).state.bodies[name]
    assert found.pos[1] == pytest.approx(TOOL[1, 3], abs=0.001)
