"""Photograph desk.xml with a simulated depth camera: writes color.jpg, depth.png and camera.json."""

import json
from pathlib import Path

import cv2
import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import Intrinsics, View, encode_image
from dworld_cli.robot import geometry, rays
from dworld_cli.simulator import sensors

VGA = Intrinsics(width=640, height=480, fx=560, fy=560, cx=322.5, cy=236.0)


def looking(eye: tuple[float, ...], target: tuple[float, ...], roll: float = 0.0) -> Array:
    """The camera-to-world matrix of a camera at `eye`, turned by `roll` [rad] about its line of sight."""
    level = geometry.upright_camera(np.subtract(target, eye))
    return geometry.matrix(eye, level @ geometry.turn_about([0, 0, roll]))


def photograph(
    model: mujoco.MjModel,
    data: mujoco.MjData,
    camera: Intrinsics,
    pose: Array,
    noise: float = 0.15,
    seed: int = 0,
) -> tuple[View, Array]:
    """A view with holes, shadows and flying pixels, and the top-level body in each pixel.

    `noise` is a share of the simulated wrist camera's: 0.15 is like a Kinect, and 0.4 like a D435.
    """
    rng, directions = np.random.default_rng(seed), View("", camera, pose).rays()
    hits = rays.cast(model, data, pose[:3, 3], directions, normals=True)
    facing = -(hits.normal * directions).sum(-1) / np.linalg.norm(directions, axis=-1)
    depth = sensors.readable_depth(hits.depth, facing, camera)
    blurred = cv2.blur(np.minimum(hits.depth, 10), (3, 3))
    flying = (depth == 0) & (blurred < sensors.FARTHEST_M) & (rng.random(depth.shape) < 0.3)
    depth = np.where(flying, blurred, depth)
    counts = np.rint(noise * sensors.noisy_depth(depth, rng) + (1 - noise) * depth / sensors.DEPTH_UNIT)
    image = encode_image(sensors.noisy_colour(rays.shade(model, hits, pose[:3, 2]), rng))
    bodies = np.append(model.body_rootid[model.geom_bodyid], 0)[hits.geom]
    return View("camera", camera, pose, image, counts.astype(np.uint16), sensors.DEPTH_UNIT), bodies


def save(view: View, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "color.jpg").write_bytes(view.image)
    cv2.imwrite(folder / "depth.png", view.counts, [cv2.IMWRITE_PNG_COMPRESSION, 9])
    (folder / "camera.json").write_text(
        json.dumps(dict(view.camera) | {"depth_unit": view.depth_unit}) + "\n"
    )


if __name__ == "__main__":
    here = Path(__file__).parent
    room = mujoco.MjModel.from_xml_path(str(here / "desk.xml"))
    state = mujoco.MjData(room)
    mujoco.mj_forward(room, state)
    save(photograph(room, state, VGA, looking((0.1, -0.62, 0.46), (0, 0.08, 0.04)))[0], here)
