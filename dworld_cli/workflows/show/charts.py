"""The numbers behind the page's charts. Places are in percent of a chart, from its top left."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dworld_cli.checks.residuals.replay import replay
from dworld_cli.checks.situation import Executed, Situation
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.journal import OFFLINE, Record
from dworld_cli.formats.records.outcomes import StageOutcome
from dworld_cli.formats.records.progress import progress
from dworld_cli.robot.model import PERIOD
from dworld_cli.stages.summary import share_of
from dworld_cli.twin.world import World

LANES = {"sense_s": "Sense", "plan_s": "Plan", "harness_s": "Harness", "act_s": "Robot"}
STILL = 0.002
"""An arm that moves less, in metres and in closure, gets no chart."""
CHART_TICKS = 3


@dataclass(frozen=True)
class Bar:
    left: float
    width: float
    round: int
    title: str
    refused: bool


@dataclass(frozen=True)
class Timeline:
    lanes: dict[str, list[Bar]]
    totals: dict[str, float]
    """[s] by lane."""
    ticks: list[tuple[float, float]]
    """Place and time [s]."""


@dataclass(frozen=True)
class Chart:
    title: str
    top: str
    bottom: str
    seconds: float
    lines: dict[str, str]
    """Points of a polyline, by its style: `measured`, `predicted` or `limit`."""


def timeline(record: Record) -> Timeline | None:
    """The loop's stages end to end, as in the paper's Fig. 3b. Time between commands is left out."""
    numbers = progress(record.setup, record.entries).rounds_of_entries
    timed = [(n, e) for n, e in zip(numbers, record.entries, strict=True) if e.stage not in OFFLINE]
    total, now = sum(entry.seconds for _, entry in timed), 0.0
    if record.setup.source != "robot" or total <= 0:
        return None
    lanes: dict[str, list[Bar]] = {name: [] for name in LANES.values()}
    totals = dict.fromkeys(lanes, 0.0)
    for number, entry in timed:
        refused = entry.outcome == StageOutcome.REFUSED
        lane = "Harness" if refused else LANES[share_of(entry)]
        title = f"{entry.stage}, {entry.seconds:.2f} s: {entry.detail}"
        lanes[lane].append(Bar(100 * now / total, 100 * entry.seconds / total, number, title, refused))
        totals[lane] += entry.seconds
        now += entry.seconds
    step = next(s for s in np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(total / 8)) if s >= total / 8)
    return Timeline(lanes, totals, [(100 * t / total, t) for t in np.arange(0, 0.97 * total, step)])


def motion_charts(situation: Situation, executed: Executed) -> Iterator[tuple[str, list[Chart]]]:
    """For each arm that moved: measured against predicted."""
    robot, settings, motion = situation.machine, situation.settings, executed.motion
    again = replay(World(executed.twin, robot), executed, settings, depth=False)
    if again.diverged:
        return
    ticks = np.unique(np.r_[np.arange(0, len(motion.joints), CHART_TICKS), len(motion.joints) - 1])
    both = motion.joints[ticks], again.rollout.joints[ticks]
    tools = np.array([robot.tools(joints)[0] for joints in both])
    closures = np.clip([robot.closures(joints) for joints in both], 0, 1)
    for a, arm in enumerate(robot.arms):
        pos, closure = tools[:, :, a], closures[:, :, a]
        if max(np.ptp(pos, axis=1).max(), np.ptp(closure, axis=1).max()) < STILL:
            continue
        apart = 1e3 * np.linalg.norm(pos[0] - pos[1], axis=-1)
        travel = 1e3 * np.linalg.norm(pos - pos[0, 0], axis=-1)
        limit = np.full(len(ticks), 1e3 * settings.position_m)
        yield arm, [
            _chart("From the start, mm", ticks, predicted=travel[1], measured=travel[0]),
            _chart("Height, mm", ticks, predicted=1e3 * pos[1, :, 2], measured=1e3 * pos[0, :, 2]),
            _chart("Closure, %", ticks, predicted=100 * closure[1], measured=100 * closure[0]),
            _chart("Apart, mm", ticks, limit=limit, measured=apart),
        ]  # fmt: skip


def _chart(title: str, ticks: Array, **series: Array) -> Chart:
    values = np.concatenate(list(series.values()))
    low = 0.0 if "limit" in series else np.floor(values.min()) + 0.0
    high = max(np.ceil(values.max()), low + 5)
    xs = 100 * ticks / max(ticks[-1], 1)
    lines = {
        style: " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, 100 * (high - ys) / (high - low), strict=True))
        for style, ys in series.items()
    }
    return Chart(title, f"{high:.0f}", f"{low:.0f}", ticks[-1] * PERIOD, lines)
