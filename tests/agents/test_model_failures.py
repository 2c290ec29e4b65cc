"""Providers and models that misbehave: the episode ends in its caps, says why and moves nothing."""

import itertools
import re
import sys
from datetime import date

import pytest
from modelling import CODING, KEEP_DRAFT, STACK, agreeable, job, messages, recast, results, run
from running import ROOT, snapshot
from scripted import KEY, MODELS, Fail, Hang, Say, call, image_count, in_turn, provider, text_of

from dworld_cli.agents.llm.backends.litellm_client import EXAMPLE_MODEL, load_litellm
from dworld_cli.formats.records.journal import Record

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")
OPENAI, ANTHROPIC = MODELS.values()
GEMINI = "gemini/gemini-pro-latest"
LOOPING = Say([call("shell", command="true")])
LATE = Say([KEEP_DRAFT])
QUICKLY = "request_timeout_s=0.3", "request_retries=1"

# Model, its one reply, settings; then the exit code, words of the message, and requests made.
CASES = {
    "prose": (OPENAI, Say(text="I would grasp it."), (), 1, "prose with no tool call", 4),
    "silence": (ANTHROPIC, Say(), (), 1, "prose with no tool call", 4),
    "broken JSON": (OPENAI, Say([("shell", '{"command": ')]), (), 1, "malformed tool calls", 4),
    "unknown tool": (ANTHROPIC, Say([call("move_robot")]), (), 1, "unknown tool 'move_robot'; valid:", 4),
    "refusal": (ANTHROPIC, Say(ending="refusal"), (), 1, "filter refused", 3),
    "filter": (GEMINI, Say(ending="SAFETY"), (), 1, "filter refused", 3),
    "cut off": (ANTHROPIC, Say([KEEP_DRAFT], ending="max_tokens"), (), 1, "were cut off", 4),
    "cut off prose": (OPENAI, Say(text="First I", ending="length"), (), 1, "were cut off", 4),
    "daily quota": (OPENAI, Fail(429, "Try again in 86000s", None), (), 3, "wait of 86,000 s", 1),
    "dated wait": (
        OPENAI,
        Fail(503, retry_after="Fri, 01 Jan 2100 00:00:00 GMT"),
        (),
        3,
        "asks for a wait",
        1,
    ),
    "delay in the body": (
        GEMINI,
        Fail(429, "", None, [{"retryDelay": "50s"}]),
        ("max_model_s=45",),
        1,
        "no time",
        1,
    ),
    "small window": ("ollama_chat/tiny:4096", LATE, (), 3, "for a window of 4,096", 0),
    "image limit": (OPENAI, Fail(400, "At most 1 image(s) may be provided"), (), 3, "opening prompt", 1),
    "billed time-outs": (
        ANTHROPIC,
        Hang(LATE),
        ("request_timeout_s=0.3", "max_cost_usd=0.005"),
        1,
        "max_cost_usd",
        1,
    ),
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
    record, options = (
        tmp_path / "record",
        itertools.chain.from_iterable(("--set", s) for s in (CODING, *settings)),
    )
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


def test_a_history_that_the_provider_refuses_gives_way_to_a_fresh_one(observed, monkeypatch):
    def script(request):
        if len(request["messages"]) > 1:
            return Fail(400, "messages.1.content.1: thinking blocks cannot be modified")
        return Say([KEEP_DRAFT]) if "hand-off summary" in text_of(request["messages"]) else LOOPING

    with provider(script, monkeypatch) as requests:
        run("sense", record := observed(ANTHROPIC))
    assert len(requests) == 3 and results(record, "sense-2") == ["The twin is submitted."]
    assert requests[0]["tool_choice"] == {"type": "auto", "disable_parallel_tool_use": True}


def test_a_refusal_with_another_cause_keeps_the_history(observed, monkeypatch):
    with provider(
        in_turn(LOOPING, *[Fail(400, "Your credit is too low")] * 4, LATE), monkeypatch
    ) as requests:
        record = observed(OPENAI)
        assert all("credit is too low" in run("sense", record, code=3)["error"] for _ in range(2))
        run("sense", record)
    assert results(record, "sense-1") == ["[no output]", "The twin is submitted."]
    # The second brief has taken the place of the one that had no reply, and repeats no image.
    assert text_of(requests[-1]["messages"]).count("# Job") == 2
    assert image_count(requests[-1]["messages"]) == image_count(requests[0]["messages"]) > 0


def test_a_history_that_crashes_the_server_gives_way_on_the_next_resume(observed, monkeypatch):
    with provider(in_turn(LOOPING, Fail(500), Fail(500), LATE), monkeypatch):
        run("sense", record := observed(OPENAI, "request_retries=0"), code=3)
        run("sense", record)
    assert results(record, "sense-2") == ["The twin is submitted."]


@pytest.mark.parametrize(
    ("tag", "settings", "window"),
    [(131072, [], 32768), (16384, [], 16384), (131072, ["context_tokens=75000"], 100000)],
)
def test_ollama_gets_a_window_and_real_tools(observed, monkeypatch, tag, settings, window):
    with provider(in_turn(LATE), monkeypatch) as requests:
        run("sense", observed(f"ollama/seer:{tag}", *settings))
    (request,) = requests
    assert request["options"]["num_ctx"] == window and request["truncate"] is False
    assert request["tools"] and request["messages"][-1]["images"]


def test_gemini_gets_its_signature_back(observed, monkeypatch):
    with provider(in_turn(LOOPING, LATE), monkeypatch) as requests:
        run("sense", observed(GEMINI))
    assert requests[1]["contents"][1]["parts"][0]["thoughtSignature"] == "signed1"


def test_the_models_that_users_are_shown_are_in_service():
    pages = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    named = set(re.findall(r"(?:anthropic|openai|gemini)/[a-z][\w.-]*\w", pages))
    assert EXAMPLE_MODEL in named
    for model in named:
        listed = load_litellm().get_model_info(model)
        retired = load_litellm().model_cost[listed["key"]].get("deprecation_date", "9999")
        assert listed["supports_vision"] and listed["supports_function_calling"], model
        assert retired > date.today().isoformat(), model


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
