"""Saving a matplotlib figure."""

import io
import warnings
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def png(figure: "Figure", dpi: int = 90) -> bytes:
    image = io.BytesIO()
    # A name in a script that the font lacks is drawn as boxes, which needs no warning.
    with warnings.catch_warnings(action="ignore"):
        figure.savefig(image, format="png", dpi=dpi)
    return image.getvalue()
