"""The episode as a video for the page."""

import math
from dataclasses import dataclass

import numpy as np

from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.refit import best_twin
from dworld_cli.robot.model import PERIOD
from dworld_cli.workflows.appearance.dressing import dressed_model
from dworld_cli.workflows.appearance.renderer import Renderer
from dworld_cli.workflows.export import video
from dworld_cli.workflows.export.subject import ExportSource, replayed_chunks
from dworld_cli.workflows.show.pictures import data_url, image_url

FRAME_TICKS = 4
MOST_FRAMES = 400
"""A longer episode is played faster."""


@dataclass(frozen=True)
class Film:
    url: str
    poster: str
    caption: str


def film(record: Record) -> Film | None:
    """Every chunk in the twin that it was gated in; for logs, their start in the best twin."""
    if record.setup.source == "logs":
        subject = ExportSource(record, best_twin(record)[0], None)
        clips, caption = [(subject.model, subject.motion)], "The start of the logs, replayed in the twin"
    else:
        clips = [
            (dressed_model(ran.twin, run.world.robot, look), run.qpos)
            for ran, run, look in replayed_chunks(record)
        ]
        caption = "The targets that were sent, replayed in the twin that each chunk was gated in"
    if (total := sum(len(motion) for _, motion in clips)) < 2:
        return None
    speed = math.ceil(total / FRAME_TICKS / MOST_FRAMES)
    framed = max((video.framing(*clip) for clip in clips), key=lambda sphere: sphere[1])
    shots = [(model, np.array(qpos)) for model, motion in clips for qpos in motion[:: FRAME_TICKS * speed]]
    with Renderer() as renderer:
        view = video.overview(*framed)
        poster = renderer.image(*shots[len(shots) // 3], view)
        images = renderer.images((model, qpos, view) for model, qpos in shots)
        content = video.encoded(images, "vp09", 1 / (FRAME_TICKS * PERIOD))
    caption += f", at {speed} times the speed" * (speed > 1)
    return Film(data_url("video/mp4", content), image_url(poster), caption)
