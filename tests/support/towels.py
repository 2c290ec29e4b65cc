"""Towels in twins: spread, and folded by geometry alone."""

import numpy as np

from dworld_cli.toolkit.perception.cloth import sheets, writing
from dworld_cli.toolkit.perception.mapping.table import Table
from dworld_cli.toolkit.perception.scene.writer import write_twin

RED, THICKNESS, MIDDLE = (0.8, 0.15, 0.1), 0.0058, (-0.1, -0.08)


def spread(middle=MIDDLE, thickness=THICKNESS, top=0.0, sides=(0.14, 0.16), counts=(6, 7)):
    """A twin of a table with a towel, whose MJCF also serves as a scene."""
    lines = (np.linspace(-side / 2, side / 2, count) for side, count in zip(sides, counts, strict=True))
    vertices = np.stack(np.meshgrid(*lines, [0], indexing="ij"), -1).reshape(-1, 3)
    sheet = sheets.Sheet(
        np.add(vertices, (*middle, top + thickness / 2)), sheets.grid_faces(*counts), thickness
    )
    table = write_twin(Table((0, 0, top), size=(1.2, 0.8), rgb=(0.6, 0.55, 0.5)), [])
    return writing.with_cloth(table, "towel", sheet, [RED], 0.002)


def turned_over(vertices, point, angle, thickness=THICKNESS):
    """With all that lies beyond a crease laid on the rest. `angle` is that of the crease's normal."""
    normal = np.array([np.cos(angle), np.sin(angle), 0])
    beyond = np.maximum((vertices - (*point[:2], 0)) @ normal, 0)[:, None]
    return vertices - 2 * beyond * normal + (beyond > 1e-6) * np.array([0, 0, thickness])
