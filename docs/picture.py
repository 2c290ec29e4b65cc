"""Draw the README's picture from a toast episode: python docs/picture.py records/ep12 docs/images/episode.png"""

import io
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

from dworld_cli.checks.situation import Situation
from dworld_cli.formats.records.journal import Record
from dworld_cli.workflows.show.pictures import rows

CAMERA, MOMENTS = "head", ("grasp", "insert", "press")
CROP = slice(0, 216), slice(80, 400)
"""Rows and columns of a panel that hold the work."""


def draw(record: Record, path: Path) -> None:
    after = [Situation(record, i + 1) for i, entry in enumerate(record.entries) if "execution" in entry.files]
    figure, axes = plt.subplots(2, len(MOMENTS), figsize=(10, 4.75), layout="constrained")
    for column, verb in zip(axes.T, MOMENTS, strict=True):
        situation = [s for s in after if s.history[-1].chunk.label.startswith(verb)][-1]
        row = next(row for row in rows(situation, fine=True) if row.camera == CAMERA)
        column[0].set_title(f"after “{situation.history[-1].chunk.label}”")
        for axis, image in zip(column, row.images, strict=False):
            axis.imshow(image[CROP], interpolation="lanczos")
            axis.set(xticks=[], yticks=[], frame_on=False)
    for axis, label in zip(axes[:, 0], ("simulated camera", "twin"), strict=True):
        axis.set_ylabel(label, fontsize=12)
    figure.savefig(drawn := io.BytesIO(), dpi=110)
    # A palette keeps the file small.
    Image.open(drawn).convert("RGB").quantize(255, Image.Quantize.MAXCOVERAGE, kmeans=3).save(
        path, optimize=True
    )


if __name__ == "__main__":
    draw(Record(Path(sys.argv[1])), Path(sys.argv[2]))
