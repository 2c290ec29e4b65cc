"""Calibrate: show the arm to its depth cameras in several poses, and fit camera mounts and joint zeros."""

import tempfile
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from dworld_cli.checks.gate import Start, Trial, gate
from dworld_cli.checks.occupancy import Cloud
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.decision import Chunk
from dworld_cli.formats.errors import BadInput, Refused
from dworld_cli.formats.robot import SERVED, Flaws, RobotFile
from dworld_cli.formats.settings import Settings
from dworld_cli.formats.twin import Twin
from dworld_cli.robot import cameras, corrections, monitor, served, simulated
from dworld_cli.robot.consent import CALIBRATION_SPEED, Consent
from dworld_cli.robot.link import Link
from dworld_cli.robot.loading import load_robot
from dworld_cli.robot.model import Robot
from dworld_cli.robot.opening import Opened, open_robot
from dworld_cli.toolkit.calibrating import posing
from dworld_cli.toolkit.calibrating.fitting import EXPLAINED_M, FINE, Estimate, Fitter
from dworld_cli.toolkit.calibrating.sightings import Sighting, sighting, skin_of
from dworld_cli.toolkit.motion.path import Path as Actions

POSES, UNSEEN_POSES = 10, 3
"""For each arm."""
TOLERANCE_M = 0.005
LEAST_EXPLAINED, WELL_EXPLAINED = 0.8, 0.9
OBSTACLE_M = 0.04
"""A point this far from a roughly fitted robot is something else, and is kept clear of."""
_TABLE = Twin(mjcf='<mujoco><worldbody><geom type="plane" size="2 2 0.1"/></worldbody></mujoco>')


@dataclass(frozen=True)
class Calibrated:
    before: Robot
    robot: Robot
    poses: int
    errors_m: list[float]
    """Of the tool, in each pose that the fit did not use."""
    explained: float
    """The share of the points above the table, in those poses, that lie on the model."""

    @property
    def error_m(self) -> float:
        return float(np.sqrt(np.mean(np.square(self.errors_m))))

    @property
    def good(self) -> bool:
        return self.error_m <= TOLERANCE_M and self.explained >= WELL_EXPLAINED


def connect(name: str, model: Path | None, seed: int, flaws: Flaws) -> Opened:
    """A served robot, or a simulated one with these flaws on a bare table."""
    if served.is_url(name):
        if flaws != Flaws():
            raise BadInput("--flaw is for a simulated robot, not a served one")
        return open_robot(name, model, seed=seed)
    file = load_robot(name, model).file
    if flaws != Flaws() or not file.calibration.simulated:
        link, reply = simulated.launch("flaw", robot=file.encode(), flaws=flaws.model_dump(), seed=seed)
        link.close()
        file = RobotFile.parse(reply["robot"], "robot")
    with tempfile.TemporaryDirectory() as folder:
        file.save(path := Path(folder, "robot.json"))
        return open_robot(str(path), scene="table", seed=seed)


@dataclass
class _Rig:
    """Moves the robot slowly and through the gate, by the best estimate so far."""

    link: Link
    fitter: Fitter
    consent: Consent
    stop_reason: Callable[[], str]
    rng: np.random.Generator
    robot: Robot
    obstacles: Array = field(default_factory=lambda: np.zeros((0, 3)))

    def believe(self, estimate: Estimate, sightings: list[Sighting]) -> float:
        """Returns the share of the points above the table that the estimate explains."""
        handle = self.robot.file.calibration.simulated or SERVED
        self.robot = estimate.applied(self.fitter.robot, handle if self.link.simulated else "")
        matches = [self.fitter.match(estimate, seen) for seen in sightings]
        self.obstacles = np.vstack([match.points[match.distances > OBSTACLE_M] for match in matches])
        distances = np.concatenate([match.distances for match in matches])
        # A wrist camera may see none of the robot at first, which speaks neither for nor against.
        return 1 - np.count_nonzero(distances > EXPLAINED_M) / max(len(distances), 200)

    def look(self) -> list[Sighting]:
        views = [cameras.capture(self.link, self.robot, name) for name in self.fitter.cameras]
        raw = self.link.ask("read")["joints"]
        return [sighting(view, raw, self.rng) for view in views]

    @property
    def targets(self) -> Array:
        return corrections.ask(self.link, self.robot, "read")["targets"]

    def plan(self, goals: Iterable[Array], headroom_m: float = 0.0) -> Trial | None:
        """To the first of the goals to which the way is clear."""
        profile, now = self.robot.profile, corrections.ask(self.link, self.robot, "read")
        slowly = profile.replace(joint_speed=profile.joint_speed * CALIBRATION_SPEED)
        slow = Robot(self.robot.file.replace(profile=slowly))
        cloud = Cloud(self.obstacles, np.zeros(len(self.obstacles)))
        start = Start.of(_TABLE, slow, Settings(), now["joints"], now["targets"], cloud)
        for goal in goals:
            heights = slow.tools(np.linspace(start.targets, goal, 20))[0][..., 2]
            if np.any(heights < np.minimum(headroom_m, heights[0] - 0.001)):
                continue
            try:
                trial = gate(start, Chunk(actions=Actions(start).swing(goal).wait().actions))
            except Refused:
                continue
            if trial.verdict.passed:
                return trial
        return None

    def run(self, trial: Trial) -> None:
        assert trial.stream and trial.rollout
        motion, failure = monitor.run_stream(
            self.link, self.robot, trial.stream, trial.rollout.joints, {}, Settings(), self.stop_reason
        )
        if failure:
            raise failure
        if trouble := motion.stopped or "; ".join(motion.alerts):
            raise Refused(f"calibration stopped: {trouble}")


def calibrate(
    opened: Opened,
    consent: Consent,
    report: Callable[[str], None] = lambda text: None,
    stop_reason: Callable[[], str] = str,
) -> Calibrated:
    """The table has to be clear. It closes the link."""
    with closing(opened.link) as link:
        consent.needed(link)
        robot, rng = opened.robot, np.random.default_rng(0)
        rig = _Rig(link, Fitter(robot, skin_of(robot, rng)), consent, stop_reason, rng, robot)
        seen, estimate, doubtful, nudged = _signs(rig)
        report("found the cameras roughly")
        arms, columns = len(robot.arms), _arm_columns(robot)
        poses: list[list[Sighting]] = []
        shown, count = [rig.targets], (POSES + UNSEEN_POSES) * arms
        while len(poses) < count:
            tied = {column: estimate.joints(nudged[column])[:, column] for column in doubtful}
            if not (trial := rig.plan(posing.spread(rig.robot, robot, shown, tied, rng), posing.HEADROOM_M)):
                raise Refused("too few poses are clear and in view; clear the table, or move the camera")
            rig.run(trial)
            shown.append(rig.targets)
            poses.append(rig.look())
            report(f"pose {len(poses)} of {count}")
            if len(poses) <= POSES * arms:
                seen += poses[-1]
            if len(poses) in range(2 * arms, POSES * arms, 2 * arms):
                estimate, doubtful = rig.fitter.signed(estimate, seen, doubtful)
                if rig.believe(estimate, seen) < WELL_EXPLAINED:
                    # The first sight of a base can overturn what the table alone suggested.
                    estimate, doubtful = rig.fitter.signed(estimate, seen, columns, lost=True)
                    _require_explained(rig.believe(estimate, seen), LEAST_EXPLAINED)

        unseen = poses[POSES * arms :]
        estimate, doubtful = rig.fitter.signed(
            estimate, seen[-POSES * arms * len(poses[0]) :], columns, wariness=0
        )
        if names := ", ".join(robot.joints[column] for column in doubtful):
            raise Refused(f"the depth does not show which way {names} counts; have the whole arm in view")
        estimate = rig.fitter.refined(estimate, seen, FINE)
        explained = rig.believe(estimate, [each for pose in unseen for each in pose])
        errors = [rig.fitter.tool_error(estimate, pose) for pose in unseen]
        result = Calibrated(robot, rig.robot, count - len(unseen), errors, explained)
        if result.good and (trial := rig.plan([posing.resting(rig.robot, robot)])):
            rig.run(trial)
        return result


def _signs(rig: _Rig) -> tuple[list[Sighting], Estimate, list[int], dict[int, Array]]:
    """A rough fit to the robot as it stands, then to small motions that show which way joints count.

    Also returns the joints whose sign is in doubt, and the two raw poses of each joint's motion.
    """
    fitter, seen = rig.fitter, rig.look()
    columns = _arm_columns(rig.robot)
    for blind in (each for each in seen if each.plane is None):
        raise Refused(f"camera {blind.camera!r} sees no table: aim it there, and check the unit of its depth")
    # A joint near its zero looks the same with either sign.
    bent = [column for column in columns if abs(seen[0].raw[column]) > 0.1]
    estimate, _ = fitter.signed(fitter.start, seen, bent, lost=True)
    _require_explained(rig.believe(estimate, seen), 0.5)
    preview = (
        f"Each joint will move the robot by up to {posing.NUDGE_M * 100:.0f} cm, possibly the other way than "
        f"planned. Each arm will then take {POSES + UNSEEN_POSES} poses over the table, at a quarter of its "
        "speed. Clear the table and keep a hand near the power switch."
    )
    rig.consent.obtain(rig.link, lambda: preview)
    still, raw = rig.targets, {}
    for column, step in zip(columns, np.diag(posing.nudges(fitter, still))[columns], strict=True):
        if not (trial := rig.plan([still + step, still - step])):
            raise Refused(
                "the arm has no room for small motions; put it near its home pose and clear the table"
            )
        rig.run(trial)
        raw[column] = (np.array([still, rig.targets]) - estimate.offsets) * estimate.signs
        seen += rig.look()
    estimate, doubtful = fitter.signed(estimate, seen, columns)
    _require_explained(rig.believe(estimate, seen), LEAST_EXPLAINED)
    return seen, estimate, doubtful, raw


def _arm_columns(robot: Robot) -> list[int]:
    return [column for arm in robot.arms for column in robot.columns(arm)]


def _require_explained(share: float, least: float) -> None:
    if share < least:
        raise Refused(
            f"only {share:.0%} of what the cameras see above the table fits the robot's model: "
            "clear the table, have the arm in view, and check the model, the depth's unit and the cameras' "
            "rough poses"
        )
