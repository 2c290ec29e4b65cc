"""The tools, the kit and the sub-agents, as a scripted model uses them."""

import re
import sys
import threading

import pytest
from modelling import KEEP_DRAFT, STACK, TAKE_PROPOSAL, brief, recast, results, run, script
from scripted import MODELS, Say, call, image_count, in_turn, news, provider

from dworld_cli.agents.llm.prompts import reference
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.twin import Twin

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")


@pytest.fixture(scope="module")
def sensed(tmp_path_factory):
    run("observe", folder := tmp_path_factory.mktemp("sensed"), "--task", STACK)
    run("sense", folder)
    return folder


@pytest.fixture
def record(sensed, tmp_path):
    return recast(sensed, tmp_path / "record", MODELS["openai"], "questions=1", "sub_agents=3")


def shell(command):
    return call("shell", command=command)


def test_mistakes_go_back_to_the_model_with_the_valid_names(record, monkeypatch):
    (record / "truth.json").write_text("left here by the user")
    wrong = {
        "'blok'; valid: ": [
            shell("sed s/red_block/blok/ ../given/proposal.json > a"),
            call("submit_decision", file="a"),
        ],
        "field chunk.speed": [
            shell("""echo '{"chunk": {"speed": 1}}' > b"""),
            call("submit_decision", file="b"),
        ],
        "Your workspace holds: a, b": [call("submit_decision")],
        "lies outside your workspace": [call("check_decision", file="../../truth.json")],
        "truth.json: Permission denied": [shell("cat ../../truth.json")],
        "Not submitted": [shell("exit 1"), TAKE_PROPOSAL],
        "Its arguments: command": [call("shell", script="ls"), shell("true")],
        "there is no view 9; the views: 0 head": [call("view", image="9")],
        "the box must lie in": [call("view", image="0", box=[5, 5, 5, 9])],
        "a: not a readable PNG or JPEG": [call("view", image="a")],
        "cannot show ../../truth.json": [shell("echo [image ../../truth.json]")],
        "<include> is not allowed": [
            shell("""echo '{"mjcf": "<mujoco><include file=\\"x\\"/></mujoco>"}' > twin.json"""),
            call("check_twin"),
        ],
        "twin.json, ?": [shell("touch $'\\377'"), call("submit_decision")],
        "characters left out": [shell("seq 100000")],
        "questions are used up": [call("ask_sense", question="Where is the red block?")] * 2,
    }
    Record(record).setup.replace(sense="builtin").save(record / "episode.json")
    with provider(in_turn(*map(Say, wrong.values()), Say([TAKE_PROPOSAL])), monkeypatch) as requests:
        run("plan", record)
    for expected, request in zip(wrong, requests[1:], strict=True):
        assert expected in news(request)[-1]["content"] + news(request)[0]["content"]
    assert "red_block" in results(record, "plan-1")[-3], "the built-in Sense answers a model's Plan"


KIT = """
import kit, mujoco, pathlib
assert not {names!r} - set(kit.__all__) - set(dir(Path))
assert (pathlib.Path(mujoco.__file__).parent / "doc/XMLreference.rst").read_text()
start = begin(corrections())
red = pose_of(start, "red_block")[:3, 3]
u, v, _ = views[0].project(red)
assert np.linalg.norm(point(0, u, v, red[2]) - red) < 0.003
found, rgb = points(red - (0.01, 0.01, 0), red + (0.01, 0.01, 0.1))
assert len(found) > 20 and rgb[:, 0].mean() > 2 * rgb[:, 1].mean()
assert np.allclose(rotated(np.eye(4), (0, 0, 1), np.pi, about=(1, 0, 0))[:3, 3], (2, 0, 0))
show(views[0].rgb)

def hover(option):
    arm, height = option
    return Chunk(label="hover", actions=Path(start).travel(arm, tool_pose((0, 0, height), (0, 1, 0))).actions)

trials = [search(start, [("left", 2.0), ("left", -0.005), ("left", 0.25)], hover)]
trials += skill(trials[-1].end, "place", "red_block", "green_block")
trials.append(look(trials[-1].end, []))
assert stress(trials[0].chunk, ["red_block.width"], 2) == 1
assert replayed({{"table.height": 0.03}}).residuals["depth:table"].value > 0.02
chunks = [trial.chunk for trial in trials]
chunks[-1] = chunks[-1].replace(next="done")
save(Decision(chunk=chunks[0], later=chunks[1:], goal=[On(body="red_block", support="green_block")]))
"""


def test_the_kit_has_and_does_what_the_prompts_say(record, monkeypatch):
    names = set(re.findall(r"^- `(\w+)\(", "\n".join(reference.sections().values()), re.MULTILINE))
    with provider(
        in_turn(Say([script(KIT.format(names=names))]), Say([call("submit_decision")])), monkeypatch
    ) as sent:
        run("plan", record)
    output = results(record, "plan-1")[0]
    assert "cannot reach" in output and "touches table" in output and output.count(") passes.") == 4, output
    assert image_count(news(sent[1])) == 2
    assert run("gate", record)["passed"]


@pytest.mark.slow
def test_sub_agents_work_at_once_and_their_disagreement_becomes_a_range(record, monkeypatch):
    together = threading.Barrier(2, timeout=60)
    lead = in_turn(
        Say([call("delegate", assignments=["a", "b", "c", "d"])]),
        Say([call("delegate", assignments=["0.020", "0.070", "chatter"])]),
        Say([call("submit_twin", file="../given/merged.json")]),
    )

    def model(request):
        part = re.search(r"Your part: (\S+)", brief(request))
        if part is None:
            return lead(request)
        if part[1] == "chatter":
            return Say(text="Nice blocks.")
        together.wait()
        return Say(
            [script(f"save(draft.with_values({{'blue_block.width': {part[1]}}}))"), call("submit_twin")]
        )

    with provider(model, monkeypatch):
        run("sense", record)
    refused, report, _ = results(record, "sense-1")
    assert "3 sub-agents left" in refused
    assert "gave no twin" in report and "disagree on blue_block.width" in report
    width = Record(record).current("twin", Twin).parameters["blue_block.width"]
    assert (width.value, width.range, width.reason) == (0.02, (0.02, 0.07), "the sub-agents disagree")


def test_a_record_whose_workspace_is_a_link_is_refused(record, tmp_path, monkeypatch):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (record / "agents").mkdir()
    (record / "agents/sense").symlink_to(elsewhere)
    with provider(in_turn(Say([shell("touch here"), KEEP_DRAFT])), monkeypatch):
        assert "behind a link" in run("sense", record, code=2)["error"]
    assert not any(elsewhere.iterdir())
