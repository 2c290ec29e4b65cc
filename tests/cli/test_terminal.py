"""What the operator types and sees."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest
from golden.update import RECORD

from dworld_cli.cli.narration import Narrator
from dworld_cli.cli.operator import means_stop
from dworld_cli.formats.records.journal import Entry, Record

STOPS = [
    "STOP!!!",
    "stop stop",
    "Stop the robot",
    "halt",
    "wait",
    "wait, wait",
    "robot, please stop",
    "stpo",
    "stopp",
    "no no no",
    "hold on",
    "don't move",
    "e-stop",
]
SENTENCES = [
    "",
    "y",
    "the red block is on top of the box",
    "hold the cup by its handle",
    "there is no lid",
    "don't move the mug",
]


@pytest.mark.parametrize("line", STOPS + SENTENCES)
def test_which_lines_stop_the_robot(line):
    assert means_stop(line) == (line in STOPS)


def test_an_episodes_lines_are_short_and_a_refusal_is_told_once(capsys):
    narrator, why = Narrator(), "found no way to grasp the mug"
    for entry in Record(RECORD).entries:
        narrator(1, entry)
    for _ in range(6):
        narrator(2, Entry(stage="plan", outcome="planned", detail=f"no chunk: {why}"))
        narrator(2, Entry(stage="gate", outcome="refused", detail=f"refused: no_chunk: {why}"))
    lines = capsys.readouterr().err.splitlines()
    assert lines[-2:] == ["round 1  check    confirmed", f"round 2  plan     no chunk: {why}"]
    assert max(map(len, lines)) <= 112 and sum(" execute " in line for line in lines) == 4


def shown(script, terminal):
    """All that a script prints, at a terminal of 40 columns or into a pipe."""
    ours, theirs = pty.openpty() if terminal else os.pipe()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "40", "PYTHONUTF8": "1"}
    process = subprocess.Popen([sys.executable, "-c", script], stdout=theirs, stderr=theirs, env=environment)
    os.close(theirs)
    output = b""
    with suppress(OSError):
        while part := os.read(ours, 4096):
            output += part
    os.close(ours)
    assert process.wait() == 0, output
    return output.decode()


def test_bars_and_tables_are_for_terminals_and_text_stays_text():
    script = r"""
from dworld_cli.cli.progress import progress_bar
from dworld_cli.cli.shell import say
from dworld_cli.cli.wording import table
with progress_bar("[red]a\x1b[2J") as update:
    update(1, 2)
    say("[bold]b :smile:")
print(table(("name", "value"), ("[/x]", "word " * 12)))
"""
    assert shown(script, False) == f"[bold]b :smile:\nname  value\n[/x]  {'word ' * 11}word\n"
    drawn = shown(script, True)
    assert all(text in drawn for text in ("[red]a\\x1b[2J", "50%", "[bold]b :smile:", "[/x]", "─" * 30))
    assert "\x1b[2J" not in drawn and "word " * 8 not in drawn
