"""Twins, rollouts and residuals, on the inputs that have broken other tools."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stagecraft import BLOCK, UNGUARDED, begin, down_at, parameter, table

from dworld_cli import api
from dworld_cli.checks.identification import scan
from dworld_cli.checks.physics import physics_check
from dworld_cli.checks.residuals import metrics
from dworld_cli.checks.residuals.replay import replay
from dworld_cli.checks.review import validate_twin
from dworld_cli.formats.observation import Intrinsics, View
from dworld_cli.formats.records.reports import Residual
from dworld_cli.robot import geometry
from dworld_cli.robot.cameras import noise_coefficient
from dworld_cli.robot.control.controller import joint_stream
from dworld_cli.robot.conversion.loading import load_robot
from dworld_cli.robot.model import PERIOD, Robot
from dworld_cli.toolkit.motion import poses
from dworld_cli.twin.render import render
from dworld_cli.twin.rollout import hold_still, rollout
from dworld_cli.twin.scene import declare
from dworld_cli.twin.world import World

ROBOT = load_robot()
CAMERA = Intrinsics(width=160, height=120, fx=150, fy=140, cx=52.5, cy=80.0)
ABOVE = geometry.matrix((0, 0, 0.5), np.diag([1.0, -1, -1]))


def revised(twin, field, value):
    return declare(twin, field).with_values({field: value})


def seen(mjcf, pose=ABOVE):
    world = World(api.Twin(mjcf=mjcf))
    depth = render(world, world.posed(), View("c", CAMERA, pose)).depth
    return View(
        "c",
        CAMERA,
        pose,
        counts=np.rint(np.nan_to_num(depth, posinf=0) * 1e4).astype(np.uint16),
        depth_unit=1e-4,
    )


def test_an_off_centre_camera_over_a_tilted_plane_sees_the_analytic_depth():
    view = seen('<mujoco><worldbody><geom type="plane" size="5 5 1" zaxis="0.2 0.1 1"/></worldbody></mujoco>')
    u, v = np.meshgrid(np.arange(160), np.arange(120))
    assert view.depth == pytest.approx(0.5 / (1 - 0.2 * (u - 52.5) / 150 + 0.1 * (v - 80) / 140), abs=1e-4)


def test_a_site_in_view_and_a_thin_box_before_a_far_wall_leave_no_residual():
    card = '<body name="card" pos="0 0 0.3"><geom type="box" size="0.03 0.03 0.0005"/></body>'
    twin = api.Twin(mjcf=table(card, '<site name="marker" size="0.02" pos="0.03 0.03 0.4"/>'))
    entries = metrics.static_residuals(World(twin), [seen(table(card))], api.Settings())
    assert {name.split(":")[1] for name in entries} == {"table", "card"}
    assert max(entry.value for entry in entries.values()) < 1e-4


def test_the_depth_residual_is_the_offset_and_its_tolerance_two_percent():
    twin = revised(api.Twin(mjcf=table(BLOCK.replace("-0.08 -0.1", "0 0"))), "geom.block.pos[2]", 0.027)
    entry = metrics.static_residuals(World(twin), [seen(twin.mjcf)], api.Settings())["depth:block"]
    assert (entry.value, entry.tolerance) == pytest.approx((0.007, 0.02 * 0.46), abs=1e-4)


def test_the_noise_coefficient_is_that_of_app_c():
    rng, z = np.random.default_rng(0), 0.5
    first, second = (
        z + 0.02 * z**2 * rng.normal(size=(40, 40)).repeat(20, 0).repeat(20, 1) for _ in range(2)
    )
    assert noise_coefficient(first, second) == pytest.approx(0.02 * 1.645, rel=0.08)


def test_first_resistance_follows_eq_9():
    def track(stop):
        z = -np.minimum(np.arange(10) * 0.01, stop)
        return metrics.Track(np.c_[0 * z, 0 * z, z][:, None], np.zeros((10, 1, 4)), np.zeros((10, 1)))

    def entry(measured, predicted):
        return metrics.motion_residuals(["a"], track(measured), track(predicted), track(1), api.Settings())[
            "resistance:a"
        ].value

    assert [entry(1, 1), entry(0.03, 0.05), entry(0.03, 1), entry(1, 0.07)] == pytest.approx(
        [0, 0.02, 0.06, 0.02]
    )


def test_the_scan_pads_to_the_neighbours_and_knows_when_it_has_learnt_nothing():
    unknown = parameter(0.3, 0.0, 1.0, to={"geom.a.size[0]": 1}).replace(estimate=0.8)
    assert scan.grid(unknown) == [0, 0.3, 0.5, 0.8, 1]

    def interval(*targets):
        errors = {
            v: {(0, str(t)): Residual(value=abs(v - t), tolerance=0.1) for t in targets}
            for v in scan.grid(unknown)
        }
        found = scan.interval(unknown, errors)
        return found.interval, found.informative

    assert [interval(0.5), interval(0, 1), interval()] == [
        ((0.3, 0.8), True),
        ((0, 1), False),
        ((0, 1), False),
    ]


def test_a_block_grown_into_a_table_behaves_as_if_written_so():
    ball = '<body name="ball" pos="0.28 0 0.2"><freejoint/><geom size="0.02"/></body>'
    mjcf = table('<body name="slab"><geom name="slab" type="box" size="{} 0.2 0.05"/></body>', ball)
    grown, written = (
        World(revised(api.Twin(mjcf=mjcf.format(0.05)), "geom.slab.size[0]", 0.3)),
        World(api.Twin(mjcf=mjcf.format(0.3))),
    )
    ends = [hold_still(world, world.qpos(), 1).qpos[-1] for world in (grown, written)]
    assert ends[0] == pytest.approx(ends[1], abs=1e-9) and ends[0][2] == pytest.approx(0.07, abs=1e-3)


def test_lowering_an_objects_friction_changes_its_sliding():
    ramp = api.Twin(
        mjcf=table(
            '<frame euler="0 20 0" pos="0 0 0.2"><geom type="box" size="0.5 0.2 0.01" pos="0 0 -0.01"/>',
            BLOCK,
            "</frame>",
        )
    )
    worlds = [World(twin) for twin in (ramp, revised(ramp, "geom.block.friction[0]", 0.2))]
    held, slid = (hold_still(w, w.qpos(), 0.4).displacements(np.array([-1]))["block"][0] for w in worlds)
    assert held < 0.003 and slid > 0.1


@pytest.mark.parametrize(("newtons_a_side", "holds"), [(5, True), (0.5, False)])
def test_a_pinched_box_does_not_creep_unless_the_grip_is_weak(newtons_a_side, holds):
    mjcf = ROBOT.file.mjcf.replace(
        'forcerange="-20 20"', f'forcerange="{-2 * newtons_a_side} {2 * newtons_a_side}"'
    )
    robot = Robot(ROBOT.file.replace(mjcf=mjcf))
    box = '<body name="box" pos="-0.1 0 0.3"><freejoint/><geom type="box" size="0.02 0.02 0.02" mass="0.2"/></body>'
    world, joints = (
        World(api.Twin(mjcf=table(box)), robot),
        poses.reach(robot, "left", down_at(-0.1, 0, 0.3), robot.home),
    )
    joints[6] = 0.02
    squeezing = np.tile(joints * (np.arange(14) != 6), (round(10.5 / PERIOD), 1))
    heights = rollout(world, world.qpos(joints=joints), squeezing).qpos[:, 2]
    assert heights[25] - heights[-1] < 0.001 and heights[-1] > 0.29 if holds else heights[-1] < 0.05


def test_a_chunk_that_starts_in_contact_replays_bit_for_bit_from_its_files(tmp_path):
    scene = table(BLOCK)
    with begin(tmp_path, scene, scene, settings=UNGUARDED) as session:
        api.plan(session)
        api.gate(session)
        api.execute(session)
        api.plan(session, api.Decision(chunk=api.Chunk(touches=["block"])))
        api.gate(session)
        api.execute(session)
    live, reopened = session.situation, api.Session(session.record.folder).situation
    runs = [
        replay(World(s.chunks[-1].twin, s.robot), s.chunks[-1], s.settings).rollout for s in (live, reopened)
    ]
    assert runs[0].end.bodies["block"].pos[2] > 0.05 and np.array_equal(runs[0].qpos, runs[1].qpos)


def test_the_physics_check_names_what_is_wrong(tmp_path):
    dented = "0 0 0  .1 0 0  0 .1 0  0 0 .1  .01 .01 .01"
    faces = "0 2 1  0 1 3  0 3 2  1 2 4  2 3 4  3 1 4"
    mjcf = table(
        BLOCK.replace("-0.1 0", "-0.1 0.05"),
        '<body name="sunk" pos="0.1 0.1 0"><geom size="0.02"/></body>',
        '<body name="cup" pos="0.1 -0.2 0"><geom type="mesh" mesh="cup"/></body>',
    ).replace("<worldbody>", f'<asset><mesh name="cup" vertex="{dented}" face="{faces}"/></asset><worldbody>')
    with begin(tmp_path, table(), table()) as session:
        assert physics_check(session.situation, session.situation.current).problems == []
        problems = " | ".join(physics_check(session.situation, api.Twin(mjcf=mjcf)).problems)
    assert (
        "table and sunk overlap by 20.0 mm" in problems and "block is unsupported and falls 50 mm" in problems
    )
    assert "cup is hollow" in problems and "convex hull" in problems


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ('<option gravity="0 0 0"/>', "gravity"),
        ('<option><flag contact="disable"/></option>', "flag"),
        ('<actuator><motor joint="block"/></actuator>', "actuator"),
        ('<equality><weld body1="block" body2="robot/left/hand"/></equality>', "names the robot"),
        ('<contact><exclude body1="block" body2="robot/left/finger"/></contact>', "names the robot"),
        ('<extension><plugin plugin="mujoco.sdf.torus"/></extension>', "plugin"),
        ('<include file="other.xml"/>', "another file"),
        ('<asset><mesh file="../outside.stl"/></asset>', "not listed"),
        (
            '<worldbody><replicate count="100000000"><geom size="1"/></replicate></worldbody>',
            "past the limit",
        ),
        ("<worldbody>" + "<body>" * 200 + "</body>" * 200 + "</worldbody>", "nesting"),
        ('<worldbody><body name="left"/></worldbody>', "name of an arm"),
    ],
    ids=lambda value: value[:24],
)
def test_a_twin_cannot_reach_past_its_scene(extra, cause):
    with pytest.raises(api.BadInput, match=cause):
        validate_twin(api.Twin(mjcf=table(BLOCK).replace("</mujoco>", extra + "</mujoco>")), ROBOT)


@given(st.lists(st.tuples(*[st.floats(-0.028, 0.028)] * 3, st.floats(0, 1)), max_size=4))
def test_a_stream_starts_at_the_last_targets_and_keeps_the_joint_limits(steps):
    start = poses.reach(ROBOT, "left", down_at(-0.1, 0, 0.2), ROBOT.home)
    pose, actions = geometry.as_pose(down_at(-0.1, 0, 0.2)), []
    for *step, closure in steps:
        pose = pose.replace(pos=geometry.vec3(np.add(pose.pos, step)))
        actions.append(api.Action(arms={"left": api.Target(**dict(pose), closure=closure)}))
    stream = joint_stream(ROBOT, start, actions)
    speeds = np.diff(stream.targets, axis=0, prepend=[start], append=stream.targets[-1:]) / PERIOD
    assert np.array_equal(stream.targets[0], start) and len(stream.ends) == max(1, len(steps))
    assert np.all(np.abs(speeds) <= ROBOT.speed_limits * 1.001)
    assert np.abs(np.diff(speeds, axis=0)).max() / PERIOD <= ROBOT.profile.joint_acceleration
    assert ROBOT.tools(stream.targets[-1:])[0][0, 0] == pytest.approx(pose.pos, abs=3e-4)
