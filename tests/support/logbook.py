"""Small models with planted values, and logs of them made by a plain MuJoCo loop."""

import mujoco
import numpy as np

PUCK = """<mujoco><option timestep="0.002"/><worldbody><geom type="plane" size="2 2 0.1" friction="{floor}"/>
  <body name="Puck" pos="0 0 0.02"><freejoint/>
    <geom type="box" size="0.04 0.04 {half}" mass="0.2" friction="{friction}"/></body></worldbody></mujoco>"""
ARM = """<mujoco><compiler angle="radian"/><option timestep="0.004" integrator="implicitfast"/><worldbody>
  <body pos="0 0 0.3"><joint name="elbow" axis="0 1 0" range="-1.5 1.5" damping="{damping}" armature="0.01"/>
    <geom type="capsule" fromto="0 0 0 0.2 0 0" size="0.01" mass="0.3" contype="0" conaffinity="0"/>
    <body pos="0.2 0 0"><joint name="gripper" axis="0 0 1" range="-0.2 1.8" damping="0.1" armature="0.01"/>
      <geom size="0.01" mass="0.01" contype="0" conaffinity="0"/></body></body></worldbody>
  <actuator><position name="elbow" joint="elbow" kp="{kp}" {delay}/>
    <position name="gripper" joint="gripper" kp="5" {delay}/>
  </actuator></mujoco>"""
PUCK_GUESS = PUCK.format(floor=1, half=0.02, friction=0.8)
BRICK = PUCK.format(floor=0, half=0.025, friction=0.3).replace("0.04 0.04", "0.06 0.04")
ARM_GUESS = ARM.format(damping=0.2, kp=20, delay="")
BODY = ["x", "y", "z", "qw", "qx", "qy", "qz", "vx", "vy", "vz", "wx", "wy", "wz"]


def slides(count=5, friction=0.3, half=0.021):
    """Header and rows of a puck that is dropped a little, and slides to rest."""
    model = mujoco.MjModel.from_xml_string(PUCK.format(floor=0, half=half, friction=friction))
    rng, rows = np.random.default_rng(0), []
    for trial in range(count):
        data = mujoco.MjData(model)
        data.qpos[2], data.qvel[:2], data.qvel[5] = 0.025, rng.uniform(0.4, 1, 2), rng.uniform(-3, 3)
        for row in range(50):
            rows.append([trial, row / 100, *data.qpos, *data.qvel])
            mujoco.mj_step(model, data, 5)
    return ["trial", "time", *(f"Puck.{name}" for name in BODY)], np.round(rows, 6)


def swings(seconds=15, kp=8, damping=0.5, offset=0.0, holds=()):
    """An arm whose targets arrive 40 ms late. Between the times `holds` it grips a load."""
    model = mujoco.MjModel.from_xml_string(
        ARM.format(damping=damping, kp=kp, delay='delay="0.04" nsample="12"')
    )
    data, rows = mujoco.MjData(model), []
    model.actuator_biasprm[0, 0], data.qpos[1] = kp * offset, 0.5
    mujoco.mj_initCtrlHistory(model, data, 1, None, np.full(12, 0.5))
    for time in np.arange(0, seconds, 0.02):
        holding = bool(holds) and holds[0] <= time < holds[1]
        data.ctrl = (
            0.5 * np.sin(time) ** 3 + 0.15 * np.sin(7 * time),
            -0.1 if holding else 0.5 + 0.1 * np.sin(time),
        )
        model.jnt_range[1, 0], model.body_mass[2] = (0.35, 0.3) if holding else (-0.2, 0.01)
        rows.append([time, *data.ctrl, *data.qpos])
        mujoco.mj_step(model, data, 5)
    return ["time", "elbow.target", "gripper.target", "elbow.pos", "gripper.pos"], np.round(rows, 6)


def csv_text(header, rows, delimiter=","):
    return "".join(delimiter.join(map(str, line)) + "\n" for line in [header, *rows])


def saved(folder, model, header, rows):
    """The arguments of `import logs` after the record."""
    (folder / "model.xml").write_text(model)
    (folder / "log.csv").write_text(csv_text(header, rows))
    return "--model", folder / "model.xml", folder / "log.csv"


def tosses(count=4):
    """Header and rows of a brick that is thrown spinning, and tumbles to rest."""
    model, rng, rows = mujoco.MjModel.from_xml_string(BRICK), np.random.default_rng(0), []
    for trial in range(count):
        data = mujoco.MjData(model)
        data.qpos[2], data.qpos[3:], data.qvel = (
            0.12,
            rng.normal(size=4),
            rng.uniform(-1, 1, 6) * [1, 1, 0.3, 4, 4, 4],
        )
        mujoco.mj_normalizeQuat(model, data.qpos)
        for row in range(90):
            rows.append([trial, row / 100, *data.qpos, *data.qvel])
            mujoco.mj_step(model, data, 5)
    return ["trial", "time", *(f"Puck.{name}" for name in BODY)], np.round(rows, 6)


def driven(model, controls, joints, seconds=6, key=None, ahead=None):
    """Header and rows at 50 Hz of `joints`, while each actuator in `controls` follows its function of time.

    `ahead` gives, for the time since a row, how much later than that row's the control in force was computed.
    """
    model, rows = mujoco.MjModel.from_xml_string(model), []
    data = mujoco.MjData(model)
    if key is not None:
        mujoco.mj_resetDataKeyframe(model, data, key)
    for time in np.arange(-1, seconds, 0.02):
        rows.append([time, *(f(time) for f in controls.values()), *(data.joint(j).qpos[0] for j in joints)])
        for since in model.opt.timestep * np.arange(round(0.02 / model.opt.timestep)):
            for name, control in controls.items():
                data.actuator(name).ctrl = control(time + (ahead(since) if ahead else 0))
            mujoco.mj_step(model, data)
    return ["time", *(f"{name}.target" for name in controls), *(f"{j}.pos" for j in joints)], np.array(
        rows[50:]
    )


def wave(size=0.5, middle=0.0):
    return lambda time: middle + size * (0.8 * np.sin(1.7 * time) + 0.2 * np.sin(8 * time))
