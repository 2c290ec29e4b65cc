"""Leaving out the bodies, parameters and images that a reader already has, just as they are."""

import re
from collections.abc import Collection, Iterable

from dworld_cli.agents.llm.transcript import Message

# The lines of `describe.bodies`, with their joints and sites, and those of `describe.parameters`.
_BODY = r"- (?P<body>\S+)(?: \[.*\])?, (?:free|fixed|cloth|part of \S+): centre .*(?:\n  - .*)*"
_PARAMETERS = r"- (?P<parameter>\S+) \S+ \[\S+, \S+\][,:] .*"
_ITEM = re.compile(f"^(?:{_BODY}|{_PARAMETERS})$", re.MULTILINE)
_LIST = re.compile(f"^(?:{_BODY}|{_PARAMETERS})(?:\n(?:{re.sub('P<[a-z]+>', ':', _ITEM.pattern)}))*", re.M)


def without_repeats(text: str, earlier: Iterable[str]) -> str:
    """`earlier` is all that the reader still has before it, oldest first."""
    told = {(item.lastgroup, _name(item)): item[0] for old in earlier for item in _ITEM.finditer(old)}

    def shortened(listing: re.Match[str]) -> str:
        lines, same = [], []
        for item in _ITEM.finditer(listing[0]):
            key = item.lastgroup, _name(item)
            if told.get(key) == item[0]:
                same.append(_name(item))
            else:
                lines.append(item[0])
            told[key] = item[0]
        if same:
            what = ", ".join(same) if listing["body"] else "the others" if lines else "all"
            lines.append(f"- as last listed: {what}")
        return "\n".join(lines)

    return _LIST.sub(shortened, text)


def without_seen_images(brief: Message, seen: Collection[str]) -> Message:
    """An image's name is its content's hash."""
    if not (same := [str(i) for i, name in enumerate(brief.images, 1) if name in seen]):
        return brief
    note = (
        f"(Unchanged since you last saw them, and not attached again: image {', '.join(same)} of that list.)"
    )
    return brief.replace(
        text=f"{brief.text} {note}", images=[name for name in brief.images if name not in seen]
    )


def _name(item: re.Match[str]) -> str:
    return item["body"] or item["parameter"]
