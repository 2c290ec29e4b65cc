"""Fitting text into one reply of an MCP tool. Some clients cut a reply off at 10 kB, and do not say so."""

import re
from collections.abc import Iterable

REPLY_BYTES = 9500
_NOTE_BYTES = 400


def _size(text: str) -> int:
    return len(text.encode()) + 2


def sections(texts: Iterable[str]) -> dict[str, str]:
    """Markdown by its headings."""
    parts = [part.strip() for text in texts for part in re.split(r"\n(?=##? )", text)]
    return {part.partition("\n")[0].lstrip("# "): part for part in parts}


def fitted(instructions: Iterable[str], beside: str) -> str:
    """The sections that fit into a reply beside other text, main ones first, and a note that names the rest."""
    every, room, kept = sections(instructions), REPLY_BYTES - _NOTE_BYTES - _size(beside), set()
    for name in sorted(every, key=lambda name: every[name].startswith("##")):
        if _size(every[name]) <= room:
            kept.add(name)
            room -= _size(every[name])
    rest = ", ".join(f'"{name}"' for name in every if name not in kept)
    note = f"Before you write a script, read these sections with the tool `instructions`: {rest}."
    return "\n\n".join([text for name, text in every.items() if name in kept] + [note] * bool(rest))


def first_page(text: str) -> tuple[str, str]:
    """What fits, with the last line that says what to do next; and what is left."""
    if _size(text) <= REPLY_BYTES:
        return text, ""
    body, _, last = text.rpartition("\n")
    body, last = (body, last) if _size(last) < REPLY_BYTES / 4 else (text, "")
    head = body.encode()[: REPLY_BYTES - _NOTE_BYTES - _size(last)].decode(errors="ignore")
    head = head.rpartition("\n")[0] or head
    return f"{head}\n[This goes on: call `wait` for the rest.]\n{last}", body[len(head) :].removeprefix("\n")
