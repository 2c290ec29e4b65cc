"""`--view` and `--view-out`, as `episode` and `show` share them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dworld_cli.cli.shell import option

if TYPE_CHECKING:
    from dworld_cli.formats.records.journal import Record

InWindow = Annotated[bool, typer.Option("--view", help="Show it in 3D, in Rerun. Needs the extra `view`.")]
ViewOut = Annotated[Path | None, option("Write that view into a new file, for Rerun to open.", "FILE.rrd")]


@contextmanager
def viewer(window: bool, file: Path | None) -> Iterator[Callable[["Record"], None]]:
    """Yields a function that shows what is new in a record."""
    if not (window or file):
        yield lambda record: None
        return
    from dworld_cli.workflows.show.viewer import viewing

    with viewing(window, file) as opened:
        yield opened.catch_up
