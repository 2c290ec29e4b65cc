"""`dworld import rgbd`: the files that people have, and the ones that cannot be right."""

import io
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
from PIL import ExifTags, Image
from running import dworld, dworld_json, invoked, snapshot

from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.importers.camera_files import read_calibration
from dworld_cli.formats.importers.edge_alignment import alignment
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
BINNED = {
    "width": 1600,
    "height": 1200,
    "K": [2 * K[0], 0, 2 * K[2] + 100.5, 0, 2 * K[4], 2 * K[5] + 60.5, 0, 0, 1],
    "binning_x": 2,
    "binning_y": 2,
    "roi": {"x_offset": 100, "y_offset": 60, "width": 1280, "height": 960, "do_rectify": True},
}
PINHOLE = {name: CAMERA[name] for name in ("fx", "fy", "cx", "cy")}
OTHER = {
    "width": 640,
    "height": 480,
    "fx": 385,
    "fy": 385,
    "ppx": 321,
    "ppy": 238,
    "coeffs": [0.1, 0, 0, 0, 0],
}
KALIBR = {
    "camera_model": "pinhole",
    "intrinsics": list(PINHOLE.values()),
    "distortion_model": "radtan",
    "distortion_coeffs": [0, 0, 0, 0],
    "resolution": [640, 480],
}
OPENCV_XML = f"""<?xml version="1.0"?><opencv_storage><image_width>640</image_width><image_height>480</image_height>
  <camera_matrix type_id="opencv-matrix"><rows>3</rows><cols>3</cols><dt>d</dt><data>{" ".join(map(str, K))}</data>
  </camera_matrix></opencv_storage>"""


def npz(**arrays):
    np.savez(content := io.BytesIO(), **arrays)
    return content.getvalue()


def rows_of(matrix):
    return "\n".join(" ".join(f"{x:.18e}" for x in row) for row in matrix)


def projection(matrix, zoom=1.0):
    return (np.c_[np.reshape(matrix, (3, 3)), np.zeros(3)] * [zoom, zoom, 1, 1]).ravel().tolist()


def moved(image, right=0, zoom=1.0):
    placing = np.array([[zoom, 0, right + 320 * (1 - zoom)], [0, zoom, 240 * (1 - zoom)]])
    return cv2.warpAffine(image, placing, (640, 480), borderMode=cv2.BORDER_REPLICATE)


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


def imported(folder, unit=None, rectified=None, aligned=False, **replaced):
    """The sample's view, with some of its files replaced by (name, content)."""
    paths = {"rgb": SAMPLE / "color.jpg", "depth": SAMPLE / "depth.png", "camera": SAMPLE / "camera.json"}
    paths |= {role: written(folder, *file) for role, file in replaced.items()}
    inputs = {role: [path] for role, path in paths.items()}
    record = import_rgbd(folder / "record", **inputs, depth_unit=unit, rectified=rectified, aligned=aligned)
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
    assert len(names) == 6 and names > {"blue_box", "green_box", "yellow_box", "red_can", "orange_ball"}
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
    "float millimetres": {"depth": ("d.npy", COUNTS + 1e-4 * (COUNTS > 0))},
    "RealSense's scale": {"camera": ("c.json", OPEN3D | {"depth_scale": 0.0010000000474974513})},
    "Open3D's scale": {"camera": ("c.json", OPEN3D | {"depth_scale": 1000.0})},
    "TUM's factor": {"camera": ("c.json", OPEN3D | {"DepthMapFactor": 5000}), "depth": ("d.png", COUNTS * 5)},
    "a projection matrix alone": {"camera": ("c.yaml", {"P": projection(K)}), "unit": 0.001},
    "fields that are off": {
        "camera": ("c.json", CAMERA | {"model": "D435", "flip": False, "binning_x": 1, "min_distance": 0.2})
    },
    "binning and a region": {"camera": ("c.yaml", BINNED), "unit": 0.001},
    "Kalibr": {"camera": ("camchain.yaml", {"cam0": KALIBR}), "unit": 0.001},
    "a section for each stream": {
        "camera": ("c.json", {"color": PINHOLE, "depth": OTHER | {"scale": 0.001}})
    },
    "a prefix for each stream": {
        "camera": ("c.json", {"depth_intrinsic": OTHER, "rgb_intrinsic": PINHOLE, "depth_scale": 0.001})
    },
    "ORB-SLAM": {
        "camera": (
            "c.yaml",
            {f"Camera1.{n}": v for n, v in PINHOLE.items()} | {"RGBD.DepthMapFactor": 1000.0},
        )
    },
    "Zivid": {"camera": ("c.yaml", {"CameraIntrinsics": {"CameraMatrix": PINHOLE}}), "unit": 0.001},
    "OpenCV XML": {"camera": ("c.xml", OPENCV_XML), "unit": 0.001},
    "rows of text": {"camera": ("cam_K.txt", rows_of(np.reshape(K, (3, 3)))), "unit": 0.001},
    "ScanNet": {
        "camera": ("c.txt", rows_of(np.reshape(K, (3, 3)) @ np.eye(3, 4)) + "\n0 0 0 1"),
        "unit": 0.001,
    },
    "npy": {"camera": ("K.npy", np.reshape(K, (3, 3))), "unit": 0.001},
    "npz": {
        "camera": ("c.npz", npz(mtx=np.reshape(K, (3, 3)), dist=np.zeros((1, 5)), ret=0.2)),
        "unit": 0.001,
    },
    "height first, and a unit in words": {
        "camera": ("c.json", PINHOLE | {"image_size": [480, 640], "depth_units": "millimeters"})
    },
    "a lens that is out already": {"camera": ("c.json", CAMERA | {"D": [-0.2, 0, 0, 0], "rectified": True})},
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
    "puts the scene 8.* m away.*--depth-unit": {
        "depth": ("d.npy", METRES * 1000.5),
        "camera": ("c.json", OPEN3D),
    },
    "add --depth-unit": {"camera": ("c.json", OPEN3D)},
    "is for 1280x720 images": {"camera": ("c.json", CAMERA | {"width": 1280, "height": 720})},
    "principal point": {"camera": ("c.json", {"0": {"cam_K": [2 * k for k in K[:8]] + [1]}}), "unit": 0.001},
    "focal lengths": {"camera": ("c.json", CAMERA | {"fx": 1.93, "fy": 1.93})},
    "field fy: expected a number": {"camera": ("c.json", CAMERA | {"fy": True})},
    "--frame must say which": {"camera": ("c.json", BOP)},
    "is 640x360 and": {"rgb": ("c.png", COLOUR[60:420])},
    r"edges do not match.*shifted by \(-40, 0\)": {"rgb": ("c.png", moved(COLOUR, right=40))},
    "edges do not match.*scaled by about 0.72": {"rgb": ("c.png", moved(COLOUR, zoom=1.39))},
    "edges do not match.*mirrored": {"rgb": ("c.png", COLOUR[:, ::-1])},
    "makes the table 4.* m.*--depth-unit": {"unit": 0.004},
    "makes the things on the table about.*--true-scale": {"unit": 0.0025},
    "is for 848x480 images": {"camera": ("c.json", PINHOLE | {"cx": 424, "size": "848x480"}), "unit": 0.001},
    "state width and height": {"camera": ("c.json", PINHOLE | {"cx": 424}), "unit": 0.001},
    "cameras cam0, cam1.*--section": {"camera": ("c.yaml", {"cam0": KALIBR, "cam1": KALIBR})},
    "give different camera matrices": {"camera": ("c.json", CAMERA | {"K": K, "fx": 700})},
    "field OffsetX: seems": {"camera": ("c.json", CAMERA | {"OffsetX": 40})},
    "field region_of_interest: seems": {
        "camera": ("c.json", CAMERA | {"region_of_interest": [8, 8, 640, 480]})
    },
    "field depth_type: seems": {"camera": ("c.json", CAMERA | {"depth_type": "distance_to_camera"})},
    "field frames.0.k1: seems": {"camera": ("c.json", CAMERA | {"frames": [{"k1": 0.1}]})},
    "give different depth units": {"camera": ("c.json", CAMERA | {"depth_scale": 0.0001})},
    "field lens_distortion_table: seems": {"camera": ("c.json", CAMERA | {"lens_distortion_table": [0.1]})},
    "field stream.crop: seems": {"camera": ("c.json", CAMERA | {"stream": {"crop": [8, 8, 0, 0]}})},
    "field rotation: seems": {"camera": ("c.json", CAMERA | {"rotation": 180})},
    "field model: 'distortion.ftheta'": {"camera": ("c.json", CAMERA | {"model": "distortion.ftheta"})},
    "field k4: .*fisheye": {"camera": ("c.json", CAMERA | {"k1": 0.1, "k2": 0, "k3": 0, "k4": 0.01})},
    "give different lenses": {"camera": ("c.json", CAMERA | {"k1": 0.1, "D": [0.2, 0, 0, 0]})},
    "--raw or --rectified": {"camera": ("c.yaml", ROS | {"P": projection(K, 0.9)}), "unit": 0.001},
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


def test_a_close_view_of_things_so_small_that_it_passes_as_a_far_one_is_remarked_on(tmp_path):
    mat = "<geom type='box' size='0.08 0.06 0.005' pos='0 0 -0.005' rgba='0.7 0.6 0.5 1'/>"
    scene = room(mat, thing("box", (0.006, 0.005, 0.005), (0, 0, 0.005)))
    view = studio.photograph(*scene, SMALL, studio.looking((0, -0.08, 0.12), (0, 0, 0)))[0]
    studio.save(view, tmp_path)
    written(tmp_path, "depth.png", np.rint(np.nan_to_num(view.depth) * 1e4).astype(np.uint16))
    for name, more in ("stated", []), ("right", ["--depth-unit", 0.0001]), ("meant", ["--true-scale"]):
        said = invoked("import", "rgbd", tmp_path / name, *options(tmp_path), *more).output
        assert ("set --depth-unit 0.0001" in said) == (name == "stated")


def test_a_close_view_of_a_small_table_is_not_taken_for_a_far_one(tmp_path):
    mat = "<geom type='box' size='0.12 0.09 0.005' pos='0 0 -0.005' rgba='0.7 0.6 0.5 1'/>"
    scene = room(mat, thing("box", (0.015, 0.012, 0.012), (0, 0, 0.012)))
    view = studio.photograph(*scene, SMALL, studio.looking((0, -0.1, 0.14), (0, 0, 0)))[0]
    studio.save(view, tmp_path)
    written(tmp_path, "depth.png", np.rint(np.nan_to_num(view.depth) * 1e4).astype(np.uint16))

    def height(name, *more, code=0):
        return invoked("import", "rgbd", tmp_path / name, *options(tmp_path), *more, code=code).output

    assert "0.0001 for a D405" in height("stated", code=2)
    assert "0.14 m above" in height("right", "--depth-unit", 0.0001)
    assert "1.40 m above" in height("meant", "--true-scale")


def test_a_section_is_chosen_and_unused_fields_are_listed(tmp_path):
    camera = written(
        tmp_path, "c.yaml", {"cam0": OTHER, "cam1": KALIBR | {"rostopic": "/a"}, "depth_scale": 1000}
    )
    arguments = *options(SAMPLE)[:5], camera, "--section", "cam1"
    said = invoked("import", "rgbd", tmp_path / "record", *arguments).stdout
    assert "0.46 m above" in said and "did not use the fields rostopic." in said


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


def bent(lens, fisheye=False, skew=0):
    """The sample's files as a camera with this lens would have taken them."""
    matrix = np.reshape(K, (3, 3)).astype(float)
    pixels = np.indices(COUNTS.shape, np.float32)[::-1].reshape(2, -1).T.copy()
    pixels[:, 0] -= skew * (pixels[:, 1] - K[5]) / K[4]
    undistort = cv2.fisheye.undistortPoints if fisheye else cv2.undistortPoints
    sources = undistort(pixels[:, None], matrix, np.array(lens, float), P=matrix).reshape(480, 640, 2)
    colour, depth = (cv2.remap(image, sources, None, cv2.INTER_NEAREST) for image in (COLOUR, COUNTS))
    return {"rgb": ("c.jpg", colour), "depth": ("d.png", depth)}


def assert_like(view, plain):
    assert np.nanpercentile(np.abs(view.depth - plain.depth), 90) <= 0.003
    assert np.abs(view.rgb.astype(int) - plain.rgb)[60:-60, 60:-60].mean() < 3
    assert view.origin[2] == pytest.approx(plain.origin[2], abs=0.001)


LENS = [-0.2, 0.05, 0.002, 0, 0.01]
LENSES = [
    {"distortion_model": "plumb_bob", "distortion_coefficients": {"data": LENS}},
    {"distortion_model": "plumb_bob", "d": [*LENS, 0, 0, 0]},
    {"model": "distortion.inverse_brown_conrady", "coeffs": LENS},
    {"distCoeffs": [LENS]},
    dict(zip(["k1", "k2", "p1", "p2", "k3"], LENS, strict=True)),
    {"distortion": {"model": "radtan", "k1": -0.2, "k2": 0.05, "k3": 0.01, "p1": 0.002}},
    {"RadialDistortion": [-0.2, 0.05, 0.01], "TangentialDistortion": [0.002, 0]},
]


@pytest.mark.parametrize("fields", LENSES)
def test_a_lens_is_read_under_any_usual_name(tmp_path, fields):
    lens = read_calibration(written(tmp_path, "c.json", CAMERA | fields)).lens
    assert (lens.coefficients.tolist(), lens.fisheye) == (LENS + [0] * 9, False)


@pytest.mark.parametrize(
    ("fields", "taken"),
    [
        (LENSES[0], (LENS,)),
        (LENSES[0] | {"P": projection(K, 0.9)}, (LENS,)),
        ({"distortion_model": "equidistant", "D": [0, 0, 0, 0]}, ([0] * 4, True)),
        ({"skew": 60}, ([0] * 4, False, 60)),
    ],
)
def test_a_lens_is_taken_out(tmp_path, plain, fields, taken):
    assert_like(imported(tmp_path, camera=("c.yaml", CAMERA | fields), **bent(*taken)), plain)


@pytest.mark.parametrize(("lens", "rectified"), [(LENS, None), ([0] * 5, True)])
def test_rectified_images_get_the_projection_matrix(tmp_path, plain, lens, rectified):
    raw = np.multiply(K, [1.1, 1, 1, 1, 1.1, 1, 1, 1, 1]).tolist()
    view = imported(tmp_path, 0.001, rectified, camera=("c.yaml", {"K": raw, "D": lens, "P": projection(K)}))
    assert view.camera == plain.camera and np.array_equal(view.counts, plain.counts)


@pytest.mark.parametrize("calibrated", ["colour", "depth", "unsized"])
def test_depth_of_a_lower_resolution_keeps_its_geometry(tmp_path, plain, calibrated):
    small = {
        "width": 128,
        "height": 96,
        "fx": K[0] / 5,
        "fy": K[4] / 5,
        "cx": (K[2] - 2) / 5,
        "cy": (K[5] - 2) / 5,
    }
    camera = {"colour": CAMERA, "depth": small, "unsized": {"K": K}}[calibrated]
    view = imported(tmp_path, 0.001, depth=("d.png", COUNTS[2::5, 2::5]), camera=("c.json", camera))
    assert dict(view.camera) == pytest.approx(small) and view.rgb.shape == (96, 128, 3)
    assert view.origin[2] == pytest.approx(plain.origin[2], abs=0.002)


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (3, 0), (6, 0)])
def test_a_photo_is_turned_as_its_exif_says_unless_the_depth_was_not(tmp_path, plain, orientation, turns):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(np.rot90(plain.rgb, turns)).save(photo := io.BytesIO(), "JPEG", exif=exif, quality=95)
    assert_like(imported(tmp_path, rgb=("c.jpg", photo.getvalue())), plain)


def test_edges_need_not_match_on_the_users_word_or_in_a_blank_image(tmp_path_factory, plain):
    for changes in (
        {"rgb": ("c.png", moved(COLOUR, 40)), "aligned": True},
        {"rgb": ("c.png", COLOUR * 0 + 90)},
    ):
        assert np.array_equal(imported(tmp_path_factory.mktemp("edges"), **changes).counts, plain.counts)


def test_real_frames_are_aligned_and_not_when_upside_down(outside):
    photos = sorted(outside.glob("r*/*/color.jpg"))[::3]
    assert len(photos) > 10
    for photo in photos:
        colour, depth = cv2.imread(photo), cv2.imread(photo.with_name("depth.png"), cv2.IMREAD_UNCHANGED)
        assert not alignment(colour, depth).refuted and alignment(cv2.flip(colour, -1), depth).refuted, photo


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
NAMES += ["P", "roi", "binning_x", "depth_scale", "k1", "coeffs", "model", "distortion", "skew", "resolution"]
NAMES += ["color", "rgb_fx", "depth", "size", "rectified", "principal_point", "focal_length", "camera_matrix"]


@given(st.dictionaries(st.sampled_from(NAMES), VALUES, max_size=3))
def test_any_camera_file_is_read_or_refused_by_name(tmp_path_factory, changes):
    path = written(tmp_path_factory.mktemp("camera"), "camera.json", CAMERA | changes)
    try:
        assert read_calibration(path).intrinsics(640, 480).fx > 0
    except BadInput as error:
        assert str(path) in str(error)
