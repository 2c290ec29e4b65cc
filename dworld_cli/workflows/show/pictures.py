"""What the cameras saw beside what the twin shows, as images for the page."""

import base64
from dataclasses import dataclass

from dworld_cli.checks.situation import Situation
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import encode_image
from dworld_cli.toolkit.picture import panels
from dworld_cli.twin.world import World

JPEG_QUALITY = 80


@dataclass(frozen=True)
class Row:
    camera: str
    images: list[Array]
    """As `panels` gives them."""


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def image_url(rgb: Array) -> str:
    return data_url("image/jpeg", encode_image(rgb, JPEG_QUALITY))


def rows(situation: Situation, fine: bool = False) -> list[Row]:
    """The latest observation beside the current twin, with the robot as it was measured."""
    world = World(situation.current, situation.robot)
    data = world.posed(world.qpos(joints=situation.joints if situation.robot else None))
    return [Row(view.name, panels(world, data, view, fine)) for view in situation.observation.views]
