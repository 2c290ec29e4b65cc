"""Tracking and the completion check. In each case the twin believes that the task is done."""

from types import SimpleNamespace

import kitchens
import numpy as np
import pytest
from staging import Stage, believing

from dworld_cli.agents.builtin.sense_judging import confirm
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.settings import Settings
from dworld_cli.toolkit.perception.active.viewpoints import looking_at
from dworld_cli.toolkit.perception.tracking import locate
from dworld_cli.twin.world import World

STACK = "stack the red block on the green block"


def judged(stage, twin, task, viewpoint):
    robot, views = stage.robot, [stage.look(viewpoint)]
    known = {"robot": robot, "machine": robot, "joints": robot.home, "settings": Settings(), "entries": []}
    known |= {"latest": lambda role, kind: None, "since": lambda stage: [], "reading": None}
    known["gripping"] = np.zeros(len(robot.arms), bool)
    known["record"] = SimpleNamespace(setup=SimpleNamespace(names={}))
    return confirm(SimpleNamespace(task=task, current=twin, still_views=views, history=[], **known))


DARK_ROD = pytest.mark.xfail(reason="a dark rod, fitted half behind a finger, is `hidden` once it is pressed")


@pytest.mark.parametrize(
    "scene, seed", [("toaster", 2), (kitchens.toaster, 1), pytest.param(kitchens.toaster, 17, marks=DARK_ROD)]
)
def test_toast_is_confirmed_only_with_the_bread_in_and_the_lever_down(scene, seed, tmp_path):
    stage = Stage.of(scene, seed, tmp_path)
    twin, _ = stage.sensed("toast bread")
    travel, start = stage.model.joint("lever").range[1], stage.data.qpos.copy()
    data = World(twin).posed()
    slot, handle = data.site("toaster_slot").xpos, data.site("toaster_handle").xpos
    pose = (*slot[:2], twin.values["toaster.support"] - travel), twin.state.bodies["toaster"].quat
    twin = believing(twin.with_values({"toaster.travel": travel}), bread=pose, toaster_lever=travel)
    top = np.r_[slot[:2], twin.values["toaster.height"]]
    viewpoint = looking_at((top + handle) / 2, handle - top, 25, "")
    verdicts = {}
    for inserted, pressed in [(False, 0), (False, 1), (True, 0), (True, 0.6), (True, 1)]:
        stage.data.qpos[:] = start
        if inserted:
            stage.insert_bread()
        stage.data.joint("lever").qpos[0] = pressed * travel
        stage.run(0.4)
        verdicts[inserted, pressed] = judged(stage, twin, "toast bread", viewpoint).verdict
        seen = locate(twin, [stage.look(viewpoint)], ["toaster_lever"]).state.joints["toaster_lever"]
        assert seen == pytest.approx(pressed * travel, abs=0.003)
    assert verdicts.pop((True, 1)) == "confirmed"
    assert set(verdicts.values()) == {"objection"}


@pytest.fixture
def stacking():
    stage = Stage("blocks", 0)
    twin, _ = stage.sensed(STACK)
    green = twin.state.bodies["green_block"]
    top = np.add(green.pos, [0, 0, twin.values["green_block.height"]])
    return stage, believing(twin, red_block=(top, green.quat)), top


@pytest.mark.parametrize(
    "block, offset, verdict",
    [("red_block", 0.004, "confirmed"), ("red_block", 0.05, "objection"), ("blue_block", 0, "objection")],
)
def test_a_stack_needs_the_right_block_on_top(stacking, block, offset, verdict):
    stage, twin, top = stacking
    stage.put(block, top + np.array([offset, 0, 0.002]), settle=1)
    assert judged(stage, twin, STACK, looking_at(top, top, 40, "")).verdict == verdict


def test_a_view_that_misses_the_stack_confirms_nothing(stacking):
    stage, twin, top = stacking
    stage.put("red_block", top + np.array([0, 0, 0.002]))
    away = np.r_[top[0], top[1] - np.sign(top[1]) * 0.38, 0]
    completion = judged(stage, twin, STACK, looking_at(away, away, 0, "", 0.22))
    assert completion.verdict == "unseen"
    assert judged(stage, twin, STACK, completion.viewpoints[-1]).verdict == "confirmed"


def test_bread_that_the_twin_lifted_is_found_in_its_rack():
    stage = Stage("toaster", 4)
    twin, views = stage.sensed("toast bread")
    pose = twin.state.bodies["bread"]
    for rise in (0.008, 0.03, 0.15):
        located = locate(believing(twin, bread=(np.add(pose.pos, [0, 0, rise]), pose.quat)), views)
        assert {name for name, finding in located.findings.items() if finding.verdict != "seen"} == {"bread"}
        assert located.findings["bread"].shift == pytest.approx(rise, abs=0.003)
        assert located.state.bodies["bread"].pos == pytest.approx(pose.pos, abs=0.002)
    with pytest.raises(BadInput, match="bread"):
        locate(twin, views, ["braed"])
