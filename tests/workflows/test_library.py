"""The library: what one episode measured, the next starts from, and only when the user has added it."""

import shutil

import pytest
from running import dworld, dworld_json, snapshot

from dworld_cli import api
from dworld_cli.agents.llm import library_files
from dworld_cli.agents.llm.agent_context import AgentContext
from dworld_cli.formats.library import load_library
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.settings import Settings
from dworld_cli.workflows import library

SCRIPT = "open(__file__ + '.ran', 'w')\n"


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    """A home folder whose library has one episode in it, and that episode."""
    folder = tmp_path_factory.mktemp("taught")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DWORLD_HOME", str(folder / "home"))
        with api.start(folder / "first", api.Options(task="toast bread", seed=1)) as session:
            assert api.run_episode(session).status == "success"
        assert load_library().empty
        (folder / "first/agents/plan").mkdir(parents=True)
        (folder / "first/agents/plan/press.py").write_text(SCRIPT)
        (folder / "first/agents/plan/secret.py").symlink_to(__file__)
        # As if a model had done it, for words that the built-in planner does not know.
        session.record.setup.replace(task="Make breakfast").save(folder / "first/episode.json")
        before = snapshot(folder / "first")
        assert dworld_json("library", "add", folder / "first")["version"] == 1
        assert snapshot(folder / "first") == before
    return folder


@pytest.fixture
def home(taught, tmp_path, monkeypatch):
    shutil.copytree(taught / "home/library", tmp_path / "home/library")
    monkeypatch.setenv("DWORLD_HOME", str(tmp_path / "home"))


def sensed(folder, seed, task="toast bread", **settings):
    with api.start(folder, api.Options(task=task, seed=seed, settings=Settings(**settings))) as session:
        api.sense(session)
    return session


def test_a_second_episode_starts_with_narrower_ranges_and_says_so(home, tmp_path):
    plain = sensed(tmp_path / "plain", 1, library=0).situation.current.parameters
    session = sensed(tmp_path / "second", 1)
    known = {name: p for name, p in session.situation.current.parameters.items() if p.provenance == "library"}
    assert "toaster.travel" in known
    widths = {name: [each[name].range[1] - each[name].range[0] for each in (known, plain)] for name in known}
    assert widths["toaster.travel"][0] < widths["toaster.travel"][1] / 2
    for name, (narrowed, unaided) in widths.items():
        assert narrowed < unaided
        assert (
            "library version 1: first#" in known[name].evidence and name in session.record.entries[-1].detail
        )
    assert "bread.friction" not in known


def test_another_toaster_is_not_taken_for_it(home, tmp_path):
    parameters = sensed(tmp_path / "other", 2).situation.current.parameters
    assert all(p.provenance != "library" for name, p in parameters.items() if name.startswith("toaster."))


def test_a_recipe_teaches_the_built_in_planner_new_words(home, tmp_path):
    session = sensed(tmp_path / "second", 1, "make breakfast!")
    assert "reads 'make breakfast!' as 'put the bread in the toaster" in session.record.entries[0].detail
    assert api.plan(session).chunk.actions
    with pytest.raises(api.BadInput, match="does not understand"):
        sensed(tmp_path / "third", 1, "make breakfast", library=0)


def test_a_models_scripts_are_kept_as_text_and_offered_to_the_next_model(home, tmp_path):
    assert list(load_library().skills) == ["plan_press"]
    desk = AgentContext("plan", sensed(tmp_path / "second", 1).situation, None)
    assert "plan_press.py" in library_files.offer(desk)
    assert (tmp_path / "second/agents/given/library/plan_press.py").read_text() == SCRIPT
    assert not list(tmp_path.rglob("*.ran"))


def test_every_change_is_a_version_and_only_successes_get_in(home, taught, tmp_path):
    assert (
        "only a successful"
        in dworld("library", "add", sensed(tmp_path / "begun", 1).record.folder, code=2).stderr
    )
    assert "valid: " in dworld("library", "remove", "kettle", code=2).stderr
    name = next(name for name, body in load_library().bodies.items() if body.category == "toaster")
    assert name not in dworld_json("library", "remove", name)["bodies"]
    shown = dworld_json("library", "show", name, "--version", "1")[name]
    assert (shown["values"]["travel"]["provenance"], shown["values"]["length"]["provenance"]) == (
        "measured",
        "seen",
    )
    assert "toaster_lever" in shown["mjcf"] and "bread" not in shown["mjcf"]
    assert "no version 9" in dworld("library", "--version", "9", code=2).stderr
    again = library.add([Record(taught / "first")])
    assert (again.version, again.bodies) == (3, load_library(1).bodies)
