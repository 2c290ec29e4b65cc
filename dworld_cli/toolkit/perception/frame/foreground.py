"""Which pixels of a view show things on the table, and how noisy their depth is."""

from dataclasses import dataclass

import cv2
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View
from dworld_cli.toolkit.perception.planes import fit_plane, inset, tightened
from dworld_cli.toolkit.perception.surface import Surface, surface_of, widened
from dworld_cli.toolkit.perception.table import DROP, Table, top_mask

TALLEST = 0.8
WALL = 0.45
"""An upright plane that is longer than this [m], with no table behind it, is a wall or furniture."""
FEWEST = 12
"""Pixels that make a surface."""


@dataclass(frozen=True, eq=False)
class Foreground:
    surface: Surface
    mask: Array
    noise: Array
    """(H, W) standard deviation of a point's distance from its true surface [m]."""


def foreground_of(view: View, table: Table) -> Foreground:
    surface = surface_of(view)
    heights = table.heights(surface.points).astype(np.float32)
    heights, noise = _against_table(surface, heights)
    top = top_mask(surface, np.abs(heights) < 4 * noise, np.array([0, 0, 1, -table.pos[2]]))
    raised = (heights > np.maximum(3.5 * noise, 0.002)) & (heights < TALLEST)
    raised &= table.covers(surface.points, 0.3)
    seen = surface.points[top][::3]
    if len(seen) < FEWEST:
        return Foreground(surface, raised & table.covers(surface.points), noise)
    outline = cv2.approxPolyDP(cv2.convexHull(seen[:, :2].astype(np.float32)), 0.003, closed=True)
    inside = np.full(raised.shape, -1.0)
    inside[raised] = inset(outline, surface.points[raised][:, :2])
    raised &= ~_walls(surface, raised & (inside < 0.03), seen, noise)

    blobs = surface.components(raised)
    counts = np.bincount(blobs.ravel())

    def count(mask: Array) -> Array:
        return np.bincount(blobs[mask], minlength=len(counts))

    over = count((inside > 0) | table.covers(surface.points, -0.02)) > 0.5 * counts
    # A thing may hide the part of the table that it stands on; then its foot meets the table in view.
    feet = widened(top, 2) & (heights < 8 * noise + 0.005) & (inside > -0.02)
    footed = count(feet) > 0.2 * np.sqrt(counts)
    # Or it is low and close, where the table leaves the picture or lies behind it, with no floor beside it.
    border = np.pad(np.zeros(np.subtract(raised.shape, 8), bool), 4, constant_values=True)
    sight = surface.points - view.origin
    with np.errstate(divide="ignore", invalid="ignore"):
        hides = table.covers(view.origin + sight * ((table.pos[2] - view.origin[2]) / sight[..., 2:]))
    close = (count((inside > -0.12) & (heights < 0.15)) > 0.9 * counts) & (
        count(widened(heights < -DROP, 4)) == 0
    )
    close &= (count(border) > 0) | (count(hides) > 0.5 * counts)
    keep = (over | footed | close) & (count(heights > np.maximum(6 * noise, 0.004)) >= FEWEST)
    keep[0] = False
    return Foreground(surface, keep[blobs], noise)


def _against_table(surface: Surface, heights: Array) -> tuple[Array, Array]:
    """Heights without the bow that a depth camera gives a plane, and the noise that the table shows."""
    v, u = np.indices(heights.shape, np.float32) / max(heights.shape) - 0.5
    terms = np.stack([np.ones_like(u), u, v, u * u, u * v, v * v], -1)
    squared = surface.depth**2
    level = (surface.normals[..., 2] > 0.8) & (np.abs(heights) < 0.015 + 0.04 * squared)
    kappa, bow = surface.view.noise or 0.002, np.zeros_like(heights)
    near = level & (np.abs(heights) < 0.003 + 0.004 * squared)
    for _ in range(6):
        if near.sum() < 20 * FEWEST:
            break
        known = terms[near][::4].astype(float)
        # The ridge keeps the bow flat where little of the table shows.
        weights = np.linalg.solve(
            known.T @ known + 1e-4 * len(known) * np.eye(6), known.T @ heights[near][::4]
        )
        bow = terms @ weights.astype(np.float32)
        bow = np.clip(bow, bow[near].min() - 0.003, bow[near].max() + 0.003)
        kappa = 1.48 * float(np.median((np.abs(heights - bow) / squared)[near]))
        near = level & (np.abs(heights - bow) < 3.5 * kappa * squared + 0.0005)
    return heights - bow, np.maximum(kappa * squared, 0.0004)


def _walls(surface: Surface, outer: Array, table: Array, noise: Array) -> Array:
    """The pixels on or behind each wall among `outer`. `table` is (N, 3) points of the top."""
    rng, points = np.random.default_rng(0), surface.points
    behind, left = np.zeros_like(outer), outer & (np.abs(surface.normals[..., 2]) < 0.4)
    for _ in range(6):
        if left.sum() < 10 * FEWEST:
            break
        sample = rng.choice(np.flatnonzero(left), 400)
        at, facing = points.reshape(-1, 3)[sample], surface.normals.reshape(-1, 3)[sample]
        band = 4 * float(np.median(noise.flat[sample])) + 0.004
        near = (np.abs(facing @ at.T - (facing * at).sum(1)[:, None]) < 2 * band) & (facing @ facing.T > 0.8)
        plane = tightened(fit_plane(at[near[near.sum(1).argmax()]]), at, band)[0]
        plane *= np.sign(plane[:3] @ surface.view.origin + plane[3])
        distances = points @ plane[:3] + plane[3]
        on = left & (np.abs(distances) < 4 * noise + 0.004)
        left &= ~on
        pieces = surface.components(on)
        if not on.any() or abs(plane[2]) > 0.3:
            continue
        largest = pieces == np.bincount(pieces[on]).argmax()
        rim = 1 + len(largest) // 30
        above, beside = largest[:rim].any(), largest[:, :rim].any() or largest[:, -rim:].any()
        cut_off = above or beside
        length = np.ptp(points[on if cut_off else largest][:, :2] @ [-plane[1], plane[0]])
        table_behind = np.mean(table @ plane[:3] + plane[3] < -0.03) > 0.01
        # A wall or a cupboard goes on down past the table, or up out of the picture.
        sheet = surface.components(
            (np.abs(distances) < 4 * noise + 0.004) & (surface.normals @ plane[:3] > 0.7)
        )
        rise = points[np.isin(sheet, sheet[largest]) & (sheet > 0) | largest][:, 2]
        endless = np.mean(rise < table[:, 2].mean() - 0.03) > 0.1 or (cut_off and np.ptp(rise) > 0.7 * WALL)
        in_corner = (behind & widened(largest, 3)).any()
        endless |= (above and beside) or (cut_off and in_corner)
        if (length > WALL or endless) and not table_behind:
            behind |= distances < 5 * noise + 0.006
    return behind
