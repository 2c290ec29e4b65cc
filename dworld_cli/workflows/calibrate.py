"""Calibrate: show the arm to its depth cameras in several poses, and fit camera mounts and joint zeros."""

import tempfile
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path

import numpy as np

from dworld_cli.checks.gate.verdict import GateTrial
from dworld_cli.checks.space.contact_prediction import predicted_contacts
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput, Refused
from dworld_cli.formats.robot import SERVED, Flaws, RobotFile
from dworld_cli.formats.settings import Settings
from dworld_cli.robot import cameras
from dworld_cli.robot.client import served, simulated
from dworld_cli.robot.client.connect import Opened, open_robot
from dworld_cli.robot.client.link import Link
from dworld_cli.robot.control import joint_mapping, monitor
from dworld_cli.robot.control.consent import Consent
from dworld_cli.robot.control.contact_guard import ContactGuard
from dworld_cli.robot.control.driver_limits import describe
from dworld_cli.robot.conversion.loading import load_robot
from dworld_cli.robot.model import Robot
from dworld_cli.toolkit.calibration import joint_signs, pose_selection
from dworld_cli.toolkit.calibration.depth_samples import Sighting, sighting
from dworld_cli.toolkit.calibration.estimate import HandEyeEstimate
from dworld_cli.toolkit.calibration.hand_eye import EXPLAINED_M, FINE, LOOSE_RAD, Fitter
from dworld_cli.toolkit.calibration.linkage import Linkage
from dworld_cli.toolkit.calibration.safe_motion import Mover, Possibility, possibilities

POSES, UNSEEN_POSES = 10, 3
"""For each arm."""
TOLERANCE_M = 0.005
LEAST_EXPLAINED, WELL_EXPLAINED = 0.8, 0.9
UNPLACED, LEVELLED = (0.12, 0.35), (0.09, 0.05)
"""A wrist camera's slack (see `possibilities`) before and after the small motions."""
MOST_OPEN = 64
"""Ways of signing the joints. With more of them, the images have said too little for a large motion."""


@dataclass(frozen=True)
class Calibrated:
    given: HandEyeEstimate
    robot: Robot
    poses: int
    errors_m: list[float]
    """Of the tool, in each pose that the fit did not use."""
    explained: float
    """The share of the points above the table, in those poses, that lie on the model."""
    loose: list[str]
    """The joints whose zero the images barely show."""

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
    """Moves the robot slowly, and only in ways that pass the gate by every estimate that is still open."""

    link: Link
    fitter: Fitter
    mover: Mover
    stop_reason: Callable[[], str]
    rng: np.random.Generator
    served: Robot
    robot: Robot
    """As the best estimate has it."""
    open: list[Possibility] = field(default_factory=list)

    def believe(
        self,
        estimates: list[HandEyeEstimate],
        sightings: list[Sighting],
        slack: tuple[float, float] = LEVELLED,
    ) -> float:
        """Returns the share of the points above the table that the first estimate explains."""
        handle = self.robot.file.calibration.simulated or SERVED
        self.robot = estimates[0].applied(self.served, handle if self.link.simulated else "")
        self.open, share = possibilities(self.fitter, estimates, sightings, slack)
        return share

    def look(self, near_home: bool = False) -> list[Sighting]:
        views = [
            cameras.as_calibrated(cameras.capture(self.link, self.robot, name))
            for name in self.fitter.cameras
        ]
        if near_home:
            # Which says more about where a wrist camera looks than readings do that may be reversed.
            data, frame = self.robot.posed(self.robot.home), self.robot.rig.frame
            views = [
                replace(view, camera_to_world=frame(data, self.robot.mount(view.name))) for view in views
            ]
        raw = self.link.ask("read")["joints"]
        return [sighting(view, raw, self.rng, view.name in self.fitter.riding) for view in views]

    @property
    def raw_targets(self) -> Array:
        """Without what they lead by to hold up the arm's weight."""
        return self.open[0].estimate.raw(joint_mapping.ask(self.link, self.robot, "read")["targets"])

    def move(self, goals: Iterable[Array], headroom_m: float = 0.0) -> bool:
        """To the first of the goals to which the way is clear, if there is one."""
        trial = self.mover.plan(self.robot, self.open, self.link.ask("read"), goals, headroom_m)
        if trial is None:
            return False
        assert trial.stream and trial.rollout
        stream, predicted, settings = trial.stream, trial.rollout.joints, Settings()
        # A nudge is safe by its size, and the arm's weight is not yet known well enough to feel by.
        touch = (_sense_of_touch(self.robot, trial, settings),) if headroom_m else ()
        motion, failure = monitor.run_stream(
            self.link, self.robot, stream, predicted, {}, settings, self.stop_reason, guards=touch
        )
        if failure:
            raise failure
        if trouble := motion.stopped or "; ".join(motion.alerts):
            raise Refused(f"calibration stopped: {trouble}")
        return True


def _sense_of_touch(robot: Robot, trial: GateTrial, settings: Settings) -> ContactGuard:
    assert trial.stream and trial.rollout
    contacts = predicted_contacts(trial.rollout, trial.chunk)
    return ContactGuard(robot, trial.stream.targets, trial.rollout.joints, contacts, settings)


def calibrate(
    opened: Opened,
    consent: Consent,
    report: Callable[[int, int], None] = lambda poses, total: None,
    stop_reason: Callable[[], str] = str,
) -> Calibrated:
    """The table has to be clear. It closes the link."""
    with closing(opened.link) as link:
        consent.needed(link)
        # Depth's correction is fitted afresh, to the cameras' own readings.
        file, rng = opened.robot.file, np.random.default_rng(0)
        robot = Robot(file.replace(calibration=file.calibration.replace(depths={})))
        fitter = Fitter(Linkage.of(robot), rng)
        rig = _Rig(link, fitter, Mover(fitter, robot), stop_reason, rng, robot, robot)
        seen, estimates, still = _small_motions(rig, consent)
        poses, estimates = _large_motions(rig, seen, estimates, still, report)
        fitted, unseen = poses[: POSES * len(robot.arms)], poses[POSES * len(robot.arms) :]
        latest = [each for pose in fitted for each in pose]
        (signed,) = joint_signs.at_most(1, fitter, joint_signs.narrowed(fitter, estimates, latest))
        estimate = fitter.refined(signed, seen + latest, FINE, depths=True)
        explained = rig.believe([estimate], [each for pose in unseen for each in pose], (EXPLAINED_M, 0))
        loose = fitter.spreads(estimate, seen + latest)[0] > LOOSE_RAD
        # A fixed camera sees each joint's motion well, even where its zero and that camera's pose trade off.
        errors = [fitter.tool_error(estimate, pose, loose & (not fitter.fixed(pose))) for pose in unseen]
        names = list(compress(robot.joints, loose))
        result = Calibrated(fitter.start, rig.robot, len(fitted), errors, explained, names)
        if result.good:
            rig.believe([estimate], seen + latest)
            rig.move([pose_selection.resting(rig.robot, robot)])
        return result


def _small_motions(rig: _Rig, consent: Consent) -> tuple[list[Sighting], list[HandEyeEstimate], Array]:
    """A rough fit to the robot as it stands, then to a nudge of each joint. Also the raw targets before."""
    fitter, seen = rig.fitter, rig.look(near_home=True)
    columns = fitter.linkage.arm_columns
    for blind in (each for each in seen if each.plane is None):
        raise Refused(f"camera {blind.camera!r} sees no table: aim it there, and check the unit of its depth")
    # A joint near its zero looks the same with either sign.
    bent = [column for column in columns if abs(seen[0].raw[column]) > 0.1]
    estimates = joint_signs.weighed(fitter, fitter.start, seen, bent, lost=True)
    if not fitter.fixed(seen):
        estimates.sort(key=lambda each: np.abs(each.joints(seen[0].raw) - rig.robot.home).round(1).sum())
    # One image cannot rule much out. These motions are safe by their size, and gated by the likeliest.
    _require_explained(rig.believe(estimates[:1], seen, UNPLACED), 0.5)
    still, limits = rig.raw_targets, describe(rig.served).limits
    steps, within = (
        pose_selection.nudges(fitter, estimates, still),
        np.clip(still, limits.lower, limits.upper),
    )
    for column in (column for column in columns if abs(still - within)[column] > steps[column]):
        raise Refused(
            f"{rig.robot.joints[column]} reads {still[column]:.2f}, outside the range in which the server lets "
            f"it move, {limits.lower[column]:.2f} to {limits.upper[column]:.2f}. Put the arm near its home "
            "pose; if it is there, the joint counts the other way or from another zero: correct that in the driver"
        )
    preview = (
        f"Each joint will move the robot by up to {pose_selection.NUDGE_M * 100:.0f} cm, possibly the other way than "
        f"planned. Each arm will then take {POSES + UNSEEN_POSES} poses over the table, at a quarter of its "
        "speed. Clear the table and keep a hand near the power switch."
    )
    consent.obtain(rig.link, lambda: preview)
    inward = np.where(within < (limits.lower + limits.upper) / 2, 1, -1)
    for step in np.diag(inward * steps)[columns]:
        either = np.clip([within + step, within - step], limits.lower, limits.upper)
        if not rig.move(estimates[0].joints(either)):
            raise Refused(
                "the arm has no room for small motions; put it near its home pose and clear the table"
            )
        seen += rig.look(near_home=True)
    estimates = joint_signs.weighed(fitter, estimates[0], seen, columns)
    _require_explained(rig.believe(joint_signs.at_most(MOST_OPEN, fitter, estimates), seen), LEAST_EXPLAINED)
    return seen, estimates, within


def _large_motions(
    rig: _Rig,
    seen: list[Sighting],
    estimates: list[HandEyeEstimate],
    still: Array,
    report: Callable[[int, int], None],
) -> tuple[list[list[Sighting]], list[HandEyeEstimate]]:
    """The sightings of each pose, and what those for the fit leave open.

    A joint stays within a nudge of `still` for as long as its sign is in doubt.
    """
    fitter, served, arms = rig.fitter, rig.served, len(rig.robot.arms)
    poses: list[list[Sighting]] = []
    shown, count = [rig.raw_targets], (POSES + UNSEEN_POSES) * arms
    every = 2 * arms if fitter.fixed(seen) else arms
    while len(poses) < count:
        best, doubtful = estimates[0], joint_signs.doubtful(estimates)
        ends = best.joints(still + np.outer((1, -1), pose_selection.nudges(fitter, estimates, still)))
        tied = {column: ends[:, column] for column in doubtful}
        goals = pose_selection.spread(rig.robot, served, [best.joints(raw) for raw in shown], tied, rig.rng)
        goals = (pose_selection.reined(fitter, goal, best.joints(still), doubtful) for goal in goals)
        if not rig.move(goals, pose_selection.headroom(served)):
            raise Refused("too few poses are clear and in view; clear the table, or move the camera")
        shown.append(rig.raw_targets)
        poses.append(rig.look())
        report(len(poses), count)
        if len(poses) in range(every, POSES * arms + 1, every):
            so_far = seen + [each for pose in poses for each in pose]
            estimates = joint_signs.weighed(fitter, best, so_far, doubtful)
            if rig.believe(joint_signs.at_most(MOST_OPEN, fitter, estimates), so_far) < WELL_EXPLAINED:
                estimates = joint_signs.weighed(
                    fitter, estimates[0], so_far, fitter.linkage.arm_columns, lost=True
                )
                _require_explained(
                    rig.believe(joint_signs.at_most(MOST_OPEN, fitter, estimates), so_far), LEAST_EXPLAINED
                )
    return poses, estimates


def _require_explained(share: float, least: float) -> None:
    if share < least:
        raise Refused(
            f"only {share:.0%} of what the cameras see above the table fits the robot's model: "
            "clear the table, have the arm in view, and check the model, the depth's unit and the cameras' "
            "rough poses"
        )
