"""The robot's contacts during a rollout, read from sensors so that the rollout stays in C."""

from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot.model import PREFIX, ROOT, Robot

_FOUND, _FORCE, _DISTANCE, _VELOCITY = (
    1 << int(getattr(mujoco.mjtConDataField, f"mjCONDATA_{name}"))
    for name in ("FOUND", "FORCE", "DIST", "LINVEL")
)
_ANY, _DEEPEST, _HARDEST, _NET = 0, 1, 2, 3
_BODY, _SUBTREE = mujoco.mjtObj.mjOBJ_BODY, mujoco.mjtObj.mjOBJ_XBODY


@dataclass(frozen=True, eq=False)
class Contacts:
    """One row for each physics step."""

    bodies: list[str]
    """Cloths among them."""
    touching: Array
    """(steps, bodies) whether the robot touches each body."""
    distance: Array
    """(steps, bodies) signed, at their hardest contact; 0 with none."""
    speed: Array
    """(steps, bodies) how fast the robot closes in on it at their hardest contact [m/s]."""
    force: Array
    """(steps, arms) the net contact force on each arm [N]."""
    self_contact: Array
    """(steps,) whether the robot touches itself."""
    overlap: Array
    """(steps,) of the deepest contact between any two bodies [m]."""

    def then(self, later: "Contacts") -> "Contacts":
        rows = {
            name: np.concatenate([own, vars(later)[name]])
            for name, own in vars(self).items()
            if name != "bodies"
        }
        return Contacts(self.bodies, **rows)


def add_sensors(spec: mujoco.MjSpec, robot: Robot, attached: Sequence[str]) -> list[str]:
    """Add the sensors that `read` expects; returns the body or cloth that each one watches."""

    def sensor(subtree: str, fields: int, reduction: int, **other: object) -> None:
        kind = mujoco.mjtSensor.mjSENS_CONTACT
        spec.add_sensor(type=kind, objtype=_SUBTREE, objname=subtree, intprm=[fields, reduction, 1], **other)

    bodies = [
        body.name
        for body in spec.bodies
        if body.geoms and not body.name.startswith(PREFIX) and body.name != ROOT
    ]
    spec.add_sensor(type=mujoco.mjtSensor.mjSENS_CONTACT, intprm=[_DISTANCE, _DEEPEST, 1])
    for body in bodies:
        sensor(ROOT, _FOUND | _DISTANCE | _VELOCITY, _HARDEST, reftype=_BODY, refname=body)
    # A contact with a cloth counts as one with the body of its nearest vertex.
    for flex in spec.flexes:
        for vertex in dict.fromkeys(flex.vertbody):
            sensor(ROOT, _FOUND | _DISTANCE | _VELOCITY, _HARDEST, reftype=_BODY, refname=vertex)
            bodies.append(flex.name)
    for arm in robot.profile.arms.values():
        sensor(spec.joint(PREFIX + arm.joints[0]).parent.name, _FORCE, _NET)
    for body in attached:
        sensor(body, _FORCE, _NET)
    sensor(ROOT, _FOUND, _ANY, reftype=_SUBTREE, refname=ROOT)
    return bodies


def read(sensordata: Array, bodies: list[str], welded: Array) -> Contacts:
    """`sensordata` is (steps, nsensordata); these sensors are the model's last.

    `welded` is (steps, arms, attached bodies). What acts on such a load acts on its arm, and their grip cancels.
    """
    _, arms, loads = welded.shape
    ours = sensordata[:, -(5 * len(bodies) + 3 * (arms + loads) + 1) :]
    pairs = ours[:, : 5 * len(bodies)].reshape(len(ours), len(bodies), 5)
    forces = ours[:, 5 * len(bodies) : -1].reshape(len(ours), arms + loads, 3)
    forces = forces[:, :arms] + welded @ forces[:, arms:]
    firsts = [i for i, body in enumerate(bodies) if not i or body != bodies[i - 1]]
    return Contacts(
        [bodies[i] for i in firsts],
        np.maximum.reduceat(pairs[..., 0], firsts, 1) > 0,
        np.minimum.reduceat(pairs[..., 1], firsts, 1),
        np.maximum.reduceat(-pairs[..., 2], firsts, 1),
        np.linalg.norm(forces, axis=-1),
        ours[:, -1] > 0,
        -sensordata[:, -ours.shape[1] - 1],
    )
