"""How many tokens the prompts, briefs and tools cost in a toast episode. No model is called.

A stand-in takes the built-in drafts and proposals, after as many full checks as bring each job to a
given number of requests. Text is counted with OpenAI's cl100k tokenizer and images as Anthropic
documents (pixels / 750). A real model adds its own scripts and reasoning.

    python benchmarks/agent_tokens.py [SEED...]
"""

import base64
import io
import json
import sys
import tempfile
from pathlib import Path

from PIL import Image

from dworld_cli.agents.llm.agent import Agent
from dworld_cli.agents.llm.backends.litellm_client import load_litellm
from dworld_cli.agents.llm.transcript import Conversation, Message, Request, usage
from dworld_cli.api import Options, run_episode, start

CHECKS = {"reconstruct": ("twin", "../given/draft.json"), "decide": ("decision", "../given/proposal.json")}


class StandIn:
    capped = True

    def __init__(self, requests: dict[str, int]) -> None:
        self.requests, self.largest = requests, 0

    def full(self, conversation: Conversation) -> bool:
        return False

    def reply(self, conversation: Conversation, tools: list[dict], seconds: float) -> Message:
        messages = conversation.messages
        opened = max(i for i, message in enumerate(messages) if message.job)
        job, made = messages[opened].job, sum(message.role == "assistant" for message in messages[opened:])
        if job in CHECKS:
            verb = "submit" if made + 1 >= self.requests[job] else "check"
            name, arguments = f"{verb}_{CHECKS[job][0]}", {"file": CHECKS[job][1]}
        else:
            verdict = "confirmed" if "says confirmed" in messages[opened].text else "objection"
            name, arguments = "submit_completion", {"verdict": verdict, "reasons": ["as the built-in says"]}
        text = json.dumps(tools) + "".join(message.text + json.dumps(message.calls) for message in messages)
        files = (base64.b64decode(conversation.image(image)) for m in messages for image in m.images)
        sizes = (Image.open(io.BytesIO(file)).size for file in files)
        tokens = load_litellm().token_counter(text=text) + sum(w * h // 750 for w, h in sizes)
        self.largest = max(self.largest, tokens)
        call = {"id": str(len(messages)), "function": {"name": name, "arguments": json.dumps(arguments)}}
        return Message(
            role="assistant", reply={"tool_calls": [call]}, request=Request(model="", input_tokens=tokens)
        )


def main() -> None:
    for seed in map(int, sys.argv[1:] or ["1"]):
        for reconstruct, decide in (1, 1), (6, 4):
            stand_in = StandIn({"reconstruct": reconstruct, "decide": decide})
            with tempfile.TemporaryDirectory() as folder:
                options = Options("toast bread", seed=seed, sense="stand-in", plan="stand-in")
                with start(folder, options, Agent(stand_in), Agent(stand_in)) as session:
                    status = run_episode(session).status
                used = usage(Path(folder))
            print(
                f"seed {seed}, {reconstruct} requests a reconstruction and {decide} a planning call: "
                f"{status}, {used.requests} requests, {used.input_tokens:,} input tokens, "
                f"at most {stand_in.largest:,} in one"
            )


if __name__ == "__main__":
    main()
