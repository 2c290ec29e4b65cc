"""Refitting to logs: planted values come back, and the export is the user's model with them."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import logbook
import mujoco
import numpy as np
import pytest
from running import dworld, dworld_json, snapshot

from dworld_cli.checks.identification import log_parameters
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.logs import Logs
from dworld_cli.formats.records.twin import Twin
from dworld_cli.twin.log_replay import LogReplay
from dworld_cli.twin.log_replay.initial_state import measured
from dworld_cli.twin.reduced_model import Lean
from dworld_cli.twin.scene import scene_spec
from dworld_cli.workflows.import_logs import import_logs
from dworld_cli.workflows.refit import logs, refit


def record_of(folder, model, header, rows):
    _, model_file, log = logbook.saved(folder, model, header, rows)
    return import_logs(folder / "record", model_file, [log]).record


def exported(record, out):
    assert dworld_json("export", record, "--format", "mjcf", "--out", out)["twin"] == "refit"
    return mujoco.MjModel.from_xml_path(str(out / "scene.xml"))


def test_a_pucks_friction_and_size_come_back_though_the_floor_is_rougher(tmp_path):
    record = record_of(tmp_path, logbook.PUCK_GUESS, *logbook.slides()).folder
    report = dworld_json("refit", record)
    friction = report["parameters"]["Puck.friction"]
    assert friction["verdict"] == "identified" and friction["interval"][0] < 0.3 < friction["interval"][1]
    held_out = next(s for s in report["scores"] if s["held_out"] and s["measure"] == "position_mm")
    assert held_out["after"] < 2 < 20 < held_out["before"]
    assert (record / "001-refit.png").read_bytes().startswith(b"\x89PNG")
    model = exported(record, tmp_path / "scene")
    assert model.geom_friction[1, 0] == pytest.approx(0.3, rel=0.05)
    assert model.geom_size[1, 2] == pytest.approx(0.021, abs=0.0005)
    assert model.body("Puck").mass == pytest.approx(0.2)


def test_a_servos_gain_damping_offset_and_delay_come_back_from_uneven_rows(tmp_path):
    header, rows = logbook.swings(offset=0.02)
    rows = rows[np.random.default_rng(0).random(len(rows)) < 0.9]
    found = refit([record_of(tmp_path, logbook.ARM_GUESS, header, rows)]).twin.values
    assert found["elbow.kp"] == pytest.approx(8, rel=0.1)
    assert found["elbow.damping"] == pytest.approx(0.5, rel=0.15)
    assert found["elbow.offset"] == pytest.approx(0.02, abs=0.008)
    assert found["delay"] == pytest.approx(0.04, abs=0.01)
    servo = exported(tmp_path / "record", tmp_path / "scene").actuator("elbow")
    assert servo.biasprm[:2] == pytest.approx(found["elbow.kp"] * np.array([found["elbow.offset"], -1]))


def test_a_field_without_effect_is_not_identified_and_out_leaves_the_record_alone(tmp_path):
    record = record_of(tmp_path, logbook.PUCK_GUESS, *logbook.slides(count=3)).folder
    before = snapshot(record)
    chosen = ["--param", "Puck.friction=0.1:1", "--param", "body.Puck.mass"]
    found = dworld_json("refit", record, *chosen, "--out", tmp_path / "out")["parameters"]
    assert found["body.Puck.mass"]["verdict"] == "not identified"
    assert found["body.Puck.mass"]["after"] == found["body.Puck.mass"]["before"]
    assert Twin.load(tmp_path / "out/twin.json").values["Puck.friction"] == pytest.approx(0.3, rel=0.05)
    assert "Named parameters: Puck.friction" in dworld("refit", record, "--param", "grip", code=2).stderr
    assert "LOW:HIGH" in dworld("refit", record, "--param", "Puck.size=2:1", code=2).stderr
    assert snapshot(record) == before


def test_a_range_that_excludes_the_truth_cannot_make_the_twin_worse(tmp_path):
    true = logbook.PUCK.format(floor=0, half=0.021, friction=0.3)
    record = record_of(tmp_path, true, *logbook.slides(count=3))
    done = refit([record], ["Puck.friction=0.5:0.9"])
    assert not done.report.improved
    assert done.report.parameters["Puck.friction"].after == pytest.approx(0.3)
    assert done.twin == record.current("twin", Twin)


def test_the_fast_replay_equals_the_plain_loop_that_made_the_log(tmp_path):
    true = logbook.ARM.format(damping=0.5, kp=8, delay='delay="0.04" nsample="12"')
    (trial,) = record_of(tmp_path, true, *logbook.swings(seconds=2)).current("logs", Logs).trials
    trial.columns["elbow.vel"] = trial.columns["gripper.vel"] = np.zeros(len(trial.time))
    model = mujoco.MjModel.from_xml_string(true)
    with ThreadPoolExecutor(2) as pool:
        (predicted,) = LogReplay(model, [trial], pool, 2)(model)
    assert predicted[:, 0] == pytest.approx(measured(trial)[:, 0], abs=1e-5)


def test_a_mesh_model_moves_alike_when_lean_and_after_its_files_are_gone(tmp_path):
    corners = np.random.default_rng(0).uniform(-30, 30, (40, 3)) + np.array([10, 0, 5])
    (tmp_path / "user/parts").mkdir(parents=True)
    (tmp_path / "user/parts/Stone.obj").write_text("".join(f"v {x} {y} {z}\n" for x, y, z in corners))
    (tmp_path / "user/floor.xml").write_text(
        '<mujoco><worldbody><geom type="plane" size="2 2 1"/></worldbody></mujoco>'
    )
    text = """<mujoco><compiler meshdir="parts"/><include file="floor.xml"/>
      <asset><mesh file="Stone.obj" scale="0.001 0.001 0.0005"/></asset>
      <worldbody><body name="Puck"><freejoint/>
      <geom type="mesh" mesh="Stone"/><geom size="0.01" pos="0.02 0 0" contype="0" conaffinity="0"/>
      </body></worldbody></mujoco>"""
    header, rows = logbook.slides(count=1)
    record = record_of(tmp_path / "user", text, header, rows[:15])
    original = mujoco.MjModel.from_xml_path(str(tmp_path / "user/model.xml"))
    shutil.move(record.folder, tmp_path / "record")
    shutil.rmtree(tmp_path / "user")
    dworld("export", tmp_path / "record", "--out", tmp_path / "scene")
    again = mujoco.MjModel.from_xml_path(str(tmp_path / "scene/scene.xml"))
    assert np.array_equal(again.body_mass, original.body_mass) and np.array_equal(
        again.mesh_vert, original.mesh_vert
    )

    record = Record(tmp_path / "record")
    trials = record.current("logs", Logs).trials
    twin = log_parameters.offered(record.current("twin", Twin), original, trials)
    grown = twin.with_values({"Puck.size": 1.08, "Puck.inertia": 1.2, "Puck.friction": 0.3})
    models = (
        original,
        scene_spec(twin).compile(),
        scene_spec(grown).compile(),
        Lean(twin, original, True).compile(grown, 0),
    )
    with ThreadPoolExecutor(1) as pool:
        paths = [LogReplay(model, trials, pool, 1)(model)[0] for model in models]
    assert paths[1] == pytest.approx(paths[0], abs=1e-6)
    assert paths[3] == pytest.approx(paths[2], abs=1e-4)
    assert np.abs(paths[2] - paths[0]).max() > 1e-3


@pytest.mark.parametrize(
    ("model", "fit", "check", "measure", "most"),
    [
        ("cube_toss/cube.xml", "cube_toss/fit.csv", "cube_toss/check.csv", "position_mm", 13.0),
        ("robots/so101/so101_new_calib.xml", "so101_logs/fit/*", "so101_logs/check/*", "joint_rms_deg", 0.95),
    ],
)
@pytest.mark.slow
def test_real_logs_are_predicted_on_recordings_that_the_fit_never_saw(
    tmp_path, outside, model, fit, check, measure, most
):
    dworld("import", "logs", tmp_path / "record", "--model", outside / model, *sorted(outside.glob(fit)))
    dworld("refit", tmp_path / "record")
    unseen = import_logs(tmp_path / "check", outside / model, sorted(outside.glob(check))).trials
    with ThreadPoolExecutor(2) as pool:
        assert (
            logs.assess(exported(tmp_path / "record", tmp_path / "scene"), unseen, pool).measures[measure]
            <= most
        )
