"""The extra `vision`, on a real photo. Where each thing is in it is model-labelled."""

import numpy as np
import pytest
from running import invoked
from sentences import Body, twin_of

from dworld_cli.agents.builtin import naming
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.errors import BadInput, OutsideFailure
from dworld_cli.formats.observation import Intrinsics, View, encode_image
from dworld_cli.formats.records.decision import Chunk, TaskReading
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.settings import Settings
from dworld_cli.toolkit.language import grounding, scene_graph
from dworld_cli.toolkit.recognition import recogniser
from dworld_cli.toolkit.recognition.crops import BACKGROUND, crops
from dworld_cli.twin.world import World


def test_a_crop_shows_its_body_alone_and_a_hidden_body_has_none():
    """From 0.5 m straight above, a red square on a blue floor."""
    item = scene_graph.items(World(twin_of(Body("a", "block", "red", 0.1, 0, 0.03))))["a"]
    pose, rgb = np.diag([1.0, -1, -1, 1]), np.full((200, 300, 3), (0, 0, 255), np.uint8)
    pose[2, 3], rgb[80:120, 198:238] = 0.5, (255, 0, 0)
    camera = Intrinsics(width=300, height=200, fx=300, fy=300, cx=149.5, cy=99.5)
    clear, covered = (
        View("v", camera, pose, encode_image(rgb), np.full((200, 300), mm)) for mm in (440, 300)
    )
    (crop,) = crops(item, [covered, clear], 2)
    (picture,) = crop.pictures()
    assert (
        picture[112, 112, 0] > 240 and (picture[0, 0] == BACKGROUND).all() and crops(item, [covered], 2) == []
    )


def test_a_recogniser_that_is_asked_for_needs_the_extra(monkeypatch):
    monkeypatch.setattr(recogniser, "find_spec", lambda name: None)
    assert recogniser.Recogniser.of(Settings()) is None
    with pytest.raises(BadInput, match=r"dworld-cli\[vision\]"):
        recogniser.Recogniser.of(Settings(recogniser="some/model"))


@pytest.fixture(scope="module")
def namer():
    return naming.ByLooks(recogniser.Recogniser.of(Settings()) or pytest.skip("needs the extra `vision`"))


@pytest.fixture(scope="module")
def photo(namer, outside, tmp_path_factory):
    frame, folder = outside / "rooms/uoc_00", tmp_path_factory.mktemp("photo") / "r"
    files = "--rgb", frame / "color.jpg", "--depth", frame / "depth.png", "--camera", frame / "camera.json"
    invoked("import", "rgbd", folder, *files)
    invoked("sense", folder)
    return Record(folder)


def asked(photo, task):
    situation = Situation(photo)
    situation.task = task
    return situation


def test_things_are_found_by_name_and_what_is_not_there_is_not(namer, photo):
    situation = asked(
        photo, "put the mustard, the banana, the ketchup and the tomato soup on the cracker box"
    )
    twin, view = situation.current, situation.still_views[0]
    names, scene = namer.read(situation, twin).names, scene_graph.items(World(twin))
    assert names.keys() == {"mustard", "tomato soup", "cracker box"}
    for name, pixel in {"mustard": (281, 101), "tomato soup": (536, 365), "cracker box": (488, 255)}.items():
        (body,) = names[name]
        assert view.project(scene[body].centre)[:2] == pytest.approx(pixel, abs=45)
    reading = grounding.ground("pick up the mustard", twin, reading=TaskReading(names=names)).reading
    assert reading.text == f"pick up {names['mustard'][0]} (the mustard)"


def test_it_is_not_asked_about_a_misspelling_or_what_geometry_decides(namer, photo):
    needed = [
        namer.needed(s := asked(photo, f"pick up a {noun}"), s.current) for noun in ("blok", "thing", "pear")
    ]
    assert needed == [False, False, True]


def test_a_result_with_the_wrong_body_draws_an_objection(namer, photo, monkeypatch):
    situation = asked(photo, "put the mustard on the cracker box")
    right = namer.read(situation, situation.current).names
    for bodies, objects in ((right["mustard"], False), (right["cracker box"], True)):
        monkeypatch.setattr(Situation, "reading", TaskReading(names={"mustard": bodies}))
        situation.history = [type("Ran", (), {"chunk": Chunk(moves=bodies)})]
        assert bool(naming.mistaken(situation)) == objects


def test_a_folder_without_a_model_is_named(namer, tmp_path):
    with pytest.raises(OutsideFailure, match=tmp_path.name):
        _ = recogniser.Recogniser(str(tmp_path)).model
