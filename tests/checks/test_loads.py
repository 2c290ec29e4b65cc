"""What the gate and the completion check make of a body that the robot holds, or has held."""

from dataclasses import replace

import numpy as np
import pytest
import stagecraft
from sentences import Body, twin_of

from dworld_cli import api
from dworld_cli.agents.builtin.plan_revising import revisions
from dworld_cli.agents.builtin.sense_evidence import toppled
from dworld_cli.checks import acceptance
from dworld_cli.checks.gate.verdict import gate
from dworld_cli.checks.review import start_of
from dworld_cli.checks.revision import with_parameters
from dworld_cli.formats.errors import Ungrounded
from dworld_cli.formats.records.predicates import On
from dworld_cli.robot.model import Robot
from dworld_cli.toolkit.language.grounding import ground
from dworld_cli.toolkit.motion import grasping
from dworld_cli.toolkit.motion.path import Path
from dworld_cli.toolkit.motion.search import Search
from dworld_cli.toolkit.perception.scene.merge_twins import fixed, grafted
from dworld_cli.toolkit.perception.scene.static_stability import UNSUPPORTED
from dworld_cli.twin.world import World

BAR = """<body name="bar" pos="-0.08 -0.1 0"><freejoint name="bar"/>
  <geom type="box" size="0.015 {} 0.02" pos="0 0 0.02" mass="0.03" rgba="0.8 0.1 0.1 1"/></body>"""


def lift(session, body):
    situation = session.situation
    _, trial = next(grasping.lifts(Search(), start_of(situation, situation.current), body))
    assert stagecraft.gated(session, trial.chunk).passed
    api.execute(session)
    assert session.situation.gripping.any()


def test_a_load_that_is_longer_than_its_twin_is_no_obstacle_to_itself(tmp_path):
    """Its ends are 22 mm off the twin's once it is in the air. On the table, the twin is right."""
    with stagecraft.begin(tmp_path, *[stagecraft.table(BAR.format(0.07))] * 2) as session:
        lift(session, "bar")
        situation = session.situation
        shorter = situation.current.replace(mjcf=stagecraft.table(BAR.format(0.048)))
        stub = situation.current.replace(mjcf=stagecraft.table(BAR.format(0.015)))
        centre = situation.current.state.bodies["bar"].pos
        near = [
            np.count_nonzero(np.linalg.norm(start_of(situation, twin).unexplained - centre, axis=1) < 0.08)
            for twin in (shorter, stub)
        ]
    assert near[0] == 0 and near[1] > 4


def test_a_load_that_the_twin_s_fingers_would_drop_is_attached_with_evidence(tmp_path):
    scene, task = twin_of(Body("red_block", "block", "red", -0.08, -0.1)), "put the red block on the table"
    with stagecraft.begin(tmp_path, scene.mjcf, scene, task, settings=stagecraft.UNGUARDED) as session:
        lift(session, "red_block")
        assert not any("attached" in each.field for each in revisions(session.situation)[0])
        leaden = with_parameters(session.situation.current, [stagecraft.change("body.red_block.mass", 30)])
        api.observe(session)
        api.sense(session, leaden)
        changes, _ = revisions(session.situation)
        twin, report = acceptance.select(session.situation, changes)
    assert twin.values["body.red_block.attached"] == 1 and not twin.unrevised
    assert all(ruling.accepted for ruling in report.changes)


@pytest.fixture(scope="module")
def lifted_bowl(tmp_path_factory):
    twin = twin_of(Body("bowl", "bowl", "white", -0.08, -0.05, 0.05))
    with stagecraft.begin(tmp_path_factory.mktemp("bowl"), twin.mjcf, twin) as session:
        lift(session, "bowl")
        return session.situation, twin


def test_a_vessel_that_lies_on_its_side_or_has_lost_its_mouth_is_not_put_on_anything(lifted_bowl):
    (situation, twin), goal = lifted_bowl, [On(body="bowl", support="table")]
    pose = situation.current.state.bodies["bowl"]
    lying = twin.replace(state=twin.state.replace(bodies={"bowl": pose.replace(quat=(0.7071, 0.7071, 0, 0))}))
    lump = twin.replace(things=twin.things | {"bowl": twin.things["bowl"].replace(cavities=[])})
    assert not toppled(situation, twin, goal)
    assert toppled(situation, lying, goal) and toppled(situation, lump, goal)


def test_a_load_may_be_set_on_the_table_under_a_workspace_that_keeps_the_tool_higher(tmp_path):
    with stagecraft.begin(tmp_path, *[stagecraft.table(stagecraft.BLOCK)] * 2) as session:
        lift(session, "block")
        start = start_of(session.situation, session.situation.current)
    file = start.robot.file
    box = file.profile.workspace
    raised = Robot(
        file.replace(profile=file.profile.replace(workspace=box.replace(low=(*box.low[:2], 0.021))))
    )
    start = replace(start, world=World(start.world.twin, raised, sensing=True))
    height = start.qpos[start.world.free["block"] + 2]
    way = Path(start).shift("left", np.array([0, 0, 0.008 - height]), 0.05).grip("left", 0.2)
    assert gate(start, api.Chunk(actions=way.actions, moves=["block"])).verdict.refusals == []


def test_a_step_that_was_carried_out_stays_done_when_the_twin_fixes_or_loses_its_body(tmp_path):
    bodies = [Body("red_block", "block", "red", -0.1, -0.1), Body("blue_block", "block", "blue", -0.1, 0.1)]
    twin = twin_of(*bodies, Body("bowl", "bowl", "white", 0.03, 0.0, 0.07))
    task = "put the red block in the bowl, then put the blue block in the bowl"
    with stagecraft.begin(tmp_path, twin.mjcf, twin, task, settings=stagecraft.UNGUARDED) as session:
        with pytest.raises(Ungrounded, match="red_block is fixed"):
            ground(task, fixed(twin, ["red_block"], UNSUPPORTED), session.situation)
        while not session.situation.carried_out(0, "insert"):
            api.plan(session)
            assert api.gate(session).passed
            api.execute(session)
        situation = session.situation
    stuck = ground(task, fixed(situation.current, ["red_block"], UNSUPPORTED), situation)
    lost = ground(task, grafted(situation.current, ["red_block"], twin, []), situation)
    for grounded in (stuck, lost):
        assert [step.untraceable for step in grounded.steps] == [True, False]
    assert len(stuck.goal) == 2 and not stuck.unverifiable
    assert len(lost.goal) == 1 and "no longer has" in lost.unverifiable
