"""What commands leave when a write fails, or is aimed at a file of the user's."""

import json
import os
import resource
import shutil
import subprocess
import sys

import pytest
from golden.update import RECORD
from running import dworld, invoked, snapshot
from stagecraft import BLOCK, table

from dworld_cli import api
from dworld_cli.formats.records.journal import Journal, Record
from dworld_cli.formats.storage import files
from dworld_cli.formats.storage.output_folder import write_folder


def test_a_video_that_cannot_be_written_leaves_the_earlier_one(tmp_path):
    record = shutil.copytree(RECORD, tmp_path / "record")
    Journal(entries=Record(record).entries[:2]).save(record / "journal.json")
    write_folder(tmp_path / "out", {"video.mp4": b"an earlier export"})
    before = snapshot(tmp_path)

    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    # Under the limit, Python would cut its cached bytecode short too.
    no_bytecode = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    done = dworld(
        "export",
        record,
        "--format",
        "video",
        "--out",
        tmp_path / "out",
        code=3,
        preexec_fn=small_files,
        env=no_bytecode,
    )
    assert "cannot write the video" in done.stderr and snapshot(tmp_path) == before


def test_the_truth_replaces_only_an_earlier_truth(tmp_path):
    (scene := tmp_path / "scene.xml").write_text(table(BLOCK))
    os.mkfifo(tmp_path / "pipe")

    def observe(record, truth, code):
        options = "--task", "pick up the block", "--scene", scene, "--truth-out", truth
        return invoked("observe", tmp_path / record, *options, code=code).output

    before = snapshot(tmp_path)
    assert "exists and is not a true state" in observe("a", scene, 2)
    assert "not a regular file" in observe("a", tmp_path / "pipe", 2)
    assert "needs that name" in observe("a", tmp_path / "a/journal.json", 2)
    assert snapshot(tmp_path) == before and (tmp_path / "pipe").is_fifo()
    (truth := tmp_path / "truth.json").write_text(
        json.dumps(dict.fromkeys(["bodies", "joints", "cloths", "properties", "disturbed", "solved"], ()))
    )
    observe("a", truth, 0)
    assert "block" in json.loads(truth.read_text())["bodies"]
    truth.write_text("notes that were put there since")
    with api.Session(tmp_path / "a") as session, pytest.raises(api.DworldError, match="not a true state"):
        api.observe(session)
    assert truth.read_text() == "notes that were put there since"


def test_a_folder_is_written_whole_or_not_at_all(tmp_path):
    write_folder(tmp_path, {"scene.xml": b"old"})
    (tmp_path / "assets").write_text("a file of the user's")
    before = snapshot(tmp_path)
    with pytest.raises(api.BadInput, match="cannot write"):
        write_folder(tmp_path, {"scene.xml": b"new", "assets/mesh": b"new"})
    assert snapshot(tmp_path) == before
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(api.BadInput, match="not a regular file"):
        files.write_bytes(tmp_path / "pipe", b"")


def test_a_users_half_finished_download_is_not_cleared_away(tmp_path):
    (tmp_path / ".thesis.partial").write_text("chapter 1")
    assert "not an empty folder" in invoked("observe", tmp_path, "--task", "toast bread", code=2).output
    assert (tmp_path / ".thesis.partial").exists()


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("library >/dev/full", 3),
        ("library show nothing --json >/dev/full", 2),
        ("library show nothing 2>/dev/full", 2),
        ("--help >/dev/full", 3),
        ("library --help >/dev/full", 3),
        ("--version >/dev/full", 3),
        ("library >&- 2>&- <&-", 0),
        ("library >&{gone}", 0),
    ],
)
def test_a_closed_or_full_stream_gives_no_traceback(line, code):
    reader, gone = os.pipe()
    os.close(reader)
    script = f"{sys.executable} -m dworld_cli {line.format(gone=gone)}"
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True, pass_fds=[gone])
    os.close(gone)
    assert done.returncode == code and len(done.stderr.splitlines()) <= 1, done.stderr
