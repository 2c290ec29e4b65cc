"""`dworld import rgbd`: the files that people have, and the ones that cannot be right."""

import json
import shutil

import cv2
import mujoco
import numpy as np
import pytest
import yaml
from desks import FLOOR, SAMPLE, SMALL, TABLE, room, studio, thing
from hypothesis import given
from hypothesis import strategies as st
from running import dworld, dworld_json, snapshot

from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.importers.camera_files import read_calibration
from dworld_cli.formats.observation import Observation
from dworld_cli.workflows.import_rgbd import import_rgbd

CAMERA = json.loads((SAMPLE / "camera.json").read_text())
K = [CAMERA["fx"], 0, CAMERA["cx"], 0, CAMERA["fy"], CAMERA["cy"], 0, 0, 1]
COUNTS = cv2.imread(SAMPLE / "depth.png", cv2.IMREAD_UNCHANGED)
COLOUR = cv2.imread(SAMPLE / "color.jpg")
METRES = (COUNTS / 1000).astype(np.float32)
OPEN3D = {"width": 640, "height": 480, "intrinsic_matrix": np.reshape(K, (3, 3)).T.ravel().tolist()}
ROS = {"image_width": 640, "image_height": 480, "camera_matrix": {"rows": 3, "cols": 3, "data": K}}
ECHO = f"header:\n  seq: 1\nheight: 480\nwidth: 640\nD: [0.0, 0.0, 0.0, 0.0, 0.0]\nK: {K}\n---\n"
BOP = {"3": {"cam_K": K, "depth_scale": 1.0}, "4": {"cam_K": [0] * 9, "depth_scale": 0.1}}


def written(folder, name, content):
    path = folder / name
    if isinstance(content, bytes | str):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    elif not isinstance(content, np.ndarray):
        path.write_text(yaml.safe_dump(content) if path.suffix == ".yaml" else json.dumps(content))
    elif path.suffix == ".npy":
        np.save(path, content)
    else:
        cv2.imwrite(path, content)
    return path


def imported(folder, unit=None, **replaced):
    """The sample's view, with some of its files replaced by (name, content)."""
    paths = {"rgb": SAMPLE / "color.jpg", "depth": SAMPLE / "depth.png", "camera": SAMPLE / "camera.json"}
    paths |= {role: written(folder, *file) for role, file in replaced.items()}
    record = import_rgbd(folder / "record", **{role: [path] for role, path in paths.items()}, depth_unit=unit)
    return record.current("observation", Observation).views[0]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return imported(tmp_path_factory.mktemp("plain"))


def options(folder):
    return "--rgb", folder / "color.jpg", "--depth", folder / "depth.png", "--camera", folder / "camera.json"


def test_the_sample_becomes_a_scene_with_its_six_things(tmp_path):
    record = tmp_path / "desk"
    (view,) = dworld_json("import", "rgbd", record, *options(SAMPLE))["views"]
    assert view["camera_to_world"][2][3] == pytest.approx(0.46, abs=0.003)
    picture = cv2.imread(dworld_json("sense", record)["picture"])
    assert picture.shape[1] > 3 * picture.shape[0]
    dworld("export", record, "--format", "mjcf", "--out", tmp_path / "scene")
    model = mujoco.MjModel.from_xml_path(str(tmp_path / "scene" / "scene.xml"))
    names = {model.body(body).name for body in model.jnt_bodyid}
    assert len(names) == 6 and names > {"blue_box", "green_box", "yellow_box", "red_cylinder", "orange_ball"}
    assert model.camera("camera").pos[2] == pytest.approx(0.46, abs=0.003)


SAME = {
    "png with alpha": {"rgb": ("c.PNG", cv2.cvtColor(COLOUR, cv2.COLOR_BGR2BGRA))},
    "float metres": {"depth": ("d.npy", METRES)},
    "NaN for no reading": {"depth": ("d.npy", np.where(COUNTS > 0, METRES, np.nan).astype(">f8")[..., None])},
    "infinity for no reading": {"depth": ("d.npy", np.where(COUNTS > 0, METRES, np.inf))},
    "counts as floats": {"depth": ("d.npy", COUNTS.astype(np.float32))},
    "65535 for no reading": {"depth": ("d.png", np.where(COUNTS > 0, COUNTS, 65535).astype(np.uint16))},
    "three equal channels": {"depth": ("d.png", np.dstack([COUNTS] * 3))},
    "tenths of a millimetre": {"depth": ("d.png", COUNTS * 10), "unit": 0.0001},
    "byte order mark": {"camera": ("c.json", "\ufeff" + json.dumps(CAMERA, indent=2).replace("\n", "\r\n"))},
    "Open3D": {"camera": ("c.json", OPEN3D), "unit": 0.001},
    "ROS calibration": {"camera": ("c.yaml", ROS), "unit": 0.001},
    "ROS 1 topic": {"camera": ("c.yaml", ECHO), "unit": 0.001},
    "ROS 2 topic": {"camera": ("c.txt", ECHO.lower()), "unit": 0.001},
    "BOP": {"camera": ("scene_camera.json", BOP), "depth": ("000003.png", COUNTS)},
}


@pytest.mark.parametrize("form", SAME)
def test_other_ways_to_save_a_frame_give_the_same_view(tmp_path, plain, form):
    view = imported(tmp_path, **SAME[form])
    assert view.camera == plain.camera and np.array_equal(view.rgb, plain.rgb)
    assert np.array_equal(view.depth, plain.depth, equal_nan=True)
    assert np.array_equal(view.camera_to_world, plain.camera_to_world)


NOISE = np.random.default_rng(0).integers(400, 1500, COUNTS.shape).astype(np.uint16)
WRONG = {
    "puts the scene 8.* m away": {"unit": 0.01},
    "puts the scene 0.0.* m away": {"unit": 0.00001},
    "the depth unit is nan": {"unit": float("nan")},
    "puts the scene 8.* m away.*--depth-unit": {"depth": ("d.npy", METRES * 1000.5)},
    "add --depth-unit": {"camera": ("c.json", OPEN3D)},
    "is for 1280x720 images": {"camera": ("c.json", CAMERA | {"width": 1280, "height": 720})},
    "principal point": {"camera": ("c.json", {"0": {"cam_K": [2 * k for k in K[:8]] + [1]}})},
    "focal lengths": {"camera": ("c.json", CAMERA | {"fx": 1.93, "fy": 1.93})},
    "field fy: expected a number": {"camera": ("c.json", CAMERA | {"fy": True})},
    "--frame must say which": {"camera": ("c.json", BOP)},
    "is 320x240 and": {"rgb": ("c.png", COLOUR[::2, ::2])},
    "--rgb takes the colour image": {"rgb": ("c.png", COUNTS)},
    "8 bits a channel": {"depth": ("d.png", COLOUR)},
    "widened from 8 bits": {"depth": ("d.png", COUNTS // 12 * 257)},
    "scaled for display": {"depth": ("d.npy", METRES / METRES.max())},
    "not a whole image": {"depth": ("d.png", (SAMPLE / "depth.png").read_bytes()[:9000])},
    "not a PNG or JPEG": {"rgb": ("c.jpg", b"")},
    "not a whole .npy": {"depth": ("d.npy", b"\x93NUMPY")},
    "no valid depth": {"depth": ("d.png", COUNTS * 0)},
    "every reading is 800": {"depth": ("d.png", COUNTS * 0 + 800)},
    "no table": {"depth": ("d.png", NOISE)},
}


@pytest.mark.parametrize("cause", WRONG)
def test_input_that_cannot_be_right_is_refused_with_its_cause(tmp_path, cause):
    with pytest.raises(BadInput, match=cause):
        imported(tmp_path, **WRONG[cause])
    assert not (tmp_path / "record").exists()


def test_things_without_their_table_are_refused(tmp_path):
    scene = room(thing("box", (0.1, 0.07, 0.03), (0, 0, 0)), thing("box", (0.05, 0.05, 0.03), (0.25, 0.1, 0)))
    studio.save(studio.photograph(*scene, SMALL, studio.looking((0, -0.6, 0.6), (0, 0, 0)))[0], tmp_path)
    assert "no table" in dworld("import", "rgbd", tmp_path / "record", *options(tmp_path), code=2).stderr


def test_a_bare_floor_is_no_table(tmp_path):
    studio.save(
        studio.photograph(*room(FLOOR), SMALL, studio.looking((0, -1, 0.7), (0, 0.3, -0.7)))[0], tmp_path
    )
    with pytest.raises(BadInput, match="bare floor or wall"):
        import_rgbd(tmp_path / "record", *([path] for path in options(tmp_path)[1::2]))


def test_an_existing_folder_is_left_as_it_is(tmp_path):
    shutil.copytree(SAMPLE, tmp_path / "mine")
    before = snapshot(tmp_path)
    assert "already exists" in dworld("import", "rgbd", tmp_path / "mine", *options(SAMPLE), code=2).stderr
    assert snapshot(tmp_path) == before


def test_lens_distortion_is_taken_out(tmp_path, plain):
    matrix, lens = np.reshape(K, (3, 3)).astype(float), [-0.2, 0.05, 0.002, 0, 0]
    pixels = np.indices(COUNTS.shape, np.float32)[::-1].reshape(2, -1).T
    sources = cv2.undistortPoints(pixels[:, None], matrix, np.array(lens), P=matrix).reshape(480, 640, 2)
    bent = cv2.remap(COUNTS, sources, None, cv2.INTER_NEAREST)
    camera = ROS | {"distortion_model": "plumb_bob", "distortion_coefficients": {"data": lens}}
    view = imported(tmp_path, 0.001, depth=("d.png", bent), camera=("c.yaml", camera))
    assert np.nanmean(np.abs(view.depth - plain.depth)) < 0.25 * np.nanmean(np.abs(bent / 1000 - plain.depth))
    assert view.origin[2] == pytest.approx(plain.origin[2], abs=0.001)


@pytest.fixture(scope="module")
def two_views(tmp_path_factory):
    """Their files, and their poses in a world whose table is 0.75 m up."""
    folder = tmp_path_factory.mktemp("views")
    scene, poses = room(TABLE, FLOOR, thing("box", (0.05, 0.04, 0.05), (0, 0, 0.05))), []
    for i, eye in enumerate([(0.1, -0.6, 0.5), (0.6, 0.3, 0.4)]):
        poses.append(studio.looking(eye, (0, 0, 0)))
        studio.save(studio.photograph(*scene, SMALL, poses[i])[0], folder / str(i))
        poses[i][2, 3] += 0.75
    return [[folder / i / name for i in "01"] for name in ("color.jpg", "depth.png", "camera.json")], poses


@pytest.mark.parametrize("form", ["text", "json", "BOP", "Open3D"])
def test_posed_views_keep_their_world_but_for_the_tables_height(tmp_path, two_views, form):
    (rgb, depth, cameras), poses = two_views
    matrix, files = [SMALL.fx, 0, SMALL.cx, 0, SMALL.fy, SMALL.cy, 0, 0, 1], []
    for i, pose in enumerate(poses):
        back = np.linalg.inv(pose)
        bop = {
            "cam_K": matrix,
            "cam_R_w2c": back[:3, :3].ravel().tolist(),
            "cam_t_w2c": list(1e3 * back[:3, 3]),
        }
        content = {
            "text": "\n".join(" ".join(f"{x:.5f}" for x in row) for row in pose),
            "json": pose.tolist(),
            "BOP": {"0": bop},
            "Open3D": {"intrinsic": {"intrinsic_matrix": matrix}, "extrinsic": back.T.ravel().tolist()},
        }[form]
        files.append(written(tmp_path, f"{i}.{'txt' if form == 'text' else 'json'}", content))
    given = (cameras[:1], files) if form in ("text", "json") else (files, [])
    views = (
        import_rgbd(tmp_path / "record", rgb, depth, *given, 0.001).current("observation", Observation).views
    )
    assert [view.origin for view in views] == pytest.approx(
        np.array(poses)[:, :3, 3] - [0, 0, 0.75], abs=0.003
    )


def test_several_views_need_poses_that_agree(tmp_path, two_views):
    inputs, poses = two_views
    with pytest.raises(BadInput, match="need poses"):
        import_rgbd(tmp_path / "record", *inputs)
    inverted = [written(tmp_path, f"{i}.npy", np.linalg.inv(pose)) for i, pose in enumerate(poses)]
    with pytest.raises(BadInput, match="pose"):
        import_rgbd(tmp_path / "record", *inputs, inverted)


VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=9) | st.dictionaries(st.sampled_from(["data", "fx", "0"]), inner),
)
NAMES = [*CAMERA, "K", "D", "cam_K", "camera_to_world", "intrinsic", "extrinsic", "distortion_model"]


@given(st.dictionaries(st.sampled_from(NAMES), VALUES, max_size=3))
def test_any_camera_file_is_read_or_refused_by_name(tmp_path_factory, changes):
    path = written(tmp_path_factory.mktemp("camera"), "camera.json", CAMERA | changes)
    try:
        assert read_calibration(path).intrinsics(640, 480).fx > 0
    except BadInput as error:
        assert str(path) in str(error)
