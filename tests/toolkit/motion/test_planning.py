"""Paths around whatever blocks the plain way."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stagecraft import BLOCK, down_at, table
from true_twins import body, box, performed, start_in

from dworld_cli.checks.gate.verdict import gate
from dworld_cli.formats.records.decision import Chunk
from dworld_cli.formats.records.twin import Viewpoint
from dworld_cli.robot import geometry
from dworld_cli.toolkit.motion import grasping, looking, planning
from dworld_cli.toolkit.motion.collision import CollisionChecker
from dworld_cli.toolkit.motion.path import Path
from dworld_cli.toolkit.motion.search import Search
from dworld_cli.twin import distance

POLE = ((-0.015, -0.015, 0), (0.015, 0.015, 0.9))
"""Too tall to go over."""


def pole_points(x, y):
    return [
        (x + dx, y + dy, z) for dx in (-0.01, 0.01) for dy in (-0.01, 0.01) for z in np.arange(0, 0.9, 0.008)
    ]


def across(start, load=()):
    """From one side of the line y = 0 to the other."""
    path = Path(start).travel("left", down_at(-0.05, -0.2, 0.1), load=load)
    return Chunk(actions=path.travel("left", down_at(-0.05, 0.2, 0.1), load=load).actions, moves=list(load))


@pytest.fixture(scope="module")
def cluttered():
    return start_in(table(BLOCK, body("pole", -0.07, 0, box(*POLE), free=False)))


@given(st.lists(st.floats(-0.5, 0.5), min_size=6, max_size=6))
def test_the_checker_measures_what_mujoco_s_distances_do(cluttered, turns):
    world, joints = cluttered.world, np.r_[np.add((0, -0.3, 0.6, 0.9, 0, 0), turns), cluttered.targets[6:]]
    links = world.geoms_of("left")[1:]
    true = distance.gap(world.model, world.posed(world.qpos(joints=joints)), links, world.geoms, 0.03)
    room = CollisionChecker(cluttered, "left", ample=0.03, alone=True).arm_room(joints)
    assert room == pytest.approx(true, abs=0.004) if true > 0 else room <= 0


@pytest.mark.parametrize("known", [True, False], ids=["in the twin", "as measured points"])
def test_a_pole_is_gone_around(cluttered, monkeypatch, known):
    start = cluttered if known else start_in(table(BLOCK), points=pole_points(-0.07, 0))
    chunk = across(start)
    assert gate(start, chunk).verdict.passed and chunk == across(start)
    monkeypatch.setattr(planning, "MOST_SAMPLES", 0)
    assert not gate(start, across(start)).verdict.passed


def test_a_load_is_kept_clear_and_level_on_the_way(cluttered):
    held = performed(cluttered, "pick", "block")[-1].end
    trial = Search().first(held, [["block"]], lambda load: across(held, load), "carry it across")
    ups = geometry.rotation(trial.rollout.qpos[:, held.world.free["block"] + 3 :][:, :4])[:, 2, 2]
    assert ups.min() > np.cos(planning.SPILL_RAD + 0.1)


def test_a_free_way_is_not_planned(monkeypatch):
    monkeypatch.setattr(planning, "plan", None)
    start = start_in(table(BLOCK))
    assert gate(start, across(start)).verdict.passed


def test_a_look_goes_around_what_the_cameras_saw():
    start = start_in(table(BLOCK), points=pole_points(-0.1, 0) + pole_points(0.1, 0))
    views = [Viewpoint(pos=(-0.1, y, 0.3), look_at=(-0.05, y, 0)) for y in (-0.2, 0.2)]
    trial = looking.look(Search(), start, views, "reconstruct")
    assert sum(bool(action.capture) for action in trial.chunk.actions) == 1
    assert trial.chunk.actions[-1].arms["left"].pos[1] > 0.1


def test_a_retry_begins_with_another_option_whatever_the_chunks_were_called():
    def ran(label, attempt):
        return SimpleNamespace(chunk=Chunk(label=label, attempt=attempt))

    cup, can = map(grasping.attempt_on, ("cup", "can"))
    search = Search([ran("first try", cup), ran("grasp cup", None), ran("grasp cup", can)])
    assert "".join(search.in_turn(cup, "abc")) == "bca"
