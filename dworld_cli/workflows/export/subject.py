"""What an export shows: a twin, its robot if it has one, and its recorded motion."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import mujoco
import numpy as np

from dworld_cli.checks.residuals.replay import replay
from dworld_cli.checks.situation import Executed, Situation
from dworld_cli.formats.appearance import Appearance
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.observation import View
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.logs import Logs
from dworld_cli.formats.records.twin import Twin
from dworld_cli.formats.robot import Camera, LinkPose
from dworld_cli.robot import geometry
from dworld_cli.robot.model import PERIOD, Robot
from dworld_cli.twin.log_replay import LogReplay
from dworld_cli.twin.log_replay.initial_state import addresses
from dworld_cli.twin.rollout import Rollout, rollout
from dworld_cli.twin.scene import scene_model
from dworld_cli.twin.world import World
from dworld_cli.workflows.appearance.dressing import dressed_model
from dworld_cli.workflows.appearance.texturing import recorded_appearance, undisturbed
from dworld_cli.workflows.policies.imaging import calibrated_cameras

LOGGED_S = 10.0
"""How much of the logs is shown."""


@dataclass(frozen=True, eq=False)
class ExportSource:
    record: Record
    twin: Twin
    robot: Robot | None

    @property
    def from_logs(self) -> bool:
        return self.record.setup.source == "logs"

    @property
    def machine(self) -> Robot:
        """The robot, where one is needed."""
        if self.robot is None:
            raise BadInput(
                "logs hold no scene and no task. To use a refitted robot, export it as MJCF, "
                "and give that as --robot-model when you export a scene"
            )
        return self.robot

    @cached_property
    def situation(self) -> Situation:
        return Situation(self.record)

    @property
    def chunks(self) -> list[Executed]:
        """Those that ran in a twin of this structure."""
        return self.situation.chunks if self.record.setup.source == "robot" else []

    @cached_property
    def world(self) -> World:
        return World(self.twin, self.robot)

    @cached_property
    def model(self) -> mujoco.MjModel:
        return scene_model(self.twin) if self.from_logs else self.world.model

    @cached_property
    def appearance(self) -> Appearance:
        return recorded_appearance(self.situation)

    @cached_property
    def drawn(self) -> mujoco.MjModel:
        """`model` as cameras would see it."""
        return self.model if self.from_logs else dressed_model(self.twin, self.robot, self.appearance)

    @cached_property
    def cameras(self) -> dict[str, Camera]:
        """The robot's, as registered and with the lenses that they reported; and those of imported views."""
        views = self.situation.observation.views if self.situation.file("observation") else []
        cameras = calibrated_cameras(self.robot) if self.robot else {}
        still = undisturbed(self.situation).still_views if views else []
        for view in views:
            imported = self.record.setup.source == "rgbd"
            mount = (
                LinkPose(**dict(geometry.as_pose(view.camera_to_world)))
                if imported
                else _registered(cameras[view.name].mount, [each for each in still if each.name == view.name])
            )
            cameras[view.name] = Camera(mount=mount, intrinsics=view.camera)
        return cameras

    @property
    def present(self) -> Array:
        """`qpos` of the twin's state, with the robot as last measured."""
        return self.world.qpos(joints=self.situation.joints if self.record.setup.source == "robot" else None)

    def start_of(self, executed: Executed) -> Array:
        return self.world.qpos(executed.twin.state, executed.motion.joints[0])

    @cached_property
    def motion(self) -> Array:
        """(T, nq), one row each `PERIOD`: the recorded controls replayed in this twin, or else one row."""
        if self.from_logs:
            return self._logged()
        replays = [rollout(self.world, self.start_of(chunk), chunk.motion.sent) for chunk in self.chunks]
        if any(replay.diverged for replay in replays):
            raise BadInput("the recorded chunks diverge in this twin")
        return np.vstack([replay.qpos for replay in replays] or [self.present])

    def _logged(self) -> Array:
        rows: list[Array] = []
        with ThreadPoolExecutor(1) as pool:
            for whole in self.record.current("logs", Logs).trials:
                if (left := LOGGED_S - len(rows) * PERIOD) < 1:
                    break
                trial = whole.part(slice(int(np.searchsorted(whole.time, whole.time[0] + left)) + 1))
                (predicted,) = LogReplay(self.model, [trial], pool, 1)(self.model)
                if not np.isfinite(predicted).all():
                    raise BadInput(f"{trial.source}: diverges in this model")
                times = np.arange(trial.time[0], trial.time[-1], PERIOD)
                qpos = np.tile(self.model.qpos0, (len(times), 1))
                qpos[:, addresses(self.model, trial)] = np.transpose(
                    [np.interp(times, trial.time, c) for c in predicted.T]
                )
                rows += list(qpos)
        return np.array(rows)


def _registered(mount: LinkPose, views: Sequence[View]) -> LinkPose:
    """Moved by the median of the corrections that the views got, which are mostly the calibration's error."""
    if not (corrections := [(view.sensor.shift, view.sensor.turn) for view in views if view.sensor]):
        return mount
    shift, turn = np.median(corrections, axis=0)
    pose = geometry.matrix(mount.pos, geometry.rotation(mount.quat))
    return mount.replace(**dict(geometry.as_pose(pose @ geometry.matrix(shift, geometry.turn_about(turn)))))


def replayed_chunks(record: Record) -> Iterator[tuple[Executed, Rollout, Appearance]]:
    """Every chunk of an episode, in the twin that it was gated in. Each reconstruction has its own appearance."""
    senses = [index for index, entry in enumerate(record.entries) if entry.stage == "sense"]
    for end in [*senses[1:], None]:
        situation = Situation(record, end)
        if situation.chunks:
            appearance = recorded_appearance(situation)
        for ran in situation.chunks:
            run = replay(World(ran.twin, situation.robot), ran, situation.settings)
            if not run.diverged:
                yield ran, run.rollout, appearance
