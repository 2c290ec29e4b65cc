"""Draft a twin from posed depth views."""

from collections.abc import Sequence

from dworld_cli.formats.observation import View
from dworld_cli.formats.records.twin import Twin
from dworld_cli.toolkit.perception.frame.bodies import arranged, fit_body
from dworld_cli.toolkit.perception.frame.foreground import foreground_of
from dworld_cli.toolkit.perception.frame.segments import segments_of
from dworld_cli.toolkit.perception.frame.standing import standing
from dworld_cli.toolkit.perception.solids import Solid
from dworld_cli.toolkit.perception.table import Table, fit_table
from dworld_cli.toolkit.perception.writer import write_twin


def draft_solids(views: Sequence[View], table: Table) -> list[Solid]:
    foregrounds, base = [foreground_of(view, table) for view in views], float(table.pos[2])
    bodies = [fit_body(segment, foregrounds, base) for segment in segments_of(foregrounds)]
    return standing(arranged(bodies, base), foregrounds, table)


def draft_twin(views: Sequence[View]) -> Twin:
    """The views' world has z up and the table top near z = 0."""
    views = [view for view in views if view.counts is not None]
    table = fit_table(views, level=True)
    solids = draft_solids(views, table)
    return write_twin(table.under(solids), solids)
