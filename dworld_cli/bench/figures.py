"""A benchmark's figures, for each task and condition and over the whole suite."""

import math
from collections.abc import Sequence
from statistics import fmean, median
from typing import Any

from dworld_cli.bench.scores import EpisodeScore, ScoredParameter

Z_95 = 1.959964
MEANS = (
    "reconstructions",
    "planning_calls",
    "revisions_accepted",
    "motion_s",
    "wall_s",
    "cpu_s",
    "modelled_s",
)


def wilson(successes: int, trials: int) -> tuple[float, float]:
    """The 95 % score interval of a proportion."""
    centre = successes + Z_95**2 / 2
    half = Z_95 * math.sqrt(successes * (trials - successes) / max(trials, 1) + Z_95**2 / 4)
    return max(0.0, (centre - half) / (trials + Z_95**2)), min(1.0, (centre + half) / (trials + Z_95**2))


def _share(estimate: ScoredParameter, length: float) -> float:
    return abs(length) / (estimate.range[1] - estimate.range[0])


def _median(shares: Sequence[float]) -> float | None:
    return round(median(shares), 3) if shares else None


def _parameters(scores: Sequence[EpisodeScore]) -> dict[str, Any]:
    """Errors and widths are medians, as shares of the range that Sense gave."""
    estimates = [estimate for score in scores for estimate in score.parameters.values()]
    revised = [e for e in estimates if e.value != e.written]
    scanned = [(e, *e.scanned.interval) for e in estimates if e.scanned]
    mattered = [(e, low, high) for e, low, high in scanned if e.scanned and e.scanned.mattered]
    return {
        "parameter_error": _median([_share(e, e.value - e.true) for e in estimates]),
        "revised": len(revised),
        "revised_error_before": _median([_share(e, e.written - e.true) for e in revised]),
        "revised_error_after": _median([_share(e, e.value - e.true) for e in revised]),
        "scans": sum(bool(score.scan) for score in scores),
        "empty_sets": sum(score.scan == "reconstruct" for score in scores),
        "intervals": len(scanned),
        "intervals_covering": sum(low <= e.true <= high for e, low, high in scanned),
        "mattered": len(mattered),
        "mattered_covering": sum(low <= e.true <= high for e, low, high in mattered),
        "mattered_width": _median([_share(e, high - low) for e, low, high in mattered]),
    }


def _joints(scores: Sequence[EpisodeScore]) -> dict[str, Any]:
    joints = [joint for score in scores for joint in score.joints.values()]
    return {
        "joints": len(joints),
        "axis_error_degrees": max((joint.degrees for joint in joints), default=None),
        "axis_error_m": max((joint.offset_m for joint in joints), default=None),
    }


def figures(scores: Sequence[EpisodeScore]) -> dict[str, Any]:
    judged = [score for score in scores if score.solved is not None]
    successes = sum(bool(score.solved) for score in judged)
    return {
        "episodes": len(scores),
        "judged": len(judged),
        "successes": successes,
        "success_interval": [round(end, 3) for end in wilson(successes, len(judged))],
        "claimed": sum(score.claimed for score in scores),
        "false_successes": sum(score.claimed and not score.solved for score in judged),
        "chunks": sum(score.chunks for score in scores),
        "failed_chunks": sum(score.failed_chunks for score in scores),
        "peak_force_n": max(score.forces.peak_n for score in scores),
        "spike_force_n": max(score.forces.spike_n for score in scores),
        "over_cap": sum(score.forces.over_cap for score in scores),
        "load_left_n": max(score.forces.left_n for score in scores),
        "hits": sum(sum(score.forces.hits.values()) for score in scores),
        "most_hits": max((count for score in scores for count in score.forces.hits.values()), default=0),
        **{name: round(fmean(getattr(score, name) for score in scores), 2) for name in MEANS},
        **_parameters(scores),
        **_joints(scores),
    }


def results(scores: Sequence[EpisodeScore]) -> dict[str, list[dict[str, Any]]]:
    """`tasks` has a row for each task and condition, and `suite` one for each condition."""

    def rows(*keys: str) -> list[dict[str, Any]]:
        groups: dict[tuple[str, ...], list[EpisodeScore]] = {}
        for score in scores:
            groups.setdefault(tuple(getattr(score, key) for key in keys), []).append(score)
        return [dict(zip(keys, values, strict=True)) | figures(group) for values, group in groups.items()]

    return {"tasks": rows("scene", "task", "condition"), "suite": rows("condition")}
