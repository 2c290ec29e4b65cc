"""Which raised pixels of a range image are things on the table, and not the room around it."""

import numpy as np

from dworld_cli.checks.residuals.colour_similarity import alike
from dworld_cli.formats.arrays import Array
from dworld_cli.toolkit.perception.mapping.planes import fit_plane, tightened
from dworld_cli.toolkit.perception.mapping.range_image import FEWEST, RangeImage
from dworld_cli.toolkit.perception.mapping.surface import Surface, widened
from dworld_cli.toolkit.perception.mapping.table import DROP, Table, top_mask

WALL = 0.45
"""An upright plane that is longer than this [m], with no table behind it, is a wall or furniture."""
LIP, LIP_LENGTH = 0.04, 0.15
"""What has the table's colour, runs along its edge, and is lower and longer than these [m] is its lip."""


def foreground(image: RangeImage, table: Table) -> Array:
    """(H, W)"""
    heights, raised, inside = image.heights, image.raised.copy(), np.full(image.raised.shape, -1.0)
    raised[raised] = table.covers(image.points[raised], 0.3)
    inside[raised] = table.inset(image.points[raised])
    if (inside[raised] > 0.03).all():
        return raised
    top = top_mask(image, np.abs(heights) < 4 * image.sigma, np.array([0, 0, 1, -table.pos[2]]))
    if top.sum() >= 3 * FEWEST:
        raised &= ~_walls(image, raised & (inside < 0.03), image.points[top][::3], image.sigma)

    blobs = image.components(raised)
    counts = np.bincount(blobs.ravel())

    def count(mask: Array) -> Array:
        return np.bincount(blobs[mask], minlength=len(counts))

    over = count((inside > 0) | table.covers(image.points, -0.02)) > 0.5 * counts
    # A thing may hide the part of the table that it stands on; then its foot meets the table in view.
    feet = widened(top, 2) & (heights < 8 * image.sigma + 0.005) & (inside > -0.02)
    footed = count(feet) > 0.2 * np.sqrt(counts)
    # Or it is low and close, where the table leaves the picture or lies behind it, with no floor beside it.
    border = np.pad(np.zeros(np.subtract(raised.shape, 8), bool), 4, constant_values=True)
    rays = image.points - image.origin
    with np.errstate(divide="ignore", invalid="ignore"):
        hides = table.covers(image.origin + rays * ((table.pos[2] - image.origin[2]) / rays[..., 2:]))
    close = count((inside > -0.12) & (heights < 0.15)) > 0.9 * counts
    close &= count(widened(heights < -DROP, 4)) == 0
    close &= (count(border) > 0) | (count(hides) > 0.5 * counts)
    things = over | footed | close
    same = alike(image.rgb / 255, image.table_rgb) & (heights < LIP)
    outer = count(widened(heights < -DROP, 4) | (inside < 0.01)) > np.sqrt(counts)
    for blob in np.flatnonzero(things & outer & (count(same) > 0.9 * counts)):
        things[blob] = np.hypot(*np.ptp(image.points[blobs == blob][:, :2], axis=0)) < LIP_LENGTH
    return np.asarray(raised & things[blobs])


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
