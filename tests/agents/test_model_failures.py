"""Providers and models that misbehave: the episode ends in its caps, says why and moves nothing."""

import itertools
import sys

import pytest
from modelling import KEEP_DRAFT, STACK, agreeable, job, messages, recast, results, run
from running import snapshot
from scripted import KEY, MODELS, Fail, Hang, Say, call, in_turn, provider, text_of

from dworld_cli.formats.records.journal import Record

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")
OPENAI, ANTHROPIC = MODELS.values()
LOOPING = Say([call("shell", command="true")])
LATE = Say([KEEP_DRAFT])
QUICKLY = "request_timeout_s=0.3", "request_retries=1"

# Model, its one reply, settings; then the exit code, words of the message, and requests made.
CASES = {
    "prose": (OPENAI, Say(text="I would grasp it."), (), 1, "prose with no tool call", 4),
    "silence": (ANTHROPIC, Say(), (), 1, "prose with no tool call", 4),
    "broken JSON": (OPENAI, Say([("shell", '{"command": ')]), (), 1, "malformed tool calls", 4),
    "unknown tool": (ANTHROPIC, Say([call("move_robot")]), (), 1, "unknown tool 'move_robot'; valid:", 4),
    "half a character": (OPENAI, Say(text="\ud83d"), (), 1, "prose with no tool call", 4),
    "no usage": (OPENAI, Say(LOOPING.calls, tokens=0), ("max_tokens=2000",), 1, "max_tokens", 1),
    "429": (ANTHROPIC, Fail(429), (), 3, "status 429", 5),
    "500": (OPENAI, Fail(500), (), 3, "status 500", 5),
    "401": (OPENAI, Fail(401, f"bad key {KEY}"), (), 3, "bad key [", 1),
    "hang": (OPENAI, Hang(LATE), QUICKLY, 3, "timed out", 2),
    "trickle": (ANTHROPIC, Hang(LATE, trickle=True), QUICKLY, 3, "timed out", 2),
    "endless loop": (OPENAI, LOOPING, ("max_requests=3",), 1, "max_requests", 3),
    "tokens": (OPENAI, LOOPING, ("max_tokens=2000",), 1, "max_tokens", 2),
    "money": (ANTHROPIC, LOOPING, ("max_cost_usd=0.001",), 1, "max_cost_usd", 1),
    "time": (OPENAI, Say([call("shell", command="sleep 600")]), ("max_model_s=2",), 1, "max_model_s", 1),
    "long wait": (OPENAI, Fail(429, retry_after="50"), ("max_model_s=20",), 1, "max_model_s", 1),
}


WHOLE_EPISODES = "prose", "broken JSON", "429", "500", "hang", "endless loop"


@pytest.fixture(scope="module")
def first_observation(tmp_path_factory):
    run("observe", folder := tmp_path_factory.mktemp("observed"), "--task", STACK)
    return folder


@pytest.fixture
def observed(first_observation, tmp_path):
    return lambda model, *settings: recast(first_observation, tmp_path / "record", model, *settings)


@pytest.mark.parametrize("case", [case for case in CASES if case not in WHOLE_EPISODES])
def test_the_stage_ends_and_says_why(observed, monkeypatch, case):
    model, reply, settings, code, cause, count = CASES[case]
    with provider(in_turn(reply), monkeypatch) as requests:
        result = run("sense", record := observed(model, *settings), code=code)
    assert cause in result["error"] and len(requests) <= count
    assert Record(record).latest("twin") is None
    assert KEY not in str(result) and not any(
        KEY.encode() in content for content in snapshot(record).values()
    )


@pytest.mark.parametrize("case", WHOLE_EPISODES)
def test_the_episode_ends_and_says_why(tmp_path, monkeypatch, case):
    model, reply, settings, code, cause, count = CASES[case]
    record, options = tmp_path / "record", itertools.chain.from_iterable(("--set", s) for s in settings)
    with provider(in_turn(reply), monkeypatch) as requests:
        result = run("episode", "--task", STACK, "--model", model, "--out", record, *options, code=code)
    assert cause in result["reason" if code == 1 else "error"]
    # On a busy machine, a request may time out before it has been sent.
    assert len(requests) <= count if settings == QUICKLY else len(requests) == count
    assert [entry.stage for entry in Record(record).entries] == ["observe", "stop"][: 2 if code == 1 else 1]


def test_a_plan_that_fails_moves_nothing_and_the_episode_resumes(tmp_path, monkeypatch):
    record = tmp_path / "record"
    with provider(in_turn(Fail(503)), monkeypatch):
        run("episode", "--task", STACK, "--plan", OPENAI, "--out", record, code=3)
    assert [entry.stage for entry in Record(record).entries] == ["observe", "sense"]
    with provider(agreeable, monkeypatch) as requests:
        run("plan", record)
    assert [*map(job, requests)] == ["decide"] and run("gate", record)["passed"]


def test_a_late_reply_is_not_taken_for_the_next_requests(observed, monkeypatch):
    late = Hang(Say([call("shell", command="touch late")]), trickle=True)
    with provider(in_turn(late, Say([KEEP_DRAFT])), monkeypatch):
        run("sense", record := observed(OPENAI, "request_timeout_s=2"))
    assert results(record, "sense-1") == ["The twin is submitted."]


def test_a_conversation_that_the_provider_finds_too_long_starts_afresh_from_the_notes(observed, monkeypatch):
    too_long = Fail(400, "prompt is too long: 200001 tokens > 200000 maximum")
    noting = Say([call("shell", command="echo 'The blocks are cubes.' > notes.md")])
    with provider(in_turn(noting, too_long, Say([KEEP_DRAFT]), too_long), monkeypatch) as requests:
        run("sense", record := observed(ANTHROPIC))
        assert "cannot hold the opening prompt" in run("sense", record, code=3)["error"]
    assert "The blocks are cubes." in text_of(requests[2]["messages"])
    assert {message["role"] for message in requests[2]["messages"]} == {"user"}


def test_a_call_that_a_cap_cut_off_is_answered_when_the_conversation_goes_on(observed, monkeypatch):
    with provider(in_turn(LOOPING, Say([KEEP_DRAFT])), monkeypatch):
        record = observed(OPENAI, "max_tokens=1000")
        assert "max_tokens" in run("sense", record, code=1)["error"]
        setup = Record(record).setup
        setup.replace(settings=setup.settings.replace(max_tokens=10_000)).save(record / "episode.json")
        run("sense", record)
    assert results(record, "sense-1")[0] == "Interrupted."


def test_a_model_without_a_price_has_an_unknown_cost(observed, monkeypatch):
    with provider(in_turn(Say([KEEP_DRAFT])), monkeypatch):
        run("sense", record := observed("openai/my-own-model"))
    assert [m.request.cost_usd for m in messages(record, "sense-1") if m.request] == [None]


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("clawd", "unknown agent 'clawd'"),
        (OPENAI, "set OPENAI_API_KEY"),
        ("replay:nowhere", "no transcripts"),
    ],
)
def test_an_agent_that_cannot_start_leaves_no_record(tmp_path, monkeypatch, model, cause):
    with provider(agreeable, monkeypatch):
        monkeypatch.delenv("OPENAI_API_KEY")
        result = run("episode", "--task", STACK, "--model", model, "--out", tmp_path / "record", code=2)
    assert cause in result["error"] and not (tmp_path / "record").exists()
