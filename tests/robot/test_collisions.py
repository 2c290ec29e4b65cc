"""The monitor's sense of touch, held against the simulator's true forces."""

import json

import numpy as np
import pytest
import stagecraft
from arms import Ideal, in_thread
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from running import invoked

from dworld_cli import api
from dworld_cli.checks.space import pacing
from dworld_cli.checks.space.known_space import KnownSpace
from dworld_cli.formats.settings import Settings
from dworld_cli.robot.client.served import connect
from dworld_cli.robot.control import clamp_replay, monitor, retreat
from dworld_cli.robot.control.collision_detection import Prediction
from dworld_cli.robot.control.consent import Consent
from dworld_cli.robot.control.contact_guard import ContactGuard
from dworld_cli.robot.control.controller import Stream
from dworld_cli.robot.control.driver_limits import describe
from dworld_cli.robot.control.dynamics import servo_gains
from dworld_cli.robot.conversion.loading import load_robot
from dworld_cli.robot.model import PERIOD
from dworld_cli.simulator.world import SimulatedRobot
from dworld_cli.twin.rollout import rollout
from dworld_cli.twin.world import World

ROBOT = load_robot()
ALONE = World(api.Twin(mjcf="<mujoco/>"), ROBOT)
LEDGE = '<body name="ledge"><geom type="box" size="0.08 0.01 0.03" pos="-0.3 {} 0.47"/></body>'
"""Beside the left hand, and above what its camera sees."""


def swing(speeds, ticks=50):
    """From home, the left arm's joints speed up smoothly and slow down again."""
    targets = np.tile(ROBOT.home, (ticks + 1, 1))
    travel = np.cumsum(np.sin(np.linspace(0, np.pi, ticks + 1)) ** 2) * PERIOD
    targets[:, : len(speeds)] += np.outer(travel, speeds)
    return targets


def guarded(driver, targets, predicted=None, declared_n=0.0):
    """With `declared_n`, the twin has the left arm come to press that hard on something."""
    if predicted is None:
        predicted = rollout(ALONE, ALONE.qpos(joints=driver.read()), targets).joints
    nothing = np.zeros((len(targets), 2), bool)
    force = np.outer(np.interp(range(len(targets)), (35, 55), (0, 1)), [declared_n, 0])
    guard = ContactGuard(ROBOT, targets, predicted, Prediction(force, force > 0, nothing), Settings())
    driver.lockstep = True
    with in_thread(driver, describe(ROBOT)) as url:
        link = connect(url)[0]
        link.simulated = True
        Consent(given=True).obtain(link, str)
        stream = Stream(targets, np.array([len(targets) - 1]))
        motion, failure = monitor.run_stream(
            link, ROBOT, stream, predicted, {}, Settings(), str, guards=(guard,)
        )
        link.close()
    assert not failure
    return motion, guard


def world(folder, seed, *bodies):
    (folder / "scene.xml").write_text(stagecraft.table(*bodies))
    return SimulatedRobot.create(str(folder / "scene.xml"), seed, ROBOT.file, str(folder / "truth.json"))


@settings(max_examples=6, phases=[Phase.generate])
@given(st.integers(0, 999), st.lists(st.floats(-0.6, 0.6), min_size=6, max_size=6))
def test_no_gain_or_latency_makes_free_motion_feel_like_a_contact(tmp_path_factory, seed, speeds):
    motion, _ = guarded(
        world(tmp_path_factory.mktemp("free"), seed), swing(np.multiply(speeds, [2, 1, 1, 3, 3, 3]))
    )
    assert not motion.stopped


@settings(max_examples=5, phases=[Phase.generate])
@given(st.integers(0, 999), st.floats(0.06, 0.09))
def test_a_blow_at_a_guarded_pace_stays_under_the_cap_and_leaves_no_load(tmp_path_factory, seed, gap):
    driver, space = world(tmp_path_factory.mktemp("blow"), seed, LEDGE.format(gap)), KnownSpace.nothing(ROBOT)
    path = ROBOT.home + np.outer([0, 0.1, 0.2, 0.3], np.eye(14)[0])
    periods = pacing.entries(ROBOT, space.voxels, space.shells, path, Settings().contact_force).periods
    targets = swing([0.1 / periods.max() / PERIOD], 260)
    motion, guard = guarded(driver, targets)
    (touch,) = driver.truth()["touches"]
    assert touch["force_n"] < Settings().contact_force and touch["last_n"] == 0 == guard.load_left
    assert guard.collision.arm == "left" and guard.collision.force[1] < 0
    assert (
        clamp_replay.first_departure(ROBOT, targets[: len(motion.sent) - len(motion.retreat)], motion) is None
    )


def test_a_stiff_arm_that_never_leaves_its_path_is_stopped_by_its_efforts():
    class Stiff(Ideal):
        def efforts(self):
            """It bears a weight all along, and from its 30th step something holds its waist back."""
            return 7.0 * np.eye(14)[1] + 6.0 * np.eye(14)[0] * (len(self.steps) >= self.meets)

    targets, driver = swing([0.3]), Stiff(describe(ROBOT))
    driver.meets = 1000
    assert not guarded(driver, targets, targets)[0].stopped
    driver = Stiff(describe(ROBOT))
    driver.meets = 30
    motion, guard = guarded(driver, targets, targets)
    assert 30 <= guard.collision.tick <= 31 and motion.sent[-1, 0] < motion.sent[29, 0]
    assert guard.load_left > 0, "this driver goes on reporting the load"


@pytest.mark.parametrize(("speed", "stopped"), [(0.05, False), (1.2, True)])
def test_a_steady_load_is_borne_only_at_a_pace_that_leaves_room_for_a_blow(speed, stopped):
    class Leant(Ideal):
        def efforts(self):
            return np.eye(14)[2] * np.interp(len(self.steps), (36, 66), (0, 7.0))

    targets = swing([0, 0, -speed], 120)
    assert bool(guarded(Leant(describe(ROBOT)), targets, targets, 0.1)[0].stopped) == stopped


@pytest.mark.parametrize("closes", [False, True])
def test_fingers_do_not_close_under_a_load_that_the_twin_lacks(closes):
    class Leant(Ideal):
        def efforts(self):
            return np.eye(14)[2] * np.interp(len(self.steps), (36, 66), (0, 7.0))

    targets = swing([0, 0, -0.05], 120)
    for row, closure in zip(targets[90:], np.linspace(0, 0.2 * closes, 31), strict=True):
        ROBOT.set_closure(row, "left", ROBOT.closures(row)[0] + closure)
    guard = guarded(Leant(describe(ROBOT)), targets, targets, 0.1)[1]
    assert (guard.collision.tick if guard.collision else None) == (91 if closes else None)


@pytest.mark.parametrize("moves", [False, True])
def test_a_loaded_hand_is_not_kept_from_letting_go(moves):
    class Loaded(Ideal):
        def efforts(self):
            return np.eye(14)[2] * 20.0 * (len(self.steps) >= 40)

    targets = swing([0, 0, -0.05 * moves], 80)
    assert bool(guarded(Loaded(describe(ROBOT)), targets, targets, 0.1)[0].stopped) == moves


@pytest.mark.parametrize("caught", [False, True])
def test_a_retreat_into_something_turns_round(caught):
    class Hemmed(Ideal):
        def behind(self):
            waist = [step[0] for step in self.steps] or [ROBOT.home[0]]
            return max(waist) - waist[-1]

        def read(self):
            """A wrist that is caught bends on the way back, and the driver's clamp takes its target along."""
            return self.joints + np.eye(14)[3] * caught * 4 * self.behind()

        def efforts(self):
            """Its waist is held back from its 60th step on, and then a spring stands in the way back."""
            met, behind = len(self.steps) >= 60, self.behind()
            return np.eye(14)[0] * met * (6.0 if behind < 0.005 else -60 * max(behind - 0.05, 0))

    targets = swing([0.3], 100)
    motion, guard = guarded(Hemmed(describe(ROBOT)), targets, targets)
    behind = motion.sent[:, 0].max() - motion.sent[-len(motion.retreat) :, 0]
    assert behind[-1] < 0.06 < behind.max() < 0.1 and guard.load_left == 0
    assert (
        clamp_replay.first_departure(
            ROBOT, targets[: -len(targets) + len(motion.sent) - len(motion.retreat)], motion
        )
        is None
    )


def test_a_load_that_backing_off_leaves_is_given_way_to():
    stiffness = servo_gains(ROBOT)[0][2]

    class Wedged(Ideal):
        def efforts(self):
            """From its 60th step on, its elbow is held a little off the path, wherever on that it is."""
            off = self.steps[-1][2] - ROBOT.home[2] if self.steps else 0
            return np.eye(14)[2] * (len(self.steps) >= 60) * (8.0 + stiffness * off)

    targets, driver = swing([0.3], 100), Wedged(describe(ROBOT))
    motion, guard = guarded(driver, targets, targets)
    assert guard.collision and guard.load_left == 0 and abs(driver.efforts()[2]) < 2
    sent = targets[: len(motion.sent) - len(motion.retreat)]
    assert clamp_replay.first_departure(ROBOT, sent, motion) is None
    motion.sent[-1, 1] += 2 * retreat.MOST_GIVE_RAD
    assert clamp_replay.first_departure(ROBOT, sent, motion)


class AtAMechanism(Ideal):
    """Its waist meets a stop in its 60th step. A part then swings into the way back."""

    def __init__(self, description, gripped=0.0):
        super().__init__(description)
        self.gripped, self.torques = gripped, []

    def read(self):
        return self.joints + np.isin(np.arange(14), ROBOT.grippers[0]) * self.gripped

    def efforts(self):
        waist = np.array([ROBOT.home[0], *(step[0] for step in self.steps)])
        behind = np.maximum.accumulate(waist) - waist
        torque = 8.0 * (behind[-1] < 0.004) - 200 * max(behind[-1] - 0.05, 0)
        self.torques.append((len(self.steps) >= 60) * torque)
        return np.eye(14)[0] * self.torques[-1]


def test_a_retreat_from_a_mechanism_feels_its_whole_load():
    targets, driver = swing([0.3], 100), AtAMechanism(describe(ROBOT))
    motion, guard = guarded(driver, targets, targets, declared_n=18.0)
    newtons_per_torque = np.linalg.norm(guard.collision.force) / abs(guard.collision.torques[0])
    retreating = np.abs(driver.torques[-len(motion.retreat) + 5 :]) * newtons_per_torque
    assert 60 <= guard.collision.tick <= 62 and retreat.turning_point(motion.retreat) < len(motion.retreat)
    assert retreating.max() < 0.75 * Settings().contact_force and retreating[-1] < Settings().felt_force


def test_a_hand_on_a_handle_backs_off_only_until_the_load_is_gone():
    targets = swing([0.3], 100)
    for row in targets:
        ROBOT.set_closure(row, "left", 1.0)
    driver = AtAMechanism(describe(ROBOT), gripped=0.005)
    driver.joints = driver.held = targets[0].copy()
    motion, guard = guarded(driver, targets, targets, declared_n=18.0)
    tools = ROBOT.tools(motion.sent[[-len(motion.retreat) - 1, -1]])[0][:, 0]
    assert 60 <= guard.collision.tick <= 62
    assert guard.load_left == 0 and 0 < np.linalg.norm(np.diff(tools, axis=0)) < 0.008


@given(st.integers(0, 999), st.integers(2, 80))
def test_a_retreat_keeps_to_the_path_the_speed_limits_and_a_grip_that_it_has_moved_with(seed, ticks):
    steps = np.random.default_rng(seed).uniform(-1, 1, (ticks, 14)) * ROBOT.speed_limits * PERIOD
    steps[:, ROBOT.grippers] = 0
    steps[ticks // 2] = -ROBOT.speed_limits * PERIOD * np.isin(np.arange(14), ROBOT.grippers)
    sent = ROBOT.home + np.cumsum(np.r_[0 * steps[:1], steps], axis=0)
    rows = np.concatenate(list(retreat.stages(ROBOT, sent, sent[max(0, ticks - 3)])))
    back = np.r_[sent[-1:], retreat.retraced(ROBOT, sent, rows)]
    assert np.all(np.diff(rows) <= 0) and 0 <= rows[-1] < ticks
    assert np.all(np.abs(np.diff(back, axis=0)) <= ROBOT.speed_limits * PERIOD)
    moved_away = ticks // 2 < ticks - 1
    assert np.all(back[-1, ROBOT.grippers] == sent[-1 if moved_away else 0, ROBOT.grippers])


@pytest.fixture(scope="module")
def bumped(tmp_path_factory):
    """A record whose one chunk ran into the ledge, the report of it, and the gate's word on a second try."""
    folder = tmp_path_factory.mktemp("bumped")
    scene, truth = stagecraft.table(LEDGE.format(0.1)), folder / "truth.json"
    with stagecraft.begin(folder, scene, stagecraft.table(), truth_out=truth) as session:

        def sideways():
            return api.Chunk(actions=stagecraft.path(session).shift("left", (0, 0.15, 0), 0.12).actions)

        assert stagecraft.gated(session, sideways(), later=[api.Chunk()]).passed
        report = api.execute(session)
        again = stagecraft.gated(session, sideways())
        home = stagecraft.gated(
            session, api.Chunk(actions=stagecraft.path(session).swing(ROBOT.home).actions)
        )
    return session.record.folder, report, again, home, json.loads(truth.read_text())["touches"]


def test_the_place_of_a_contact_is_closed_and_the_way_back_is_not(bumped):
    folder, report, again, home, (touch,) = bumped
    assert "felt a contact" in report.stopped and touch["force_n"] < 40 and touch["last_n"] == 0
    contact = api.Session(folder).situation.chunks[-1].motion.contact
    assert np.linalg.norm(np.subtract(contact.place, touch["at"])) < 0.06
    assert "unexplained_depth" in stagecraft.checks(again) and home.passed


def test_show_names_the_contact_and_verifies_the_retreat(bumped):
    folder = bumped[0]
    assert "met something that the twin lacks" in " ".join(invoked("show", folder).output.split())
    (contact,) = json.loads(invoked("show", folder, "--json").stdout)["contacts"]
    assert contact["arm"] == "left" and contact["load_left_n"] == 0
    invoked("show", folder, "--verify")
    invoked("diff", folder, folder)


def test_a_declared_press_that_meets_its_stop_early_is_ended_under_the_cap(tmp_path):
    post = '<body name="post"><geom type="box" size="0.03 0.03 {0}" pos="-0.1 0 {0}"/></body>'
    scene, twin, truth = (
        stagecraft.table(post.format(0.05)),
        stagecraft.table(post.format(0.0475)),
        tmp_path / "t.json",
    )
    with stagecraft.begin(tmp_path, scene, twin, truth_out=truth) as session:
        way = stagecraft.path(session).travel("left", stagecraft.down_at(-0.1, 0, 0.14), 1)
        way.line("left", stagecraft.down_at(-0.1, 0, 0.097), 0.04).wait(2)
        assert stagecraft.gated(session, api.Chunk(actions=way.actions, touches=["post"])).passed
        api.execute(session)
        motion = session.situation.chunks[-1].motion
    assert motion.contact.body == "post" and not len(motion.occupied)
    (touch,) = json.loads(truth.read_text())["touches"]
    assert 20 < touch["force_n"] < 40 and touch["last_n"] == 0


@pytest.mark.parametrize("counts", [4096, 2**20])
def test_coarse_encoders_feel_no_contact_in_free_motion_and_fine_ones_feel_more(
    tmp_path, monkeypatch, counts
):
    monkeypatch.setattr("dworld_cli.simulator.world.ENCODER_RAD", 2 * np.pi / counts)
    for seed in range(4):
        speeds = np.random.default_rng(seed).uniform(-0.3, 0.3, 6)
        (folder := tmp_path / str(seed)).mkdir()
        motion, guard = guarded(world(folder, seed), swing(speeds, 100))
        assert not motion.stopped
        assert (guard.learnt[0][:6, -1].min() < 0.5) == (counts > 4096)
