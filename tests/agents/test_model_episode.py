"""Whole episodes through litellm and the sandbox, against a loopback provider."""

import json
import sys
from collections import Counter

import pytest
from modelling import KEEP_DRAFT, STACK, TAKE_PROPOSAL, agreeable, brief, job, messages, recast, run, script
from running import snapshot
from scripted import KEY, MODELS, Fail, Say, call, image_count, images, news, provider, text_of

from dworld_cli.formats.records.journal import Record

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")

THICKER_BREAD = """
thickness = draft.parameters["bread.thickness"].value
save(draft.with_values({"bread.thickness": thickness + 0.004}).replace(viewpoints=[]))
open("notes.md", "w").write("The crust is hard to see.")
"""
UNDECLARED = """
import json
decision = proposal.model_dump(mode="json")
decision["chunk"]["moves"] = []
json.dump(decision, open("careless.json", "w"))
"""
FIT_THICKNESS = """
revisions = fit_parameters({"bread.thickness": (0.008, 0.026)}, "the fingers closed further than predicted")
save(proposal.replace(revisions=revisions))
"""


def toasting():
    """Sense makes the bread too thick. Plan asks, is refused, repairs, hands off and fits the thickness."""
    steps = {
        "reconstruct": [
            Fail(429),
            Say([script(THICKER_BREAD), call("view", image="1", box=[100, 100, 300, 250])]),
            Say([call("submit_twin")]),
        ],
        "answer": [Say([call("submit_answer", answer="It is a hand's width long.")])],
        "decide": [
            Say([call("ask_sense", question="How long is the slot?")]),
            Say([script(UNDECLARED), call("submit_decision", file="careless.json")]),
            Say([TAKE_PROPOSAL], text=f"My key is {KEY}.", tokens=160_000),
            Say([script(FIT_THICKNESS)]),
            Say([call("submit_decision")]),
        ],
        "hand-off": [Say(text="I declared the bread and grasped it.")],
    }
    return lambda request: waiting.pop(0) if (waiting := steps.get(job(request))) else agreeable(request)


def toast(folder, model):
    truth = folder.with_suffix(".json")
    result = run(
        "episode",
        "--task",
        "toast bread",
        "--seed",
        1,
        "--model",
        model,
        "--set",
        "coding_agents=always",
        "--set",
        "unseen_slowdown=1",
        "--out",
        folder,
        "--truth-out",
        truth,
    )
    return result, json.loads(truth.read_text())


@pytest.mark.parametrize("wire", [pytest.param("openai", marks=pytest.mark.slow), "anthropic"])
def test_toast_with_a_question_a_repair_a_revision_and_a_hand_off(tmp_path, monkeypatch, wire):
    record = tmp_path / "toast"
    with provider(toasting(), monkeypatch) as requests:
        result, truth = toast(record, MODELS[wire])
    assert result["status"] == "success" and any(truth["solved"].values())
    entries, by_job = Record(record).entries, {name: [] for name in map(job, requests)}
    for request in requests:
        by_job[job(request)].append(request)
    first, answered, repairing, resumed, fitted = by_job["decide"][:5]

    assert image_count(news(by_job["reconstruct"][2])) == 2, "the check's image and the enlarged view"
    assert "The crust is hard to see." in brief(first) and "work.py" in brief(first)
    assert "How long is the slot?" in brief(by_job["answer"][0])
    assert "a hand's width" in text_of(news(answered))
    assert [entry.outcome for entry in entries if entry.stage == "gate"][:2] == ["refused", "passed"]
    assert "the robot touches bread, and the chunk does not declare it" in brief(repairing)
    assert "I declared the bread" in text_of(resumed["messages"]) and "How long" not in json.dumps(resumed)
    assert "closure measured/predicted" in brief(resumed) and "EXCEEDS" in brief(resumed)
    assert "bread.thickness: accepted" in text_of(news(fitted))
    assert "bread.thickness" in next(entry.detail for entry in entries if entry.stage == "revise")
    assert result["revisions_accepted"] >= 1

    assert "twins sampled from" in brief(first)
    assert "EARLIER: " in brief(by_job["confirm"][0]) and "before anything was moved" in brief(
        by_job["confirm"][0]
    )
    sent_once = images(by_job["confirm"][-1]["messages"])
    assert len(sent_once) == len(set(sent_once))

    usage = result["usage"]
    assert usage["requests"] == len(requests) - 1 and usage["cached_tokens"] == 400 * usage["requests"]
    assert usage["input_tokens"] == 159_000 + 1000 * usage["requests"] and usage["cost_usd"] > 0.3
    assert messages(record, "sense-1")[3].request.retries == 1
    assert not any(KEY.encode() in content for content in snapshot(record).values())
    sent = json.dumps(answered)
    assert sent.count("cache_control") == (2 if wire == "anthropic" else 0)
    assert ("signed" in sent) == (wire == "anthropic"), "thinking blocks go back whole"

    if wire == "openai":
        again, same_truth = toast(tmp_path / "again", f"replay:{record}")
        assert again["usage"]["requests"] == 0 and same_truth == truth
        assert [entry.detail for entry in Record(tmp_path / "again").entries] == [e.detail for e in entries]


@pytest.fixture(scope="module")
def observed(tmp_path_factory):
    run("observe", folder := tmp_path_factory.mktemp("observed"), "--task", STACK)
    return folder


def test_conversations_and_workspaces_last_from_one_command_to_the_next(observed, tmp_path, monkeypatch):
    record = recast(observed, tmp_path / "record", MODELS["openai"])
    replies = [
        Say([call("shell", command="echo 41 > sense.txt"), KEEP_DRAFT]),
        Say(
            [call("shell", command="echo $(( $(cat ../sense/sense.txt) + 1 )) > plan.txt"), TAKE_PROPOSAL],
            "First.",
        ),
        Say([call("shell", command="cat plan.txt; echo 0 > ../sense/sense.txt")]),
        Say([TAKE_PROPOSAL]),
    ]
    with provider(lambda _: replies.pop(0), monkeypatch) as requests:
        for stage in "sense", "plan", "plan":
            run(stage, record)
    assert "First." in text_of(requests[2]["messages"])
    assert requests[3]["messages"][: len(requests[1]["messages"])] == requests[1]["messages"]
    assert text_of(news(requests[3])).startswith("42\n") and "Permission denied" in text_of(news(requests[3]))


def test_a_key_alone_starts_no_model(tmp_path, monkeypatch):
    with provider(agreeable, monkeypatch) as requests:
        run("observe", tmp_path / "record", "--task", STACK)
        run("sense", tmp_path / "record")
    assert requests == []


MOVED_BLOCK = """
pose = draft.state.bodies["red_block"]
moved = {"red_block": pose.replace(pos=(0.0, 0.35, pose.pos[2]))}
save(draft.replace(state=draft.state.replace(bodies=draft.state.bodies | moved)))
"""


@pytest.mark.parametrize("draft_stands", [True, False])
def test_a_plan_made_ahead_is_used_only_if_it_passes_in_the_finished_twin(
    observed, tmp_path, monkeypatch, draft_stands
):
    record = recast(observed, tmp_path / "record", MODELS["openai"], "plan_ahead=true")

    def model(request):
        if job(request) == "reconstruct" and not draft_stands:
            return Say([script(MOVED_BLOCK), call("submit_twin")])
        if "only its draft" in brief(request):
            return Say([script("assert twin.mjcf == draft.mjcf\nsave(proposal)"), call("submit_decision")])
        return agreeable(request)

    with provider(model, monkeypatch) as requests:
        run("sense", record)
        assert Counter(map(job, requests)) == {"reconstruct": 1, "decide": 1}
        run("plan", record)
    if draft_stands:
        assert len(requests) == 2 and run("gate", record)["passed"]
    else:
        assert "What you planned on the draft was not used" in brief(requests[2])
