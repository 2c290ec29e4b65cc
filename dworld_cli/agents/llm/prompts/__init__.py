"""The prompts, as Jinja templates beside this file."""

import re
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parent),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(prompt: str, /, **values: Any) -> str:
    return re.sub(r"\n{3,}", "\n\n", _TEMPLATES.get_template(f"{prompt}.md").render(values)).strip()
