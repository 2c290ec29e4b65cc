"""A twin as a standalone MJCF scene, with the recorded chunks beside it."""

import csv
import io

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.mjcf import mjcf_errors
from dworld_cli.formats.robot import Camera
from dworld_cli.robot import geometry
from dworld_cli.robot.model import PERIOD, PREFIX
from dworld_cli.twin.bundle import bundle
from dworld_cli.twin.scene import scene_spec
from dworld_cli.twin.world import world_spec
from dworld_cli.workflows.appearance.dressing import dressed
from dworld_cli.workflows.export.subject import ExportSource


def mjcf_files(subject: ExportSource) -> dict[str, bytes]:
    tables = {}
    if subject.from_logs:
        spec = scene_spec(subject.twin)
    else:
        spec = dressed(world_spec(subject.twin, subject.robot), subject.appearance)
        # The options of dworld's own rollouts, so that the chunks replay to the same result.
        spec.option.enableflags = subject.model.opt.enableflags
        _add_state(spec, subject)
        for number, executed in enumerate(subject.chunks, 1):
            controls = _controls(subject, executed.motion.sent)
            spec.add_key(name=f"chunk{number}", qpos=subject.start_of(executed), ctrl=controls[0])
            tables[f"chunks/chunk{number}.csv"] = _table(subject.model, controls[1:])
    for name, camera in subject.cameras.items():
        _add_camera(spec, name, camera)
    with mjcf_errors("field mjcf"):
        text, assets = bundle(spec)
    return {"scene.xml": text.encode(), **assets, **tables}


def _add_state(spec: mujoco.MjSpec, subject: ExportSource) -> None:
    """Free bodies stand where the state has them. Joints, cloths and the robot need a keyframe."""
    for name, pose in subject.twin.state.bodies.items():
        if (body := spec.body(name)).frame is None:
            body.pos, body.quat, body.alt.type = pose.pos, pose.quat, mujoco.mjtOrientation.mjORIENTATION_QUAT
    key, rig = spec.add_key(name="current", qpos=subject.present), subject.world.rig
    if rig:
        recorded = subject.record.setup.source == "robot"
        key.ctrl = _controls(subject, subject.situation.targets if recorded else subject.present[rig.qpos])


def _controls(subject: ExportSource, targets: Array) -> Array:
    assert subject.world.rig
    controls = np.zeros((*targets.shape[:-1], subject.model.nu))
    controls[..., subject.world.rig.ctrl] = targets
    return controls


def _table(model: mujoco.MjModel, controls: Array) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["time", *(model.actuator(i).name for i in range(model.nu))])
    writer.writerows([round(k * PERIOD, 6), *row] for k, row in enumerate(controls.tolist()))
    return text.getvalue().encode()


def _add_camera(spec: mujoco.MjSpec, name: str, camera: Camera) -> None:
    """MuJoCo's cameras look down -z with y up."""
    lens, mount = camera.intrinsics, camera.mount
    if (earlier := spec.camera(name)) is not None:
        spec.delete(earlier)
    (spec.body(PREFIX + mount.body) if mount.body else spec.worldbody).add_camera(
        name=name,
        pos=mount.pos,
        quat=geometry.quaternion(geometry.rotation(mount.quat) * [1, -1, -1]),
        resolution=[lens.width, lens.height],
        # Only the ratios to the sensor's size matter.
        sensor_size=[lens.width * 1e-5, lens.height * 1e-5],
        focal_pixel=[lens.fx, lens.fy],
        principal_pixel=[(lens.width - 1) / 2 - lens.cx, (lens.height - 1) / 2 - lens.cy],
    )
    buffer = spec.visual.global_
    buffer.offwidth, buffer.offheight = max(buffer.offwidth, lens.width), max(buffer.offheight, lens.height)
