"""A record with one observation and a twin that is right, for demonstrations and policies."""

import tempfile
from functools import cache
from pathlib import Path

import stagecraft

from dworld_cli import api
from dworld_cli.formats.records.twin import Thing

_FOLDER = tempfile.TemporaryDirectory()
TASK = "pick up the block"
SCENE = stagecraft.table(stagecraft.BLOCK, stagecraft.POST)


def twin():
    friction = stagecraft.parameter(0.6, 0.5, 0.8, "prior", to={"geom.block.friction[0]": 1})
    return api.Twin(
        mjcf=SCENE, things={"block": Thing(category="block", colour="red")}, parameters={"friction": friction}
    )


@cache
def record():
    with stagecraft.begin(Path(_FOLDER.name, "practice"), SCENE, twin(), TASK) as session:
        return session.record.folder
