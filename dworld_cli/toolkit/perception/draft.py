"""Draft a twin from posed depth views."""

from collections.abc import Sequence

import cv2
import numpy as np

from dworld_cli.formats.observation import View
from dworld_cli.formats.twin import Twin
from dworld_cli.toolkit.perception import colours, upright
from dworld_cli.toolkit.perception.solids import Solid
from dworld_cli.toolkit.perception.table import Table, fit_table
from dworld_cli.toolkit.perception.writer import write_twin


def draft_solids(views: Sequence[View], table: Table) -> list[Solid]:
    view = views[0]
    points = view.points()
    raised = (table.heights(points) > 0.008) & table.covers(points)
    count, labels = cv2.connectedComponents(raised.astype(np.uint8))
    masks = [mask for i in range(1, count) if (mask := labels == i).sum() > 200]
    return [upright.fit_box(points[m], table.pos[2]).replace(rgb=colours.typical(view.rgb[m])) for m in masks]


def draft_twin(views: Sequence[View]) -> Twin:
    """The views' world has z up and the table top near z = 0."""
    views = [view for view in views if view.counts is not None]
    table = fit_table(views, level=True)
    return write_twin(table, draft_solids(views, table))
