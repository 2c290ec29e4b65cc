"""Twins drawn by plain MuJoCo, against pictures of a patterned scene that they were and were not made from."""

import os
import subprocess
import sys

import cv2
import mujoco
import numpy as np
import practice
import pytest
import recorded
import stagecraft
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import ConvexHull
from stagecraft import parameter

from dworld_cli import api
from dworld_cli.formats.observation import Intrinsics, Observation, View, encode_image
from dworld_cli.formats.records.journal import Record, Setup
from dworld_cli.robot import geometry
from dworld_cli.simulator.world import SimulatedRobot
from dworld_cli.twin import render
from dworld_cli.twin.world import World
from dworld_cli.workflows.appearance import atlas
from dworld_cli.workflows.appearance.dressing import dressed_model, placed
from dworld_cli.workflows.appearance.renderer import Renderer
from dworld_cli.workflows.appearance.software import SoftwareRenderer
from dworld_cli.workflows.appearance.texturing import appearance
from dworld_cli.workflows.export import export, subject_of
from dworld_cli.workflows.import_rgbd import import_rgbd

LENS = Intrinsics(width=320, height=240, fx=300, fy=310, cx=150, cy=125)
HANDLE = '<geom type="box" size="0.02 0.015 0.015" pos="0.06 0 0.06"/>'
FLOOR = '<body name="floor"><geom type="box" size="2 2 0.01" pos="0 0 -0.6"/></body>'


def scene(handle="", floor=""):
    mjcf = f"""<mujoco><worldbody>
      <body name="table"><geom type="box" size="0.3 0.25 0.02" pos="0 0 -0.02"/></body>
      <body name="carton" pos="-0.08 0 0" euler="0 0 20"><freejoint/>
        <geom name="carton" type="box" size="0.04 0.03 0.05" pos="0 0 0.05"/>{handle}</body>
      <body name="can" pos="0.12 0.06 0"><freejoint/><geom type="cylinder" size="0.035 0.05" pos="0 0 0.05"/></body>
      {floor}</worldbody></mujoco>"""
    return api.Twin(
        mjcf=mjcf, parameters={"width": parameter(0.08, 0.05, 0.2, to={"geom.carton.size[0]": 0.5})}
    )


def photo(azimuth, gain=1.0):
    """The true scene has a handle and a floor. The carton alone is red, and everything has stripes."""
    world, eye = World(scene(HANDLE, FLOOR)), 0.45 * np.array([np.cos(azimuth), np.sin(azimuth), 0.9])
    view = View("camera", LENS, geometry.matrix(eye, geometry.upright_camera(-eye)))
    seen = render.render(world, world.posed(), view)
    depth = np.nan_to_num(seen.depth, posinf=0)
    stripes = 40 * np.sin((view.origin + depth[..., None] * view.rays()) @ (90, 70, 110))
    colours = np.array([(90, 90, 90), (80, 150, 90), (210, 50, 50), (60, 80, 200), (90, 90, 90)])
    rgb = (gain * (colours[seen.body] + stripes[..., None])).astype(np.uint8)
    return View(
        "camera", LENS, view.camera_to_world, encode_image(rgb, 97), np.rint(1e3 * depth).astype("u2")
    )


@pytest.fixture(scope="module")
def look():
    return appearance(scene(), [photo(azimuth) for azimuth in (-2.2, -0.8, 0.7)])


@pytest.fixture(scope="module")
def renderer():
    with Renderer() as opened:
        yield opened


def test_a_new_viewpoint_shows_the_patterns_with_opengl_and_without(look, renderer):
    model, new = dressed_model(scene(), None, look), photo(-1.5)
    drawn, cast = renderer.image(model, model.qpos0, new), SoftwareRenderer(model).image(model.qpos0, new)
    plain = renderer.image(World(scene()).model, model.qpos0, new)
    assert min(cv2.PSNR(drawn, new.rgb), cv2.PSNR(cast, new.rgb)) > 22 > cv2.PSNR(plain, new.rgb) + 6
    assert cv2.PSNR(drawn, cast) > 30


def test_photos_of_different_exposures_leave_no_seams(renderer):
    model = dressed_model(
        scene(), None, appearance(scene(), [photo(-2.2, 0.64), photo(-0.8), photo(0.7, 0.8)])
    )
    new = photo(-1.5, 0.8)
    assert cv2.PSNR(renderer.image(model, model.qpos0, new), new.rgb) > 25


def redness(image):
    return (image[..., 0].astype(int) - image[..., 1] > 60).sum()


def test_a_body_takes_its_colours_and_its_unmodelled_handle_with_it(look, renderer):
    model, view = dressed_model(scene(), None, look), photo(-0.8)
    gone = model.qpos0.copy()
    gone[2] = -2
    assert redness(renderer.image(model, model.qpos0, view)) == pytest.approx(redness(view.rgb), rel=0.1)
    assert redness(renderer.image(model, gone, view)) < 0.01 * redness(view.rgb)


def test_a_side_that_no_camera_saw_has_the_bodys_colours(renderer):
    model, behind = dressed_model(scene(), None, appearance(scene(), [photo(-0.8)])), photo(2.4)
    assert redness(renderer.image(model, model.qpos0, behind)) == pytest.approx(redness(behind.rgb), rel=0.15)


def test_skins_follow_a_parameter_and_change_no_physics(look):
    wide = scene().with_values({"width": 0.14})
    plain, dressed = World(wide).model, dressed_model(wide, None, look)
    cover = next(skin for skin in look.skins if skin.body == plain.body("carton").id)
    assert np.ptp(placed(plain, cover), axis=0) == pytest.approx([0.14, 0.06, 0.1])
    for field in ("body_mass", "body_inertia", "body_ipos"):
        assert getattr(dressed, field) == pytest.approx(getattr(plain, field), abs=1e-12)
    assert dressed.geom_size[dressed.geom_contype > 0] == pytest.approx(plain.geom_size)


@given(st.integers(0, 1000))
def test_each_texel_of_a_convex_shape_lies_where_its_coordinates_say(seed):
    hull = ConvexHull(np.random.default_rng(seed).normal(0, 0.02, (12, 3)))
    a, b, c = hull.points[hull.simplices.T]
    outward = np.einsum("ij,ij->i", np.cross(b - a, c - a), hull.equations[:, :3])[:, None] > 0
    faces = np.where(outward, hull.simplices, hull.simplices[:, ::-1])
    sheet = atlas.unwrap([(hull.points, faces)], [np.eye(4)], lambda *_: 0.0005)
    points = np.full((*sheet.shape, 3), np.nan)
    for index, chart in enumerate(sheet.charts):
        assert np.isnan(points[sheet.window(index)]).all()
        points[sheet.window(index)] = chart.points
    vertices, _, laid, uv = sheet.mesh()
    column, row = (uv[laid].mean(1) * sheet.shape[::-1]).astype(int).T
    assert len(laid) == len(faces)
    assert points[row, column] == pytest.approx(vertices[laid].mean(1), abs=0.001)


def test_the_gltf_has_the_textures_where_the_photo_has_them(tmp_path):
    view = photo(-0.8)
    stored = {"observation": Observation([view]), "twin": scene()}
    record = Record.create(tmp_path / "record", Setup(source="rgbd"), "sense", **stored)
    done = export(record, tmp_path / "out", "gltf")
    assert trimesh.load(done.path.with_name("backdrop.glb")).extents.max() > 4
    loaded = trimesh.load(done.path)
    pose, name = loaded.graph["carton/carton"]
    mesh = loaded.geometry[name].copy().apply_transform(pose)
    for face in mesh.faces[mesh.face_normals[:, 1] > 0.9]:
        x, y, z = mesh.vertices[face].mean(0)
        column, row = np.rint(view.project(np.array([x, -z, y]))[:2]).astype(int)
        colour = mesh.visual.material.to_color(mesh.visual.uv[face].mean(0)[None])[0, :3]
        assert colour.astype(int) == pytest.approx(view.rgb[row, column], abs=12)


def test_the_exported_scene_has_the_robots_cameras_where_they_were(tmp_path):
    record = Record(recorded.toast())
    model = mujoco.MjModel.from_xml_path(str(export(record, tmp_path).path))
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, model.key("current").id)
    mujoco.mj_forward(model, data)
    for view in api.Situation(record).observation.views:
        camera = data.camera(view.name)
        assert camera.xpos == pytest.approx(view.origin, abs=0.015)
        assert camera.xmat.reshape(3, 3) * (1, -1, -1) == pytest.approx(
            view.camera_to_world[:3, :3], abs=0.03
        )


def test_exported_cameras_lose_the_error_of_their_mounts(tmp_path):
    with stagecraft.begin(tmp_path / "record", practice.SCENE, practice.twin(), practice.TASK) as session:
        subject, _ = subject_of(session.record, None, with_robot=True)
    true = SimulatedRobot.resume(session.record.setup.link.removeprefix("sim:")).hidden.mounts

    def error(mount_of):
        """In the directions in which the wrist cameras see their tools, at 10 cm."""
        errors = []
        for name in ("left_wrist", "right_wrist"):
            poses = (geometry.matrix(m.pos, geometry.rotation(m.quat)) for m in (mount_of(name), true[name]))
            errors.append((np.linalg.solve(*poses) @ (0, 0, 0.1, 1))[:2])
        return np.linalg.norm(errors)

    assert error(lambda name: subject.cameras[name].mount) < error(subject.machine.mount) / 2


PLAIN_MUJOCO = """
import sys, cv2, mujoco
model, photo = mujoco.MjModel.from_xml_path(sys.argv[1]), cv2.imread(sys.argv[2], cv2.IMREAD_COLOR_RGB)
data = mujoco.MjData(model)
mujoco.mj_forward(model, data)
with mujoco.Renderer(model, *photo.shape[:2]) as renderer:
    renderer.update_scene(data, "camera")
    print(cv2.PSNR(renderer.render(), photo))
"""


def test_plain_mujoco_draws_a_real_room_like_its_photo(outside, renderer, tmp_path):
    if not renderer.opengl:
        pytest.skip("needs OpenGL")
    frame = outside / "rooms/uoc_04"
    record = import_rgbd(
        tmp_path / "room", [frame / "color.jpg"], [frame / "depth.png"], [frame / "camera.json"]
    )
    with api.Session(record.folder) as session:
        api.sense(session)
    command = [
        sys.executable,
        "-c",
        PLAIN_MUJOCO,
        export(session.record, tmp_path / "out").path,
        frame / "color.jpg",
    ]
    backend = {"MUJOCO_GL": "egl"} if sys.platform == "linux" else {}
    assert float(subprocess.check_output(command, env=os.environ | backend)) > 24
