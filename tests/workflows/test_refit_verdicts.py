"""What a refit claims is true: of logs with gaps, of values that only act together, and of wrong models."""

import runpy
from types import SimpleNamespace

import logbook
import mujoco
import numpy as np
import pytest
from log_commands import imported, refitted
from logbook import driven, wave
from running import ROOT, invoked
from scipy.stats import binom

coverage = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks" / "refit_coverage.py")))
PAN = """<mujoco><compiler angle="radian"/><option timestep="0.005" integrator="implicitfast"/><worldbody>
  <body><joint name="pan" damping="{damping}" armature="0.05"/><geom size="0.05"/></body></worldbody>
  <actuator><position name="pan" joint="pan" kp="40" kv="1"/></actuator></mujoco>"""
TWO_LINKS = """<mujoco><compiler angle="radian"/><option timestep="0.005" integrator="implicitfast"/>
  <default><joint axis="0 1 0" damping="1"/><geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.02" contype="0"/></default>
  <worldbody><body><joint name="lift"/><geom/><body pos="0.3 0 0"><joint name="elbow"/><geom/></body></body></worldbody>
  <actuator><position name="lift" joint="lift" kp="{kp}"/><position name="elbow" joint="elbow" kp="200"/></actuator>
  {key}</mujoco>"""
FOLDED = '<keyframe><key name="home" qpos="0 2.5" ctrl="0 2.5"/></keyframe>'
PINCER = """<mujoco><compiler angle="radian"/><option timestep="0.004" integrator="implicitfast"/>
  <default><joint damping="0.05" armature="0.003"/><geom type="capsule" fromto="0 0 0 0.05 0 0" size="0.005" contype="0"/></default>
  <worldbody><body><joint name="wrist" axis="0 1 0" damping="0.3"/><geom/>
    <body pos="0.05 0.02 0"><joint name="left" range="0 0.8"/><geom/>
      <body name="tip" pos="0.05 0 0"><joint name="tip"/><geom fromto="0 0 0 0 0.02 0"/></body></body>
    <body name="rod" pos="0.05 0.04 0"><joint name="rod"/><geom/></body>
    <body pos="0.05 -0.02 0"><joint name="right" axis="0 0 -1" range="0 0.8"/><geom/></body></body></worldbody>
  <tendon><fixed name="both"><joint joint="left" coef="0.5"/><joint joint="right" coef="0.5"/></fixed></tendon>
  <equality><joint joint1="left" joint2="right"/><connect body1="rod" body2="tip" anchor="0.05 0 0"/></equality>
  <actuator><position name="drive" joint="wrist" kp="5"/>
    <general name="grip" tendon="both" biastype="affine" gainprm="{gain}" biasprm="0 -{kp} 0"/></actuator></mujoco>"""


@pytest.mark.slow
def test_intervals_hold_the_truth_as_often_as_they_claim_and_a_right_model_stays(tmp_path):
    held = []
    for seed in range(100, 114):
        drawn = coverage.draw(seed)
        wrong = coverage.refitted(drawn, drawn.wrong_model, tmp_path / f"wrong{seed}")
        right = coverage.refitted(drawn, drawn.true_model, tmp_path / f"right{seed}")
        assert not (right.improved or right.misfit or wrong.misfit), seed
        assert all(p.after == p.before for p in right.parameters.values())
        held += coverage.claims(drawn, wrong).values()
    assert len(held) >= 12
    assert held.count(False) <= binom.ppf(0.95, len(held), 0.05)


def test_neither_term_of_a_sum_is_identified(tmp_path):
    imported(tmp_path, PAN.format(damping=1), *driven(PAN.format(damping=3), {"pan": wave(1)}, ["pan"], 10))
    found = refitted(tmp_path, "--param", "pan.damping", "--param", "actuator.pan.biasprm[2]=-5:0")[
        "parameters"
    ]
    damping, kv = found.values()
    assert damping["verdict"] == kv["verdict"] == "only in combination"
    assert damping["after"] - kv["after"] == pytest.approx(4, rel=0.01)
    assert damping["interval"][0] < 3 < damping["interval"][1] and kv["interval"][0] < -1 < kv["interval"][1]


def test_only_what_is_wrong_changes_though_others_could_make_up_for_it(tmp_path):
    imported(tmp_path, PAN.format(damping=1), *driven(PAN.format(damping=2.5), {"pan": wave(1)}, ["pan"]))
    changed = {
        name: p["after"] for name, p in refitted(tmp_path)["parameters"].items() if p["after"] != p["before"]
    }
    assert changed == {"pan.damping": pytest.approx(2.5, rel=0.02)}


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda pos: -pos, "wrong sign"),
        (lambda pos: pos + 0.4, "zeros may differ"),
        (lambda pos: pos * 2, "gear ratio"),
        (lambda pos: np.roll(pos, 20), "clocks may differ"),
    ],
)
def test_a_log_that_no_values_explain_is_said_first_and_changes_nothing(tmp_path, spoil, cause):
    header, rows = driven(model := PAN.format(damping=1), {"pan": wave()}, ["pan"])
    imported(tmp_path, model, header, np.c_[rows[:, :2], spoil(rows[:, 2])][20:])
    said = invoked("refit", tmp_path / "record", "--param", "pan.offset", "--param", "delay", code=1).stdout
    assert said.startswith("The model does not explain the logs") and cause in said.splitlines()[0]
    assert said.count("identified") == said.count("not identified") == 2
    assert all(line.split()[1:3] == ["0", "0"] for line in said.splitlines() if "identified" in line)


def test_values_that_do_not_explain_a_log_are_taken_only_on_request(tmp_path):
    header, rows = driven(model := PAN.format(damping=1), {"pan": wave()}, ["pan"])
    imported(tmp_path, model, header, rows + np.array([0, 0, 0.15]))
    report = refitted(tmp_path, "--param", "pan.offset", "--keep-misfit", code=1)
    offset = report["parameters"]["pan.offset"]
    assert report["misfit"] and (offset["after"], offset["verdict"]) == (0.06, "not identified")


def test_a_body_that_floats_above_the_models_table_is_not_explained(tmp_path):
    header, rows = logbook.slides(count=2)
    rows[:, 4] += 0.1
    imported(tmp_path, logbook.PUCK_GUESS, header, rows)
    assert "table's height" in refitted(tmp_path, "--param", "Puck.friction", code=1)["misfit"]


@pytest.mark.parametrize(
    ("key", "options", "verdict"),
    [(FOLDED, [], "only in combination"), ("", ["--hold", "elbow=2.5"], "identified")],
)
def test_a_joint_that_is_not_logged_stands_at_the_keyframe_or_where_it_is_said_to(
    tmp_path, key, options, verdict
):
    log = driven(TWO_LINKS.format(kp=30, key=FOLDED), {"lift": wave()}, ["lift"], key=0)
    model = TWO_LINKS.format(kp=50, key=key)
    if options:
        assert "--hold elbow=" in imported(tmp_path, model, *log, code=2)["error"]
    assert len(imported(tmp_path, model, *log, *options)["notes"]) == (not options)
    found = refitted(tmp_path, "--param", "lift.kp", "--param", "lift.offset")["parameters"]
    assert (found["lift.kp"]["after"], found["lift.kp"]["verdict"]) == (pytest.approx(30, rel=0.01), verdict)
    assert found["lift.offset"]["after"] == 0


@pytest.mark.parametrize("column", ["grip.target", "left.target", "unlogged"])
def test_a_tendon_grippers_target_reaches_its_actuator_or_is_estimated(tmp_path, column):
    header, rows = driven(
        PINCER.format(gain=0.006, kp=2), {"drive": wave(), "grip": wave(100, 130)}, ["wrist", "left"]
    )
    header[2] = column
    imported(tmp_path, PINCER.format(gain=0.012, kp=4), header, rows)
    report = refitted(tmp_path, "--param", "*.kp")
    found = {name: p["after"] for name, p in report["parameters"].items()}
    assert found == {"wrist.kp": 5} | (
        {} if column == "unlogged" else {"left.kp": pytest.approx(2, rel=0.02)}
    )


def test_a_pairs_friction_is_fitted_where_it_governs(tmp_path):
    named = logbook.PUCK.format(floor=1, half=0.021, friction=0.1).replace(
        'type="plane"', 'name="floor" type="plane"'
    )
    pair = '<contact><pair geom1="floor" geom2="puck" friction="0.7 0.7"/></contact></mujoco>'
    imported(
        tmp_path,
        named.replace('type="box"', 'name="puck" type="box"').replace("</mujoco>", pair),
        *logbook.slides(3),
    )
    friction = refitted(tmp_path, "--param", "Puck.friction")["parameters"]["Puck.friction"]
    assert (friction["before"], friction["verdict"]) == (0.7, "identified")
    invoked("export", tmp_path / "record", "--out", tmp_path / "scene")
    model = mujoco.MjModel.from_xml_path(str(tmp_path / "scene/scene.xml"))
    assert model.pair_friction[0, :2] == pytest.approx([0.3, 0.3], rel=0.03)


@pytest.mark.parametrize("damping", [1, 2.5])
@pytest.mark.parametrize(
    ("ahead", "reading"), [(lambda t: t, "between the rows"), (lambda t: 0.02, "row before")]
)
def test_targets_that_act_before_their_row_are_not_fitted_as_a_quicker_servo(
    tmp_path, damping, ahead, reading
):
    log = driven(PAN.format(damping=damping), {"pan": wave(1)}, ["pan"], 4, ahead=ahead)
    imported(tmp_path, PAN.format(damping=1), *log)
    report = refitted(tmp_path, "--param", "pan.damping", "--param", "pan.armature", "--param", "delay")
    assert reading in report["notes"][0]
    found = {name: p["after"] for name, p in report["parameters"].items()}
    assert found == {"pan.damping": pytest.approx(damping, rel=0.02), "pan.armature": 0.05, "delay": 0}


CART = """<mujoco><option timestep="0.004" integrator="implicitfast"/><default><geom contype="0"/></default><worldbody>
  <body><joint name="cart" type="slide" axis="1 0 0" damping="{damping}"/><geom size="0.05" mass="1"/>
    <body><joint name="pole" axis="0 1 0"/><geom size="0.02" pos="0 0 -0.4" mass="0.4"/></body></body></worldbody>
  <actuator><position name="cart" joint="cart" kp="150"/></actuator></mujoco>"""


@pytest.mark.parametrize("damping", [6, 15])
def test_the_swing_of_a_passive_joint_that_is_not_logged_is_estimated(tmp_path, damping):
    imported(
        tmp_path,
        CART.format(damping=6),
        *driven(CART.format(damping=damping), {"cart": wave(0.1)}, ["cart"], 4),
    )
    report = refitted(tmp_path, "--param", "cart.damping")
    found = report["parameters"]["cart.damping"]
    assert found["after"] == pytest.approx(damping, rel=0.05) and report["scores"][0]["after"] < 0.3
    assert (found["verdict"] == "identified") == (damping == 6) == (not report["improved"])


def test_a_body_whose_shape_is_in_a_child_has_only_its_friction_changed(tmp_path):
    model = logbook.PUCK.format(floor=1, half=0.021, friction=0.8)
    nested = model.replace("<freejoint/>", "<freejoint/><body>").replace("</body>", "</body></body>")
    header, rows = logbook.slides(3)
    imported(tmp_path, nested, header[:9], rows[rows[:, 1] > 0.06, :9])
    found = refitted(tmp_path)["parameters"]
    assert "Puck.size" in found
    changed = {name: p["after"] for name, p in found.items() if p["after"] != p["before"]}
    assert changed == {"Puck.friction": pytest.approx(0.3, rel=0.05)}


def test_a_body_that_slides_on_joints_has_its_contact_fitted(tmp_path):
    def sledge(friction):
        joints = '<joint name="x" type="slide" axis="1 0 0"/><joint type="slide"/>'
        key = '<keyframe><key qpos="0 0" qvel="4 0"/></keyframe></mujoco>'
        model = logbook.PUCK.format(floor=0, half=0.02, friction=friction)
        return model.replace("<freejoint/>", joints).replace("</mujoco>", key)

    imported(tmp_path, sledge(0.6), *driven(sledge(0.2), {}, ["x"], 1.5, key=0))
    friction = refitted(tmp_path)["parameters"]["Puck.friction"]
    assert (friction["after"], friction["verdict"]) == (pytest.approx(0.2, rel=0.03), "identified")


def test_a_spring_that_the_model_has_is_fitted(tmp_path):
    sprung = PAN.replace("armature", 'stiffness="{spring}" armature').format
    imported(
        tmp_path,
        sprung(damping=1, spring=4),
        *driven(sprung(damping=1, spring=9), {"pan": wave()}, ["pan"], 3),
    )
    found = refitted(tmp_path, "--param", "*.stiffness")["parameters"]
    assert found["pan.stiffness"]["after"] == pytest.approx(9, rel=0.01)


def test_a_ball_whose_quaternions_are_in_another_order_is_not_explained(tmp_path):
    ball = logbook.PUCK.format(floor=0, half=0, friction=0.3).replace(
        'type="box" size="0.04 0.04 0"', 'size="0.02"'
    )
    data, rows = mujoco.MjData(model := mujoco.MjModel.from_xml_string(ball)), []
    data.qvel[:2] = 0.5, 0.2
    for row in range(60):
        rows.append([row / 100, *data.qpos[[0, 1, 2, 4, 5, 6, 3]]])
        mujoco.mj_step(model, data, 5)
    imported(tmp_path, ball, ["time", *(f"Puck.{name}" for name in logbook.BODY[:7])], rows)
    assert "--quaternion" in refitted(tmp_path, "--param", "Puck.friction", code=1)["misfit"]
