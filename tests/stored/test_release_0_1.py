"""What release 0.1 stored opens whole, and is judged by the rules that it ran under. `make.py` wrote the files."""

import json
import shutil

import gymnasium
import mujoco
import pytest
from running import ROOT, invoked

from dworld_cli.formats.kinds import load_any
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.logs import Logs
from dworld_cli.formats.settings import WHEN_ABSENT, Settings
from dworld_cli.formats.storage.output_folder import MANIFEST

STORED, TOAST = ROOT / "tests/stored/0.1.0", ROOT / "records/ep12"


def reply(*arguments, code=0):
    return json.loads(invoked(*arguments, "--json", code=code).stdout)


def kept(written, read):
    """Whether all that was written is read. Fields may have been added since."""
    if isinstance(written, dict):
        return all(name in read and kept(value, read[name]) for name, value in written.items())
    if isinstance(written, list):
        return len(written) == len(read) and all(map(kept, written, read))
    return written == read


@pytest.fixture
def old_home(tmp_path, monkeypatch):
    monkeypatch.setenv("DWORLD_HOME", str(shutil.copytree(STORED / "home", tmp_path / "home")))


def test_every_document_is_read_with_all_its_values():
    paths = [*STORED.rglob("*.json"), *TOAST.glob("*.json")]
    paths = [path for path in paths if path.name != MANIFEST and path.parent.name != "units"]
    documents = {path: load_any(path) for path in paths}
    assert len({document.kind for document in documents.values()}) >= 15
    for path, document in documents.items():
        assert kept(json.loads(path.read_text()), document.model_dump(mode="json")), path


@pytest.mark.parametrize(
    ("folder", "status", "chunks"), [(TOAST, "success", 4), (STORED / "careless", "stopped", 2)]
)
def test_an_episode_is_told_and_verified_as_it_ran(folder, status, chunks):
    told, entries = reply("show", folder), json.loads((folder / "journal.json").read_text())["entries"]
    assert (told["status"], told["chunks"]) == (status, chunks)
    assert [step["outcome"] for step in told["steps"]] == [
        entry.get("outcome", "") for entry in entries if entry["stage"] != "intent"
    ]
    verified = reply("show", folder, "--verify")
    assert verified["verified"] and verified["checked"]["gate"] == verified["checked"]["sent"] == chunks
    settings = Record(folder).setup.settings
    assert {name: getattr(settings, name) for name in WHEN_ABSENT} == WHEN_ABSENT


def test_todays_rules_would_have_refused_what_it_ran(tmp_path):
    record = shutil.copytree(STORED / "careless", tmp_path / "record")
    Record(record).setup.replace(settings=Settings()).save(record / "episode.json")
    problems = " ".join(
        failure["problem"] for failure in reply("show", record, "--verify", code=1)["failures"]
    )
    assert "with the bodies rigid" in problems and "block falls 1" in problems


def test_an_episode_becomes_a_page(tmp_path):
    invoked("show", STORED / "careless", "--html", tmp_path / "page.html", "--quick")
    assert "mind the block" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("name", ["desk", "puck"])
def test_an_imported_record_exports_its_twin(tmp_path, name):
    assert reply("show", STORED / name, "--verify")["verified"]
    model = mujoco.MjModel.from_xml_path(reply("export", STORED / name, "--out", tmp_path)["path"])
    if name == "puck":
        assert model.geom("puck").friction[0] == pytest.approx(0.3034, abs=1e-4)
        assert Record(STORED / name).current("logs", Logs)
    else:
        assert (
            model.njnt == len(json.loads((STORED / "desk/001-twin.json").read_text())["state"]["bodies"]) > 2
        )


def test_the_environment_rewards_its_recorded_actions():
    env = gymnasium.make("dworld_cli.gym:dworld/Twin-v0", folder=STORED / "environment", randomise=False)
    env.reset(seed=0)
    steps = (env.step(action) for action in env.unwrapped.recorded_actions)
    assert next(reward for _, reward, terminated, *_ in steps if terminated) == 1


def test_the_library_is_listed_and_changed(old_home):
    assert reply("library").keys() >= {"bodies", "recipes"} and "white_toaster" in reply("library")["bodies"]
    after = reply("library", "remove", "orange_bread")
    assert (after["version"], list(after["bodies"]), list(after["recipes"])) == (
        2,
        ["white_toaster"],
        ["toast_bread"],
    )


def test_a_calibration_starts_an_episode(tmp_path, old_home):
    robot = STORED / "calibrated.json"
    files = reply("observe", tmp_path / "new", "--task", "pick up the red block", "--robot", robot)["files"]
    written, used = (json.loads(path.read_text()) for path in (robot, tmp_path / files["robot"]))
    assert kept(written["calibration"], used["calibration"]) and "library" in files
