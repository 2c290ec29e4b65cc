"""A camera's true pose, from the robot's own outline in its image and the table in its depth.

The unknown is a small motion of the camera in its own frame: a translation [m] and a rotation vector [rad].
"""

from dataclasses import dataclass

import cv2
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import SensorModel, View, pixel_rays
from dworld_cli.robot.sensing import image_edges
from dworld_cli.robot.sensing.table_plane import TablePlane

MOUNT_M, MOUNT_RAD = 0.003, 0.006
"""Standard deviations of a calibrated camera's pose, about each axis."""
MODEL_M = 0.0007
"""How far the robot's real outline is from its model's."""
TABLE_M = 0.0015
"""How far a table that is meant to be at z = 0 is from there."""
INDEPENDENT = 12
"""Errors along an outline or over a plane go together: all of its samples count as this many."""
FEWEST, FOUND = 30, 0.55
"""The outline counts if this many samples of it are in view, and this share of them lie on edges."""
_TOO_NEAR_M = 0.25
"""A depth camera may misread what is nearer."""
_PRIOR = np.diag(np.repeat([MOUNT_M, MOUNT_RAD], 3) ** -2.0)


@dataclass(frozen=True, eq=False)
class Constraint:
    """Weighted linear equations `rows @ motion = values`."""

    rows: Array
    values: Array
    weights: Array


def solve(*constraints: Constraint) -> tuple[Array, Array]:
    """The maximum a posteriori motion (6,), and its covariance."""
    information = _PRIOR + sum((each.rows.T * each.weights) @ each.rows for each in constraints)
    covariance = np.linalg.inv(information)
    return covariance @ sum((c.rows.T @ (c.weights * c.values) for c in constraints), np.zeros(6)), covariance


def outline_constraint(view: View, own: Array, stride: int) -> Constraint | None:
    """Model-based edge tracking (RAPiD) of the robot, whose depth at the view's pose is `own` [m].

    A wrist camera has its fingers 10 cm away, where a millimetre of mounting error is several pixels.
    """
    shown = np.isfinite(own).astype(np.uint8)
    rows, columns = np.nonzero(shown > cv2.erode(shown, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))))
    z, rays = own[rows, columns], pixel_rays(view.camera, stride)[rows, columns]
    in_front = (z > _TOO_NEAR_M) & (view.depth[::stride, ::stride][rows, columns] < 0.9 * z)
    visible = ~in_front & (view.origin[2] + z * (rays @ view.camera_to_world[2, :3]) > 0)
    rows, columns = rows[visible], columns[visible]
    if len(rows) < FEWEST or not view.image:
        return None
    rows, columns = rows[:: 1 + len(rows) // 300], columns[:: 1 + len(rows) // 300]
    soft = cv2.GaussianBlur(shown.astype(np.float32), (0, 0), 1.5)
    outward = -np.stack([cv2.Sobel(soft, -1, *axis)[rows, columns] for axis in ((1, 0), (0, 1))], 1)
    outward = outward / (np.linalg.norm(outward, axis=1, keepdims=True) + 1e-9)
    # The outline lies between the last sample on the robot and the first one off it.
    pixels = stride * (np.c_[columns, rows] + outward * np.abs(outward).max(1, keepdims=True) / 2)
    rays, z, focal = pixel_rays(view.camera, stride)[rows, columns], own[rows, columns], view.camera.fx
    gradient = focal / z[:, None] * np.c_[outward, -np.vecdot(outward, rays[:, :2])]
    jacobian = -np.c_[gradient, np.cross(z[:, None] * rays, gradient)]

    farthest = 2.5 * float(np.hypot(MOUNT_M, MOUNT_RAD * np.median(z)))
    reach = int(min(1.5 * farthest * focal / np.percentile(z, 10), 60)) + 3
    slope = image_edges.slopes(view.rgb, pixels, outward, reach)
    expected = jacobian[:, :3] @ _best_shift(slope, jacobian[:, :3], farthest)
    sigma = np.hypot(1, MODEL_M * focal / z)
    for window in (6, 4, 4):
        offsets, found = image_edges.strongest(slope, expected, window)
        weights = found * INDEPENDENT / len(z) / sigma**2 / (1 + ((offsets - expected) / 3) ** 2)
        constraint = Constraint(jacobian, offsets, weights)
        expected = jacobian @ solve(constraint)[0]
    offsets, found = image_edges.strongest(slope, expected, 8)
    return constraint if np.mean(found & (np.abs(offsets - expected) < 0.7 * stride)) > FOUND else None


def as_before(last: SensorModel | None) -> Constraint | None:
    """A mount stays as it is, so an earlier match of the outline still holds, if less firmly."""
    if last is None or not 0 < last.position_m < 0.8 * MOUNT_M:
        return None
    weights = np.repeat([2 * MODEL_M, MOUNT_RAD / 2], 3) ** -2.0
    # Overshooting by the prior's pull, which that match has had already.
    return Constraint(np.eye(6), np.r_[last.shift, last.turn] * (1 + _PRIOR.diagonal() / weights), weights)


def _best_shift(slope: Array, jacobian: Array, farthest: float) -> Array:
    """Chamfer matching over a grid of translations, which finds the basin that least squares needs."""
    evidence = cv2.dilate(np.sqrt(np.minimum(slope, 6 * image_edges.CONTRAST)), np.ones((1, 5), np.uint8))
    steps = np.linspace(-farthest, farthest, 13)
    shifts = np.stack(np.meshgrid(steps, steps, steps[::2]), -1).reshape(-1, 3)
    places = np.rint(shifts @ jacobian[::2].T).astype(int) + slope.shape[1] // 2
    scores = evidence[::2][np.arange(places.shape[1]), places.clip(0, slope.shape[1] - 1)].mean(1)
    return np.asarray(shifts[(scores * (1 - 0.05 * np.vecdot(shifts, shifts) / farthest**2)).argmax()])


def table_constraint(view: View, table: TablePlane, *others: Constraint) -> Constraint:
    """Point-to-plane: the table is level, and at z = 0 unless the `others` show that it cannot be."""
    up, points = view.camera_to_world[2, :3], table.points
    rows = np.c_[np.tile(up, (len(points), 1)), np.cross(points, up)]
    heights = view.origin[2] + points @ up
    sigma = 0.0003 + 0.5 * table.kappa * float(np.median(points[:, 2])) ** 2
    (motion, covariance), row, height = solve(*others), rows.mean(0), float(heights.mean())
    doubt = TABLE_M**2 + sigma**2 / INDEPENDENT
    at_zero = (height + row @ motion) ** 2 < 3.5**2 * (row @ covariance @ row + doubt)
    weights = np.full(len(points), INDEPENDENT / len(points) / sigma**2)
    return Constraint(
        np.vstack([rows - row, row]), -np.r_[heights - height, height], np.r_[weights, at_zero / doubt]
    )
