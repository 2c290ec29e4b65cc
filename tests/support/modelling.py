"""Running dworld's commands in this process against a scripted model: importing litellm takes seconds."""

import json
import re
import shutil

from running import invoked
from scripted import Say, call, text_of

from dworld_cli.agents.llm.transcript import Transcript
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.settings import parse_settings

STACK = "stack the red block on the green block"
CODING = "coding_agents=always"
KEEP_DRAFT = call("submit_twin", file="../given/draft.json")
TAKE_PROPOSAL = call("submit_decision", file="../given/proposal.json")


def run(*arguments, code=0):
    """The command's JSON."""
    return json.loads(invoked(*arguments, "--json", code=code).stdout)


def recast(source, folder, model, *settings):
    """A copy of a record, with a model in both roles. Starting the simulator again would take longer."""
    shutil.copytree(source, folder)
    setup = Record(folder).setup.replace(
        sense=model, plan=model, settings=parse_settings([CODING, *settings])
    )
    setup.save(folder / "episode.json")
    return folder


def script(source):
    return call("shell", command=f"cat > work.py <<'E'\nfrom kit import *\n{source}\nE\npython work.py")


def brief(request):
    """The current job's."""
    return re.split(r"(?=# Job\b)", text_of(request["messages"]))[-1]


def job(request):
    if "This conversation is full" in text_of(request["messages"][-1:]):
        return "hand-off"
    heading = brief(request).splitlines()[0]
    words = {
        "read the task": "read",
        "write the twin": "reconstruct",
        "task done": "confirm",
        "question": "answer",
        "decide": "decide",
    }
    return next(name for word, name in words.items() if word in heading)


def agreeable(request):
    """A model that takes whatever the built-in agents offer."""
    match job(request):
        case "reconstruct":
            return Say([KEEP_DRAFT])
        case "decide":
            return Say([TAKE_PROPOSAL])
    verdict = "confirmed" if "says confirmed" in brief(request) else "objection"
    return Say([call("submit_completion", verdict=verdict, reasons=["as the built-in Sense says"])])


def messages(record, name):
    return Transcript.load(record / f"agents/transcripts/{name}.json").messages


def results(record, name):
    return [message.text for message in messages(record, name) if message.role == "tool"]
