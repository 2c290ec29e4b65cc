"""`import logs` and `refit` on a folder, in this process."""

import json

from logbook import saved
from running import invoked

from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.logs import Logs


def imported(folder, model, header, rows, *options, code=0):
    """What `import logs` says, in JSON, when it makes `folder/record`."""
    arguments = "import", "logs", folder / "record", *saved(folder, model, header, rows), *options, "--json"
    return json.loads(invoked(*arguments, code=code).stdout)


def refitted(folder, *options, code=0):
    return json.loads(invoked("refit", folder / "record", *options, "--json", code=code).stdout)


def trials_in(folder):
    return Record(folder / "record").current("logs", Logs).trials
