"""Checks of a robot: its driver, its cameras, and how closely it follows its twin in free motion."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from dworld_cli.agents.builtin.plan import BuiltinPlan
from dworld_cli.checks.gate.verdict import ChunkStart
from dworld_cli.checks.review import start_of
from dworld_cli.formats.errors import DworldError, Refused, Stopped
from dworld_cli.formats.records.decision import Chunk, Decision
from dworld_cli.formats.records.motion import Motion
from dworld_cli.formats.robot import RobotFile
from dworld_cli.robot import conformance, geometry
from dworld_cli.robot.cameras import as_calibrated
from dworld_cli.robot.client import served
from dworld_cli.robot.conformance import ConformanceResult
from dworld_cli.robot.control.consent import Consent
from dworld_cli.stages.execute import execute
from dworld_cli.stages.gate import gate
from dworld_cli.stages.plan import plan
from dworld_cli.stages.sense import sense
from dworld_cli.stages.session import Session
from dworld_cli.stages.start import Options, start
from dworld_cli.toolkit.calibration.linkage import Linkage
from dworld_cli.toolkit.motion import path, poses
from dworld_cli.toolkit.motion.search import Search
from dworld_cli.twin.rollout import rollout
from dworld_cli.workflows.doctor import cameras

MARGIN = 1.5
"""Over the largest deviation of one short exercise, for the poses that it did not visit."""
FINEST_M, COARSEST_M = 0.003, 0.02
_FREE_MOTION = "free motion"
_PINCH, _PINCH_SLACK = 0.8, 0.1


class Examination:
    def __init__(
        self, robot: str, model: Path | None, consent: Consent, stop_reason: Callable[[], str]
    ) -> None:
        scene = "" if served.is_url(robot) else "table"
        self._options = Options("exercise the arms", scene=scene, robot=robot, robot_model=model)
        self._consent, self._stop_reason = consent, stop_reason
        self.measured: RobotFile | None = None
        """The robot with its free-motion tolerance, once that is known."""

    def findings(self) -> Iterator[ConformanceResult]:
        with (
            tempfile.TemporaryDirectory() as folder,
            start(Path(folder) / "doctor", self._options, plan=BuiltinPlan()) as session,
        ):
            session.consent, session.stop_reason = self._consent, self._stop_reason
            situation, link = session.situation, session.link
            robot = situation.machine
            calibrated = link.simulated or robot.calibrated
            fix = "" if calibrated else "run `dworld calibrate`, and serve the file that it writes"
            found = [
                ConformanceResult(
                    "calibration", calibrated, "" if calibrated else "none, so the robot will not move", fix
                )
            ]
            linkage = Linkage.of(robot)
            for view in situation.observation.depth_views:
                found += cameras.check(linkage, situation.joints, as_calibrated(view))
            yield from found
            willing = link.simulated or self._consent.given or bool(self._consent.ask)
            if willing:
                try:
                    self._consent.obtain(link, lambda: _announcement(calibrated))
                except Stopped:
                    willing = False
            found += (rules := list(conformance.check(link, robot)))
            yield from rules
            if any(finding.ok is False for finding in found):
                yield ConformanceResult(
                    _FREE_MOTION, None, "the robot stays still until the faults above are put right"
                )
            elif not willing:
                yield ConformanceResult(
                    _FREE_MOTION, None, "needs the operator's yes; give it at a terminal, or pass --yes"
                )
            else:
                yield self._free_motion(session)

    def _free_motion(self, session: Session) -> ConformanceResult:
        """The exercise is a chunk like any other: planned in a twin of the scene, and gated."""
        try:
            twin, _ = sense(session)
            begin = start_of(session.situation, twin)
            options = [(size, side) for size in (0.08, 0.04) for side in (1, -1)]
            trial = Search().first(
                begin, options, lambda option: _exercise(begin, *option), "exercise the arms"
            )
            plan(session, Decision(chunk=trial.chunk))
            gate(session)
            if stopped := execute(session).stopped:
                raise Refused(stopped)
        except DworldError as error:
            return ConformanceResult(
                _FREE_MOTION, False, str(error), "clear the space around the arms, and check the profile"
            )
        motion, robot = session.record.current("motion", Motion), begin.robot
        for arm, closure in zip(robot.arms, robot.closures(motion.joints).max(0), strict=True):
            if closure < _PINCH - _PINCH_SLACK:
                detail = f"the gripper of {arm} was told to close to {_PINCH:.0%}, and came to {closure:.0%}"
                fix = "empty it, and check its `force_n`, its joints' friction and the driver's units"
                return ConformanceResult(_FREE_MOTION, False, detail, fix)
        predicted = rollout(begin.world, begin.qpos, motion.sent).joints
        tools = [robot.tools(joints[motion.ends])[0] for joints in (motion.joints, predicted)]
        largest = float(np.linalg.norm(tools[0] - tools[1], axis=-1).max())
        tolerance, used = round(max(FINEST_M, MARGIN * largest), 4), session.situation.settings.position_m
        detail = (
            f"the tools stay within {largest * 1e3:.1f} mm of the twin's, so the tolerance is "
            f"{tolerance * 1e3:.1f} mm; episodes now use {used * 1e3:.1f} mm"
        )
        if tolerance > COARSEST_M:
            return ConformanceResult(
                _FREE_MOTION, False, detail, "give the profile the real `servos`, or a lower `joint_speed`"
            )
        self.measured = robot.file.replace(calibration=robot.file.calibration.replace(position_m=tolerance))
        ok = largest <= used
        return ConformanceResult(
            _FREE_MOTION, ok, detail, "" if ok else "pass --out FILE.json, and serve that file"
        )


def _announcement(calibrated: bool) -> str:
    moves = ", then move each tool about 8 cm up and around and back and close its gripper, if the gate finds that clear"
    return f"doctor will have the robot hold its pose{moves if calibrated else ''}"


def _exercise(begin: ChunkStart, size: float, side: int) -> Chunk:
    """Each tool goes up, aside and towards its base, comes back, and pinches the air."""
    route = path.Path(begin)
    for arm in begin.robot.arms:
        first = route.pose(arm)
        base = poses.base_of(begin.robot, arm)
        # Around its base, since an arm of five joints cannot go aside without turning.
        angle = side * size / max(float(np.linalg.norm((first[:3, 3] - base)[:2])), 2 * size)
        turn = geometry.turn_about(angle * poses.UP)
        route.rise(arm, size / 2).line(arm, geometry.matrix(base - turn @ base, turn) @ route.pose(arm))
        route.shift(arm, size / 2 * poses.level(base - route.pose(arm)[:3, 3]))
        closure = route.closure(arm)
        route.line(arm, first).grip(arm, _PINCH).wait().grip(arm, closure)
    return Chunk(label="exercise", actions=route.actions)
