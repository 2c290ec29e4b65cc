"""How often `refit`'s intervals hold the truth, and whether it leaves a right model alone.

    python benchmarks/refit_coverage.py --seeds 1000 1100

Each seed draws a model, simulates it in a plain MuJoCo loop, and drops what real logs drop: velocities, the
start of the motion, rows, a joint, and the digits below an encoder's step or a tracker's noise. The joint
that is left out may be passive, and a servo without delay may be logged half a row or a row late.
"""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path

import mujoco
import numpy as np

from dworld_cli.formats.records.refit import Refit
from dworld_cli.workflows.import_logs import LogOptions, import_logs
from dworld_cli.workflows.refit import refit

ARM = """<mujoco><compiler angle="radian"/><option timestep="0.005" integrator="implicitfast"/><worldbody>
  <body><joint name="a" type="{kind}" axis="{axis}" damping="{damping}" frictionloss="{frictionloss}" armature="0.02"/>
    <geom type="capsule" fromto="0 0 0 0.2 0 0" size="0.01" mass="{mass}" contype="0"/>
    <body pos="0.2 0 0"><joint name="b" axis="0 1 0" damping="{drag}" armature="{rotor}"/>
      <geom type="capsule" fromto="0 0 0 0.1 0 0" size="0.01" mass="0.1" contype="0"/></body></body></worldbody>
  <actuator>{servo}{holder}</actuator>
  <keyframe><key name="home" qpos="0 {bend}"/></keyframe></mujoco>"""
SERVO = '<position name="a" joint="a" kp="{kp}" delay="{delay}" nsample="20" interp="linear"/>'
HOLDER = '<position name="b" joint="b" kp="30"/>'
PUCK = """<mujoco><option timestep="0.004" cone="elliptic"/><worldbody><geom type="plane" size="3 3 1" friction="0"/>
  <body name="a"><freejoint/><geom type="box" size="0.05 0.04 0.015" mass="{mass}" friction="{friction}"/></body>
  </worldbody></mujoco>"""


@dataclass(frozen=True)
class Drawn:
    true_model: str
    wrong_model: str
    truth: dict[str, float]
    """By the refit's names. Its other parameters are right in both models."""
    log: str
    options: tuple[str, ...] = ()
    """For `--hold`."""


def draw(seed: int) -> Drawn:
    """A servo for half of the seeds, a pendulum for a quarter, and a sliding puck for the rest."""
    rng = np.random.default_rng(seed)
    return _puck(rng) if seed % 4 == 3 else _arm(rng, driven=seed % 4 != 2)


def _arm(rng: np.random.Generator, driven: bool) -> Drawn:
    slide = driven and rng.random() < 0.3
    fixed = {
        "kind": "slide" if slide else "hinge",
        "axis": rng.choice(["0 1 0", "0 0 1"]) if driven else "0 1 0",
        "mass": rng.uniform(0.2, 0.6),
        "bend": rng.uniform(-1.5, 1.5),
    }
    scale = 25 if slide else 1 if driven else 0.03
    guess = {"damping": scale * rng.uniform(0.3, 1), "frictionloss": scale * rng.choice([0, 0.03])}
    guess |= {"kp": scale * rng.uniform(8, 30)} if driven else {}
    true = {
        name: value * (2 ** rng.uniform(-1, 1) if rng.random() < 0.7 else 1) for name, value in guess.items()
    }
    delay = float(driven * rng.choice([0, rng.uniform(0.01, 0.06)]))

    variant = rng.spawn(1)[0]
    passive, early = variant.random() < 0.25, 0 if delay else variant.integers(3)
    fixed |= (
        {"holder": "", "drag": 0.001, "rotor": 0}
        if passive
        else {"holder": HOLDER, "drag": 0.5, "rotor": 0.01}
    )

    def text(values: dict[str, float], delay: float) -> str:
        return ARM.format(**fixed, **values, servo=SERVO.format(**values, delay=delay) if driven else "")

    model, every = mujoco.MjModel.from_xml_string(text(true, delay)), rng.integers(2, 8)
    data, rows, unit = mujoco.MjData(model), [], 0.05 if slide else 1
    data.qpos[1] = data.ctrl[int(driven) :] = fixed["bend"]
    pitches, phases = rng.uniform([0.5, 2, 6], [2, 6, 12]), rng.uniform(0, 6, 3)

    def target(time: float) -> list[float]:
        return [unit * np.array([0.5, 0.2, 0.05]) @ np.sin(pitches * time + phases)] * driven

    while (start := data.time) < (11 if driven else 5):
        rows.append([start, data.qpos[0], *target(start)])
        for _ in range(every):
            data.ctrl[: int(driven)] = target((start, data.time, start + every * model.opt.timestep)[early])
            mujoco.mj_step(model, data)
    table = np.array(rows)[rng.random(len(rows)) > 0.05]
    table = table[table[:, 0] > (1 if driven else 0.1)]
    if step := unit * rng.choice([0, 2 * np.pi / 4096]):
        table[:, 1] = np.rint(table[:, 1] / step) * step
    truth = {f"a.{name}": value for name, value in true.items()} | {"delay": delay}
    header = "time,a.pos" + ",a.target" * driven
    return Drawn(text(true, delay), text(guess, 0), truth, _csv(header, table), ("home",))


def _puck(rng: np.random.Generator) -> Drawn:
    mass, friction, rows = rng.uniform(0.1, 0.5), rng.uniform(0.15, 0.5), []
    model = mujoco.MjModel.from_xml_string(PUCK.format(mass=mass, friction=friction))
    every, noise = rng.integers(2, 4), rng.choice([0, 2e-4])
    for trial in range(6):
        data = mujoco.MjData(model)
        data.qpos[2], data.qvel[:2], data.qvel[5] = 0.015, rng.uniform(0.5, 1, 2), rng.uniform(-3, 3)
        mujoco.mj_step(model, data, 10)
        while data.time < 0.5:
            rows.append([trial, data.time, *(data.qpos + rng.normal(0, noise, 7))])
            mujoco.mj_step(model, data, every)
    models = (PUCK.format(mass=mass, friction=value) for value in (friction, 0.8))
    return Drawn(
        *models, {"a.friction": friction}, _csv("trial,time,a.x,a.y,a.z,a.qw,a.qx,a.qy,a.qz", np.array(rows))
    )


def _csv(header: str, table: np.ndarray) -> str:
    return "\n".join([header, *(",".join(f"{x:.7f}" for x in row) for row in table)])


def refitted(drawn: Drawn, model: str, folder: Path) -> Refit:
    folder.mkdir(exist_ok=True)
    (folder / "model.xml").write_text(model)
    (folder / "log.csv").write_text(drawn.log)
    options = LogOptions(holds=drawn.options)
    return refit(
        [import_logs(folder / "record", folder / "model.xml", [folder / "log.csv"], options).record]
    ).report


def claims(drawn: Drawn, report: Refit) -> dict[str, bool]:
    """For each parameter that is called identified, whether its interval holds the truth."""
    return {
        name: p.interval[0] <= drawn.truth.get(name, p.before) <= p.interval[1]
        for name, p in report.parameters.items()
        if p.verdict == "identified"
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs=2, default=(1000, 1040), metavar=("FIRST", "PAST_LAST"))
    held, changed, refused, seeds = [], 0, 0, range(*parser.parse_args().seeds)
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            drawn = draw(seed)
            wrong, right = (
                refitted(drawn, m, Path(folder, n))
                for n, m in (("w", drawn.wrong_model), ("r", drawn.true_model))
            )
        held += (found := claims(drawn, wrong)).values()
        changed, refused = changed + right.improved, refused + bool(wrong.misfit or right.misfit)
        missed = [name for name, inside in found.items() if not inside]
        print(
            f"{seed}: identified {list(found)}, missed {missed}, right model changed: {right.improved}",
            wrong.misfit or "",
            flush=True,
        )
    print(
        f"{sum(held)} of {len(held)} intervals hold the truth; of {len(seeds)} right models, {changed} changed; {refused} misfits"
    )


if __name__ == "__main__":
    main()
