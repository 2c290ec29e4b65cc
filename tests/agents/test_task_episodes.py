"""Episodes of tasks with relations, orders and prerequisites. Each starts from a true twin of its table."""

import json

import numpy as np
import pytest
import stagecraft
from running import invoked
from sentences import Body, scene_options, twin_of

from dworld_cli import api
from dworld_cli.formats.records.journal import Record
from dworld_cli.toolkit.language import correspondence
from dworld_cli.toolkit.language.grounding import ground

BOWL = Body("bowl", "bowl", "white", 0, 0.13, 0.07)
RED, GREEN = Body("red", "block", "red", -0.1, -0.1), Body("green", "block", "green", 0.1, -0.08)


def episode(folder, task, *bodies, options=(), code=0):
    """Where the bodies truly end up, the record's entries, and what the command printed."""
    files = scene_options(twin_of(*bodies), folder)
    done = invoked("episode", "--task", task, *files, "--out", folder / "r", *options, code=code)
    truth = json.loads((folder / "truth.json").read_text())["bodies"]
    return (
        {name: np.array(pose["pos"]) for name, pose in truth.items()},
        Record(folder / "r").entries,
        done.output,
    )


def test_a_block_is_set_down_left_of_the_bowl_and_the_reading_comes_before_any_motion(tmp_path):
    task, name = "move the brownie to the left of the bowl", ("--name", "brownie=green")
    ends, _, printed = episode(tmp_path, task, BOWL, RED, GREEN, options=name)
    x, y, z = ends["green"] - ends["bowl"]
    assert -0.16 < x < -0.09 and abs(y) < 0.05 and abs(z) < 0.002
    assert printed.index("read as 'put green (the brownie) left of bowl'") < printed.index("execute")


@pytest.mark.slow
def test_what_lies_on_top_is_moved_first_and_what_is_done_is_left(tmp_path):
    top, done = (
        Body("top", "block", "blue", -0.1, -0.1, 0.015, 0.036),
        Body("done", "can", "pink", 0.03, 0.13, 0.014, 0.006),
    )
    ends, entries, _ = episode(
        tmp_path,
        "put the can in the bowl and put the red block on the green one",
        BOWL,
        RED,
        GREEN,
        top,
        done,
    )
    assert ends["red"] - ends["green"] == pytest.approx([0, 0, 0.036], abs=0.008) and ends["top"][2] < 0.002
    assert not any("grasp done" in entry.detail for entry in entries)


def test_a_description_keeps_its_body_once_that_has_moved(tmp_path):
    sunk = Body("sunk", "block", "red", 0, 0.13, 0.016, 0.006)
    twin = twin_of(BOWL, RED, GREEN, sunk)
    task = "put the red block in the bowl between the other red block and the green one"
    with stagecraft.begin(tmp_path, twin.mjcf, twin, task) as session:
        api.plan(session)
        assert api.gate(session).passed
        api.execute(session)
        # A reconstruction gives the body in the fingers another name.
        now = session.situation.current
        api.sense(session, api.Twin.parse(now.model_dump_json().replace("sunk", "held"), "a renamed twin"))
        (step,) = ground(task, session.situation.current, session.situation).steps
        assert (step.object, step.target, step.other) == ("held", "red", "green")
        assert api.run_episode(session).status == "success"
        world = stagecraft.true_world(session)
    x, y, z = world.data.joint(world.model.body("sunk").jntadr[0]).qpos[:3]
    assert abs(x) < 0.04 and abs(y + 0.09) < 0.03 and z < 0.002


@pytest.mark.parametrize(
    ("task", "code", "said"),
    [
        ("put the red blok in the bowl", 2, "did you mean 'block'"),
        ("put the block in the bowl", 1, "any of red, green"),
    ],
)
def test_a_task_without_one_meaning_moves_nothing(tmp_path, task, code, said):
    _, entries, printed = episode(tmp_path, task, BOWL, RED, GREEN, code=code)
    assert said in printed and not any(entry.stage == "intent" for entry in entries)


class Claims:
    """A Plan that does nothing and says that its goal holds."""

    def __init__(self, **goal):
        self.goal = goal

    def decide(self, situation):
        return api.Decision.model_validate({"chunk": {"next": "done"}, "goal": [self.goal]})


@pytest.mark.parametrize(
    ("task", "shoved", "status"),
    [
        ("leave it be", 0, "success"),
        ("leave it be", 0.012, "stalled"),
        ("put the red block in the bowl", 0, "stalled"),
    ],
)
def test_a_users_plan_is_judged_by_its_own_goal_and_by_the_tasks(tmp_path, task, shoved, status):
    twin = twin_of(BOWL, RED)
    scene = twin_of(BOWL, Body("red", "block", "red", RED.x + shoved, RED.y)).mjcf
    twin.save(tmp_path / "twin.json")
    (tmp_path / "scene.xml").write_text(scene)
    options = api.Options(task=task, scene=str(tmp_path / "scene.xml"), twin=tmp_path / "twin.json")
    with api.start(
        tmp_path / "r", options, plan=Claims(kind="position", subject="red", axis="x", max=-0.094)
    ) as session:
        progress = api.run_episode(session)
    assert progress.status == status and progress.rounds <= 3


def test_a_block_that_a_later_twin_takes_for_a_can_is_not_left_out_of_all_the_blocks(tmp_path):
    task, twin = "put all the blocks in the bowl", twin_of(BOWL, RED, GREEN)
    mistaken = twin_of(BOWL, Body("red_can", "can", "red", RED.x, RED.y), GREEN)
    with stagecraft.begin(tmp_path, twin.mjcf, twin, task) as session:
        api.sense(session, mistaken)
        with pytest.raises(api.Refused, match="red_can may or may not be among"):
            ground(task, mistaken, session.situation)
        for each in (twin, twin, mistaken):
            api.sense(session, each)
        assert {step.object for step in ground(task, mistaken, session.situation).steps} == {
            "red_can",
            "green",
        }


@pytest.mark.parametrize("kind", ["block", "can"])
def test_a_thing_is_pushed_to_one_side_of_another(tmp_path, kind):
    pushed = Body("red", kind, "red", -0.08, -0.06, 0.025)
    ends, entries, printed = episode(tmp_path, f"push the red {kind} to the left of the bowl", BOWL, pushed)
    x, y, z = ends["red"] - ends["bowl"]
    assert -0.17 < x < -0.09 and abs(y) < 0.05 and abs(z) < 0.002
    assert "left of bowl'" in printed and not any("grasp" in entry.detail for entry in entries)


def test_a_name_that_passes_to_another_body_does_not_take_that_one_along(tmp_path):
    def twin(near, far):
        return twin_of(
            BOWL, Body(near, "block", "red", RED.x, RED.y), Body(far, "can", "green", GREEN.x, GREEN.y)
        )

    with stagecraft.begin(tmp_path, twin("a", "b").mjcf, twin("a", "b"), "pick up the red block") as session:
        for names in ("cb", "ca"):
            api.sense(session, twin(*names))
        assert correspondence.renamed(session.situation) == {"b": "a"}
