"""The map of what is known, the pace in what is not, and the cameras' watch."""

import json
from dataclasses import replace

import numpy as np
import pytest
import stagecraft
from arms import calibrated_file, served
from hypothesis import given
from hypothesis import strategies as st

from dworld_cli import api
from dworld_cli.checks.review import start_of
from dworld_cli.checks.space.known_space import KnownSpace, known_space
from dworld_cli.checks.space.voxel_map import Space, VoxelMap
from dworld_cli.checks.space.wires import wire_through
from dworld_cli.formats.observation import Intrinsics, View
from dworld_cli.formats.robot import Box
from dworld_cli.robot import geometry
from dworld_cli.robot.control.consent import Consent
from dworld_cli.robot.control.controller import joint_stream
from dworld_cli.robot.conversion.loading import load_robot
from dworld_cli.robot.model import Robot

LENS = Intrinsics(width=320, height=240, fx=300, fy=300, cx=159.5, cy=119.5)
ROOM = VoxelMap.unknown(Box(low=(-0.3, -0.3, -0.01), high=(0.3, 0.3, 0.5)))
HAND = """<body name="hand"><joint name="hand" type="slide" axis="0 -1 0" range="0 0.7" armature="1000" damping="10000"/>
  <geom type="box" size="0.05 0.09 0.015" pos="-0.1 0.7 0.13" rgba="0.8 0.6 0.5 1"/></body>"""


def from_above(depth):
    pose = geometry.matrix((0, 0, 0.6), np.diag([1.0, -1, -1]))
    return View("top", LENS, pose, counts=np.rint(1000 * depth).astype(np.uint16), noise=0.005)


@given(st.floats(0.1, 0.35), st.integers(0, 999))
def test_only_space_in_front_of_a_reading_is_free(height, seed):
    """A slab floats over the table's one half, and a patch of the other half gives no reading."""
    depth = np.full((240, 320), 0.6)
    depth[:, :160], depth[:120, 160:] = 0.6 - height, 0
    depth[np.random.default_rng(seed).random(depth.shape) < 0.02] = 0
    voxels = ROOM.with_view(from_above(depth))
    x, y, z = voxels.where(Space.FREE).T
    assert np.all(z[x < 0] > height) and not np.any((x > 0) & (y > 0))
    points = np.array([(0.08, -0.05, 0.2), (-0.08, 0, 0.05), (0.28, 0, 0.45), (0, 0, 0.9)])
    assert list(voxels.at(points)) == [Space.FREE, Space.UNKNOWN, Space.UNKNOWN, Space.OUTSIDE]
    # Depth comes in millimetres, so a top on the border of two voxels may be read into either.
    assert Space.OCCUPIED in voxels.at(np.array([(-0.04, 0, height + off) for off in (-0.001, 0.001)]))


def test_a_later_view_frees_what_has_gone():
    place = np.array([(0, 0, 0.21)])
    before = ROOM.with_view(from_above(np.full((240, 320), 0.39)))
    after = before.with_view(from_above(np.full((240, 320), 0.6)))
    assert (before.at(place), after.at(place)) == (Space.OCCUPIED, Space.FREE)


def test_the_robot_enters_unknown_space_slowly_and_returns_at_full_speed(tmp_path):
    def seconds(offset):
        situation = session.situation
        chunk = api.Chunk(actions=stagecraft.path(session).shift("left", offset).actions)
        start = start_of(situation, situation.current)
        paced, planned = start.stream(chunk), joint_stream(start.robot, start.targets, chunk.actions)
        np.testing.assert_allclose(paced.targets[-1], planned.targets[-1])
        return chunk, paced.seconds, planned.seconds

    with stagecraft.begin(tmp_path, stagecraft.table(), stagecraft.table()) as session:
        beside = np.array([(-0.33, 0.15, 0.4)])
        assert known_space(session.situation).voxels.at(beside) == Space.UNKNOWN
        chunk, paced, planned = seconds((0, 0.2, 0))
        assert paced > 1.3 * planned and stagecraft.gated(session, chunk).motion_s == pytest.approx(paced)
        assert not api.execute(session).stopped
        assert len(session.situation.chunks[-1].motion.sent) - 1 == round(paced / 0.02)
        _, back, planned = seconds((0, -0.2, 0))
        assert back - planned < (paced - planned) / 3


def descent(session):
    way = stagecraft.path(session).travel("left", stagecraft.down_at(-0.1, 0, 0.25))
    return api.Chunk(actions=way.line("left", stagecraft.down_at(-0.1, 0, 0.06)).actions)


@pytest.mark.parametrize("aside", [0, 0.3])
def test_a_hand_stops_the_robot_only_if_it_reaches_into_its_path(tmp_path, aside):
    reach = '<custom><numeric name="reach:hand" data="0.1 1 60"/></custom></mujoco>'
    scene = stagecraft.table(HAND.replace("-0.1 0.7", f"{aside - 0.1} 0.7")).replace("</mujoco>", reach)
    with stagecraft.begin(tmp_path, scene, stagecraft.table(), truth_out=tmp_path / "truth.json") as session:
        assert stagecraft.gated(session, descent(session)).passed
        stopped = api.execute(session).stopped
        assert len(known_space(session.situation).sighted) > 4 or aside
    assert ("saw something in its path" in stopped) if not aside else not stopped
    assert not json.loads((tmp_path / "truth.json").read_text())["touches"]
    motion = api.Session(session.record.folder).situation.chunks[-1].motion
    assert 5 < len(motion.frames) == len(motion.frame_ticks) < len(motion.sent) / 3
    assert motion.frame_ticks == sorted(motion.frame_ticks) and motion.frames[0].camera.width <= 160


def test_a_driver_of_five_methods_runs_unwatched(tmp_path):
    file = calibrated_file(tmp_path / "robot.json", load_robot())
    api.Twin(mjcf=stagecraft.table()).save(tmp_path / "twin.json")
    with served("--robot", file, "--driver", "arms:Hardware", "--option", f"log={tmp_path / 'log'}") as (
        _,
        url,
    ):
        options = api.Options(task="pick up the block", robot=url, twin=tmp_path / "twin.json")
        with api.start(tmp_path / "record", options) as session:
            session.consent = Consent(given=True)
            assert stagecraft.gated(session, stagecraft.nod(session)).passed
            assert not api.execute(session).stopped and not session.situation.chunks[-1].motion.frames


def test_a_wire_that_the_filters_reject_frees_nothing_behind_it():
    depth = np.full((240, 320), 0.6)
    depth[::2, 200] = 0.3
    view = replace(from_above(depth), rejected=depth < 0.6)
    behind, beside = (view.origin + 0.45 * view.rays()[120, column] for column in (200, 240))
    assert list(ROOM.with_view(view).at(np.array([behind, beside]))) == [Space.UNKNOWN, Space.FREE]


@pytest.mark.parametrize(
    ("own_m", "shelf", "space"), [(0.3, 0, "FREE"), (0.3, 1, "UNKNOWN"), (0.1, 0, "UNKNOWN")]
)
def test_a_distant_link_hides_nothing_that_does_not_stick_out_beside_it(own_m, shelf, space):
    depth, link = np.full((240, 320), 0.6), np.zeros((240, 320), bool)
    link[:, 140:180], depth[100:140, : 150 * shelf] = True, 0.35
    view = replace(from_above(depth), robot=link)
    own = np.where(link, own_m, np.inf)[::3, ::3]
    assert ROOM.with_view(view, own).at(np.array([(0, 0, 0.1)])) == Space[space]


@given(st.integers(0, 999))
def test_a_contact_picks_its_wire_out_of_false_readings_and_follows_it_on(seed):
    rng = np.random.default_rng(seed)
    middle, way = np.array([0, 0, 0.25]), rng.normal(size=3) * (1, 1, 0.2)
    way /= np.linalg.norm(way)
    wire = middle + rng.uniform(-0.05, 0.15, (60, 1)) * way + rng.normal(0, 0.001, (60, 3))
    clutter = rng.uniform((-0.3, -0.3, 0), (0.3, 0.3, 0.5), (300, 3))
    found = wire_through(middle[None] + 0.005, np.r_[wire, clutter], ROOM) - middle
    assert np.linalg.norm(np.cross(found, way), axis=1).max() < 0.01 and (found @ way).min() < -0.25
    assert not len(wire_through(middle[None], clutter, ROOM))


def test_space_that_the_profile_calls_clear_is_free_up_to_the_workspaces_edge():
    file = load_robot().file
    box = file.profile.workspace
    profile = file.profile.replace(clear=[box.replace(low=(*box.low[:2], 0.2))])
    heights = KnownSpace.nothing(Robot(file.replace(profile=profile))).voxels.where(Space.UNKNOWN)[:, 2]
    assert 0.18 < heights.max() < 0.2


def test_what_shows_in_a_clear_box_has_unknown_space_behind_it():
    file = load_robot().file
    box = file.profile.workspace
    robot = Robot(file.replace(profile=file.profile.replace(clear=[box.replace(low=(*box.low[:2], 0.1))])))
    space, depth = KnownSpace.nothing(robot), np.full((240, 320), 0.6)
    under, far_off = (0, 0, 0.2), (-0.35, 0.2, 0.4)
    for height, behind in ((0.05, Space.FREE), (0.3, Space.UNKNOWN)):
        depth[80:160, 120:200] = 0.6 - height
        voxels = replace(space, seen=space.seen.with_view(from_above(depth))).voxels
        assert list(voxels.at(np.array([under, far_off]))) == [behind, Space.FREE]


def test_a_surface_that_the_twin_has_too_low_is_met_under_the_cap(tmp_path):
    post = '<body name="post"><geom type="box" size="0.05 0.05 {0}" pos="-0.1 0 {0}"/></body>'
    scene, twin = (stagecraft.table(post.format(half)) for half in (0.05, 0.0455))
    given = {"truth_out": tmp_path / "truth.json", "settings": api.Settings(contact_force=20)}
    with stagecraft.begin(tmp_path, scene, twin, **given) as session:
        down = stagecraft.path(session).travel("left", stagecraft.down_at(-0.1, 0, 0.2), 1)
        assert stagecraft.gated(session, api.Chunk(actions=down.actions)).passed
        api.execute(session)
        down = stagecraft.path(session).line("left", stagecraft.down_at(-0.1, 0, 0.106))
        verdict = stagecraft.gated(session, api.Chunk(actions=down.actions))
        assert verdict.passed and verdict.slowed_s > 0 and not verdict.touched
        api.execute(session)
    (touch,) = json.loads((tmp_path / "truth.json").read_text())["touches"]
    assert 1 < touch["force_n"] < 20
