"""A fin on a disc, beside the plate that it heats."""

from types import SimpleNamespace

import pytest
from stagecraft import BLOCK, table
from true_twins import at_end, body, box, performed, start_in

from dworld_cli.formats.records.mechanism import JointHypothesis, Mechanism, MovingPart
from dworld_cli.formats.records.twin import Thing, Twin
from dworld_cli.toolkit import skills
from dworld_cli.toolkit.mechanisms import proprioception
from dworld_cli.toolkit.motion.search import Search
from dworld_cli.toolkit.perception.mechanisms import boxes, writing

GREY, LEVEL = (0.5, 0.5, 0.5), (1, 0, 0, 0)
TURNING = JointHypothesis(role="knob", kind="hinge", axis=(0, 0, 1), range=(-3, 3))
FIN = MovingPart(
    name="valve_knob", pos=(0, 0, 0), quat=LEVEL, handle=[((-0.045, -0.012, 0.022), (0.045, 0.012, 0.06))],
    rgb=GREY, handle_rgb=GREY, hypotheses=[TURNING],
)  # fmt: skip
DIAL = Mechanism(
    category="valve", pos=(-0.05, 0.05, 0), quat=LEVEL, bulk=[((-0.05, -0.05, 0), (0.05, 0.05, 0.02))],
    rgb=GREY, parts=[FIN],
)  # fmt: skip


@pytest.fixture(scope="module")
def start():
    plate = body("hob", -0.05, 0.19, box((-0.08, -0.08, 0), (0.08, 0.08, 0.025)), free=False)
    scene = table(plate, BLOCK).replace("<option", '<compiler angle="radian"/><option')
    twin = writing.with_mechanisms(Twin(mjcf=scene, things={"hob": Thing()}), {"valve": DIAL}, {})
    return start_in(twin.mjcf, things=twin.things, mechanisms=twin.mechanisms)


def test_what_is_put_on_a_knob_s_appliance_goes_beside_the_knob(start):
    _, data = at_end(performed(start, "place", "block", "valve"))
    assert data.body("block").xpos == pytest.approx((-0.05, 0.19, 0.025), abs=0.01)


def test_a_knob_that_has_strained_the_arm_is_turned_with_a_light_grip(start):
    step = skills.Step("turn", "valve", "valve_knob", value=1.0)
    (firm,) = skills.named("turn").plan(Search(), start, step)
    halted = SimpleNamespace(chunk=firm.chunk, motion=SimpleNamespace(contact=True))
    (light,) = skills.named("turn").plan(Search(history=[halted]), start, step)
    tightest = [start.robot.closures(each.stream.targets)[:, 0].max() for each in (firm, light)]
    assert tightest[1] < 0.9 < tightest[0]
    assert at_end([light])[1].joint("valve_knob").qpos[0] == pytest.approx(1.0, abs=0.1)

    motion = SimpleNamespace(
        sent=light.stream.targets, joints=light.rollout.joints, contact=None, last_forward=0
    )
    situation = SimpleNamespace(machine=start.robot, settings=start.settings)
    hand = proprioception.hand_path(situation, motion, boxes.frame_of(DIAL), TURNING)
    assert hand.held and hand.measured == pytest.approx(1.0, abs=0.1)
