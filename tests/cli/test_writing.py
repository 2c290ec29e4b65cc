"""What commands leave when a write fails, or is aimed at a file of the user's."""

import os
import resource
import shutil

from golden.update import RECORD
from running import dworld, snapshot

from dworld_cli.formats.output_folder import write_folder
from dworld_cli.formats.records.journal import Journal, Record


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
