"""Calibration from recorded frames: a real arm's, and simulated ones with planted errors."""

import json
import shutil

import cv2
import mujoco
import numpy as np
import pytest
from arm_frames import OFFSET_M, SCALE, record
from running import ROOT, dworld, dworld_json
from scipy.spatial import KDTree

from dworld_cli.formats.observation import Intrinsics, View
from dworld_cli.formats.robot import Calibration, DepthCorrection, Flaws
from dworld_cli.robot import cameras, geometry, rays
from dworld_cli.robot.conversion.loading import load_robot
from dworld_cli.robot.model import Robot
from dworld_cli.simulator import unit
from dworld_cli.simulator.world import SimulatedRobot

ARM = ROOT / "examples/arm/arm.json"


def gaps_to_the_real_arm(folder, model, calibration):
    """For the pixels that the arm covers: how far the depth is from its surface, and that along the ray."""
    lens = json.loads((folder / "camera.json").read_text())
    camera = Intrinsics(**{key: lens[key] for key in Intrinsics.model_fields})
    view, data = View("", camera, geometry.pose_matrix(calibration.cameras["camera"])), mujoco.MjData(model)
    read = zip(
        json.loads((folder / "truth.json").read_text())["joints"], calibration.joints.values(), strict=True
    )
    data.qpos[:] = [encoder.sign * value + encoder.offset for value, encoder in read]
    mujoco.mj_kinematics(model, data)
    counts, directions = cv2.imread(folder / "depth.png", cv2.IMREAD_UNCHANGED), view.rays()
    own = rays.cast(model, data, view.origin, directions).depth
    measured, both = calibration.depths["camera"].of(counts * 0.001), np.isfinite(own) & (counts > 0)
    surface = KDTree(directions[np.isfinite(own)] * own[np.isfinite(own), None])
    return surface.query((directions[both] * measured[both, None])[::7])[0], np.abs(measured - own)[both][::7]


def test_seven_frames_of_a_real_xarm7_with_no_camera_pose_predict_the_other_three(outside, tmp_path):
    source, model = outside / "roboreg_xarm7", outside / "roboreg_xarm7/model/xarm7_nohand.xml"
    lens = json.loads((source / "00/camera.json").read_text())
    published = np.array(lens.pop("camera_to_world"))
    (tmp_path / "camera.json").write_text(json.dumps(lens))
    for i in range(7):
        (tmp_path / str(i)).mkdir()
        shutil.copy(source / f"0{i}/depth.png", tmp_path / str(i))
        shutil.copy(source / f"0{i}/truth.json", tmp_path / f"{i}/joints.json")
    result = dworld_json("calibrate", *range(7), "--robot-model", model, "--out", "out.json", cwd=tmp_path)
    calibration, compiled = Calibration.load(tmp_path / "out.json"), mujoco.MjModel.from_xml_path(str(model))
    gaps = np.hstack([gaps_to_the_real_arm(source / f"0{i}", compiled, calibration) for i in (7, 8, 9)])
    to_surface, along_ray = np.median(gaps, axis=1)
    print(f"{to_surface * 1e3:.1f} mm from the surface, {along_ray * 1e3:.1f} mm along the ray")
    assert to_surface <= 0.006
    assert along_ray <= 0.0085, "roboreg's pose gives 10.4 mm, and the camera's own noise is about 7"
    assert np.linalg.norm(calibration.cameras["camera"].pos - published[:3, 3]) < 0.04
    assert result["unseen_signs"] == ["joint7"], "its flange is round"


@pytest.fixture(scope="module")
def cluttered(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frames")
    flaws = Flaws(camera_m=0.3, camera_deg=60, offset_deg=4, reversed=1)
    return folder, record(Robot(unit.flawed(load_robot(str(ARM)), flaws, seed=2)), "blocks", folder, 10)


def run(folder, *frames, code=0):
    frames = frames or sorted(folder.glob("*/0*"))
    return dworld(
        "calibrate", *frames, "--robot", "robot.json", "--out", "out.json", "--json", cwd=folder, code=code
    )


@pytest.fixture
def frames(cluttered, tmp_path):
    return shutil.copytree(cluttered[0], tmp_path / "frames")


def test_it_recovers_a_fixed_camera_its_depth_and_the_joints_among_clutter(cluttered, frames):
    truth, loose = cluttered[1], json.loads(run(frames).stdout)["loose_zeros"]
    robot = load_robot(str(frames / "out.json"))
    found = robot.file.calibration
    assert robot.calibrated
    assert np.linalg.norm(np.subtract(found.cameras["front"].pos, truth.mounts["front"].pos)) < 0.01
    depths = np.array([0.35, 0.55])
    assert found.depths["front"].of((depths - OFFSET_M) / SCALE) == pytest.approx(depths, abs=0.003)
    for name, encoder in found.joints.items():
        assert encoder.sign == truth.encoders[name].sign
        assert encoder.offset == pytest.approx(
            truth.encoders[name].offset, abs=0.05 if name in loose else 0.02
        )


def test_it_recovers_wrist_cameras(tmp_path):
    robot = Robot(unit.flawed(load_robot(), Flaws(camera_m=0.02, camera_deg=5), seed=2))
    truth = record(robot, "table", tmp_path, 9)
    for name, found in json.loads(run(tmp_path).stdout)["cameras"].items():
        assert np.linalg.norm(np.subtract(found["pos"], truth.mounts[name].pos)) < 0.004
        assert np.degrees(geometry.angle_between(found["quat"], truth.mounts[name].quat)) < 1
        read = (0.3 - OFFSET_M) / SCALE
        assert found["depth_scale"] * read + found["depth_offset_m"] == pytest.approx(0.3, abs=0.003)


def test_a_frame_with_another_frames_joints_is_named_and_nothing_is_written(frames):
    shutil.copy(frames / "front/07/joints.json", frames / "front/03")
    assert json.loads(run(frames, code=1).stdout)["astray"] == [str(frames / "front/03")]
    assert not (frames / "out.json").exists()


def test_frames_of_one_pose_are_refused(frames):
    for other in frames.glob("front/0[1-9]"):
        shutil.copytree(frames / "front/00", other, dirs_exist_ok=True)
    assert "take very different poses" in run(frames, code=1).stderr


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("joints.json", None, "has no joints.json"),
        ("depth.npy", None, "has no depth.png or depth.npy"),
        ("joints.json", '{"joints": [0, 0]}', "2 readings, for the 6 joints"),
        ("joints.json", '{"joints": {"pan": 0}}', "no reading of 'shoulder'"),
        ("joints.json", '{"joints": [10, -35, 30, 80, 0, 0]}', "give radians"),
        ("joints.json", '{"joints": [NaN, 0, 0, 0, 0, 0]}', "joints.json"),
        (
            "camera.json",
            '{"width": 640, "height": 480, "fx": 500, "fy": 500, "cx": 320, "cy": 240}',
            "differ",
        ),
    ],
)
def test_a_bad_frame_is_named(frames, name, content, message):
    path = frames / "front/01" / name
    path.unlink() if content is None else path.write_text(content)
    said = run(frames, code=2).stderr
    assert message in said and "01" in said


def test_too_few_frames_are_refused(frames):
    assert "has 2 frames" in run(frames, "front/00", "front/01", code=2).stderr


def test_a_simulated_camera_misreads_as_its_calibration_says_and_every_capture_is_corrected():
    depths = {"left_wrist": DepthCorrection(scale=1.25, offset_m=-0.02)}
    robot = Robot(load_robot().file.replace(calibration=Calibration(depths=depths)))
    world, table = SimulatedRobot.create("table", 0, robot.file), np.s_[:200, 200:440]

    class Link:
        def ask(self, op, camera, colour):
            return vars(world.capture(camera, colour)) | {"joints": world.read()}

    view = cameras.as_calibrated(cameras.capture(Link(), robot, "left_wrist"))
    read = world.capture("left_wrist", False).depth[table] * 0.001
    assert np.nanmedian(view.depth[table] - (1.25 * read - 0.02)) == pytest.approx(0, abs=0.001)
    assert abs(np.nanmedian(view.points()[table][..., 2])) < 0.008
    assert view.noise < 0.01, "the second frame is corrected like the first"
