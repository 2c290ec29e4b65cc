"""`dworld mcp`, driven by the MCP library's own client."""

import asyncio
import json
import os
import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import Client, StdioServerParameters
from modelling import STACK, run

from dworld_cli.agents.llm.prompts import paging
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.progress import progress

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")


def converse(folder, options, talk):
    """Run `await talk(call)` in one session. `call` returns a tool's text, and how many images came."""
    arguments = ["-m", "dworld_cli", "mcp", *map(str, options)]
    server = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ), cwd=folder)

    async def session():
        async with Client(server) as client:
            assert "`start`" in client.instructions
            assert {"start", "shell", "submit_decision"} <= {
                tool.name for tool in (await client.list_tools()).tools
            }

            async def call(name, fails=False, **given):
                result = await client.call_tool(name, given)
                while result.content[0].text.startswith("Still at work"):
                    result = await client.call_tool("wait")
                assert result.is_error == fails, result.content[0].text
                assert len(result.content[0].text.encode()) < 10_000
                return result.content[0].text, sum(part.type == "image" for part in result.content)

            await talk(call)

    asyncio.run(session())


def test_an_external_agent_takes_both_roles_over_two_sessions_and_the_gate_still_decides(tmp_path):
    record, truth = tmp_path / "records/ep1", tmp_path / "truth.json"

    async def first(call):
        assert "call `start`" in (await call("shell", fails=True, command="true"))[0]
        assert "needs the task" in (await call("start", fails=True))[0]
        text, images = await call("start", task=STACK)
        assert "# Sense" in text and "write the twin" in text and images == 3
        assert '"Writing bodies"' in text and "hollow_box(" not in text
        assert "hollow_box(" in (await call("instructions", section="Writing bodies"))[0]
        again, images = await call("instructions", section="job")
        assert text.endswith(again) and images == 3
        assert "valid: Sense" in (await call("instructions", True, section="cooking"))[0]
        assert (
            "ends with submit_twin"
            in (await call("submit_completion", True, verdict="confirmed", reasons=["Yes"]))[0]
        )
        text, _ = await call("submit_twin", file="../given/draft.json")
        assert "# Plan" in text and "# dworld" not in text
        assert "twins sampled from" in text and "not attached again" in text
        assert "# dworld" in (await call("instructions"))[0]
        careless = (
            """sed 's/"moves": \\["red_block"\\]/"moves": []/' ../given/proposal.json > decision.json"""
        )
        await call("shell", command=careless)
        assert "The gate refused" in (await call("submit_decision"))[0]

    converse(tmp_path, ["--truth-out", truth, "--set", "unseen_slowdown=1"], first)
    opened = Record(record)
    assert (opened.setup.sense, opened.setup.plan) == ("external", "external")
    assert [entry.stage for entry in opened.entries] == ["observe", "sense", "plan", "gate", "stop"]
    assert progress(opened.setup, opened.entries).status == "stopped"
    assert "dworld mcp --resume" in run("plan", record, code=2)["error"]

    async def second(call):
        text, _ = await call("start")
        assert "# dworld" in text
        while "End with `submit_decision`" in text:
            text, _ = await call("submit_decision", file="../given/proposal.json")
        assert "before anything was moved" in text
        captions = re.search(r"Images, in order: (.*)\. End with", text)[1].split("; ")
        assert (await call("instructions", section="job"))[1] == len(captions) == 5
        text, _ = await call("submit_completion", verdict="confirmed", reasons=["Red stands on green."])
        assert '"status": "success"' in text

    converse(tmp_path, ["--resume", record], second)
    solved = json.loads(truth.read_text())["solved"]
    assert any(solved.values())


def test_the_client_can_take_one_role_and_stop_the_episode(tmp_path):
    async def talk(call):
        assert "# Job (Plan)" in (await call("start"))[0]
        assert "is running" in (await call("start", fails=True))[0]
        assert '"status": "stopped"' in (await call("stop"))[0]
        assert "no episode is running" in (await call("submit_decision", fails=True))[0]

    converse(tmp_path, ["--task", STACK, "--sense", "builtin"], talk)
    assert [Record(folder).setup.sense for folder in (tmp_path / "records").iterdir()] == ["builtin"]


@given(st.lists(st.tuples(st.sampled_from("aé木"), st.integers(1, 12_000)), min_size=1, max_size=6))
def test_a_long_reply_comes_in_pages_that_fit_and_lose_nothing(lines):
    whole = rest = "\n".join([*(letter * count for letter, count in lines), "End with `submit_twin`."])
    pages = []
    while rest:
        page, rest = paging.first_page(rest)
        pages.append(page)
    assert all(len(page.encode()) < 10_000 for page in pages) and pages[0].endswith("`submit_twin`.")
    read = re.sub(r"\[This goes on.*", "", "\n".join(pages))
    assert sorted(read.replace("\n", "")) == sorted(whole.replace("\n", ""))


def test_options_that_leave_the_client_no_role_are_refused():
    assert "no role" in run("mcp", "--sense", "builtin", "--plan", "builtin", code=2)["error"]
