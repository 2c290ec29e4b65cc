"""Running an offline stage on a copy of a record, so that the record itself stays as it is."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dworld_cli.formats import limits
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.records.journal import JOURNAL, Journal, Record
from dworld_cli.formats.records.progress import progress
from dworld_cli.formats.records.twin import Twin
from dworld_cli.formats.storage import files
from dworld_cli.formats.storage.output_folder import twin_files, write_folder
from dworld_cli.stages.session import Session


def after_decision(record: Record, round_number: int | None) -> int:
    """How many entries the journal had once that round's last decision, or the very last, was made."""
    rounds = progress(record.setup, record.entries).rounds_of_entries
    made = {rounds[i]: i + 1 for i, entry in enumerate(record.entries) if entry.stage == "plan"}
    if not made:
        raise BadInput(f"{record.folder}: has no decision yet; run `dworld plan` first")
    if round_number is not None and round_number not in made:
        raise BadInput(
            f"{record.folder}: has decisions in rounds 1 to {max(made)}, not in round {round_number}"
        )
    return made[round_number or max(made)]


@contextmanager
def scratch(record: Record, out: Path | None, upto: int | None = None) -> Iterator[Session]:
    """A session on the first `upto` entries. The files that it adds go to `out`, named by their roles."""
    with tempfile.TemporaryDirectory() as temporary:
        copy, kept = Path(temporary) / "record", record.entries[:upto]
        # The pictures are of no use to a stage, and a running command's partial files come and go.
        unwanted = shutil.ignore_patterns(files.PARTIAL, "[0-9][0-9][0-9]-*.png")
        shutil.copytree(record.folder, copy, symlinks=True, ignore=unwanted, copy_function=shutil.copyfile)
        copy.chmod(0o700)
        Journal(entries=kept).save(copy / JOURNAL)
        try:
            with Session(copy) as session:
                yield session
        except BadInput as error:
            raise BadInput(str(error).replace(str(copy), str(record.folder))) from error
        if out:
            write_folder(out, _results(session.record, len(kept)))


def _results(record: Record, first: int) -> dict[str, bytes]:
    """The files of the entries from `first` on, with the pictures that were left beside them."""
    results: dict[str, bytes] = {}
    for role, file in (item for entry in record.entries[first:] for item in entry.files.items()):
        for path in record.folder.glob(f"{Path(file.name).stem}.*"):
            results[role + path.suffix] = files.read_bytes(path, limits.ARRAY_BYTES)
        if role in ("twin", "candidate"):
            results |= twin_files(record.read(file, Twin), f"{role}.json")
    return results
