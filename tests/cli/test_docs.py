"""The manual says what the commands do."""

import pkgutil
import re
import shlex
import shutil
import socket
import subprocess
import sys

import pytest
import typer.main
from running import ROOT, dworld, with_dworld_on_path

from dworld_cli.cli.app import app

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page):
    return re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def runnable(page):
    """All but the installs, which CI itself runs."""
    return [block for block in blocks(page) if "python3 -m venv" not in block]


def test_the_command_reference_is_current():
    written = subprocess.check_output([sys.executable, ROOT / "docs/reference.py"], text=True)
    assert written == (ROOT / "docs/commands.md").read_text(), "run `just docs`"


def test_every_stable_name_has_its_entry():
    written = subprocess.check_output([sys.executable, ROOT / "docs/python_reference.py"], text=True)
    names, listed = (
        re.findall(r"^- `(\w+)", text, re.MULTILINE)
        for text in (written, (ROOT / "docs/python.md").read_text())
    )
    assert names == listed and {"run_episode", "Frame", "fit_box"} <= set(names), "run `just docs`"


def test_ci_runs_the_readmes_test_command():
    (line,) = (line for block in blocks(PAGES[0]) for line in block.splitlines() if "pytest" in line)
    assert line in (ROOT / ".ci/run").read_text()


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)}" not in PAGES[0].read_text()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_have_their_options(page):
    text = page.read_text()
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    for line in re.findall(
        r"(?:^|&& )dworld ([^&|#\n]*)", "".join(blocks(page)).replace("\\\n", ""), re.MULTILINE
    ):
        command, words = typer.main.get_command(app), shlex.split(line)
        while words and hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {
            name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)
        }
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= known, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_sections_and_modules_that_a_page_names_exist(page):
    text = page.read_text()
    for target, section in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", text):
        headings = re.findall(
            r"^#+ (.*)", (page.parent / target if target else page).read_text(), re.MULTILINE
        )
        assert section in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (
            target
        )
    for name in re.findall(r"`(?:dworld_cli\.|(?=(?:checks|toolkit|robot)\.))([\w.]+)(?<!\.json)[`(]", text):
        pkgutil.resolve_name(f"dworld_cli.{name}")


def test_the_map_of_the_code_has_every_folder():
    text = (ROOT / "docs/code.md").read_text()
    folders = {path.parent.name for path in (ROOT / "dworld_cli").rglob("__init__.py")}
    assert {name for name in folders if f"{name}/" not in text} == set()


def with_examples():
    """`test_robots.py` follows the arm's tutorial, and judges each step."""
    for page in PAGES:
        if runnable(page) and page.name != "arm.md":
            quick = page.name in ("photo.md", "stages.md")
            yield pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (not quick))


@pytest.mark.parametrize("page", list(with_examples()))
def test_the_shell_examples_run(tmp_path, page):
    for folder in ("examples", "records/ep12"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    environment = with_dworld_on_path()
    with socket.create_server(("127.0.0.1", 0)) as spare:
        script = "".join(runnable(page)).replace("8470", str(spare.getsockname()[1]))
    done = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_overview_lists_every_command():
    listed = re.findall(r"^  ([a-z][a-z-]*)  ", dworld("--help").stdout, re.MULTILINE)
    assert sorted(listed) == sorted(typer.main.get_command(app).commands) and listed[0] == "episode"
    assert dworld(code=2).stderr.startswith("Usage")
