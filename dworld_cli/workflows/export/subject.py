"""What an export shows: a twin, its robot if it has one, and its recorded motion."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import mujoco
import numpy as np

from dworld_cli.checks.situation import Executed, Situation
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.logs import Logs
from dworld_cli.formats.records.twin import Twin
from dworld_cli.robot.model import PERIOD, Robot
from dworld_cli.twin.log_replay import LogReplay, addresses
from dworld_cli.twin.rollout import rollout
from dworld_cli.twin.scene import scene_model
from dworld_cli.twin.world import World

LOGGED_S = 10.0
"""How much of the logs is shown."""


@dataclass(frozen=True, eq=False)
class Subject:
    record: Record
    twin: Twin
    robot: Robot | None

    @property
    def from_logs(self) -> bool:
        return self.record.setup.source == "logs"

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
