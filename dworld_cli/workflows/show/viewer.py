"""A record in 3D, through Rerun: the cameras, their points, the twin, each planned path and its refusals."""

import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from dworld_cli.checks.residuals.replay import replay
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput, OutsideFailure
from dworld_cli.formats.observation import Observation, View
from dworld_cli.formats.records.decision import Chunk, Decision, Splice
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.reports import Verdict
from dworld_cli.robot import geometry, rays
from dworld_cli.robot.model import PERIOD
from dworld_cli.twin.world import UNSEEN_GROUP, World
from dworld_cli.workflows.appearance import surfaces

TIMELINE = "episode"
ENTRY_S = 0.25
"""What each entry of the journal takes on the timeline, besides its motion."""
POINTS_ACROSS, FRAME_TICKS = 160, 2
PASSED, REFUSED = (40, 160, 90), (220, 50, 40)
FLUSH_S = 20.0


class Viewer:
    def __init__(self, rerun: Any, stream: Any) -> None:
        self._rr, self._stream, self.shown, self._time = rerun, stream, 0, 0.0
        self._shapes: object = None
        self._bodies: set[str] = set()
        stream.log("world", rerun.ViewCoordinates.RIGHT_HAND_Z_UP, static=True)

    def catch_up(self, record: Record) -> None:
        """Show the entries that are new since the last call."""
        for index in range(self.shown, len(record.entries)):
            self._entry(Situation(record, index + 1))
            self.shown = index + 1

    def _pass(self, seconds: float) -> None:
        self._time += seconds
        self._stream.set_time(TIMELINE, duration=self._time)

    def _entry(self, situation: Situation) -> None:
        entry, read = situation.entries[-1], situation.record.read
        self._pass(ENTRY_S)
        if "execution" in entry.files:
            ran = situation.history[-1]
            world = World(ran.twin, situation.robot)
            for qpos in replay(world, ran, situation.settings).rollout.qpos[::FRAME_TICKS]:
                self._twin(world, qpos)
                self._pass(FRAME_TICKS * PERIOD)
        if "observation" in entry.files:
            for view in read(entry.files["observation"], Observation).views:
                self._view(view)
        if "twin" in entry.files and situation.record.setup.source != "logs":
            world = World(situation.current, situation.robot)
            self._twin(world, world.qpos(joints=situation.joints if situation.robot else None))
        verdict = read(entry.files["verdict"], Verdict) if "verdict" in entry.files else None
        if verdict and "splice" in entry.files:
            self._plan(situation, read(entry.files["splice"], Splice).chunk, verdict)
        elif verdict:
            self._plan(situation, situation.required("decision", Decision, "plan").chunk or Chunk(), verdict)
        level = "WARN" if verdict and not verdict.passed else "INFO"
        self._stream.log("journal", self._rr.TextLog(f"{entry.stage}: {entry.detail}", level=level))

    def _view(self, view: View) -> None:
        rr, lens, path = self._rr, view.camera, ["world", "cameras", view.name]
        pinhole = rr.Pinhole(
            focal_length=(lens.fx, lens.fy),
            principal_point=(lens.cx + 0.5, lens.cy + 0.5),
            resolution=(lens.width, lens.height),
            image_plane_distance=0.08,
        )
        self._stream.log(
            path, rr.Transform3D(translation=view.origin, mat3x3=view.camera_to_world[:3, :3]), pinhole
        )
        if view.image:
            self._stream.log([*path, "image"], rr.Image(view.rgb).compress(jpeg_quality=80))
        if view.counts is not None:
            points = view.points(stride := max(1, lens.width // POINTS_ACROSS))
            measured = np.isfinite(points[..., 0])
            colours = view.rgb[::stride, ::stride][measured] if view.image else None
            self._stream.log(
                ["world", "points", view.name], rr.Points3D(points[measured], colors=colours, radii=0.001)
            )

    def _twin(self, world: World, qpos: Array) -> None:
        """Its colliders, which are what the gate judges by."""
        rr, model, data = self._rr, world.model, world.posed(qpos, world.scratch)
        drawn = (model.geom_group != UNSEEN_GROUP) & (model.geom_type != mujoco.mjtGeom.mjGEOM_HFIELD)
        paths = {
            body: ["world", "twin", model.body(body).name] for body in np.unique(model.geom_bodyid[drawn])
        }
        if self._shapes != (shapes := (world.twin.structure, world.twin.values)):
            self._shapes = shapes
            present = {*world.cloths, *(path[-1] for path in paths.values())}
            for name in self._bodies - present:
                self._stream.log(["world", "twin", name], rr.Clear())
            self._bodies = present
            for body, path in paths.items():
                self._stream.log(path, self._mesh(model, np.flatnonzero(drawn & (model.geom_bodyid == body))))
        for body, path in paths.items():
            self._stream.log(
                path, rr.Transform3D(translation=data.xpos[body], mat3x3=data.xmat[body].reshape(3, 3))
            )
        for name, flex in world.cloths.items():
            if model.flex_dim[flex] > 1:
                vertices = data.flexvert_xpos[model.flex_vertadr[flex] :][: model.flex_vertnum[flex]]
                faces, colour = rays.flex_faces(model, flex), model.flex_rgba[flex]
                cloth = rr.Mesh3D(vertex_positions=vertices, triangle_indices=faces, albedo_factor=colour)
                self._stream.log(["world", "twin", name], cloth)

    def _mesh(self, model: mujoco.MjModel, geoms: Array) -> Any:
        corners, colours = [], []
        for geom, colour in zip(geoms.tolist(), rays.geom_colours(model)[geoms], strict=True):
            vertices, faces = surfaces.geom_surface(model, geom)
            corners.append(
                (vertices @ geometry.rotation(model.geom_quat[geom]).T + model.geom_pos[geom])[faces.ravel()]
            )
            colours.append(np.tile(colour, (faces.size, 1)))
        points = np.vstack(corners)
        normals = surfaces.vertex_normals(points, np.arange(len(points)).reshape(-1, 3))
        return self._rr.Mesh3D(
            vertex_positions=points, vertex_normals=normals, vertex_colors=np.vstack(colours)
        )

    def _plan(self, situation: Situation, chunk: Chunk, verdict: Verdict) -> None:
        rr, paths = self._rr, _tool_paths(situation, chunk)
        self._stream.log(
            "world/plan", rr.LineStrips3D(paths, colors=PASSED if verdict.passed else REFUSED, radii=0.002)
        )
        busiest = paths[np.linalg.norm(np.diff(paths, axis=1), axis=-1).sum(1).argmax()]
        places = [
            busiest[-1 if each.action is None else min(each.action + 1, len(busiest) - 1)]
            for each in verdict.refusals
        ]
        labels = [str(refusal) for refusal in verdict.refusals]
        marks = rr.Points3D(np.reshape(places, (-1, 3)), labels=labels, colors=REFUSED, radii=0.01)
        self._stream.log("world/refusals", marks)


def _tool_paths(situation: Situation, chunk: Chunk) -> Array:
    """(arms, H + 1, 3) where the actions ask the tools to be, also where they cannot go."""
    robot = situation.machine
    joints = situation.targets
    rows = [robot.tools(joints[None])[0][0]]
    for action in chunk.actions:
        joints[[robot.joints.index(joint) for joint in action.joints]] = list(action.joints.values())
        row = robot.tools(joints[None])[0][0] if action.joints else rows[-1]
        rows.append(
            np.array(
                [action.arms[arm].pos if arm in action.arms else row[a] for a, arm in enumerate(robot.arms)]
            )
        )
    return np.swapaxes(rows, 0, 1)


def _require_viewable(window: bool, file: Path | None) -> Any:
    """Returns Rerun's module."""
    try:
        import rerun
    except ImportError as error:
        raise BadInput("--view needs the extra: pip install '.[view]'") from error
    if (
        window
        and sys.platform == "linux"
        and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
    ):
        raise BadInput(
            "--view needs a display; --view-out FILE.rrd writes the same for `rerun FILE.rrd` elsewhere"
        )
    if file and file.exists():
        raise BadInput(f"--view-out {file}: exists; choose another name")
    if file and not file.parent.is_dir():
        raise BadInput(f"--view-out {file}: there is no folder {file.parent}")
    return rerun


@contextmanager
def viewing(window: bool, file: Path | None) -> Iterator[Viewer]:
    """In Rerun's own window, which stays open afterwards, or into a file, or both."""
    rerun = _require_viewable(window, file)
    stream = rerun.RecordingStream("dworld", recording_id=uuid.uuid4())
    try:
        if window:
            stream.spawn(connect=False, hide_welcome_screen=True)
        stream.set_sinks(*[rerun.GrpcSink()] if window else [], *[rerun.FileSink(file)] if file else [])
    except RuntimeError as error:
        raise OutsideFailure(f"Rerun cannot start: {error}") from error
    viewer = Viewer(rerun, stream)
    try:
        yield viewer
    finally:
        try:
            stream.flush(timeout_sec=FLUSH_S)
        except RuntimeError as error:
            # A window that its user has closed is no failure of the episode.
            if not window:
                raise OutsideFailure(f"cannot write {file}: {error}") from error
        stream.disconnect()
        if file and not viewer.shown:
            file.unlink(missing_ok=True)
