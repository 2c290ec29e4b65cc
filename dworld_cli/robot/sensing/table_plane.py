"""The table in a posed depth view: the one surface whose true shape and place are known."""

from dataclasses import dataclass

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View

SAMPLES, HYPOTHESES, FEWEST = 2500, 120, 150
REACH_M = 0.04
"""How far from z = 0 the table is looked for."""
STEEPEST_RAD = 0.06
LEAST_KAPPA = 5e-4


@dataclass(frozen=True, eq=False)
class TablePlane:
    points: Array
    """(N, 3) in the camera's frame, on the fitted plane, spread over what the view shows of it."""
    kappa: float
    """The scatter of depth about the plane, per z^2 [1/m]."""


def table_plane(view: View) -> TablePlane | None:
    """RANSAC in inverse depth, where a plane is affine in the pixel and a stereo camera's noise is even."""
    stride = max(1, round((view.depth.size / (2 * SAMPLES)) ** 0.5))
    rays, depth = view.rays(stride).reshape(-1, 3), view.depth[::stride, ::stride].ravel()
    near = np.abs(view.origin[2] + depth * rays[:, 2]) < REACH_M
    if near.sum() < FEWEST or view.origin[2] < REACH_M:
        return None
    rays, nearness = rays[near], 1 / depth[near].astype(float)
    triples = np.random.default_rng(0).integers(len(rays), size=(HYPOTHESES, 3))
    triples = triples[np.abs(np.linalg.det(rays[triples])) > 1e-4]
    planes = np.linalg.solve(rays[triples], nearness[triples, None])[..., 0]
    planes = planes[-planes[:, 2] > np.cos(STEEPEST_RAD) * np.linalg.norm(planes, axis=1)]
    if not len(planes):
        return None
    errors = nearness - planes @ rays.T
    band = 3 * max(float(np.percentile(np.abs(errors), 40, axis=1).min()), LEAST_KAPPA)
    # A book or a towel may fill more of the picture than the table, but nothing lies just under a table.
    plane = planes[((np.abs(errors) < band).sum(1) - 2 * (errors < -band).sum(1)).argmax()]
    for _ in range(4):
        if (on := np.abs(nearness - rays @ plane) < band).sum() < FEWEST:
            return None
        plane = np.linalg.lstsq(rays[on], nearness[on])[0]
        kappa = max(1.25 * float(np.abs(nearness[on] - rays[on] @ plane).mean()), LEAST_KAPPA)
        band = 3.5 * kappa
    if -plane[2] < np.cos(STEEPEST_RAD) * np.linalg.norm(plane):
        return None
    rays = rays[on][:: 1 + on.sum() // 200]
    return TablePlane((rays / (rays @ plane)[:, None]) @ view.camera_to_world[:3, :3], kappa)
