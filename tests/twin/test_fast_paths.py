"""Each fast path against the plain way of getting the same answer."""

import mujoco
import mujoco.rollout
import numpy as np
import pytest
from golden.update import RECORD
from hypothesis import given, settings
from hypothesis import strategies as st

from dworld_cli import api
from dworld_cli.checks.identification import scan
from dworld_cli.checks.residuals.replay import Replay, replay
from dworld_cli.formats.observation import Intrinsics, View
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.reports import Residual
from dworld_cli.robot import geometry
from dworld_cli.robot.control import ik
from dworld_cli.twin import rollout as rollouts
from dworld_cli.twin.boxes import Boxes
from dworld_cli.twin.depth_rasteriser import UNREAD, Canvas
from dworld_cli.twin.render import render
from dworld_cli.twin.world import World

SITUATION = api.Situation(Record(RECORD))
ROBOT, TWIN = SITUATION.machine, SITUATION.current
CAMERA = Intrinsics(width=96, height=64, fx=70, fy=60, cx=40.5, cy=36.0)


def plain_rollout(world, start, targets):
    control = np.zeros((len(targets) - 1, world.model.nu))
    control[:, world.rig.ctrl] = targets[1:]
    state, each = np.r_[0, start, np.zeros(world.model.nv)], rollouts.STEPS_PER_TICK
    states, _ = mujoco.rollout.rollout(
        world.model, mujoco.MjData(world.model), state, control.repeat(each, 0)
    )
    return np.vstack([start, states[0, each - 1 :: each, 1 : 1 + world.model.nq]])


@pytest.fixture
def simulated(monkeypatch):
    """Grows by the ticks that are really simulated."""
    counts, simulate = [], rollouts.Stepper.simulate

    def counting(run, ticks):
        before = run.tick
        simulate(run, ticks)
        counts.append(run.tick - before)

    monkeypatch.setattr(rollouts.Stepper, "simulate", counting)
    return counts


@pytest.mark.parametrize(
    "name",
    ["toaster.support", "toaster.travel", "toaster.slot_y", "bread.thickness", "rack.mass", "table.height"],
)
def test_a_replay_that_takes_shortcuts_follows_the_plain_rollout(name, simulated):
    for executed in SITUATION.chunks:
        assert not replay(World(TWIN, ROBOT), executed, SITUATION.settings).diverged
    simulated.clear()
    ticks = 0
    for value in TWIN.parameters[name].range:
        world = World(TWIN.with_values({name: value}), ROBOT)
        for executed in SITUATION.chunks:
            run, ticks = (
                replay(world, executed, SITUATION.settings).rollout,
                ticks + len(executed.motion.sent),
            )
            assert np.abs(run.qpos - plain_rollout(world, run.qpos[0], executed.motion.sent)).max() < 1e-4
    assert sum(simulated) < 0.8 * ticks


def test_no_shortcut_passes_through_a_body_that_has_grown_or_moved_into_the_way():
    executed = SITUATION.chunks[0]
    twin, start = executed.twin, executed.twin.state
    bread, box = start.bodies["bread"], start.bodies["yellow_box"]
    tall = twin.with_values({"yellow_box.height": 0.5})
    on_the_bread = box.replace(pos=(*bread.pos[:2], 0.105))
    for candidate, state in (
        (tall, start),
        (twin, start.replace(bodies=start.bodies | {"yellow_box": on_the_bread})),
    ):
        world = World(candidate, ROBOT)
        run = Replay(world, SITUATION.settings, [], executed.motion, state, twin).rollout
        assert run.displacements(executed.motion.ends)["yellow_box"].max() > 0.01
        assert np.abs(run.qpos - plain_rollout(world, run.qpos[0], executed.motion.sent)).max() < 1e-4


def test_a_remembered_rollout_answers_only_the_same_question():
    motion, twin = SITUATION.chunks[0].motion, SITUATION.chunks[0].twin
    world = World(twin, ROBOT)
    start, thicker = (
        world.qpos(joints=motion.joints[0]),
        World(twin.with_values({"bread.thickness": 0.02}), ROBOT),
    )
    shifted = world.qpos(joints=motion.joints[0] + 0.001)
    sensing = World(twin, ROBOT, sensing=True)
    for question in (
        (world, start, motion.sent),
        (sensing, start, motion.sent),
        (thicker, start, motion.sent),
        (world, shifted, motion.sent),
        (world, start, motion.sent * 0.99),
    ):
        assert np.array_equal(rollouts.rollout(*question).qpos, plain_rollout(*question))
    assert rollouts.rollout(sensing, start, motion.sent).contacts.touching.any()


def clutter(rng):
    """Shapes all around the camera, so that some lie behind it, across its plane or around it."""
    kinds = rng.choice(["box", "box", "box", "cylinder", "sphere", "capsule", "ellipsoid"], rng.integers(9))
    bodies = "".join(
        f'<body name="b{i}"><freejoint/><geom type="{kind}" size="{" ".join(map(str, rng.uniform(0.01, 0.2, 3)))}"/></body>'
        for i, kind in enumerate(kinds)
    )
    floor = '<geom type="plane" size="1 1 1" pos="0 0 -0.3"/>' if rng.random() < 0.3 else ""
    return World(api.Twin(mjcf=f"<mujoco><worldbody>{floor}{bodies}</worldbody></mujoco>"))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 2**32))
def test_the_canvas_shows_what_rays_meet(seed):
    rng = np.random.default_rng(seed)
    world, counts = clutter(rng), rng.integers(0, 9, (CAMERA.height, CAMERA.width)).astype(np.uint16) * 50
    view = View(
        "c",
        CAMERA,
        geometry.matrix((0, 0, 0.3), geometry.turn_about(rng.normal((3.1, 0, 0), 0.3))),
        counts=counts,
    )
    poses = np.c_[rng.uniform(-0.35, 0.35, (len(world.free), 3)), rng.normal(size=(len(world.free), 4))]
    canvas = Canvas(view, 1)
    for _ in range(3):
        poses[rng.random(len(poses)) < 0.3, :3] += rng.normal(0, 0.05, 3)
        data = world.posed(poses.ravel())
        picture = canvas.draw(world, data)
        cast, read = render(world, data, view), counts > 0
        wrong = (picture.body != cast.body) | ~np.isclose(picture.nearness, 1 / cast.depth, rtol=1e-4)
        # A ray may graze an edge.
        assert wrong[read].sum() <= 1 and (picture.body[~read] == UNREAD).all()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 2**32))
def test_inverse_kinematics_finds_a_nearby_pose_and_never_leaves_the_limits(seed):
    rng, columns = np.random.default_rng(seed), ROBOT.columns("left")
    (low, high), start, goal = ROBOT.rig.range[columns].T, ROBOT.home[columns], ROBOT.home.copy()
    goal[columns] = np.clip(start + rng.uniform(-0.5, 0.5, len(columns)), low, high)
    pos, quat = (tuple(part[0, 0]) for part in ROBOT.tools(goal[None]))
    near, far = (
        ik.solve(ROBOT, "left", tuple(start), at, quat) for at in (pos, tuple(rng.normal(3, 0.5, 3)))
    )
    goal[columns] = near.joints
    assert near.reached and np.linalg.norm(ROBOT.tools(goal[None])[0][0, 0] - pos) < 2e-4
    assert not far.reached and np.all((low <= far.joints) & (far.joints <= high))


def test_boxes_that_are_called_apart_are_apart():
    rng, box = np.random.default_rng(0), '<body><freejoint/><geom type="box" size="{}"/></body>'
    world = World(
        api.Twin(
            mjcf=f"<mujoco><worldbody>{box.format('.1 .02 .05')}{box.format('.01 .2 .03')}</worldbody></mujoco>"
        )
    )
    verdicts = []
    for _ in range(300):
        data = world.posed(np.c_[rng.uniform(-0.1, 0.1, (2, 3)), rng.normal(size=(2, 4))].ravel())
        boxes = Boxes.around(world.model, world.geoms, data.geom_xpos, data.geom_xmat, 0.0)
        gap = mujoco.mj_geomDistance(world.model, data, 0, 1, 1.0, None)
        verdicts.append((bool(boxes[0].apart(boxes[1])), gap > 0))
    assert (True, False) not in verdicts and verdicts.count((True, True)) > 100


def test_a_scan_that_stops_early_gives_the_interval_of_the_whole_one():
    rng, parameter, spared = np.random.default_rng(0), TWIN.parameters["toaster.travel"], 0
    for _ in range(1500):
        records, scale, asked = rng.integers(1, 4), rng.choice([0.4, 1.0]), []
        # Only the latest record has depth, whose entries can be missing.
        table = {
            (value, j): None
            if rng.random() < 0.08
            else {
                name: Residual(value=rng.exponential(scale), tolerance=1)
                for name in ("position", "depth")
                if name == "position" or (j == records - 1 and rng.random() < 0.85)
            }
            for value in scan.grid(parameter)
            for j in range(records)
        }
        whole = {
            value: {(j, name): entry for j in range(records) for name, entry in table[value, j].items()}
            if all(table[value, j] is not None for j in range(records))
            else None
            for value in scan.grid(parameter)
        }

        def measure(*key, asked=asked, table=table):
            asked.append(key)
            return table[key]

        assert scan.sparing_interval(parameter, measure, records) == scan.interval(parameter, whole)
        spared += len(asked) < len(table) and None not in table.values()
    assert spared > 50
