"""What tasks mean on a table whose bodies are known."""

import numpy as np
import pytest
import sentences
import stagecraft
from sentences import Body, twin_of

from dworld_cli.checks import predicates
from dworld_cli.formats.errors import DworldError, Ungrounded
from dworld_cli.formats.library import Library, Recipe
from dworld_cli.formats.records.decision import TaskReading
from dworld_cli.formats.records.twin import Thing
from dworld_cli.formats.settings import Settings
from dworld_cli.robot.conversion.loading import load_robot
from dworld_cli.toolkit.language.grounding import ground
from dworld_cli.toolkit.language.recipes import in_known_words
from dworld_cli.toolkit.library_recall import understood
from dworld_cli.twin.world import World

DESK = twin_of(
    Body("bowl", "bowl", "white", 0, 0.15, 0.07),
    Body("plate", "plate", "yellow", 0.3, 0.15, 0.07),
    Body("tiny", "block", "red", -0.03, 0.15, 0.012, 0.006, "bowl"),
    Body("sunk", "block", "green", 0.025, 0.15, 0.018, 0.006, "bowl"),
    Body("red", "block", "red", -0.25, -0.1, 0.015),
    Body("blue", "block", "blue", 0, -0.15, 0.025),
    Body("pink", "can", "pink", 0.16, 0.15, 0.02),
    Body("ball", "ball", "black", 0.3, -0.2, 0.02),
)


@pytest.fixture(scope="module")
def read():
    robot = load_robot()
    return lambda task, twin=DESK, **names: ground(task, twin, reading=TaskReading(names=names), robot=robot)


def brief(grounded):
    return "; ".join(" ".join(filter(None, (s.skill, s.object, s.target, s.other))) for s in grounded.steps)


@pytest.mark.parametrize(
    ("task", "steps"),
    [
        ("move the blue block next to the bowl", "set_down blue bowl"),
        ("move the blue block to the bowl", "insert blue bowl"),
        ("bring the ball to the plate", "place ball plate"),
        ("take the big block out of the bowl", "pick sunk"),
        ("take the red block out of the bowl", "pick tiny"),
        ("take the blocks out of the bowl", "set_down sunk table; set_down tiny table"),
        ("empty the bowl onto the plate", "place sunk plate; place tiny plate"),
        ("put the red block that is not in the bowl on the plate", "place red plate"),
        ("put the red block in the bowl on the plate", "place tiny plate"),
        ("put both red blocks on the plate", "place tiny plate; place red plate"),
        ("put the blue and green blocks on the plate", "place blue plate; place sunk plate"),
        ("put everything on the table in the bowl except the plate and the blocks", "insert pink bowl; insert ball bowl"),
        ("put the ball on the yellow plate, then put the can on the yellow one", "place ball plate; place pink plate"),
        ("put the red block on the small red block", "place red tiny"),
        ("put a red block in the bowl", "insert red bowl"),
        ("pick up the thing between the bowl and the plate and put it on the plate", "place pink plate"),
        ("pick up the block closest to the ball", "pick blue"),
        ("pick up the block on the table to the left of the bowl", "pick red"),
        ("put the ball between the bowl and the blue block", "set_down ball bowl blue"),
        ("put the ball in the bowl and the can on the plate", "insert ball bowl; place pink plate"),
        ("put the ball in the bowl and put the can in it too", "insert ball bowl; insert pink bowl"),
        ("put the ball on the plate, and put the can there", "place ball plate; place pink plate"),
        ("put the can in the bowl after putting the ball on the plate", "place ball plate; insert pink bowl"),
        ("put the can in the bowl, but put the ball on the plate first", "place ball plate; insert pink bowl"),
        ("put the can on the green block and the green block on the blue one", "place sunk blue; place pink sunk"),
        ("stack two blocks: blue, green", "place sunk blue"),
        ("stack the green and blue blocks from top to bottom", "place sunk blue"),
        ("stack all the blocks", "place sunk blue; place red sunk; place tiny red"),
        ("put the small red block on the plate, then put the other red one in the bowl", "place tiny plate; insert red bowl"),
        ("pick up the blue block and put the block in the bowl", "insert blue bowl"),
        ("pick up the ball and set it down", "set_down ball table"),
        ("grab the can, then lay it to one side", "aside pink"),
        ("set aside the ball", "aside ball"),
        ("slide the blue block next to the bowl", "push blue bowl"),
        ("lay the blue block across the can", "balance blue pink"),
        ("Pick up the bowl by its handles.", "heave bowl"),
    ],
)  # fmt: skip
def test_what_a_task_means(read, task, steps):
    assert brief(read(task)) == steps


@pytest.mark.parametrize(
    ("task", "said"),
    [
        ("put the ball in the mug", "nothing in the twin fits 'the mug'"),
        ("put the red can in the bowl", "nothing in the twin fits 'the red can'"),
        ("put the ball on the shelf", "nothing in the twin fits 'the shelf'"),
        ("pick up the bottle", "nothing in the twin fits 'the bottle'"),
        ("put the blue block on the black one", "nothing in the twin fits 'the black one'"),
        ("put the ball in the slot", "nothing in the twin fits 'the slot'"),
        ("take the blue block out of the bowl", "fits 'the blue block from the bowl'"),
        ("put the red block on the plate", "could be any of tiny, red"),
        ("put three red blocks on the plate", "means 3"),
        ("stack three blocks: blue, green", "three blocks"),
        ("put it in the bowl", "nothing before 'it'"),
        ("put the red blok in the bowl", "'blok' (did you mean 'block'?)"),
        ("put the banana in the bowl", "--name banana=BODY"),
        ("pick up the orange", "--name orange=BODY"),
        ("put the wooden block in the bowl", "--name 'wooden block=BODY'"),
        ("put the ball under the plate", "no skill"),
        ("get both red blocks", "cannot go on holding"),
        ("unstack the blocks", "nothing in the twin fits"),
        ("pick up the ball and the can", "cannot go on holding ball"),
        ("put the can on the blue block, then put the blue block on the plate", "with pink on top"),
        ("put the can on the blue block and the blue block on the can", "before another"),
    ],
)
def test_what_has_no_single_meaning_is_refused_with_the_cause(read, task, said):
    with pytest.raises(Ungrounded) as refusal:
        read(task)
    assert said in str(refusal.value)


@pytest.mark.parametrize(
    "task",
    ["toast bread", "Toast the bread!", "please make me some toast", "toast a slice of bread",
     "Put the bread into the toaster slot and press the lever.", "insert the bread in the toaster, then push the lever down",
     "Take the bread from the rack, put it in the toaster\u2019s slot and start the toaster"],
)  # fmt: skip
def test_rewordings_of_toast(read, task):
    kitchen = stagecraft.kitchen()
    grounded = read(task, kitchen)
    assert brief(grounded) == "insert bread toaster; press toaster"
    assert brief(read(in_known_words(grounded.goal, kitchen, ()), kitchen)) == brief(grounded)


@pytest.mark.parametrize(
    ("task", "arm"),
    [
        ("hand the ball to the left arm", "left"),
        ("pick up the ball and give it to your right hand", "right"),
        ("pass the ball from the right arm to the left one", "left"),
        ("hand over the ball", "left"),
    ],
)
def test_wordings_of_a_hand_over(read, task, arm):
    (step,) = read(task).steps
    assert (step.skill, step.object, step.arms[0]) == ("hand", "ball", arm)


def test_only_the_last_place_of_a_body_has_to_last(read):
    grounded = read("put the can in the bowl, then put it on the blue block")
    assert [step.passing for step in grounded.steps] == [True, False]
    assert [predicates.describe(each) for each in grounded.goal] == ["on(body=pink, support=blue)"]


def test_a_name_overrules_a_category_and_shows_in_the_reading(read):
    assert read("put the mug on the plate", mug=["pink"]).reading.text == "put pink (the mug) on plate"
    assert (
        brief(read("put the plums in the bowl", plum=["pink", "ball"]))
        == "insert pink bowl; insert ball bowl"
    )
    assert brief(read("pick up the cereal box", **{"cereal box": ["blue"]})) == "pick blue"
    with pytest.raises(Ungrounded, match="fits 'the can'"):
        read("pick up the can", mug=["pink"])
    with pytest.raises(Ungrounded, match="'mug' is to be cup, which the twin lacks"):
        read("pick up the mug", mug=["cup"])


def test_a_category_is_a_guess_but_only_among_like_shapes(read):
    cup = DESK.replace(things=DESK.things | {"pink": Thing(category="cup", colour="pink")})
    assert read("pick up the mug", cup).reading.text == "pick up pink (the mug)"


@pytest.mark.slow
def test_generated_tasks_are_never_misread_and_never_done_already(read):
    meant = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        bodies = sentences.scene(rng)
        twin, tasks = twin_of(*bodies), sentences.Tasks(rng, bodies)
        world = World(twin)
        for task, steps in (tasks.draw() for _ in range(5)):
            if steps is None:
                with pytest.raises(DworldError):
                    read(task, twin)
                continue
            grounded, meant = read(task, twin), meant + 1
            assert sorted((s.skill, s.object, s.target) for s in grounded.steps) == sorted(steps), task
            # A thing may happen to lie left of the bowl already, but none lies in or on its target.
            if steps[-1][0] != "set_down":
                assert (
                    min(predicates.margin(world, world.posed(), p, Settings()) for p in grounded.goal) < 0
                ), task
    assert 100 < meant < 180


def test_a_recipe_explains_nouns_that_geometry_cannot():
    tasks = "put the wooden toy in the dish", "put the block in the bowl"
    steps = "put the red block in the bowl"
    recipes = {
        f"r{i}": Recipe(task=task, goal=[], chunks=[], steps=steps, episodes=[])
        for i, task in enumerate(tasks)
    }
    assert [understood(task, Library(recipes=recipes)) for task in tasks] == [steps, tasks[1]]


def test_one_thing_is_not_called_by_two_colours_and_by_one_of_them(read):
    mugs = {"red": Thing(category="mug", colour="grey"), "blue": Thing(category="mug", colour="yellow white")}
    task = "put the white mug aside and pick up the yellow and white mug"
    assert [step.object for step in read(task, DESK.replace(things=DESK.things | mugs)).steps] == [
        "red",
        "blue",
    ]


@pytest.mark.parametrize(
    ("words", "meant"), [("white", "red"), ("yellow and white", "blue"), ("yellow", "blue")]
)
def test_a_plain_thing_is_told_from_a_two_tone_one(read, words, meant):
    mugs = {"red": Thing(category="mug", colour="white"), "blue": Thing(category="mug", colour="yellow grey")}
    assert brief(read(f"pick up the {words} mug", DESK.replace(things=DESK.things | mugs))) == f"pick {meant}"
