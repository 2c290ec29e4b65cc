"""With --model, one request reads the task, and the coding agents are called only if that fails."""

import json

import pytest
from modelling import agreeable, brief, job, run
from scripted import MODELS, Say, call, image_count, provider, tokens
from sentences import Body, scene_options, twin_of

from dworld_cli.formats.records.journal import Record

TWIN = twin_of(Body("b1", "bowl", "white", 0, 0.13, 0.07), Body("b2", "block", "red", -0.1, -0.1))
READ = Say([call("submit_reading", names=["sweet=b2", "dish=b1"], steps="put the sweet in the dish")])


def episode(folder, model=MODELS["anthropic"], code=0, *more):
    folder.mkdir(exist_ok=True)
    files = scene_options(TWIN, folder)
    return run(
        "episode",
        "--task",
        "serve dessert",
        "--model",
        model,
        *files,
        "--out",
        folder / "r",
        *more,
        code=code,
    )


def test_a_household_task_takes_one_request_and_another_for_a_mistake(tmp_path, monkeypatch):
    replies = [Say([call("submit_reading", names=["sweet=cake"], steps="put the sweet in the bowl")]), READ]
    with provider(lambda request: replies.pop(0), monkeypatch) as requests:
        assert episode(tmp_path)["status"] == "success"
    assert list(map(job, requests)) == ["read", "read"] and "which the twin lacks" in brief(requests[1])
    assert "b2 (red block" in brief(requests[0]) and len(brief(requests[0])) < 2000
    assert any(
        "'put b2 (the sweet) in b1 (the dish)'" in entry.detail for entry in Record(tmp_path / "r").entries
    )
    bodies = json.loads((tmp_path / "truth.json").read_text())["bodies"]
    assert bodies["b2"]["pos"] == pytest.approx(bodies["b1"]["pos"], abs=0.04)


def test_a_household_task_stays_within_three_requests_and_30000_tokens_after_two_mistakes(
    tmp_path, monkeypatch
):
    steps = ["serve the tea", "put the mug on the saucepan", "put the mug on the plate"]
    options = "--scene", "mug", "--out", tmp_path / "r", "--truth-out", tmp_path / "truth.json"
    with provider(lambda _: Say([call("submit_reading", steps=steps.pop(0))]), monkeypatch) as requests:
        result = run("episode", "--task", "set out my tea", "--model", MODELS["anthropic"], *options)
    assert result["status"] == "success" and all(
        json.loads((tmp_path / "truth.json").read_text())["solved"].values()
    )
    assert len(requests) == result["usage"]["requests"] == 3 and image_count(requests[0]["messages"]) == 4
    assert sum(map(tokens, requests)) < 30_000


@pytest.mark.parametrize(
    ("reply", "reads"), [(Say([call("submit_reading", needs_code="it has a lid")]), 1), (Say(text="Hm."), 3)]
)
def test_the_coding_agents_take_over_from_sense_on(tmp_path, monkeypatch, reply, reads):
    with provider(
        lambda request: reply if job(request) == "read" else agreeable(request), monkeypatch
    ) as requests:
        episode(tmp_path, MODELS["openai"], 1, "--set", "max_rounds=1")
    assert list(map(job, requests)) == ["read"] * reads + ["reconstruct"]
    assert "the built-in agents give up" in brief(requests[-1])


def test_what_the_model_finds_impossible_moves_nothing(tmp_path, monkeypatch):
    with provider(
        lambda _: Say([call("submit_reading", impossible="no dessert is there")]), monkeypatch
    ) as requests:
        result = episode(tmp_path, code=1)
    assert (result["status"], result["chunks"], len(requests)) == (
        "stalled",
        0,
        1,
    ) and "no dessert" in result["reason"]


def test_a_coding_agent_is_asked_although_built_in_plan_finds_the_task_ambiguous(tmp_path, monkeypatch):
    more = "--task", "pick up the thing", "--set", "coding_agents=always", "--set", "max_requests=1"
    with provider(lambda _: Say(text="Hm."), monkeypatch) as requests:
        assert episode(tmp_path, MODELS["openai"], 1, *more)["status"] == "request_cap"
    assert "could be any of b1, b2" in brief(requests[0])
