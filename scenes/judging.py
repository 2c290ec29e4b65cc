"""Whether a task is really done, from the true state."""

import mujoco
import numpy as np

from dworld_cli.robot.model import ROOT


def local(data: mujoco.MjData, geom: str, body: str) -> np.ndarray:
    """A geom's centre in a body's frame."""
    frame = data.body(body)
    return (data.geom(geom).xpos - frame.xpos) @ frame.xmat.reshape(3, 3)


def touching(model: mujoco.MjModel, data: mujoco.MjData, body: str) -> set[str]:
    """The top-level bodies in contact with one; the table is `world`."""
    mujoco.mj_fwdPosition(model, data)
    pairs = model.body_rootid[model.geom_bodyid[data.contact.geom[(data.contact.geom >= 0).all(1)]]]
    own = model.body(body).id
    return {model.body(other).name for pair in pairs if own in pair for other in pair if other != own}


def released(model: mujoco.MjModel, data: mujoco.MjData, body: str) -> bool:
    return ROOT not in touching(model, data, body)


def upright(data: mujoco.MjData, body: str) -> bool:
    return bool(data.body(body).xmat[8] > 0.95)


def stacked(model: mujoco.MjModel, data: mujoco.MjData, top: str, bottom: str) -> bool:
    rise = data.geom(top).xpos - data.geom(bottom).xpos
    over = np.linalg.norm(rise[:2]) < model.geom(bottom).size.min() and rise[2] > 0.02
    return bool(over) and touching(model, data, top) == {bottom}


def touching_cloth(model: mujoco.MjModel, data: mujoco.MjData) -> set[str]:
    """The names of the geoms in contact with a cloth; empty for one that has no name."""
    mujoco.mj_fwdPosition(model, data)
    pairs = data.contact.geom[(data.contact.geom < 0).any(1)]
    return {model.geom(geom).name for geom in pairs[pairs >= 0]}
