"""The grammar alone."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dworld_cli.api import BadInput
from dworld_cli.toolkit import skills
from dworld_cli.toolkit.language.lexicon import LEXICON
from dworld_cli.toolkit.language.task_parser import EXAMPLES, keywords, parse


@pytest.mark.parametrize(
    "task",
    [
        *EXAMPLES,
        "pick up the grey dish between the saucer and the teapot and place it on the tray",
        "pick up the dish in the top drawer of the oak dresser and place it on the hob",
        "pick up the apple from table center and place it to the right of the kettle",
        "put both the tinned peas and the olive oil in the crate",
        "switch on the hob and put the frying pan on it",
        "put the green and white jug in the back compartment of the organiser",
        "Could you please put the apple, the pear and two plums into the basket?",
    ],
)
def test_the_grammar_takes_any_noun(task):
    assert all(clause.readings for clause in parse(task))


@pytest.mark.parametrize(
    ("task", "said"),
    [
        ("do not toast the bread", "'do'"),
        ("toast bread and make coffee", "'coffee'"),
        ("put the red block on the green block unless it is heavy", "'unless'"),
        ("put the red block or the can in the bowl", "'or'"),
        ("ptu the block in the bowl", "'ptu' (did you mean 'put'?)"),
        ("put the block besied the bowl", "'besied' (did you mean 'beside'?)"),
        ("put the block in the bowl and juggle", "does not understand"),
        ("put the blocks in the bowls", "does not understand"),
        ("move the block to the left", "does not understand"),
        (
            "pour the can into the bowl and put it down",
            "'pour the can into the bowl', but has no skill for 'pour'",
        ),
        ("put the can in the bin and turn the block over", "no skill for 'turn over'"),
        ("put the block \x1b[2J in the bowl", r"'\x1b'"),
        ("...", "does not understand"),
        ("toast bread " * 60, "500 characters"),
        ("put " + " on ".join(["the block"] * 14), "too many ways"),
    ],
)
def test_a_task_is_understood_whole_or_not_at_all(task, said):
    with pytest.raises(BadInput, match="--model") as refusal:
        parse(task)
    assert said in str(refusal.value)


@given(st.text(max_size=60) | st.lists(st.sampled_from(sorted(keywords() | LEXICON.words))).map(" ".join))
def test_any_text_is_parsed_or_refused(text):
    try:
        assert parse(text)
    except BadInput as error:
        assert "--model" in str(error)


def test_every_module_among_the_skills_declares_one():
    assert all(isinstance(skills.named(name), skills.Skill) and skills.summary(name) for name in skills.NAMES)
