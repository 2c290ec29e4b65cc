"""Start a record from RGB-D frames, with no robot and no task."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import permutations
from pathlib import Path

import cv2
import numpy as np

from dworld_cli.formats import limits
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.importers.camera_files import CameraCalibration, read_calibration, read_pose
from dworld_cli.formats.importers.frame_files import FARTHEST, UNITS, read_view
from dworld_cli.formats.observation import Observation, View
from dworld_cli.formats.records.journal import Record, Setup, require_unused
from dworld_cli.toolkit.perception.mapping.table import Table, fit_table, table_frame

MOST_VIEWS = 16
LARGEST_TABLE = (2.0, 3.5)
"""[m]. A surface that is both wider and longer is no table."""
NEAR, LARGEST_THINGS = 1.05, 0.18
"""[m]. From farther away, things that are mostly larger look as a close view does under too large a unit."""
MILLIMETRE = 0.001
SAME_MATRIX = 0.01
"""As a share of the focal length."""
FLATTER = 0.8
"""A lens that is wrongly taken out, or left in, bends the table. One reading wins by this ratio of roughness."""


def import_rgbd(
    folder: Path,
    rgb: Sequence[Path],
    depth: Sequence[Path],
    camera: Sequence[Path],
    poses: Sequence[Path] = (),
    depth_unit: float | None = None,
    frames: Sequence[int] = (),
    rectified: bool | None = None,
    aligned: bool = False,
    sections: Sequence[str] = (),
    true_scale: bool = False,
    note: Callable[[str], object] = lambda text: None,
) -> Record:
    """One colour and one depth image for each view; one camera file for each, or one for all.

    `note` hears what was chosen in a camera file, what was not read, and a unit that the scene cannot confirm.
    """
    require_unused(folder)
    limits.require(len(depth), MOST_VIEWS, "views")
    for option, given, allowed in (
        ("--rgb", rgb, ()), ("--camera", camera, (1,)), ("--pose", poses, (0,)), ("--frame", frames, (0,)),
        ("--section", sections, (0, 1)),
    ):  # fmt: skip
        if not depth or len(given) not in (len(depth), *allowed):
            raise BadInput(
                f"{option} is given {len(given)} times and --depth {len(depth)}: give one for each view"
            )
    calibrations = [
        _calibration(
            camera[i % len(camera)],
            path,
            poses[i] if poses else None,
            frames[i] if frames else None,
            sections[i % len(sections)] if sections else None,
        )
        for i, path in enumerate(depth)
    ]
    for own in calibrations:
        if own.section and not sections:
            note(f"{own.source.name}: read the section {own.section}; --section chooses another")
        if own.ignored:
            note(f"{own.source.name}: did not use the fields {', '.join(own.ignored[:20])}")
    posed = all(calibration.camera_to_world is not None for calibration in calibrations)
    if len(depth) > 1 and not posed:
        raise BadInput(
            "several views need poses, as the table does not tell how they line up: add --pose for each"
        )
    views = [
        _view(
            partial(
                read_view, f"camera{i + 1}" if i else "camera", colour, path, unit=depth_unit, aligned=aligned
            ),
            own,
            rectified,
        )
        for i, (colour, path, own) in enumerate(zip(rgb, depth, calibrations, strict=True))
    ]
    _require_agreement(views, depth)
    views, distances = _over_the_table(views, posed, depth, true_scale)
    for path, own, distance in zip(depth, calibrations, distances, strict=True):
        if distance > NEAR and not true_scale and (depth_unit or own.depth_unit) == MILLIMETRE:
            note(
                f"{path.name}: in millimetres the table is {distance:.1f} m away. A close view of small things "
                f"looks the same: if it was {distance / 10:.2f} m away, as from a D405, set --depth-unit 0.0001"
            )
    observation = Observation(views)
    return Record.create(folder, Setup(source="rgbd"), "observe", observation=observation)


def _calibration(
    camera: Path, depth: Path, pose: Path | None, frame: int | None, section: str | None
) -> CameraCalibration:
    # BOP names each image by its number.
    if frame is None and (number := re.fullmatch(r"\D*(\d{3,9}|^\d+$)\D*", depth.stem)):
        frame = int(number[1])
    calibration = read_calibration(camera, frame, section)
    return replace(calibration, camera_to_world=read_pose(pose)) if pose else calibration


def _view(
    read: Callable[[CameraCalibration], View], calibration: CameraCalibration, rectified: bool | None
) -> View:
    """A file with a projection matrix describes the raw images and the rectified, and does not say which these are."""
    if rectified is not None or calibration.projection is None:
        return read(calibration.rectified() if rectified else calibration)
    raw = read(calibration)
    if calibration.lens.bends:
        other = read(calibration.rectified())
        as_raw, as_rectified = _roughness(raw), _roughness(other)
        if min(as_raw, as_rectified) < FLATTER * max(as_raw, as_rectified):
            return raw if as_raw < as_rectified else other
    if np.abs(calibration.projection - calibration.matrix).max() > SAME_MATRIX * calibration.matrix[0, 0]:
        raise BadInput(
            f"{calibration.source}: its projection matrix P differs from its camera matrix K, and the depth does "
            "not show which applies; add --raw or --rectified to say what the images are"
        )
    return raw


def _roughness(view: View) -> float:
    """How far [m] most of the table lies from its plane, averaged over patches so that noise counts little."""
    try:
        frame = table_frame([view], posed=True)
    except BadInput:
        return np.inf
    heights = (view.points() @ frame[2, :3] + frame[2, 3]).astype(np.float32)
    near = (np.abs(heights) < 0.02).astype(np.float32)
    sums, shares = (
        cv2.resize(part, (24, 18), interpolation=cv2.INTER_AREA)
        for part in (np.where(near, heights, 0), near)
    )
    return (
        float(np.percentile(np.abs(sums / np.maximum(shares, 0.1))[shares >= 0.8 * shares.max()], 75)) + 1e-4
    )


def _require_agreement(views: list[View], paths: Sequence[Path]) -> None:
    """With right poses, no view sees through what another has measured."""
    clouds = [view.points(1 + view.camera.width // 100).reshape(-1, 3) for view in views]
    for i, j in permutations(range(len(views)), 2):
        own, measured = views[j].depth_at(clouds[i][np.isfinite(clouds[i][:, 0])])
        gaps = (measured - own)[np.isfinite(measured)] / (0.015 + 0.015 * own[np.isfinite(measured)] ** 2)
        if len(gaps) > 200 and (gaps > 1).sum() > 0.3 * (gaps > -1).sum() + 20:
            raise BadInput(
                f"{paths[i]} and {paths[j]} do not show the same scene at their poses; a pose goes from the "
                "camera (x right, y down, z forward) to the world, in metres"
            )


def _over_the_table(
    views: list[View], posed: bool, paths: Sequence[Path], true_scale: bool
) -> tuple[list[View], list[float]]:
    """The views in the table's frame, and how far [m] each is from it."""
    try:
        frame = table_frame(views, posed)
        views = [replace(view, camera_to_world=frame @ view.camera_to_world) for view in views]
        table = fit_table(views)
    except BadInput as error:
        middle = np.nanmedian(views[0].depth)
        doubt = f". The depth unit puts the scene {middle:.1f} m away; if it was nearer, set --depth-unit: {UNITS}"
        raise BadInput(f"{paths[0]}: {error}{doubt if middle > NEAR else ''}") from error
    distances = []
    for view, path in zip(views, paths, strict=True):
        points = view.points(4)
        on_top = (np.abs(table.heights(points)) < 0.02) & table.covers(points)
        if not on_top.any() or view.origin[2] <= 0:
            raise BadInput(f"{path}: does not show the table of the other views; check its pose")
        if (distance := np.median(view.depth[::4, ::4][on_top])) > FARTHEST:
            raise BadInput(f"{path}: no table within {FARTHEST:g} m: the best is {distance:.1f} m away")
        if distance > NEAR and not true_scale and (doubt := _oversized(view, table, distance)):
            raise BadInput(
                f"{path}: the depth unit makes {doubt}, seen from {distance:.1f} m; set --depth-unit: {UNITS}. "
                "If the scene is that large, add --true-scale"
            )
        distances.append(float(distance))
    return views, distances


def _oversized(view: View, table: Table, distance: float) -> str:
    """What is too large for a table top, if anything. Depth alone has no scale, so only what is usual can tell."""
    if np.all(np.sort(table.size) > LARGEST_TABLE):
        return f"the table {max(table.size):.1f} by {min(table.size):.1f} m"
    points = view.points(1 + view.camera.width // 160)
    heights = table.heights(points)
    standing = ((heights > 0.015 * distance) & table.covers(points)).astype(np.uint8)
    count, labels = cv2.connectedComponents(
        cv2.morphologyEx(standing, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    )
    things = [own for label in range(1, count) if np.mean(own := labels == label) > 0.001]
    sizes = [
        (np.percentile(heights[own], 90), np.sqrt(12 * np.linalg.eigvalsh(np.cov(points[own][:, :2].T))[1]))
        for own in things
    ]
    if not sizes or np.median(np.sqrt(np.prod(sizes, axis=1))) <= LARGEST_THINGS:
        return ""
    height, length = np.median(sizes, axis=0)
    return f"the things on the table about {length:.2f} m long and {height:.2f} m high"
