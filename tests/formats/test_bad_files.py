"""A file that cannot be used is exit 2, with the file and the field named, and nothing changes on disk."""

import json
import shutil

import h5py
import pytest
from golden.update import RECORD
from hypothesis import given
from hypothesis import strategies as st
from running import invoked, snapshot

from dworld_cli.api import BadInput, Decision, Twin


@pytest.fixture
def record(tmp_path):
    """The committed record as it stood when its first decision had been made."""
    folder = shutil.copytree(RECORD, tmp_path / "record")
    edit(folder / "journal.json", lambda journal: journal.update(entries=journal["entries"][:3]))
    return folder


def edit(path, change):
    fields = json.loads(path.read_text())
    change(fields)
    path.write_text(json.dumps(fields))


def refusal(record, *arguments):
    before = snapshot(record.parent)
    result = invoked(arguments[0], record, *arguments[1:], code=2)
    assert snapshot(record.parent) == before
    return result.stderr


READ_BY_GATE = [
    "episode.json",
    "journal.json",
    "000-robot.json",
    "000-observation.h5",
    "001-twin.json",
    "002-decision.json",
]


@pytest.mark.parametrize("name", READ_BY_GATE)
@pytest.mark.parametrize("damage", ["missing", "truncated", "empty", "newer"])
def test_a_damaged_file_is_named(record, name, damage):
    path = record / name
    if damage == "missing":
        path.unlink()
    elif damage != "newer":
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 * (damage == "truncated")])
    elif path.suffix == ".json":
        edit(path, lambda fields: fields.update(format=2, novelty=True))
    else:
        with h5py.File(path, "r+") as file:
            file.attrs["format"] = 2
    message = refusal(record, "gate")
    assert str(path) in message
    assert damage != "newer" or "field format: version 2 is newer" in message


@pytest.mark.parametrize("command", ["sense", "plan", "revise", "scan"])
def test_every_stage_names_a_mistyped_field(record, command):
    edit(record / "001-twin.json", lambda twin: twin["parameters"]["bread.thickness"].update(value="thin"))
    assert "001-twin.json: field parameters.bread.thickness.value" in refusal(record, command)


def test_a_file_that_was_edited_in_place_is_not_trusted(record):
    edit(record / "002-decision.json", lambda decision: decision["chunk"].update(label="mine"))
    assert "002-decision.json: changed since it was recorded" in refusal(record, "gate")


def test_an_array_of_the_wrong_shape_is_named(record):
    with h5py.File(record / "000-observation.h5", "r+") as file:
        del file["views/1/depth"]
        file["views/1/depth"] = [1, 2, 3]
    assert "000-observation.h5: field views/1/depth" in refusal(record, "gate")


def action(**target):
    return {
        "chunk": {
            "actions": [{"arms": {"left": {"pos": [0, 0, 0.3], "quat": [0, 1, 0, 0], "closure": 0} | target}}]
        }
    }


def revision(field, value):
    return {"chunk": {}, "revisions": [{"field": field, "value": value, "reason": "r", "evidence": "e"}]}


@pytest.mark.parametrize(
    ("decision", "words"),
    [
        (action(pos=[float("nan"), 0, 0]), "field chunk.actions.0.arms.left.pos.0"),
        (action(quat=[0, 0, 0, 0]), "cannot be zero"),
        (action(closure=True), "left.closure"),
        ({"chunk": {"action": []}}, "field chunk.action"),
        ({"chunk": {"moves": ["bred"]}}, "unknown body 'bred'; valid: bread"),
        ({"chunk": {"actions": [{"capture": ["eye"]}]}}, "left_wrist"),
        ({"chunk": {"expect": [{"kind": "inside", "body": "bread", "container": "oven"}]}}, "toaster_slot"),
        ({"chunk": {"next": "done"}}, "goal"),
        (revision("bread.thicknes", 0.01), "bread.thickness"),
        (revision("geom.bread.type", 1), "unknown geom attribute"),
        (revision("state.bodies.bread", 1), "takes a pose"),
        ({"kind": "twin", "mjcf": ""}, "field kind"),
        ([], "a JSON object"),
    ],
)
def test_a_hand_written_decision_is_answered_with_what_is_valid(record, decision, words):
    path = record.parent / "mine.json"
    path.write_text(json.dumps(decision))
    message = refusal(record, "plan", "--from", path)
    assert "mine.json" in message and words in message


def test_a_decision_as_an_editor_saves_it_is_the_same_decision(tmp_path):
    text = json.dumps(action(quat=[0, 2, 0, 0]), indent=4).replace("\n", "\r\n")
    (tmp_path / "mine.json").write_bytes(text.encode("utf-8-sig"))
    assert Decision.load(tmp_path / "mine.json") == Decision.model_validate(action())


TWIN = (RECORD / "001-twin.json").read_bytes()


@given(st.integers(0, len(TWIN) - 1), st.binary(max_size=3), st.integers(0, 40))
def test_a_twin_with_any_stretch_replaced_is_read_or_refused(start, junk, length):
    try:
        twin = Twin.parse(TWIN[:start] + junk + TWIN[start + length :], "twin.json")
    except BadInput as error:
        assert str(error).startswith("twin.json: ")
    else:
        assert Twin.parse(twin.encode(), "again") == twin


def test_a_mistake_in_the_options_is_json_too():
    failure = json.loads(invoked("episode", "--seed", "x", "--json", code=2).stdout)
    assert failure["exit_code"] == 2 and "--seed" in failure["error"]
