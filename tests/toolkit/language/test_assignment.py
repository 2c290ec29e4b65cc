"""Choosing bodies for names from a recogniser's logits, which are given here."""

from contextlib import suppress

from sentences import Body, twin_of

from dworld_cli.agents.builtin.naming import _may_have
from dworld_cli.formats.errors import Ungrounded
from dworld_cli.formats.records.decision import TaskReading
from dworld_cli.formats.records.twin import Thing
from dworld_cli.toolkit.language import grounding, scene_graph
from dworld_cli.toolkit.recognition.assignment import Use, assigned
from dworld_cli.toolkit.recognition.closer_looks import contenders
from dworld_cli.toolkit.recognition.recogniser import Likeness
from dworld_cli.toolkit.skills import Step
from dworld_cli.twin.world import World

TWIN = twin_of(
    Body("large", "block", "green", 0, 0, 0.06),
    Body("high", "block", "red", 0, 0, z=0.12),
    Body("small", "block", "yellow", 0.25, 0, 0.025),
    Body("low", "block", "red", 0.25, 0, z=0.05),
)


def moved(task, name, use, **logits):
    """The body that the task moves; None if it is refused."""

    def steps(names):
        with suppress(Ungrounded):
            return grounding.ground(task, TWIN, reading=TaskReading(names=names)).steps

    table = {name: {body: Likeness(logit, "other", -5.0, ()) for body, logit in logits.items()}}
    done = steps(assigned({name: use}, table, scene_graph.items(World(TWIN)), steps).names)
    return done and done[0].object


def test_the_likeliest_body_gets_a_name_unless_another_ties_or_none_looks_it():
    task = "pick up the sponge", "sponge", Use.ONE
    assert moved(*task, high=-1, low=-4) == "high"
    assert moved(*task, high=-1, low=-1.5) is None
    assert moved(*task, high=-9, low=-12) is None


def test_a_landmark_may_be_unrecognisable_only_if_its_load_hides_it():
    task = "pick up the red block on the sponge", "sponge", Use.LANDMARK
    assert moved(*task, small=-8, large=-7.5) == "low"
    assert moved(*task, large=-7.5) is None


def test_closer_looks_are_for_what_may_still_have_the_name():
    unread, apple = Likeness(-10, "can", -7, ()), Likeness(-12, "apple", 1, ())
    assert contenders({"a": unread, "b": apple, "c": Likeness(-5, "can", -7, ())}) == ["c", "a"]
    assert contenders({"a": unread, "b": apple, "c": Likeness(2, "can", -7, ())}) == []


def named(twin, **likenesses):
    scene, table = scene_graph.items(World(twin)), {"sauce": likenesses}
    return assigned({"sauce": Use.ONE}, table, scene, lambda names: [Step("pick", *names["sauce"])]).names[
        "sauce"
    ]


def test_a_body_that_looks_more_like_something_else_yields_to_one_that_does_not():
    assert named(TWIN, high=Likeness(-1.6, "ketchup", 0.9, ()), low=Likeness(-2, "brush", -4, ())) == ["low"]


def test_a_flat_piece_does_not_compete_with_the_whole_that_it_lies_on():
    piece = (
        '<body name="piece" pos="0 0 0.1215"><freejoint/><geom type="cylinder" size="0.04 0.0015"/></body>'
    )
    twin = twin_of(Body("large", "block", "green", 0, 0, 0.06))
    mjcf = twin.mjcf.replace("</worldbody>", f"{piece}</worldbody>")
    twin = twin.replace(mjcf=mjcf, things=twin.things | {"piece": Thing(category="can")})
    assert named(twin, piece=Likeness(-1.3, "pan", -4, ()), large=Likeness(-2, "plate", -4, ())) == ["large"]


def test_of_two_like_things_the_one_that_is_seen_worse_keeps_the_name_unless_it_is_a_package():
    def names(category):
        scene = scene_graph.items(
            World(twin_of(*(Body(n, category, "red", x, 0) for n, x in zip("ab", (0, 0.2), strict=True))))
        )
        table = {
            (name := f"acme {category}"): {"a": Likeness(-3, "cup", -5, ()), "b": Likeness(-7, "pan", -1, ())}
        }
        return assigned({name: Use.SEVERAL}, table, scene, lambda names: []).names[name]

    assert names("bowl") == ["a", "b"] and names("can") == ["a"]


def test_a_landmark_that_nothing_speaks_for_ties_with_one_that_is_hidden():
    task = "pick up the red block on the sponge", "sponge", Use.LANDMARK
    assert moved(*task, large=-4.5, small=-9) == "high"
    assert moved(*task, large=-5.5, small=-9) is None
    assert moved(*task, small=-5.5, large=-9) == "low"


def test_no_look_makes_a_cabinet_of_a_small_block():
    scene = scene_graph.items(World(TWIN))
    assert [name for name in ("large", "small") if _may_have(scene[name], "wooden cabinet")] == ["large"]
