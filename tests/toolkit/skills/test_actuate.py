"""One skill for every slide and hinge joint."""

import numpy as np
import pytest
from stagecraft import table
from true_twins import at_end, body, box, performed, start_in

from dworld_cli.agents.llm.kit.mechanisms import jointed_part
from dworld_cli.agents.llm.tools.twin_editing import hollow_box
from dworld_cli.formats.errors import BadInput, Ungrounded
from dworld_cli.formats.records.twin import Thing

LIGHT = 'density="300"'
CASE = hollow_box("case", (0.08, 0, 0.08), (0.16, 0.2, 0.16), "-x")
TRAY = hollow_box("tray", (0.07, 0, 0.08), (0.15, 0.18, 0.13), "+z", more=LIGHT)


def bar(y, z):
    """Upright, on a stem that stands out towards -x."""
    return box((-0.045, y - 0.006, z - 0.03), (-0.033, y + 0.006, z + 0.03), LIGHT) + box(
        (-0.033, y - 0.004, z - 0.004), (-0.005, y + 0.004, z + 0.004), LIGHT
    )


PARTS = {
    "drawer": (CASE, TRAY + bar(0, 0.1), "slide", (-1, 0, 0), (0, 0.12), (0, 0, 0), (-0.039, 0, 0.1), 0.1),
    "door": (
        CASE,
        box((-0.012, -0.1, 0.01), (-0.004, 0.1, 0.16), LIGHT) + bar(0.07, 0.1),
        *("hinge", (0, 0, 1), (0, 1.8), (-0.008, -0.1, 0), (-0.039, 0.07, 0.1), 1.3),
    ),
    "lid": (
        hollow_box("case", (0, 0, 0.03), (0.12, 0.14, 0.06)),
        box((-0.06, -0.07, 0.062), (0.06, 0.07, 0.068), LIGHT) + box((0.03, -0.01, 0.068), (0.05, 0.01, 0.095), LIGHT),
        *("hinge", (0, -1, 0), (0, 1.9), (-0.06, 0, 0.068), (0.04, 0, 0.085), 1.5),
    ),
    "valve": (
        box((-0.03, -0.03, 0), (0.03, 0.03, 0.05)),
        box((-0.04, -0.008, 0.052), (0.04, 0.008, 0.08), LIGHT),
        *("hinge", (0, 0, 1), (0, 7), (0, 0, 0), None, np.pi / 2),
    ),
    "button": (
        hollow_box("case", (0, 0, 0.02), (0.12, 0.12, 0.04)),
        box((-0.05, -0.05, 0.035), (0.05, 0.05, 0.05), LIGHT),
        *("slide", (0, 0, -1), (0, 0.008), (0, 0, 0), None, 0.008),
    ),
}  # fmt: skip


def furnished(name, *more):
    case, *part, handle, value = PARTS[name]
    furniture = body("furniture", 0.03, 0.04, case, jointed_part("part", *part, handle), yaw=0.35, free=False)
    scene = table(furniture, *more).replace("<option", '<compiler angle="radian"/><option')
    return start_in(scene, things={"furniture": Thing(controls=["part_handle"] if handle else [])}), value


def reached(trials):
    return at_end(trials)[1].joint("part").qpos[0]


@pytest.mark.parametrize("name", PARTS)
def test_a_joint_goes_to_a_value_and_back(name):
    start, value = furnished(name)
    there = performed(start, "actuate", "furniture", value=value)
    assert reached(there) == pytest.approx(value, rel=0.13 if name == "button" else 0.08)
    if name != "button":
        assert reached(performed(there[-1].end, "actuate", "furniture", value=0)) < 0.08 * value


def test_a_turn_longer_than_the_wrist_s_takes_several_strokes():
    trials = performed(furnished("valve")[0], "actuate", "part", value=7)
    assert len(trials) > 1 and reached(trials) == pytest.approx(7, abs=0.06)


def test_what_lies_in_a_drawer_comes_out_with_it():
    block = body("block", 0.1, 0.065, box((-0.015, -0.015, 0), (0.015, 0.015, 0.03)), z=0.02)
    (trial,) = performed(furnished("drawer", block)[0], "actuate", "part", value=0.1)
    assert sorted(trial.chunk.moves) == ["block", "part"]


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [("part", 0.3, "outside the range"), ("part", None, "needs a value"), ("table", 0.1, "has 0 slide")],
)
def test_what_cannot_be_done_is_named(name, value, said):
    with pytest.raises(Ungrounded, match=said):
        performed(furnished("drawer")[0], "actuate", name, value=value)


@pytest.mark.parametrize(
    "wrong",
    [
        {"kind": "screw"},
        {"axis": (0, 0, 0)},
        {"limits": (0.1, 0.2)},
        {"pivot": (0, np.nan, 0)},
        {"handle": (1, 2)},
    ],
)
def test_a_wrong_part_is_refused(wrong):
    with pytest.raises(BadInput):
        jointed_part(
            **{"name": "a", "geoms": "", "kind": "slide", "axis": (1, 0, 0), "limits": (0, 0.1)} | wrong
        )
