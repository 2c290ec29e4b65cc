"""The offline stages on the committed record."""

import json
import os
import shutil

import mujoco
import pytest
from golden.update import CASES, HERE, RECORD
from running import dworld, dworld_json, snapshot


@pytest.fixture
def bare(tmp_path):
    """An environment in which OpenGL, Open3D and litellm cannot be imported."""
    for name in ("OpenGL", "glfw", "open3d", "litellm"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('not on this machine')")
    before = snapshot(RECORD)
    yield {"env": os.environ | {"PYTHONPATH": str(tmp_path)}}
    assert snapshot(RECORD) == before


def test_the_record_is_small_and_has_an_accepted_revision():
    assert sum(map(len, snapshot(RECORD).values())) <= 3_000_000
    assert any(change["accepted"] for change in json.loads((HERE / "revise.json").read_text())["changes"])


@pytest.mark.parametrize("name", CASES)
def test_an_offline_stage_gives_its_golden_file(tmp_path, bare, name):
    (command, *options), kept = CASES[name]
    dworld(command, RECORD, *options, "--out", tmp_path / "out", **bare)
    assert dworld_json("diff", HERE / f"{name}.json", tmp_path / "out" / kept)["equal"]


@pytest.mark.slow
def test_refit_and_export_need_no_graphics_either(tmp_path, bare):
    record = shutil.copytree(RECORD, tmp_path / "ep12")
    dworld("refit", record, "--param", "toaster.support", **bare)
    dworld("export", record, "--format", "mjcf", "--out", tmp_path / "scene", **bare)
    assert mujoco.MjModel.from_xml_path(str(tmp_path / "scene/scene.xml")).body("bread").mass > 0


def test_diff_forgives_rounding_and_nothing_else(tmp_path):
    def differences(edit):
        twin = json.loads((HERE / "candidate.json").read_text())
        edit(twin)
        (tmp_path / "edited.json").write_text(json.dumps(twin))
        return dworld_json("diff", HERE / "candidate.json", tmp_path / "edited.json", code=None)[
            "differences"
        ]

    def rounding(twin):
        twin["mujoco"], bread = "9.9.9", twin["state"]["bodies"]["bread"]
        bread["quat"] = [-part for part in bread["quat"]]
        bread["pos"][2] += 1e-4

    def substance(twin):
        twin["state"]["bodies"]["bread"]["pos"][2] += 0.003
        twin["mjcf"] = twin["mjcf"].replace("0 0 -0.02", "0 0 -0.03")
        del twin["things"]["rack"]

    assert differences(rounding) == []
    assert [line.split(":")[0] for line in differences(substance)] == [
        "mjcf",
        "state.bodies.bread.pos[2]",
        "things.rack",
    ]
