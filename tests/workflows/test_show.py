"""`show` in the terminal and in a browser."""

import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import cv2
import logbook
import pytest
from modelling import run
from running import ROOT, dworld, snapshot
from workflows.test_import_rgbd import SAMPLE, options

from dworld_cli import api
from dworld_cli.agents.llm.transcript import Conversation, Message, Request
from dworld_cli.formats.records.journal import JOURNAL, SETUP, Journal, Record

TOAST = ROOT / "records/ep12"
HOSTILE = '"></title></pre><script>document.title="ran"</script><img src=x id=made>{{ 7*7 }}\x1b[2J\nstatus     success'

# The page forbids scripts, so another one holds it in a frame and reports on it.
PROBE = """<!doctype html><iframe src="page.html" width="%d" height="800"></iframe><pre></pre><script>
onload = async () => {
  const page = frames[0].document, video = page.querySelector("video");
  console.log("REPORT" + JSON.stringify({
    images: [...page.images].map(image => image.naturalWidth),
    video: video && (video.readyState ? video.duration : await new Promise(
      done => video.onloadedmetadata = video.onerror = () => done(video.duration))),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  }));
};
</script>"""


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def values(self, attribute):
        return [attributes[attribute] for _, attributes in self.tags if attribute in attributes]


def chromium(folder, page, *flags):
    if not (program := shutil.which("chromium")):
        pytest.skip("needs `chromium` on PATH")
    quiet = "gpu", "quic", "background-networking", "component-update", "sync"
    command = [program, "--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet)]
    command += ["--no-sandbox"] * (os.geteuid() == 0) + [f"--user-data-dir={folder / 'profile'}"]
    command += ["--enable-logging=stderr", *flags, page.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, timeout=180, check=True)


@pytest.fixture(scope="module")
def toast_page(tmp_path_factory):
    path, before = tmp_path_factory.mktemp("page") / "page.html", snapshot(TOAST)
    dworld("show", TOAST, "--html", path)
    assert snapshot(TOAST) == before
    return path


def cut(folder, stage):
    """The toast episode up to its first entry of this stage."""
    entries = Record(shutil.copytree(TOAST, folder)).entries
    Journal(entries=entries[: [entry.stage for entry in entries].index(stage) + 1]).save(folder / JOURNAL)
    return folder


def test_the_terminal_has_every_round():
    said, reply = dworld("show", TOAST).stdout, run("show", TOAST)
    assert re.findall(r"^Round (\d+)$", said, re.M) == [str(n + 1) for n in range(reply["rounds"])]
    assert len(re.findall(r"^  execute +ran", said, re.M)) == reply["chunks"]
    assert re.search(r"^  revise .* accepted", said, re.M) and re.search(r"^status +success$", said, re.M)


def test_the_page_has_everything_and_loads_nothing(toast_page):
    page, reply = Page(toast_page), run("show", TOAST)
    rounds = [f"round-{n + 1}" for n in range(reply["rounds"])]
    assert page.values("id") == ["timeline", "video", "intervals", *rounds]
    assert {link.removeprefix("#") for link in page.values("href")} == set(rounds)
    assert all(source.startswith("data:") for source in page.values("src"))
    assert any(policy.startswith("default-src 'none'") for policy in page.values("content"))
    assert page.values("class").count("cameras") > reply["chunks"] <= page.values("class").count("charts")
    assert all(word in page.text for step in reply["steps"] for word in [step["detail"], *step["words"]])
    revised = next(step["detail"] for step in reply["steps"] if step["stage"] == "revise")
    name, before, after = re.search(r"(\S+:\S+) (\S+ mm) -> (\S+ mm)", revised).groups()
    assert f"<td>{name}</td><td>{before}</td><td>{after}</td>" in toast_page.read_text()
    assert len(set(re.findall(r'<i style="(left:.*?)"', toast_page.read_text()))) > 1, "no interval narrows"


def test_a_browser_shows_the_pictures_and_the_video_on_a_narrow_screen(toast_page, tmp_path):
    (probe := toast_page.with_name("probe.html")).write_text(PROBE % 400)
    flags = "--allow-file-access-from-files", "--virtual-time-budget=20000", "--dump-dom"
    logged = chromium(tmp_path, probe, *flags).stderr
    assert "Content Security Policy" not in logged
    found = json.loads(re.search(r"REPORT(\{.*\})", logged)[1])
    assert len(found["images"]) > 20 and all(found["images"]) and found["overflow"] <= 0
    assert found["video"] == pytest.approx(run("show", TOAST)["motion_s"], abs=0.6)


@pytest.mark.parametrize(("scheme", "light"), [(1, True), (0, False)])
def test_the_page_is_readable_in_light_and_dark(toast_page, tmp_path, scheme, light):
    shot = tmp_path / "shot.png"
    chromium(tmp_path, toast_page, f"--blink-settings=preferredColorScheme={scheme}", f"--screenshot={shot}")
    heading = cv2.imread(str(shot), cv2.IMREAD_GRAYSCALE)[:180]
    assert (heading.mean() > 128) == light and int(heading.max()) - int(heading.min()) > 180


def test_text_from_a_task_or_a_model_stays_text(tmp_path):
    record = Record(folder := cut(tmp_path / "record", "sense"))
    record.setup.replace(task=HOSTILE, plan=HOSTILE).save(folder / SETUP)
    with record.writing():
        record.append("plan", "planned", HOSTILE, decision=api.Decision(chunk=api.Chunk(), notes=HOSTILE))
        record.append("stop", "stopped", HOSTILE)
    request = Request(model="m", input_tokens=1200, output_tokens=34, cost_usd=0.25)
    calls = {"tool_calls": [{"function": {"name": HOSTILE, "arguments": HOSTILE}}]}
    Conversation(folder, "plan").add(
        Message(role="user", text=HOSTILE, job=HOSTILE),
        Message(role="assistant", text=HOSTILE, reply=calls, request=request),
    )
    said = dworld("show", folder).stdout
    assert (
        "\x1b" not in said and "\\x1b[2J" in said and re.findall(r"^status +(\w+)", said, re.M) == ["stopped"]
    )
    assert "1,200 tokens in and 34 out; $0.25" in said

    run("show", folder, "--html", tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert "script" not in dict(page.tags) and "made" not in page.values("id")
    assert page.text.count(HOSTILE) >= 10 and "1,234" in page.text and "$0.25" in page.text


@pytest.mark.parametrize(
    ("stage", "following"), [("observe", "sense"), ("gate", "execute"), ("intent", "observe")]
)
def test_an_unfinished_record(tmp_path, stage, following):
    folder = cut(tmp_path / "record", stage)
    assert run("show", folder)["next"] == following
    assert run("show", folder, "--verify", "--html", tmp_path / "page.html")["verified"]
    text = Page(tmp_path / "page.html").text
    assert "unfinished" in text and ("how far it got" in text) == (stage == "intent")


def test_imported_and_refitted_logs(tmp_path):
    model = logbook.PUCK.format(floor=0, half=0.021, friction=0.5)
    run("import", "logs", folder := tmp_path / "record", *logbook.saved(tmp_path, model, *logbook.slides(3)))
    name = next(iter(run("refit", folder, "--param", "*friction*")["parameters"]))
    assert [step["stage"] for step in run("show", folder)["steps"]] == ["log", "refit"]
    assert run("show", folder, "--verify", "--html", tmp_path / "page.html")["verified"]
    page = Page(tmp_path / "page.html")
    assert page.values("id") == ["video", "intervals", "import", "afterwards"]
    assert name in page.text and "plot" in page.values("class")


def test_imported_frames(tmp_path):
    run("import", "rgbd", folder := tmp_path / "record", *options(SAMPLE))
    run("sense", folder)
    assert run("show", folder)["status"] == "imported"
    assert run("show", folder, "--verify", "--html", tmp_path / "page.html")["verified"]
    assert len(Page(tmp_path / "page.html").values("src")) == 3


def test_only_an_earlier_page_is_overwritten(tmp_path):
    folder = cut(tmp_path / "record", "observe")
    before = snapshot(folder)
    assert "not a page" in run("show", folder, "--html", folder / JOURNAL, code=2)["error"]
    assert "not a regular file" in run("show", folder, "--html", tmp_path, code=2)["error"]
    assert snapshot(folder) == before
    for _ in range(2):
        run("show", folder, "--html", tmp_path / "new/page.html", "--quick")


def test_a_scanned_and_refitted_episode(tmp_path):
    folder = cut(tmp_path / "record", "execute")
    run("scan", folder, "--param", "bread.thickness")
    run("refit", folder, "--param", "bread.thickness")
    assert [step["round"] for step in run("show", folder)["steps"]][-3:] == [1, None, None]
    assert run("show", folder, "--verify", "--html", tmp_path / "page.html", "--quick")["verified"]
    page = Page(tmp_path / "page.html")
    assert page.values("id") == ["timeline", "intervals", "round-1", "afterwards"]
    assert [name.strip() for name in page.values("class") if name.startswith("span")] == [
        "span prior",
        "span",
        "span",
    ]
