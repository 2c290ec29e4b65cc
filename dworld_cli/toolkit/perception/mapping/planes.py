"""Choose the table among the large planes of a view whose pose is not known."""

from dataclasses import dataclass

import cv2
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.observation import View
from dworld_cli.toolkit.perception.mapping.surface import Surface, surface_of, widened

SAMPLES = 20_000
SMALLEST_TABLE = 0.35
"""A flat patch that lies wholly in view and is shorter than this [m] is the face of an object."""
WIDEST_TABLE = 1.6
BARE = 0.001
"""Less of the picture than this is nothing."""
LOWEST_TABLE = 0.3
"""Above the floor [m]."""


@dataclass(frozen=True, eq=False)
class _Candidate:
    plane: Array
    mask: Array
    outline: Array
    """Its convex outline along `axes`, as OpenCV takes it."""
    axes: Array

    @property
    def size(self) -> list[float]:
        return sorted(cv2.minAreaRect(self.outline)[1])

    def heights(self, points: Array) -> Array:
        return points @ self.plane[:3] + self.plane[3]


def fit_plane(points: Array) -> Array:
    """(4,) unit normal and offset, so that `plane @ (x, y, z, 1)` is a signed distance."""
    mean = points.mean(0, dtype=float)
    normal = np.linalg.eigh((points - mean).T @ (points - mean))[1][:, 0]
    return np.append(normal, -normal @ mean)


def tightened(plane: Array, points: Array, band: float) -> tuple[Array, float]:
    """Refit a plane to the points near it, narrowing the band [m] to the noise that they show."""
    for _ in range(5):
        distances = np.abs(points @ plane[:3] + plane[3])
        if (near := distances < band).sum() < 3:
            break
        band = float(min(max(4.5 * np.median(distances[near]), 0.001), band))
        fitted = fit_plane(points[near])
        plane = fitted * np.sign(fitted[:3] @ plane[:3])
    return plane, band


def inset(outline: Array, flat: Array) -> Array:
    """How far (..., 2) points lie inside a convex outline from `cv2.convexHull`; negative outside."""
    corners = outline[:, 0]
    edges = np.roll(corners, -1, axis=0) - corners
    inward = edges[:, ::-1] * [-1, 1] / (np.linalg.norm(edges, axis=1, keepdims=True) + 1e-12)
    return (flat @ inward.T - (corners * inward).sum(1)).min(-1)


def broad(mask: Array, surface: Surface) -> Array:
    """`mask` without its thin lines, as where a wall crosses a plane. Holes in the depth do not count."""
    return mask & widened(mask & ~widened(~mask & np.isfinite(surface.depth), 1), 1)


def patches(mask: Array) -> Array:
    """(H, W) labels from 1 for the parts of `mask`, which small holes do not divide."""
    return cv2.connectedComponents(widened(mask, 1).astype(np.uint8))[1] * mask


def find_plane(view: View) -> Array:
    """The table's plane (4,) in the view's world frame, with the normal on the camera's side."""
    surface = surface_of(view, SAMPLES)
    candidates = [c for c in _candidates(surface) if c.size[1] > SMALLEST_TABLE or _fills_view(c.mask)]
    if not candidates:
        raise BadInput("no table: the depth shows no flat surface that is large enough")
    blobs = surface.components(np.isfinite(surface.depth) & ~np.any([c.mask for c in candidates], axis=0))
    attention = _attention(surface)
    loads = {candidate: _load(candidate, surface, blobs, attention) for candidate in candidates}

    def merit(candidate: _Candidate) -> float:
        """High for a plane that fills the picture, has things standing on it, and faces up in the picture."""
        # Most cameras are upright and look level or down. One on a wrist may not be, so this only weighs.
        _, down, ahead = candidate.plane[:3] @ view.camera_to_world[:3, :3]
        upright = max(np.hypot(min(down, 0), min(ahead, 0)) - 2 * max(down, 0) - 0.3 * down, 0.4)
        return float(np.sqrt(np.mean(attention * candidate.mask) * (loads[candidate] + BARE)) * upright)

    best = max(candidates, key=merit)
    # A floor carries things too, and may fill most of the picture.
    higher = [c for c in candidates if _stands_on(c, best, surface)]
    best = max(
        [c for c in higher if loads[c] > BARE or best.size[0] > 0.7 * WIDEST_TABLE] or [best], key=merit
    )
    faces_up = best.plane[:3] @ view.camera_to_world[:3, 1] < -0.15
    if loads[best] < BARE and (best.size[0] > WIDEST_TABLE or (not faces_up and best.mask.mean() > 0.7)):
        raise BadInput("no table: the depth shows only a bare floor or wall")
    return best.plane


def _stands_on(table: _Candidate, floor: _Candidate, surface: Surface) -> bool:
    """Whether one plane is a table that the camera is aimed at, and the other the floor under it."""
    height, width = table.mask.shape
    middle = np.s_[height // 4 : -height // 4, width // 4 : -width // 4]
    return bool(
        table.plane[:3] @ floor.plane[:3] > 0.98
        and np.median(floor.heights(surface.points[table.mask])) > LOWEST_TABLE
        and table.size[0] > 0.7 * SMALLEST_TABLE
        and table.mask[middle].sum() > 0.3 * floor.mask[middle].sum()
    )


def _fills_view(mask: Array) -> bool:
    rim = 1 + len(mask) // 12
    sides = mask[:rim], mask[-rim:], mask[:, :rim], mask[:, -rim:]
    return sum(bool(side.any()) for side in sides) >= 3


def _candidates(surface: Surface) -> list[_Candidate]:
    rng, points, normals = np.random.default_rng(0), surface.points, surface.normals
    left, found = np.isfinite(surface.depth), []
    least = max(0.015 * left.sum(), 100)
    # Wide enough for the noise of a consumer depth camera; `tightened` narrows it.
    bands = 0.003 + 0.005 * surface.depth**2
    for _ in range(10):
        if left.sum() < least:
            break
        sample = rng.choice(np.flatnonzero(left), 1500)
        at, facing, band = points.reshape(-1, 3)[sample], normals.reshape(-1, 3)[sample], bands.flat[sample]
        agree = facing[:150] @ facing.T > 0.85
        near = np.abs(facing[:150] @ at.T - (facing[:150] * at[:150]).sum(1)[:, None]) < 2 * band
        seed = (agree & near).sum(1).argmax()
        plane = np.append(facing[seed], -facing[seed] @ at[seed])
        plane, width = tightened(plane, at[agree[seed]], 2 * float(np.median(band[near[seed]])))
        on = left & (np.abs(points @ plane[:3] + plane[3]) < np.maximum(bands, width))
        flat = broad(on & (normals @ plane[:3] > 0.8), surface)
        left &= ~on
        if flat.sum() < least:
            continue
        labels = patches(flat)
        areas = np.bincount(labels.ravel())[1:]
        mask = np.append(False, areas > 0.1 * areas.max())[labels]
        plane = tightened(plane, points[mask], float(np.median(bands[mask])))[0]
        axes = np.linalg.svd(plane[None, :3])[2][1:].T
        outline = cv2.convexHull((points[labels == 1 + areas.argmax()] @ axes).astype(np.float32))
        whole = cv2.convexHull((points[mask] @ axes).astype(np.float32))
        # Clutter cuts a table into pieces. Faces of separate objects may line up too, but have sides below.
        heights = points @ plane[:3] + plane[3]
        sides = np.sum((heights < -3 * bands) & (heights > -0.25))
        spans = max(cv2.minAreaRect(outline)[1]) > SMALLEST_TABLE or sides < 0.05 * mask.sum()
        found.append(_Candidate(plane, mask, whole if spans else outline, axes))
    return found


def _load(candidate: _Candidate, surface: Surface, blobs: Array, attention: Array) -> float:
    """The share of the picture that is things standing on a plane."""
    heights = candidate.heights(surface.points)
    over = (blobs > 0) & (heights > 0.005 + 0.01 * surface.depth**2) & (heights < 0.5)
    over[over] = inset(candidate.outline, surface.points[over] @ candidate.axes) > 0.01
    feet = over & widened(candidate.mask, 3) & (heights < 0.03 + 0.02 * surface.depth**2)
    # Furniture against a wall has feet on it too, but is not wholly over it.
    sizes = np.bincount(blobs.ravel())
    whole = np.bincount(blobs[over], minlength=len(sizes)) > 0.6 * sizes
    return float(np.mean(attention * (over & whole[blobs] & np.isin(blobs, blobs[feet]))))


def _attention(surface: Surface) -> Array:
    """(H, W) weights around 1, greatest for what is near and in the middle: that is what was aimed at."""
    v, u = (np.linspace(-1, 1, count) for count in surface.depth.shape)
    weights = np.nan_to_num(np.exp(-1.5 * (v[:, None] ** 2 + u**2)) / surface.depth**2)
    return weights / weights.mean()
