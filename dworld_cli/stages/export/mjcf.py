"""A twin as a standalone MJCF scene."""

import mujoco
import numpy as np

from dworld_cli.formats.observation import Observation, View
from dworld_cli.formats.record import Record
from dworld_cli.formats.twin import Twin
from dworld_cli.twin.bundle import bundle
from dworld_cli.twin.scene import mjcf_errors, scene_spec

SCENE = "scene.xml"


def mjcf_files(record: Record, twin: Twin) -> dict[str, bytes]:
    spec = scene_spec(twin)
    with mjcf_errors("field mjcf"):
        for name, pose in twin.state.bodies.items():
            body = spec.body(name)
            body.pos, body.quat, body.alt.type = pose.pos, pose.quat, mujoco.mjtOrientation.mjORIENTATION_QUAT
        if record.setup.source == "rgbd":
            add_camera(spec, "camera", record.current("observation", Observation).views[0])
        text, assets = bundle(spec)
    return {SCENE: text.encode(), **assets}


def add_camera(spec: mujoco.MjSpec, name: str, view: View) -> None:
    """A fixed camera with the view's pose and intrinsics. MuJoCo's look down -z with y up."""
    lens, quat = view.camera, np.empty(4)
    mujoco.mju_mat2Quat(quat, (view.camera_to_world[:3, :3] * [1, -1, -1]).ravel())
    if (earlier := spec.camera(name)) is not None:
        spec.delete(earlier)
    spec.worldbody.add_camera(
        name=name,
        pos=view.origin,
        quat=quat,
        resolution=[lens.width, lens.height],
        # Only the ratios to the sensor's size matter.
        sensor_size=[lens.width * 1e-5, lens.height * 1e-5],
        focal_pixel=[lens.fx, lens.fy],
        principal_pixel=[(lens.width - 1) / 2 - lens.cx, (lens.height - 1) / 2 - lens.cy],
    )
    buffer = spec.visual.global_
    buffer.offwidth, buffer.offheight = max(buffer.offwidth, lens.width), max(buffer.offheight, lens.height)
