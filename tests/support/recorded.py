"""Episodes that several test files read. Each is run once."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import stagecraft
from stagecraft import down_at, kitchen, parameter

from dworld_cli import api

_FOLDER = tempfile.TemporaryDirectory()


@cache
def toast(seed=1):
    """A successful episode in `kitchen()`, from a twin that is right."""
    with stagecraft.begin(
        Path(_FOLDER.name, f"toast{seed}"), kitchen().mjcf, kitchen(), "toast bread", seed
    ) as session:
        assert api.run_episode(session).status == "success"
    return session.record.folder


def chute(friction):
    """A coaster on a ledge, with a ramp down to the table."""
    return stagecraft.table(
        """<body name="chute" pos="-0.1 -0.16 0">
          <geom name="ledge" type="box" size="0.05 0.05 0.025" pos="0 0 0.025" rgba="0.3 0.3 0.7 1"/>
          <geom name="ramp" type="box" size="0.05 0.05 0.005" pos="0 0.0908 0.0207" euler="-30 0 0"
                rgba="0.3 0.3 0.7 1"/></body>""",
        f"""<body name="coaster" pos="-0.1 -0.145 0.05"><freejoint name="coaster"/>
          <geom name="coaster" type="box" size="0.03 0.025 0.011" pos="0 0 0.011" mass="0.05"
                friction="{friction}" rgba="0.8 0.1 0.1 1"/></body>""",
    )


def slid(folder, friction, guess=0.4, seed=0):
    """An episode of two chunks: the coaster is pushed off the ledge, and the arm goes back to look."""
    parameters = {
        "coaster.friction": parameter(guess, 0.1, 0.9, "prior", to={"geom.coaster.friction[0]": 1}),
        "coaster.mass": parameter(0.05, 0.02, 0.15, "prior", to={"geom.coaster.mass": 1}),
    }
    with stagecraft.begin(
        folder, chute(friction), api.Twin(mjcf=chute(guess), parameters=parameters), seed=seed
    ) as session:
        way = stagecraft.path(session).grip("left", 1).line("left", down_at(-0.1, -0.2, 0.14))
        way.line("left", down_at(-0.1, -0.2, 0.068)).line("left", down_at(-0.1, -0.135, 0.068), 0.04)
        way.shift("left", np.array([0, 0, 0.1])).park("left")
        verdict = stagecraft.gated(session, api.Chunk(actions=way.actions, moves=["coaster"]))
        assert verdict.passed, verdict.refusals
        api.execute(session)
    return session.record.folder
