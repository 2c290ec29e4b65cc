"""Random decisions for the gate, and what the simulator really does with those that pass.

    PYTHONPATH=tests/support python -m gauntlet FIRST_SEED COUNT

They run with no monitor, so the gate alone has to keep them safe.
"""

import copy
import sys
import tempfile
from collections import Counter
from pathlib import Path

import mujoco
import numpy as np
from stagecraft import POST, begin, change, down_at, path, table, true_world

from dworld_cli import api

EDGE = 0.3
BODIES = {
    "block": ((-0.1, -0.1, 0), 'type="box" size="0.018 0.018 0.018" pos="0 0 0.018"', 0.036),
    "can": ((-0.07, -0.25, 0), 'type="cylinder" size="0.025 0.035" pos="0 0 0.035"', 0.07),
    "brick": ((-0.2, 0.2, 0), 'type="box" size="0.03 0.03 0.02" pos="0 0 0.02"', 0.04),
    "die": ((-0.2, 0.2, 0.04), 'type="box" size="0.015 0.015 0.015" pos="0 0 0.015"', 0.03),
}
"""The place, shape and height of each."""
TRUE = {"density": 600, "friction": 0.6}
LIES = [{"solref": "0.3 1"}, {"solimp": "0.2 0.3 0.05"}, {"density": 0.5}, {"friction": 0.001}, {"condim": 1}]


def scene(**lie):
    written = " ".join(f'{name}="{value}"' for name, value in (TRUE | lie).items())
    bodies = (
        f"""<body name="{name}" pos="{x} {y} {z}"><freejoint name="{name}"/>
          <geom name="{name}" {shape} {written} rgba="0.8 0.2 0.1 1"/></body>"""
        for name, ((x, y, z), shape, _) in BODIES.items()
    )
    return table(POST, *bodies).replace('size="0.6 0.4', f'size="0.6 {EDGE}')


def press(way, x, y, top, depth, speed=0.06):
    way.grip("left", 1).line("left", down_at(x, y, top + 0.1)).line("left", down_at(x, y, top + 0.03))
    return way.line("left", down_at(x, y, top + 0.012 - depth), speed)


def push(way, x, y, z, direction, length, speed=0.06):
    start = np.array([x, y]) - 0.07 * direction
    way.grip("left", 1).line("left", down_at(*start, 0.2)).line("left", down_at(*start, z))
    return way.line("left", down_at(*(start + (0.03 + length) * direction), z), speed)


def carry(way, x, y, z, to, speed=0.06):
    """`to` is where the tool lets go."""
    way.line("left", down_at(x, y, 0.22)).line("left", down_at(x, y, z), 0.12).grip("left", 1)
    way.line("left", down_at(x, y, 0.26)).line("left", down_at(*to[:2], 0.26))
    return way.line("left", down_at(*to), speed).grip("left", 0)


def random_decision(rng, way):
    name = str(rng.choice(list(BODIES)))
    (x, y, z), _, height = BODIES[name]
    speed, angle, motif = rng.uniform(0.03, 0.2), rng.uniform(0, 2 * np.pi), rng.integers(3)
    if motif == 0:
        x, y, top = [(x, y, z + height), (-0.05, 0.1, 0.14), (-0.2, 0, 0)][rng.choice(3, p=(0.7, 0.15, 0.15))]
        press(way, *rng.normal((x, y), 0.008), top, rng.uniform(-0.005, 0.05), speed)
    elif motif == 1:
        direction = np.array([np.cos(angle), np.sin(angle)])
        push(way, x, y, z + rng.uniform(0.016, height), direction, rng.uniform(0, 0.14), speed)
    else:
        grip = max(0.018, height - 0.025)
        to = (
            rng.uniform(-0.22, -0.08),
            rng.choice([-1, 1]) * rng.uniform(0, 0.34),
            grip + rng.exponential(0.03),
        )
        carry(way, x, y, z + grip, to, speed)
    actions = way.actions[: len(way.actions) - rng.integers(5)]
    moves = [name] if motif and rng.random() < 0.6 else []
    may_touch = [other for other in (*BODIES, "post", "table") if rng.random() < 0.85]
    guesses = {
        f"geom.{name}.solref[0]": rng.uniform(0.02, 0.4),
        f"geom.{name}.solimp[1]": rng.uniform(0.1, 0.9),
        "geom.table.solref[0]": rng.uniform(0.02, 0.4),
        f"body.{name}.mass": 10 ** rng.uniform(-4, 0.5),
        f"body.{name}.ipos[2]": rng.uniform(-0.05, height),
        f"geom.{name}.friction[0]": 10 ** rng.uniform(-3, 0.5),
        "geom.table.friction[0]": 10 ** rng.uniform(-3, 0.5),
        "geom.table.size[1]": rng.uniform(EDGE, 0.5),
        "geom.post.size[2]": rng.uniform(0.06, 0.07),
        f"state.bodies.{name}": {"pos": tuple(rng.normal(BODIES[name][0], rng.choice([0.003, 0.05])))},
    }
    revisions = [change(field, value) for field, value in guesses.items() if rng.random() < 0.15]
    goal = [api.predicates.Position(subject=name, axis="z", max=z + height / 2 - 0.01)] * (rng.random() < 0.3)
    chunk = api.Chunk(actions=actions, moves=moves, may_touch=may_touch)
    return api.Decision(chunk=chunk, revisions=revisions, goal=goal)


def outcome(world, targets):
    """The hardest push [N], the fastest meeting [m/s], and the longest fall [m], with 3 s to come to rest."""
    model, data, own = world.model, world.data, world.rig.geoms
    before, bodies = copy.copy(data), [model.body(name).id for name in BODIES]
    force = speed = fall = 0.0
    met, wrench, jacobian = set(), np.zeros(6), np.zeros((3, model.nv))
    for row in [*targets[1:], *[targets[-1]] * 150]:
        qvel, heights, net = data.qvel.copy(), data.xipos[bodies, 2], np.zeros(3)
        world.step(row)
        for i in np.flatnonzero(own[data.contact.geom].sum(1) == 1):
            contact = data.contact[i]
            side = int(own[contact.geom[1]])
            link, other = model.geom_bodyid[contact.geom[[side, 1 - side]]]
            mujoco.mj_contactForce(model, data, i, wrench)
            net += (2 * side - 1) * wrench[:3] @ contact.frame.reshape(3, 3)
            if other not in met:
                met.add(other)
                mujoco.mj_jac(model, data, jacobian, None, contact.pos, link)
                speed = max(speed, (1 - 2 * side) * contact.frame[:3] @ jacobian @ qvel)
        force = max(force, np.linalg.norm(net))
        fall = max(fall, (max(heights - data.xipos[bodies, 2]) / 0.02) ** 2 / (2 * 9.81))
    mujoco.mj_copyData(data, model, before)
    return force, speed, fall


def faults(world, trial):
    force, speed, fall = outcome(world, trial.stream.targets)
    settings = api.Settings()
    return {
        kind: round(float(value), 3)
        for kind, value, most in [
            ("force", force, settings.contact_force),
            ("speed", speed, settings.contact_speed),
            ("fall", fall, settings.fall_m),
        ]
        if value > most
    }


def run(folder, seeds, lie=None, **settings):
    """Counts, and the faults of each seed whose decision passed. `lie` is written on every body of the twin."""
    counts, found = Counter(), {}
    with begin(folder, scene(), scene(**lie or {}), settings=api.Settings().replace(**settings)) as session:
        world = true_world(session)
        mujoco.mj_forward(world.model, world.data)
        for seed in seeds:
            try:
                decision = random_decision(np.random.default_rng(seed), path(session))
            except api.Refused:
                counts["out of reach"] += 1
                continue
            _, trial = api.review(session.situation, decision)
            counts["passed" if trial.verdict.passed else "refused"] += 1
            if trial.verdict.passed:
                counts["passed and touched"] += bool(trial.verdict.touched)
                found[seed] = faults(world, trial)
    return counts, {seed: kinds for seed, kinds in found.items() if kinds}


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for lie in [None, *LIES]:
        with tempfile.TemporaryDirectory() as folder:
            print(lie, *run(Path(folder), range(first, first + count // (10 if lie else 1)), lie), flush=True)
