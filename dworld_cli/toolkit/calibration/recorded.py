"""Calibration on frames that are already taken, checked by hold-out validation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import Refused
from dworld_cli.formats.observation import View
from dworld_cli.toolkit.calibration import camera_search, joint_signs
from dworld_cli.toolkit.calibration.agreement import DepthAgreement
from dworld_cli.toolkit.calibration.depth_samples import LOWEST_M, Sighting, arm_sighting, sighting
from dworld_cli.toolkit.calibration.estimate import HandEyeEstimate
from dworld_cli.toolkit.calibration.hand_eye import FINE, LOOSE_RAD, ROUGH, Fitter
from dworld_cli.toolkit.calibration.linkage import Linkage

HELD_OUT = 3
"""Every third frame of each camera is kept for the check."""
EARNED = 1.0
"""By how much new zeros have to lower the misfit of those frames."""
CLOSE_M, CLOSE_KAPPA = 0.005, 0.004
"""A frame fits if its gap is at most this much, plus this much [1/m] times the square of its range."""
MOST_SEEN_THROUGH = 0.08
PINNED_M, PINNED_RAD = 0.008, 0.02
"""The largest standard deviation of a mount that counts as found."""
_SCALES = (*ROUGH, *FINE)
_STRIDE = 2
_AROUND_ARM_M, _AROUND_ARM_RAD = 0.04, 0.025


@dataclass(frozen=True)
class FrameFit:
    gap_m: float
    """The median distance of the depth from the arm's model, or from the table if that is farther off."""
    range_m: float
    seen_through: float = 0.0
    """One link that is elsewhere leaves the median as it is."""

    @property
    def fits(self) -> bool:
        return (
            self.gap_m <= CLOSE_M + CLOSE_KAPPA * self.range_m**2 and self.seen_through <= MOST_SEEN_THROUGH
        )


@dataclass(frozen=True, eq=False)
class RecordedFit:
    estimate: HandEyeEstimate
    """From all the frames."""
    frames: list[FrameFit]
    unseen: list[FrameFit]
    """The frames that were held out, by a fit to the others."""
    loose: Array
    """(joints,) true where the frames barely show the zero."""
    unsigned: list[int]
    """The columns of the joints whose sign they do not show. Those stay as given."""


def fitted(
    linkage: Linkage, views: Sequence[View], readings: Sequence[Array], joints_known: bool
) -> RecordedFit:
    """With `joints_known`, signs and zeros stay as given."""
    rng = np.random.default_rng(0)
    fitter = Fitter(linkage, rng)
    columns = [] if joints_known else linkage.arm_columns
    seen, estimate = _first_sight(fitter, views, readings, columns, rng)
    fitter = fitter.with_mounts(estimate.mounts)
    held = fitter.with_zeros_held()
    if joints_known:
        fitter = held
    estimates = joint_signs.weighed(fitter, estimate, seen, columns) if columns else [estimate]
    # What never moves, such as the base, can be told from the clutter only now.
    seen = [
        each if each.camera in fitter.riding else _near_model(fitter, estimates[0], view, each, rng)
        for view, each in zip(views, seen, strict=True)
    ]
    estimates = joint_signs.narrowed(fitter, estimates, seen) if columns else estimates
    unsigned = joint_signs.doubtful(estimates)
    start = estimates[0].reversed([c for c in unsigned if estimates[0].signs[c] != fitter.start.signs[c]])

    cameras = [view.name for view in views]
    held_out = [cameras[: i + 1].count(name) % HELD_OUT == 0 for i, name in enumerate(cameras)]
    rest, kept = ([each for each, out in zip(seen, held_out, strict=True) if out == side] for side in (0, 1))
    given = replace(start, offsets=fitter.start.offsets * (start.signs == fitter.start.signs))
    trial, free = (
        each.refined(at, rest, _SCALES, depths=True) for each, at in ((held, given), (fitter, start))
    )
    # Zeros that were set in a factory are better than a noisy camera can find, so new ones have to earn it.
    chosen, trial = (
        (fitter, free) if fitter.misfit(free, kept) < fitter.misfit(trial, kept) - EARNED else (held, trial)
    )
    final = chosen.refined(trial, seen, FINE, depths=True)
    zeros, mounts = fitter.spreads(final, seen)[0], chosen.spreads(final, seen)[1]
    frames = [_frame_fit(fitter, final, view, each) for view, each in zip(views, seen, strict=True)]
    unseen = [_frame_fit(fitter, trial, views[i], seen[i]) for i in np.flatnonzero(held_out).tolist()]
    for name, spread in zip(fitter.cameras, mounts, strict=True):
        if all(frame.fits for frame in frames) and (spread > [PINNED_M] * 3 + [PINNED_RAD] * 3).any():
            raise Refused(f"the frames do not pin down camera {name!r}: turn every joint widely between them")
    return RecordedFit(final, frames, unseen, zeros > LOOSE_RAD, unsigned)


def _first_sight(
    fitter: Fitter,
    views: Sequence[View],
    readings: Sequence[Array],
    columns: list[int],
    rng: np.random.Generator,
) -> tuple[list[Sighting], HandEyeEstimate]:
    """A sighting of each view, and an estimate with the fixed cameras roughly placed."""
    found, estimate = {}, fitter.start
    for name in fitter.cameras:
        own = [i for i, view in enumerate(views) if view.name == name]
        if name in fitter.riding:
            for i in own:
                fitter.placed(estimate.joints(readings[i]), 0)
                pose = fitter.carrier(name) @ estimate.mounts[name]
                found[i] = sighting(replace(views[i], camera_to_world=pose), readings[i], rng, riding=True)
            if sum(found[i].plane is not None for i in own) < len(own) / 2:
                raise Refused(f"camera {name!r} is on the arm, and most of its frames do not show the table")
            continue
        masks = camera_search.moving_pixels([np.nan_to_num(views[i].depth) for i in own])
        found |= {i: arm_sighting(views[i], readings[i], m, rng) for i, m in zip(own, masks, strict=True)}
        estimate = camera_search.located(fitter, estimate, [found[i] for i in own], columns, rng)
    return [found[i] for i in range(len(views))], estimate


def _near_model(
    fitter: Fitter, estimate: HandEyeEstimate, view: View, seen: Sighting, rng: np.random.Generator
) -> Sighting:
    """The depth that is near the model, and the table if it is about where the profile has it.

    What spills over the model's outline is kept: it spills evenly, and so centres the model.
    """
    view = replace(view, camera_to_world=fitter.camera(estimate, seen))
    own = fitter.linkage.depth(estimate.joints(seen.raw), view.camera, view.camera_to_world, _STRIDE)
    width = 2 * round(_AROUND_ARM_RAD * view.camera.fx / _STRIDE) + 1
    own = cv2.erode(own, np.ones((width, width), np.uint8))
    own = own.repeat(_STRIDE, 0).repeat(_STRIDE, 1)[: view.camera.height, : view.camera.width]
    near = np.abs(view.depth - own) < _AROUND_ARM_M * (1 + view.depth)
    if fitter.linkage.on_table and (plane := sighting(view, seen.raw, rng)).plane is not None:
        heights = plane.table @ view.camera_to_world[2, :3] + view.origin[2]
        if len(heights) and np.median(np.abs(heights)) < LOWEST_M:
            raised = view.points()[..., 2] > heights.mean() + LOWEST_M
            return replace(arm_sighting(view, seen.raw, near & raised, rng), table=plane.table)
    return arm_sighting(view, seen.raw, near, rng)


def _frame_fit(fitter: Fitter, estimate: HandEyeEstimate, view: View, seen: Sighting) -> FrameFit:
    pose, fits = fitter.camera(estimate, seen), []
    own = fitter.linkage.depth(estimate.joints(seen.raw), view.camera, pose, _STRIDE)
    measured = estimate.depth(view.name).of(view.depth[::_STRIDE, ::_STRIDE])
    if arm := DepthAgreement.of(own, measured, view.camera, _STRIDE):
        # Stereo misreads some of the fingers before a wrist camera as far away.
        fits.append(FrameFit(arm.gap_m, arm.range_m, arm.seen_through * (view.name not in fitter.riding)))
    if len(table := estimate.corrected(view.name, seen.table)):
        fits.append(
            FrameFit(float(np.median(np.abs(table @ pose[2, :3] + pose[2, 3]))), np.median(table[:, 2]))
        )
    # A frame that shows neither says nothing for the fit.
    return max(fits, key=lambda fit: (not fit.fits, fit.gap_m), default=FrameFit(np.inf, 0.0))
