"""A live line on standard error while a command works. Anything but a terminal gets nothing from it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dworld_cli.cli.shell import plain


@contextmanager
def progress_bar(label: str, animated: bool = True) -> Iterator[Callable[..., None]]:
    """Yields `update(done=None, total=None, label=None)`. The bar pulses until it is told a total.

    What `say` prints meanwhile appears above it, and it is gone at the end. Unless `animated`, it is drawn only
    when it is updated, which leaves what the operator types in view.
    """
    if not sys.stderr.isatty():
        yield lambda done=None, total=None, label=None: None
        return
    from rich import progress
    from rich.console import Console

    text = progress.TextColumn("{task.description}", markup=False)
    moving = progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeElapsedColumn()
    with progress.Progress(
        *((progress.SpinnerColumn(), text, *moving) if animated else (text,)),
        auto_refresh=animated,
        console=Console(file=sys.stderr, soft_wrap=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(plain(label), total=None)

        def update(done: int | None = None, total: int | None = None, label: str | None = None) -> None:
            if total and not animated:
                bar.columns = (text, *moving[:2])
            bar.update(
                task, completed=done, total=total, description=label and plain(label), refresh=not animated
            )

        yield update
