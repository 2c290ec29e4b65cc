"""What a twin looks like: textured meshes that are drawn in place of its colliders, and touch nothing."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from dworld_cli.formats import arrays
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.document import Model
from dworld_cli.formats.errors import BadInput

NO_GEOM = -1


@dataclass(frozen=True, eq=False)
class Skin:
    """One mesh with one texture, on one body."""

    body: int
    """Its id in the twin compiled without a robot; 0 for the backdrop."""
    vertices: Array
    """(V, 3) in the body's frame [m]; or, with an anchor, from -1 to 1 across that geom's bounding box."""
    anchors: Array
    """(V,) the geom that each vertex covers and follows when a parameter resizes it, or `NO_GEOM`."""
    faces: Array
    """(F, 3), counter-clockwise from the side that is drawn."""
    uv: Array
    """(V, 2) from 0 to 1, rightwards and downwards in the texture."""
    texture: bytes
    """A PNG file."""


class _Header(Model):
    bodies: list[int]


@dataclass(frozen=True, eq=False)
class Appearance:
    skins: tuple[Skin, ...] = ()

    def encode(self) -> bytes:
        content: dict[str, Array] = {}
        for i, skin in enumerate(self.skins):
            content |= {f"{i}/{name}": getattr(skin, name) for name in ("vertices", "anchors", "faces", "uv")}
            content[f"{i}/texture"] = np.frombuffer(skin.texture, np.uint8)
        return arrays.pack("appearance", _Header(bodies=[skin.body for skin in self.skins]), content)

    @classmethod
    def parse(cls, content: bytes, source: Path) -> Self:
        header, stored = arrays.unpack(content, "appearance", _Header, source)
        skins = []
        for i, body in enumerate(header.bodies):
            vertices, faces = stored.take(f"{i}/vertices", None, 3), stored.take(f"{i}/faces", None, 3)
            if not len(faces) or faces.min() < 0 or faces.max() >= len(vertices):
                raise BadInput(f"{source}: field {i}/faces: must be rows of vertices")
            anchors, uv = stored.take(f"{i}/anchors", len(vertices)), stored.take(f"{i}/uv", len(vertices), 2)
            texture = stored.take(f"{i}/texture", None).tobytes()
            skins.append(Skin(body, vertices, anchors.astype(int), faces.astype(int), uv, texture))
        return cls(tuple(skins))
