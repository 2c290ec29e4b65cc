"""LeRobot datasets, which state neither their units nor their arm's calibration."""

import json

import logbook
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from log_commands import refitted, trials_in
from running import invoked

HEADER, ROWS = logbook.swings(seconds=4)
TARGETS, JOINTS = ROWS[:, 1:3], ROWS[:, 3:]
TICK = 2 * np.pi / 4095
SLIDING = logbook.ARM_GUESS.replace(
    'axis="0 0 1" range="-0.2 1.8"', 'type="slide" axis="0 1 0" range="0 0.04"'
)


def usual(joints):
    """Degrees, and percent of the model's gripper."""
    return np.c_[np.degrees(joints[:, 0]), (joints[:, 1] + 0.2) * 50]


def imported(
    folder,
    action,
    state,
    *options,
    names=("elbow.pos", "gripper.pos"),
    model=logbook.ARM_GUESS,
    lengths=None,
    code=0,
    **info,
):
    """With `lengths`, in format v2.1, which has a file for each episode."""
    listed = {"names": names}
    (folder / "meta").mkdir(exist_ok=True)
    (folder / "meta/info.json").write_text(
        json.dumps(info | {"features": {"action": listed, "observation.state": listed}})
    )
    (folder / "data/chunk-000").mkdir(parents=True, exist_ok=True)
    for episode, length in enumerate(lengths or [len(state)]):
        frames = {
            "action": list(np.float32(action[:length])),
            "observation.state": list(np.float32(state[:length])),
            "timestamp": np.float32(np.arange(length) / 50),
            "episode_index": np.full(length, episode),
        }
        name = f"episode_{episode:06d}" if lengths else "file-000"
        pyarrow.parquet.write_table(pyarrow.table(frames), folder / f"data/chunk-000/{name}.parquet")
    (folder / "model.xml").write_text(model)
    arguments = folder / "record", "--model", folder / "model.xml", folder, *options, "--json"
    return json.loads(invoked("import", "logs", *arguments, code=code).stdout)


def stored(folder, names=HEADER[1:]):
    return np.transpose([trials_in(folder)[0].columns[name] for name in names])


def test_only_a_datasets_free_motion_is_fitted(tmp_path):
    _, rows = logbook.swings(seconds=14, holds=(5, 9))
    done = imported(tmp_path, usual(rows[:, 1:3]), usual(rows[:, 3:]), lengths=[700, 700])
    assert (done["trials"], done["joints"]) == (2, ["elbow", "gripper"])
    report = refitted(tmp_path, "--param", "elbow.kp", "--param", "*w.damping", "--param", "delay")
    assert "a gripper held something" in report["notes"][0]
    assert report["parameters"]["elbow.kp"]["after"] == pytest.approx(8, rel=0.05)


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (["main_elbow", "main_gripper"], []),
        (["arm_elbow.position", "arm_gripper_pos"], []),
        ({"motors": ["Elbow", "Gripper"]}, []),
        (["motor_a.pos", "motor_gripper.pos"], ["--map", "motor_a=elbow", "--map", "motor_*=*"]),
        (None, ["--map", "0=elbow", "--map", "1=gripper"]),
    ],
)
def test_other_names_reach_the_models_joints(tmp_path, names, options):
    imported(tmp_path, usual(TARGETS), usual(JOINTS), *options, names=names)
    assert stored(tmp_path) == pytest.approx(ROWS[:, 1:], abs=1e-6)


def test_velocities_and_an_aborted_episode_are_left_out(tmp_path):
    action, state = (np.c_[usual(part), np.zeros(len(part))] for part in (TARGETS, JOINTS))
    done = imported(
        tmp_path, action, state, names=["elbow.pos", "gripper.pos", "elbow.vel"], lengths=[200, 1, 90]
    )
    assert (done["trials"], done["ignored_columns"]) == (2, ["elbow.vel"])
    assert "episode 1, with fewer than 3 rows" in done["notes"][-1]
    assert stored(tmp_path) == pytest.approx(ROWS[:, 1:], abs=1e-6)


def test_two_arms_go_to_a_model_of_both_or_of_one(tmp_path_factory):
    action, state = (np.c_[usual(part), usual(part / 2)] for part in (TARGETS, JOINTS))
    names = [f"{side}_{joint}.pos" for side in ("left", "right") for joint in ("elbow", "gripper")]
    both, one = tmp_path_factory.mktemp("both"), tmp_path_factory.mktemp("one")
    (both / "arm.xml").write_text(logbook.ARM_GUESS.replace('<body pos="0 0', '<body name="base" pos="0 0'))
    arms = "".join(
        f'<body><attach model="arm" body="base" prefix="{side}/"/></body>' for side in ("left", "right")
    )
    option = '<option timestep="0.004" integrator="implicitfast"/>'
    model = f'<mujoco>{option}<asset><model name="arm" file="arm.xml"/></asset><worldbody>{arms}</worldbody></mujoco>'
    imported(both, action, state, names=names, model=model)
    assert stored(both, [f"right/{name}" for name in HEADER[1:]]) == pytest.approx(ROWS[:, 1:] / 2, abs=1e-6)
    assert "--map left_elbow=" in imported(one, action, state, names=names, code=2)["error"]
    imported(one, action, state, "--map", "left_*=", "--map", "right_*=*", names=names)
    assert stored(one) == pytest.approx(ROWS[:, 1:] / 2, abs=1e-6)


@pytest.mark.parametrize("arm", ["degrees", "percent"])
def test_a_sweep_is_read_from_the_encoders_steps_and_not_from_the_model(tmp_path, arm):
    def recorded(joints):
        """The arm sweeps 2100 steps, and the gripper 1550, which is 19 % more than the model's range."""
        ticks = np.rint((joints + np.array([0, 0.2])) / TICK)
        return ticks * [360 / 4095 if arm == "degrees" else 200 / 2100, 100 / 1550]

    assert "gripper (136.3°)" in imported(tmp_path, recorded(TARGETS), recorded(JOINTS))["notes"][-1]
    assert stored(tmp_path) == pytest.approx(ROWS[:, 1:], abs=0.51 * TICK)


def test_percent_of_an_unknown_servo_asks_for_its_units(tmp_path):
    action, state = (
        np.c_[np.round(part[:, 0] / 1.5 * 100, 1), usual(part)[:, 1]] for part in (TARGETS, JOINTS)
    )
    assert "--units" in imported(tmp_path, action, state, code=2)["error"]
    imported(tmp_path, action, state, "--units", "percent")
    assert stored(tmp_path) == pytest.approx(ROWS[:, 1:], abs=1e-3)


@pytest.mark.parametrize(
    ("factor", "options"), [(1, []), (2500, []), (25, []), (1000, ["--units", "gripper=millimetres"])]
)
def test_a_slide_is_read_in_the_one_unit_that_fits_its_travel(tmp_path, factor, options):
    metres = 0.02 + 0.018 * np.sin(ROWS[:, 0] * 2)
    data = np.c_[np.degrees(JOINTS[:, 0]), factor * metres]
    if options:
        assert "percent or millimetres" in imported(tmp_path, data, data, model=SLIDING, code=2)["error"]
        assert (
            "is a slide"
            in imported(tmp_path, data, data, "--units", "gripper=degrees", model=SLIDING, code=2)["error"]
        )
    imported(tmp_path, data, data, *options, model=SLIDING)
    assert stored(tmp_path, ["gripper.pos"])[:, 0] == pytest.approx(metres, abs=1e-7)


@pytest.mark.parametrize(("name", "trials"), [("record-test", 4), ("with_vel", 4), ("aborted_episode", 3)])
def test_a_real_recording_imports_with_its_own_gripper_sweep(tmp_path, outside, name, trials):
    model = outside / "robots/so101/so101_new_calib.xml"
    done = json.loads(
        invoked(
            "import", "logs", tmp_path / "record", "--model", model, outside / "lerobot" / name, "--json"
        ).stdout
    )
    assert done["trials"] == trials
    # Its first frame is 60 steps from closed.
    assert trials_in(tmp_path)[0].columns["gripper.pos"][0] == pytest.approx(
        np.radians(-10) + 60 * TICK, abs=1e-4
    )


def test_the_width_between_two_fingers_is_not_taken_for_a_fraction(tmp_path):
    slide = np.c_[np.degrees(JOINTS[:, 0]), 0.02 + 0.02 * np.sin(3 * ROWS[:, 0])]
    width = slide * [1, 2]
    assert "fraction or width" in imported(tmp_path, width, width, model=SLIDING, code=2)["error"]
    imported(tmp_path, width, width, "--units", "gripper=width", model=SLIDING)
    assert stored(tmp_path, ["gripper.pos"])[:, 0] == pytest.approx(slide[:, 1], abs=1e-6)
