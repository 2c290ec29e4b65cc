"""Which ways of signing the joints the images leave open. Each is an estimate, and the best comes first."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.spatial import KDTree

from dworld_cli.formats.errors import Refused
from dworld_cli.toolkit.calibration.depth_samples import Sighting
from dworld_cli.toolkit.calibration.estimate import HandEyeEstimate
from dworld_cli.toolkit.calibration.hand_eye import Fitter
from dworld_cli.toolkit.calibration.linkage import Linkage
from dworld_cli.toolkit.calibration.table_alignment import RULED_OUT, levelled

CLEARLY_BETTER, GOOD_FIT = 4.0, 9.0
"""In cost; the second is for one image."""
SAME_SPOT_M, FEWEST_CLASHES, MORE_CLASHES = 0.005, 60, 3.0


def doubtful(estimates: Sequence[HandEyeEstimate]) -> list[int]:
    """The columns of the joints on whose sign they differ."""
    return np.flatnonzero(np.ptp([estimate.signs for estimate in estimates], axis=0)).tolist()


def weighed(
    fitter: Fitter,
    estimate: HandEyeEstimate,
    sightings: Sequence[Sighting],
    columns: Sequence[int],
    lost: bool = False,
) -> list[HandEyeEstimate]:
    """What stays open. Fixed cameras judge the signs of `columns`, and start as given if `lost`."""
    estimates, unsure = [estimate], fitter.linkage.arm_columns
    if fixed := fitter.fixed(sightings):
        approach = partial(fitter.placing_cameras, fixed) if lost else lambda estimate: estimate
        estimates = by_skin(fitter, estimate, fixed, columns, approach)
        unsure = doubtful(estimates)
    return by_table(fitter, estimates, sightings, unsure)


def narrowed(
    fitter: Fitter, estimates: list[HandEyeEstimate], sightings: Sequence[Sighting]
) -> list[HandEyeEstimate]:
    """What the last word of the images leaves of `estimates`: one, if they show every sign."""
    if fitter.fixed(sightings):
        return by_skin(fitter, estimates[0], sightings, fitter.linkage.arm_columns, wariness=0)
    turning = partial(fitter.turning, doubtful(estimates), sightings)
    best, *_ = left = by_outline(fitter, estimates, sightings)
    return by_skin(fitter, best, sightings, doubtful(left), turning, 0, RULED_OUT)


def at_most(most: int, fitter: Fitter, estimates: list[HandEyeEstimate]) -> list[HandEyeEstimate]:
    if len(estimates) > most:
        raise undecided(fitter.linkage, doubtful(estimates))
    return estimates


def undecided(linkage: Linkage, columns: Sequence[int]) -> Refused:
    return Refused(
        f"the depth does not show which way {', '.join(linkage.names[column] for column in columns)} counts: "
        "a fixed camera has to see the whole arm, and a wrist camera an edge of the table or a base that is not round"
    )


def by_skin(
    fitter: Fitter,
    estimate: HandEyeEstimate,
    sightings: Sequence[Sighting],
    columns: Sequence[int],
    approach: Callable[[HandEyeEstimate], HandEyeEstimate] = lambda estimate: estimate,
    wariness: float = 1.5,
    least: float = CLEARLY_BETTER,
) -> list[HandEyeEstimate]:
    """Reverse one of these joints after another, for as long as the robot's skin then clearly fits better.

    `approach` brings each trial near enough for a rough fit.
    """
    cost, best = fitter.scored(approach(estimate), sightings)
    tried = {tuple(best.signs): (cost, best)}
    while True:
        # With few joints and images, every combination is cheap, and two wrong signs can hide each other.
        most = len(columns) if 2 ** len(columns) * len(sightings) <= 64 else 1 + (len(columns) == 2)
        for trial in map(best.reversed, _groups(columns, most)):
            if tuple(trial.signs) not in tried:
                tried[tuple(trial.signs)] = fitter.scored(approach(trial), sightings)
        lowest, other = min(tried.values(), key=lambda trial: trial[0])
        if lowest > cost - CLEARLY_BETTER:
            break
        cost, best = lowest, other
    # What even the best fit leaves unexplained could as well favour the wrong signs.
    margin = least + wariness * max(0.0, lowest - GOOD_FIT * len(sightings))
    rivals = [each for score, each in tried.values() if score < cost + margin and each is not best]
    unsure = doubtful([best, *rivals])
    untried = (
        each for each in map(best.reversed, _groups(unsure, len(unsure))) if tuple(each.signs) not in tried
    )
    return [best, *rivals, *untried]


def _groups(columns: Sequence[int], most: int) -> list[list[int]]:
    return [list(group) for size in range(most) for group in itertools.combinations(columns, size + 1)]


def by_table(
    fitter: Fitter, estimates: list[HandEyeEstimate], sightings: Sequence[Sighting], columns: Sequence[int]
) -> list[HandEyeEstimate]:
    """`estimates` with each wrist camera placed, and those of `columns` that carry one signed afresh."""
    for name in sorted(fitter.riding, key=lambda name: -len(fitter.carrying(name))):
        own = np.isin(np.arange(len(fitter.start.signs)), np.intersect1d(columns, fitter.carrying(name)))
        columns = [column for column in columns if not own[column]]
        views = [seen for seen in sightings if seen.camera == name]
        ways = levelled(fitter, estimates[0], views, np.flatnonzero(own).tolist())
        distinct: dict[tuple, HandEyeEstimate] = {}
        for each in estimates:
            distinct.setdefault(tuple(each.signs[~own]), each)
        estimates = [
            HandEyeEstimate(
                each.mounts | {name: way.mounts[name]},
                np.where(own, way.signs, each.signs),
                np.where(own, way.offsets, each.offsets),
            )
            for each in distinct.values()
            for way in ways
        ]
    return estimates


def by_outline(
    fitter: Fitter, estimates: list[HandEyeEstimate], sightings: Sequence[Sighting]
) -> list[HandEyeEstimate]:
    """Without those by which the table's edge would jump about as a wrist camera moves."""
    for name in fitter.riding:
        views = [seen for seen in sightings if seen.camera == name]
        clashes = np.array([_clashes(fitter, estimate, views) for estimate in estimates])
        most = MORE_CLASHES * clashes.min() + FEWEST_CLASHES
        estimates = [estimate for estimate, count in zip(estimates, clashes, strict=True) if count < most]
    return estimates


def _clashes(fitter: Fitter, estimate: HandEyeEstimate, sightings: Sequence[Sighting]) -> int:
    """How many spots one image has beyond the table's edge, and another on the table."""
    table, beyond = [], []
    for seen in sightings:
        pose = fitter.camera(estimate, seen)
        table.append(seen.table @ pose[:2, :3].T + pose[:2, 3])
        beyond.append(seen.beyond @ pose[:2, :3].T + pose[:2, 3])
    distances = KDTree(np.vstack(table)).query(np.vstack(beyond), distance_upper_bound=SAME_SPOT_M)[0]
    return int(np.isfinite(distances).sum())
