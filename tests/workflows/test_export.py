"""Exports, opened by other programs."""

import json
import os
import shutil
import subprocess

import cv2
import gymnasium
import mujoco
import numpy as np
import pytest
import recorded
import trimesh
from desks import SAMPLE
from gymnasium.utils.env_checker import check_env
from running import ROOT, dworld, dworld_json, snapshot

from dworld_cli import api
from dworld_cli.checks.residuals.replay import replay
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.observation import Observation
from dworld_cli.formats.records.journal import Record, Setup
from dworld_cli.formats.records.twin import Twin
from dworld_cli.twin.world import World
from dworld_cli.workflows.export import export
from dworld_cli.workflows.import_rgbd import import_rgbd

ENVIRONMENT = "dworld_cli.gym:dworld/Twin-v0"


def replays():
    situation = Situation(Record(recorded.toast()))
    world = World(situation.current, situation.robot)
    return [replay(world, chunk, situation.settings).rollout for chunk in situation.chunks]


def test_the_scene_replays_the_chunks_in_plain_mujoco_from_another_folder(tmp_path):
    done = dworld_json("export", recorded.toast(), "--format", "mjcf", "--out", tmp_path / "scene")
    folder = shutil.move(tmp_path / "scene", tmp_path / "moved")
    model = mujoco.MjModel.from_xml_path(str(folder / "scene.xml"))
    expected = replays()
    assert done["chunks"] == len(expected) >= 3
    for number, ours in enumerate(expected, 1):
        data = mujoco.MjData(model)
        mujoco.mj_resetDataKeyframe(model, data, model.key(f"chunk{number}").id)
        for tick, row in enumerate(
            np.loadtxt(folder / f"chunks/chunk{number}.csv", delimiter=",", skiprows=1), 1
        ):
            data.ctrl[:] = row[1:]
            mujoco.mj_step(model, data, round(0.02 / model.opt.timestep))
            assert np.abs(data.qpos - ours.qpos[tick]).max() < 1e-4


def test_an_export_replaces_its_own_files_and_never_the_users(tmp_path):
    for _ in range(2):
        export(Record(recorded.toast()), tmp_path)
    (tmp_path / "scene.xml").write_text("<mujoco><!-- my edits --></mujoco>")
    before = snapshot(tmp_path)
    assert "scene.xml: exists" in dworld("export", recorded.toast(), "--out", tmp_path, code=2).stderr
    assert snapshot(tmp_path) == before


def test_every_shape_keeps_its_volume_and_its_place_in_gltf(tmp_path):
    shapes = ["box", "sphere", "cylinder", "capsule", "ellipsoid"]
    geoms = [f'type="{shape}" size="0.03 0.05 0.02"' for shape in shapes] + ['type="mesh" mesh="wedge"']
    bodies = "".join(
        f"""<body name="b{i}" pos="{i} 0.3 0.2" euler="10 20 30">
          <geom name="g{i}" {geom} pos="0 0.1 0" euler="0 40 0"/></body>"""
        for i, geom in enumerate(geoms)
    )
    wedge = '<asset><mesh name="wedge" vertex="0.1 0 0  0.2 0 0  0.1 0.1 0  0.1 0 0.3"/></asset>'
    twin = Twin(mjcf=f"<mujoco>{wedge}<worldbody>{bodies}</worldbody></mujoco>")
    record = Record.create(tmp_path / "record", Setup(source="rgbd"), "sense", twin=twin)
    scene = trimesh.load(export(record, tmp_path / "out", "gltf").path)
    model, data = World(twin).model, World(twin).posed()
    for i in range(len(geoms)):
        pose, name = scene.graph[f"b{i}/g{i}"]
        mesh = scene.geometry[name].copy().apply_transform(pose)
        x, y, z = mesh.center_mass
        assert (x, -z, y) == pytest.approx(data.xipos[i + 1], abs=1e-5)
        assert 1000 * mesh.volume == pytest.approx(model.body_mass[i + 1], rel=0.01)


def test_the_gltf_holds_the_breads_path(tmp_path):
    content = export(Record(recorded.toast()), tmp_path, "gltf").path.read_bytes()
    length = int.from_bytes(content[12:16], "little")
    head, buffer = json.loads(content[20 : 20 + length]), content[28 + length :]
    node, (animation,) = [node["name"] for node in head["nodes"]].index("bread"), head["animations"]
    channel = next(c for c in animation["channels"] if c["target"] == {"node": node, "path": "translation"})
    stored = head["accessors"][animation["samplers"][channel["sampler"]]["output"]]
    path = np.frombuffer(
        buffer, "<f4", 3 * stored["count"], head["bufferViews"][stored["bufferView"]]["byteOffset"]
    )
    expected = [rollout.qpos[:, rollout.world.free["bread"] :][:, :3] for rollout in replays()]
    assert path == pytest.approx(np.vstack(expected).ravel(), abs=1e-6)


@pytest.mark.skipif("DWORLD_BLENDER" not in os.environ, reason="set DWORLD_BLENDER to Blender's executable")
def test_blender_has_every_box_where_mujoco_has_it_in_mid_motion(tmp_path):
    glb, script = export(Record(recorded.toast()), tmp_path, "gltf").path, ROOT / "examples/blender/render.py"
    options = ["--background", "--factory-startup", "--python-exit-code", "1", "--python", script]
    subprocess.run(
        [os.environ["DWORLD_BLENDER"], *options, "--", glb, tmp_path / "picture.png", "6"], check=True
    )
    bounds, world = json.loads((tmp_path / "picture.json").read_text()), replays()[0].world
    model, data = world.model, world.posed(np.vstack([rollout.qpos for rollout in replays()])[300])
    boxes = np.flatnonzero((model.geom_type == int(mujoco.mjtGeom.mjGEOM_BOX)) & (model.geom_group < 3))
    assert len(boxes) > 10
    for geom in boxes:
        reach = np.abs(data.geom_xmat[geom].reshape(3, 3)) @ model.geom_size[geom]
        name = f"{model.body(model.geom_bodyid[geom]).name}/{model.geom(geom).name or geom}"
        assert np.array(bounds[name]) == pytest.approx(data.geom_xpos[geom] + [-reach, reach], abs=1e-5)


@pytest.mark.slow
def test_the_video_lasts_as_long_as_the_motion_and_shows_it(tmp_path):
    video = cv2.VideoCapture(
        dworld_json("export", recorded.toast(), "--format", "video", "--out", tmp_path)["path"]
    )
    seconds = video.get(cv2.CAP_PROP_FRAME_COUNT) / video.get(cv2.CAP_PROP_FPS)
    assert seconds == pytest.approx(0.02 * sum(len(rollout.qpos) for rollout in replays()), abs=0.1)
    first = video.read()[1]
    video.set(cv2.CAP_PROP_POS_MSEC, 6000)
    assert (cv2.absdiff(first, video.read()[1]).max(2) > 40).mean() > 0.005


def earned(environment, actions, seed=0):
    environment.reset(seed=seed)
    for action in actions:
        _, reward, terminated, truncated, _ = environment.step(action)
        if terminated or truncated or reward:
            return reward
    return 0


@pytest.mark.filterwarnings("error")
def test_the_environment_is_sound_and_only_the_recorded_actions_earn_its_reward(tmp_path):
    dworld("export", recorded.toast(), "--format", "gym", "--out", tmp_path)
    drawing = gymnasium.make(ENVIRONMENT, folder=tmp_path)
    check_env(drawing.unwrapped)
    belief = json.loads((tmp_path / "environment.json").read_text())["belief"]
    draws = [drawing.reset(seed=seed)[1]["parameters"] for seed in range(4)]
    for name, (low, high) in belief.items():
        assert len({draw[name] for draw in draws if low <= draw[name] <= high}) == 4
    nominal = gymnasium.make(ENVIRONMENT, folder=tmp_path, randomise=False)
    actions = nominal.unwrapped.recorded_actions
    assert earned(nominal, actions) == 1
    assert earned(nominal, actions[: len(actions) // 2]) == 0


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("desk") / "record"
    import_rgbd(folder, [SAMPLE / "color.jpg"], [SAMPLE / "depth.png"], [SAMPLE / "camera.json"])
    with api.Session(folder) as session:
        api.sense(session)
    return session.record


def test_an_imported_scenes_camera_projects_as_the_frames_does(desk, tmp_path):
    model = mujoco.MjModel.from_xml_path(str(export(desk, tmp_path).path))
    data, scene, camera = mujoco.MjData(model), mujoco.MjvScene(model, 1000), mujoco.MjvCamera()
    camera.type, camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, model.camera("camera").id
    mujoco.mj_forward(model, data)
    mujoco.mjv_updateCamera(model, data, camera, scene)
    frustum, view = mujoco.mjv_averageCamera(*scene.camera), desk.current("observation", Observation).views[0]
    right = (frustum.frustum_center + frustum.frustum_width) * np.cross(frustum.forward, frustum.up)
    corner = frustum.pos + 20 * (
        frustum.frustum_near * frustum.forward + frustum.frustum_top * frustum.up + right
    )
    assert view.project(corner)[:2] == pytest.approx([view.camera.width - 0.5, -0.5], abs=0.05)


def test_an_imported_scene_becomes_an_environment_with_a_robot_and_a_goal(desk, tmp_path):
    command = "export", desk.folder, "--format", "gym", "--out", tmp_path / "env"
    assert "--goal" in dworld(*command, code=2).stderr
    body = next(iter(desk.current("twin", Twin).state.bodies))
    lifted = json.dumps({"kind": "position", "subject": body, "axis": "z", "min": 0.3})
    assert "unknown body" in dworld(*command, "--goal", lifted.replace(body, "nothing"), code=2).stderr
    assert "from the start" in dworld(*command, "--goal", lifted.replace("0.3", "-1"), code=2).stderr
    assert "radians" in dworld(*command, "--goal", lifted, "--base", "0,0,0,90", code=2).stderr
    assert not (tmp_path / "env").exists()
    dworld(*command, "--goal", lifted, "--robot", "default", "--base", "0.1,-0.05,0,1.57")
    environment = gymnasium.make(ENVIRONMENT, folder=tmp_path / "env").unwrapped
    check_env(environment, skip_render_check=True)
    assert environment.world.model.body("robot").pos == pytest.approx([0.1, -0.05, 0])
