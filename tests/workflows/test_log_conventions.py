"""Logs in other conventions: converted where the physics allows one reading, and else refused."""

import json
import tracemalloc

import logbook
import mujoco
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from log_commands import imported, trials_in
from logbook import BODY, BRICK
from running import invoked
from scipy.spatial.transform import Rotation

from dworld_cli.robot.geometry import angle_between

HEADER, ROWS = logbook.tosses()
POS, TURNS = ROWS[:, 2:5], Rotation.from_quat(ROWS[:, 5:9], scalar_first=True)
Z_TO_Y = Rotation.from_euler("x", -90, degrees=True)
WHEEL = """<mujoco><compiler angle="radian"/><worldbody><body><joint name="j" damping="1" armature="0.05" {}/>
  <geom size="0.05"/></body></worldbody><actuator><position name="j" joint="j" kp="20"/></actuator></mujoco>"""


def assert_as_tossed(folder, rows=ROWS, quantities=BODY[:7]):
    found = np.vstack([trial.stacked("Puck", quantities) for trial in trials_in(folder)])
    assert angle_between(found[:, 3:7], rows[:, 5:9]).max() < 1e-4
    assert np.delete(found, np.s_[3:7], 1) == pytest.approx(
        np.delete(rows[:, 2 : 2 + len(quantities)], np.s_[3:7], 1), abs=1e-4
    )


@pytest.mark.parametrize("scalar_first", [True, False])
@pytest.mark.parametrize(("up", "body_too"), [("z", True), ("y", True), ("y", False), ("-z", True)])
def test_the_up_axis_and_the_quaternions_order_are_found(tmp_path, up, body_too, scalar_first):
    world = Rotation.from_euler("x", {"z": 0, "y": -90, "-z": 180}[up], degrees=True)
    turns = world * TURNS * world.inv() if body_too else world * TURNS
    rows = np.c_[ROWS[:, :2], world.apply(POS), turns.as_quat(scalar_first=scalar_first)]
    notes = imported(tmp_path, BRICK, HEADER[:9], rows)["notes"]
    assert_as_tossed(tmp_path)
    assert bool(notes) == (up != "z" or not scalar_first)


def test_a_stated_convention_is_taken_at_its_word(tmp_path):
    ball = BRICK.replace('type="box" size="0.06 0.04 0.025"', 'size="0.025"')
    imported(
        tmp_path, ball, HEADER[:9], np.c_[ROWS[:, :5], TURNS.as_quat()], "--quaternion", "xyzw", "--up", "z"
    )
    assert_as_tossed(tmp_path)


def test_poses_that_two_other_readings_allow_are_refused(tmp_path):
    ball, time = BRICK.replace('type="box" size="0.06 0.04 0.025"', 'size="0.025"'), np.arange(50) / 100
    rows = np.c_[time, np.full((50, 2), 0.025), 0.3 + time, np.tile([1, 0, 0, 0], (50, 1))]
    assert (
        "--up x --quaternion wxyz, or --up y" in imported(tmp_path, ball, HEADER[1:9], rows, code=2)["error"]
    )


def test_velocities_in_the_other_frames_are_converted(tmp_path):
    rows = np.c_[ROWS[:, :9], TURNS.apply(ROWS[:, 9:12], inverse=True), TURNS.apply(ROWS[:, 12:])]
    assert len(imported(tmp_path, BRICK, HEADER, rows)["notes"]) == 2
    assert_as_tossed(tmp_path, quantities=BODY)


def test_a_velocity_column_of_zeros_is_not_believed_and_one_in_degrees_is_refused(tmp_path):
    header, rows = logbook.driven(model := WHEEL.format(""), {"j": logbook.wave()}, ["j"], 2)
    in_degrees = np.c_[rows, np.degrees(np.gradient(rows[:, 2], 0.02))]
    assert "[deg/s]" in imported(tmp_path, model, [*header, "j.vel"], in_degrees, code=2)["error"]
    imported(tmp_path, model, [*header, "j.vel"], np.c_[rows, np.zeros(len(rows))])
    assert "j.vel" not in trials_in(tmp_path)[0].columns


@settings(max_examples=10)
@given(
    st.sampled_from([-np.pi, 0]), st.sampled_from([[1], [2], [1, 2]]), st.sampled_from(["", 'range="-5 5"'])
)
def test_angles_that_wrap_are_made_continuous(tmp_path_factory, start, columns, limits):
    folder = tmp_path_factory.mktemp("wrap")
    header, rows = logbook.driven(
        model := WHEEL.format(limits), {"j": lambda t: 4.5 * np.sin(t + 0.2)}, ["j"]
    )
    wrapped = rows.copy()
    wrapped[:, columns] = (rows[:, columns] - start) % (2 * np.pi) + start
    imported(folder, model, header, wrapped)
    assert trials_in(folder)[0].stacked("j", ("target", "pos")) == pytest.approx(rows[:, 1:])


def test_a_step_across_the_whole_range_is_no_wrap(tmp_path):
    header, rows = logbook.driven(
        model := WHEEL.format('range="-3.1 3.1"'), {"j": lambda t: 3 * np.sign(np.sin(2 * t))}, ["j"]
    )
    assert not imported(tmp_path, model, header, rows)["notes"]
    assert trials_in(tmp_path)[0].stacked("j", ("target", "pos")) == pytest.approx(rows[:, 1:])


def motive(
    folder, *options, name="Puck", turns="Quaternion", lost=(), untracked="{i},{time}" + "," * 10, code=0
):
    """The first toss as Motive writes it: y up, in millimetres, with a second body and a marker."""
    poses = np.c_[(Z_TO_Y * TURNS * Z_TO_Y.inv()).as_quat(), 1e3 * Z_TO_Y.apply(POS)][:90]
    lines = [
        f"Format Version,1.24,Take Name,Take 3,Rotation Type,{turns},Length Units,Millimeters,Coordinate Space,Global",
        "",
        ",Type" + ",Rigid Body" * 9 + ",Rigid Body Marker",
        ",Name" + f",{name}" * 8 + f",Wand,{name}:Marker1",
        ",ID" + ",1" * 10,
        "," + ",Rotation" * 4 + ",Position" * 3 + ",Mean Marker Error,Position,Position",
        "Frame,Time (Seconds),X,Y,Z,W,X,Y,Z,,X,X",
        *(
            untracked.format(i=i, time=i / 100)
            if i in lost
            else f"{i},{i / 100}," + ",".join(f"{x:.6f}" for x in pose) + ",0.2,,"
            for i, pose in enumerate(poses)
        ),
    ]
    (folder / "take.csv").write_text("\r\n".join(lines))
    (folder / "model.xml").write_text(BRICK)
    arguments = folder / "record", "--model", folder / "model.xml", folder / "take.csv", *options, "--json"
    return json.loads(invoked("import", "logs", *arguments, code=code).stdout)


def test_a_motive_export_is_cut_where_tracking_was_lost(tmp_path):
    lost = [7, *range(30, 50)]
    assert "Rotation Type is XYZ" in motive(tmp_path, turns="XYZ", code=2)["error"]
    assert "--map" in motive(tmp_path, name="Rigid Body 1", code=2)["error"]
    done = motive(tmp_path, "--map", "Rigid Body 1=Puck", name="Rigid Body 1", lost=lost)
    assert (done["trials"], done["ignored_columns"]) == (2, ["Rigid Body 1:Marker1", "Wand"])
    assert_as_tossed(tmp_path, np.delete(ROWS[:90], lost, 0))


def test_a_long_log_is_never_in_memory_as_text(tmp_path):
    time = np.arange(40_000) / 100
    arguments = logbook.saved(
        tmp_path, WHEEL.format(""), ["time", "j.target", "j.pos"], np.c_[time, np.sin(time), np.sin(time)]
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dworld_cli.formats.importers.csv_table._BLOCK_CELLS", 3000)
        invoked("import", "logs", tmp_path / "warm", *arguments)
        tracemalloc.start()
        invoked("import", "logs", tmp_path / "record", *arguments)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 6 * 3 * time.nbytes
    assert np.array_equal(trials_in(tmp_path)[0].columns["j.pos"], np.sin(time))


def test_an_attached_models_files_come_from_its_own_folder(tmp_path):
    corners = "v 0 0 0\nv {0} 0 0\nv 0 {0} 0\nv 0 0 {0}\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
    (tmp_path / "tool/parts").mkdir(parents=True)
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/tip.obj").write_text(corners.format(0.3))
    (tmp_path / "tool/parts/tip.obj").write_text(corners.format(0.06))
    (tmp_path / "tool/tool.xml").write_text(
        '<mujoco><compiler meshdir="parts"/><asset><mesh file="tip.obj"/></asset>'
        '<worldbody><body name="tip"><geom type="mesh" mesh="tip"/></body></worldbody></mujoco>'
    )
    model = WHEEL.format("").replace(
        "<worldbody>", '<asset><model name="t" file="tool/tool.xml"/></asset><worldbody>'
    )
    model = model.replace("</body>", '<attach model="t" body="tip" prefix="t/"/></body>')
    imported(tmp_path, model, *logbook.driven(WHEEL.format(""), {"j": logbook.wave()}, ["j"], 1))
    invoked("export", tmp_path / "record", "--out", tmp_path / "scene")
    assert mujoco.MjModel.from_xml_path(str(tmp_path / "scene/scene.xml")).body(
        "t/tip"
    ).mass == pytest.approx(0.036)


@pytest.mark.parametrize(("unit", "factor"), [("cm", 100), ("mm", 1000)])
def test_the_one_unit_of_length_that_the_physics_allows_is_converted(tmp_path, unit, factor):
    rows = np.c_[
        ROWS[:, :2], factor * Z_TO_Y.apply(POS), (Z_TO_Y * TURNS * Z_TO_Y.inv()).as_quat(scalar_first=True)
    ]
    assert f"--units {unit}" in imported(tmp_path, BRICK, HEADER[:9], rows)["notes"][0]
    assert_as_tossed(tmp_path)


def test_a_joint_without_a_range_that_swings_by_many_turns_needs_its_unit(tmp_path):
    header, rows = logbook.driven(model := WHEEL.format(""), {"j": logbook.wave(0.2)}, ["j"], 3)
    in_degrees = np.c_[rows[:, 0], np.degrees(rows[:, 1:])]
    assert (
        "--units degrees or --units radians" in imported(tmp_path, model, header, in_degrees, code=2)["error"]
    )
    assert (
        "suits no column" in imported(tmp_path, model, header, in_degrees, "--units", "j=mm", code=2)["error"]
    )
    imported(tmp_path, model, header, in_degrees, "--units", "degrees")
    assert trials_in(tmp_path)[0].stacked("j", ("target", "pos")) == pytest.approx(rows[:, 1:])


@pytest.mark.parametrize(
    ("header", "options"),
    [
        (["Timestamp", "j.target", "j.position"], []),
        (["%time", "j_cmd", "j_pos"], ["%time=time", "*_cmd=*.target", "*_pos=*.pos"]),
        (["t", "target_q_0", "actual_q_0"], ["target_q_*=*.target", "actual_q_*=*.pos", "0=j"]),
    ],
)
def test_other_programs_columns_are_mapped(tmp_path, header, options):
    _, rows = logbook.driven(model := WHEEL.format(""), {"j": logbook.wave()}, ["j"], 1)
    stamped, maps = rows * [1e9, 1, 1], [word for option in options for word in ("--map", option)]
    assert "--units time=ns" in imported(tmp_path, model, header, stamped, *maps, code=2)["error"]
    imported(tmp_path, model, header, stamped, *maps, "--units", "time=ns")
    (trial,) = trials_in(tmp_path)
    assert np.c_[trial.time, trial.stacked("j", ("target", "pos"))] == pytest.approx(rows)


@pytest.mark.parametrize("row", ["", "{i},{time}", "{i},{time},0,0,0,0,0,0,0,,,"])
def test_motives_other_ways_to_write_a_lost_frame_cut_it_too(tmp_path, row):
    assert motive(tmp_path, lost=range(30, 50), untracked=row)["trials"] == 2
    assert_as_tossed(tmp_path, np.delete(ROWS[:90], range(30, 50), 0))
