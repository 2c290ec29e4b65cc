import pytest
from hypothesis import given
from hypothesis import strategies as st
from stagecraft import BLOCK, table

from dworld_cli.api import BadInput, Twin
from dworld_cli.formats.records.twin import Thing
from dworld_cli.toolkit.language.grounding import Ungrounded, ground
from dworld_cli.toolkit.language.task_parser import parse, recipes


def skills(task):
    return [(c.skill, c.object.colour, c.object.nouns[0]) for c in parse(task)]


@pytest.mark.parametrize(
    "task",
    ["toast bread", "Toast the bread!", "please make me some toast", "toast a slice of bread",
     "Put the bread into the toaster slot and press the lever.", "insert the bread in the toaster, then push the lever down",
     "Take the bread from the rack, put it in the toaster\u2019s slot and start the toaster"],
)  # fmt: skip
def test_rewordings_of_toast(task):
    assert [skill for skill, _, _ in skills(task)] == ["insert", "press"]
    assert skills(task)[0][2] == "bread"


@pytest.mark.parametrize(
    "task",
    ["Stack the red block on the green block.", "pick up the red block and place it on top of the green one"],
)
def test_rewordings_of_stack(task):
    assert skills(task) == [("place", "red", "block")] and parse(task)[0].target.colour == "green"


@pytest.mark.parametrize(
    "task",
    ["do not toast the bread", "put the red block on the left of the bowl", "toast bread and make coffee",
     "put the red block on the green block unless it is heavy", "put it in the bowl", "...", "toast bread " * 60],
)  # fmt: skip
def test_a_task_is_understood_whole_or_not_at_all(task):
    with pytest.raises(BadInput, match="--model"):
        parse(task)


def test_every_example_in_the_refusal_is_understood():
    assert all(parse(recipe["example"]) for recipe in recipes())


@given(st.text(max_size=60))
def test_any_text_is_parsed_or_refused(text):
    try:
        assert parse(text)
    except BadInput as error:
        assert "--model" in str(error)


def test_grounding_goes_by_colour_and_refuses_to_guess():
    colours = {"a": "red", "b": "green", "c": "green"}
    bodies = (
        BLOCK.replace('"block"', f'"{name}"').replace("-0.08", f"0.{i}") for i, name in enumerate(colours)
    )
    twin = Twin(
        mjcf=table(*bodies), things={name: Thing(category="block", colour=c) for name, c in colours.items()}
    )
    (step,) = ground("stack a green cube on the red block", twin).steps
    assert (step.object, step.target) == ("b", "a")
    with pytest.raises(Ungrounded, match="any of b, c"):
        ground("stack the red block on the green block", twin)
    with pytest.raises(Ungrounded, match="nothing in the twin fits 'the blue block'"):
        ground("pick up the blue block", twin)
