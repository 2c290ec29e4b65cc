"""Where a fixed camera is, with no guess to start from and among clutter: the arm is what moves."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import itemgetter

import cv2
import numpy as np
from scipy.spatial import KDTree

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import Refused
from dworld_cli.robot import geometry
from dworld_cli.toolkit.calibration.depth_samples import Sighting
from dworld_cli.toolkit.calibration.estimate import HandEyeEstimate
from dworld_cli.toolkit.calibration.hand_eye import FAR, Fitter

MOVED_M = 0.04
FEWEST_POINTS, FEWEST_FRAMES, MOST_FRAMES = 50, 4, 10
SUBSETS, TRIED = 40, 3
_SKIN_POINTS, _SCORED_POINTS = 600, 50


def moving_pixels(depths: Sequence[Array]) -> list[Array]:
    """Background subtraction: in each of a fixed camera's images, the largest patch that others see past.

    `depths` are in metres, with 0 for no reading.
    """
    # One image may have a false reading anywhere, so it takes two to see past a pixel.
    background, masks = np.sort(depths, axis=0)[-2], []
    for depth in depths:
        near = (depth > 0) & (depth < background - MOVED_M - 0.03 * depth**2)
        solid = cv2.morphologyEx(near.astype(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
        joined = cv2.connectedComponents(cv2.dilate(solid, np.ones((9, 9), np.uint8)))[1] * solid
        masks.append(solid.astype(bool) & (joined == np.bincount(joined.ravel(), solid.ravel()).argmax()))
    return masks


def _rigid_motion(source: Array, target: Array) -> Array:
    """Kabsch: (4, 4) that lays (N, 3) points on their partners."""
    left, _, right = np.linalg.svd((target - target.mean(0)).T @ (source - source.mean(0)))
    turn = left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
    return geometry.matrix(target.mean(0) - turn @ source.mean(0), turn)


def _guesses(
    fitter: Fitter, estimate: HandEyeEstimate, sightings: Sequence[Sighting], rng: np.random.Generator
) -> Iterator[tuple[float, HandEyeEstimate]]:
    """RANSAC on the centroids of what moves, in the images and in the model. Each comes after its misfit."""
    skins = np.array([fitter.placed(estimate.joints(seen.raw), _SKIN_POINTS)[0] for seen in sightings])
    trees = [KDTree(skin) for skin in skins]
    middles = []
    for skin in skins:
        vacated = np.sort([tree.query(skin)[0] for tree in trees], axis=0)[-2]
        middles.append(skin[vacated >= min(MOVED_M, vacated.max())].mean(0))
    modelled, measured = np.array(middles), np.array([seen.above.mean(0) for seen in sightings])
    picks = [rng.permutation(len(skins))[: rng.integers(3, 6)] for _ in range(SUBSETS)]
    poses = [_rigid_motion(measured[pick], modelled[pick]) for pick in picks]

    for pose in poses:
        clouds = (seen.above[:_SCORED_POINTS] @ pose[:3, :3].T + pose[:3, 3] for seen in sightings)
        gaps = [
            tree.query(cloud, distance_upper_bound=FAR[0])[0]
            for tree, cloud in zip(trees, clouds, strict=True)
        ]
        misfit = float(np.minimum(np.concatenate(gaps), FAR[0]).mean())
        yield misfit, replace(estimate, mounts=estimate.mounts | {sightings[0].camera: pose})


def located(
    fitter: Fitter,
    estimate: HandEyeEstimate,
    sightings: Sequence[Sighting],
    columns: Sequence[int],
    rng: np.random.Generator,
) -> HandEyeEstimate:
    """`estimate` with one fixed camera placed, from its sightings of what moves. Its given pose competes.

    A joint that counts the other way would lead the search astray, so each of `columns` is tried reversed.
    """
    name = sightings[0].camera
    shown = [seen for seen in sightings if len(seen.above) >= FEWEST_POINTS][:MOST_FRAMES]
    if len(shown) < FEWEST_FRAMES:
        raise Refused(
            f"camera {name!r} sees the arm move in only {len(shown)} frames: take very different poses"
        )
    signed = [estimate, *(estimate.reversed([column]) for column in columns)]
    guesses = [sorted(_guesses(fitter, each, shown, rng), key=itemgetter(0))[:TRIED] for each in signed]
    others = sorted((best for best, *_ in guesses[1:]), key=itemgetter(0))[:TRIED]
    starts = [estimate, *(guess for _, guess in guesses[0] + others)]
    found = min((fitter.approached(shown, start) for start in starts), key=lambda e: fitter.misfit(e, shown))
    return replace(estimate, mounts=found.mounts)
