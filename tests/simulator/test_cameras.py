"""What the simulated robot's cameras show of a scene, and what the seed draws."""

import json

import mujoco
import numpy as np
import pytest

from dworld_cli.formats.observation import View
from dworld_cli.formats.storage.home import home
from dworld_cli.robot import rays
from dworld_cli.robot.conversion.loading import load_robot
from dworld_cli.simulator.world import SimulatedRobot

CAMERA = "left_wrist"
POST = 'type="box" size="0.03 0.03 0.05" pos="0 0 0.05"'
TOP = (0, 0, 0.1)


@pytest.fixture(scope="module")
def robot():
    return load_robot("default").file


@pytest.fixture
def world_of(robot, tmp_path):
    def create(body, assets="", seed=0):
        (tmp_path / "scene.xml").write_text(f"""<mujoco><asset>{assets}</asset><worldbody>
          <light directional="true" dir="0 1 -1"/>
          <geom type="box" size="0.6 0.4 0.02" pos="0 0 -0.02" rgba="0.6 0.5 0.4 1"/>{body}</worldbody></mujoco>""")
        return SimulatedRobot.create(str(tmp_path / "scene.xml"), seed, robot)

    return create


def around(world, point, half=3):
    """The colours around where a point shows, and by how much the depth there is beyond it."""
    pose = world.rig.frame(world.posed(), world.hidden.mounts[CAMERA])
    u, v, z = View("", world.robot.profile.cameras[CAMERA].intrinsics, pose).project(np.array(point))
    frame, window = (
        world.capture(CAMERA, True),
        np.s_[int(v) - half : int(v) + half, int(u) - half : int(u) + half],
    )
    return frame.rgb[window].reshape(-1, 3), frame.depth[window] * frame.depth_unit - z


@pytest.mark.parametrize(
    "body",
    [
        f'<body><geom {POST} group="3"/></body>',
        f'<geom {POST} group="4"/>',
        f'<geom {POST} rgba="1 0 0 0"/>',
        f'<body><geom type="box" size="0.04 0.04 0.01" pos="0 0 0.01"/><geom {POST} group="3"/></body>',
    ],
)
def test_a_collider_without_a_skin_is_seen(world_of, body):
    assert abs(np.median(around(world_of(body), TOP)[1])) < 0.005


def test_a_skin_hides_its_collider(world_of):
    skin = '<geom type="box" size="0.025 0.025 0.045" pos="0 0 0.045" contype="0" conaffinity="0" rgba="0 0 1 1"/>'
    colours, _ = around(world_of(f'<body>{skin}<geom {POST} group="3" rgba="1 0 0 1"/></body>'), (0, 0, 0.09))
    assert colours.mean(0).argmax() == 2


def test_glass_shows_in_colour_and_is_never_measured(world_of):
    colours, beyond = around(world_of(f'<geom {POST} rgba="0 0 1 0.3"/>'), TOP, 6)
    assert np.abs(beyond).min() > 0.02
    assert colours.mean(0).argmax() == 2


@pytest.mark.parametrize(
    "shape",
    [
        'type="box" size="0.05 0.05 0.01"',
        'type="mesh" mesh="slab"',
    ],
)
def test_a_texture_lies_where_mujoco_puts_it(world_of, shape):
    corners = [(x, y, z) for z in (-0.01, 0.01) for y in (-0.05, 0.05) for x in (-0.05, 0.05)]
    assets = f"""<texture name="t" type="2d" builtin="checker" rgb1="1 0 0" rgb2="0 0 1" width="32" height="32"/>
      <material name="m" texture="t" specular="0"/>
      <mesh name="slab" vertex="{" ".join(map(str, np.ravel(corners)))}" texcoord="{"0 1 1 1 0 0 1 0 " * 2}"
            face="4 5 7 4 7 6 0 3 1 0 2 3 0 1 5 0 5 4 2 7 3 2 6 7 0 4 6 0 6 2 1 3 7 1 7 5"/>"""
    world = world_of(f'<geom {shape} pos="0 0 0.01" material="m"/>', assets)
    quarters = [(x, y, 0.02) for y in (0.025, -0.025) for x in (-0.025, 0.025)]
    assert [around(world, point)[0].mean(0).argmax() for point in quarters] == [0, 2, 2, 0]


def test_a_post_casts_a_shadow_away_from_the_light(world_of):
    world = world_of(f"<geom {POST}/>")
    lit, shaded = (around(world, (0, y, 0))[0].mean() for y in (-0.06, 0.06))
    assert shaded < 0.8 * lit


def test_a_room_stands_behind_a_scene_that_has_none(world_of):
    beside_the_table = world_of("").capture(CAMERA, False).depth[5:60, 590:635] / 1000
    assert (beside_the_table > 1).mean() > 0.9


def test_a_camera_that_is_just_inside_its_housing_sees_out():
    model = mujoco.MjModel.from_xml_string("""<mujoco><worldbody><geom type="plane" size="1 1 1"/>
      <body pos="0 0 0.5"><geom type="box" size="0.02 0.02 0.02"/></body></worldbody></mujoco>""")
    data, down = mujoco.MjData(model), np.array([[0, 0, -1.0]])
    mujoco.mj_forward(model, data)
    assert rays.cast(model, data, np.array([0, 0, 0.483]), down).depth == pytest.approx(0.483)
    assert rays.cast(model, data, np.array([0, 0, 0.523]), down).depth == pytest.approx(0.003)


def test_a_resumed_world_gives_the_frames_that_it_would_have(robot):
    world = SimulatedRobot.create("toaster", 3, robot)
    resumed = SimulatedRobot.resume(world.handle)
    first, second = world.capture(CAMERA, True), resumed.capture(CAMERA, True)
    assert np.array_equal(first.depth, second.depth) and np.array_equal(first.rgb, second.rgb)


def test_the_seed_draws_what_a_twin_takes_for_granted(robot):
    def constants(seed):
        model = SimulatedRobot.create("toaster", seed, robot).model
        lever, finger = model.joint("lever"), model.body("robot/left/finger")
        pad, gripper = model.geom(finger.geomadr[0]), model.joint("robot/left/gripper")
        joints = lever.damping, lever.armature, model.dof_solimp[lever.dofadr[0], :3], gripper.damping
        return np.concatenate([*joints, pad.friction, pad.solref[:1], model.geom("table").solref[:1]])

    assert (constants(1) != constants(2)).all()


def test_a_world_that_was_stored_with_plain_cameras_keeps_them(robot):
    handle = SimulatedRobot.create("table", 0, robot).handle
    stored = home() / "worlds" / handle / "world.json"
    stored.write_text(json.dumps({k: v for k, v in json.loads(stored.read_text()).items() if k != "stereo"}))
    table = SimulatedRobot.resume(handle).capture(CAMERA, True).rgb[50:200, 220:420]
    assert np.ptp(table, axis=(0, 1)).max() <= 5
