"""Velocities and noise from logged positions."""

import numpy as np
from numpy.polynomial import polynomial

from dworld_cli.formats.arrays import Array

SPANS = (5, 9, 17, 33)
"""Rows that a parabola may be fitted to."""
AGREEMENT = 2.5
"""Standard errors within which a longer span must agree with every shorter one."""


def noise_of(values: Array) -> Array:
    """The standard deviation of white noise on (N, ...) values, from their fourth differences."""
    if len(values) < 8:
        return np.zeros(values.shape[1:])
    return 1.4826 * np.median(np.abs(np.diff(values, 4, axis=0)), axis=0) / np.sqrt(70)


def derivatives(time: Array, values: Array, at: int) -> tuple[Array, Array]:
    """Savitzky-Golay velocity and acceleration of (N, k) values at one row.

    Each column's span is chosen by the intersection of confidence intervals: it grows for as long as the
    estimates agree within the noise, so clean data and impacts get short spans, and noisy data long ones.
    """
    sigma, shortest = noise_of(values), (5, 4) if 2 <= at < len(time) - 2 else (3, 2)
    low, high = np.full((2, values.shape[1]), [[-np.inf], [np.inf]])
    best = np.zeros((2, values.shape[1]))
    for span, degree in [shortest, *((span, 2) for span in SPANS if span <= len(time))]:
        first = int(np.clip(at - span // 2, 0, len(time) - span))
        offsets = time[first : first + span] - time[at]
        scale = np.ptp(offsets)
        weights = np.linalg.pinv(polynomial.polyvander(offsets / scale, degree))[1:3]
        weights *= [[1 / scale], [2 / scale**2]]
        found = weights @ (values[first : first + span] - values[at])
        reach = AGREEMENT * sigma * np.linalg.norm(weights[0])
        low, high = np.maximum(low, found[0] - reach), np.minimum(high, found[0] + reach)
        best = np.where(low <= high, found, best)
    return best[0], best[1]
