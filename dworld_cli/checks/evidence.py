"""Whether the measurements favour one twin over another. Eq. 2 only asks that they do not speak against it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dworld_cli.checks import physics
from dworld_cli.checks.gate import occupancy
from dworld_cli.checks.residuals.replay import Replay
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.twin import Twin
from dworld_cli.twin.rollout import Rollout, rollout
from dworld_cli.twin.world import World

STILL_TICKS = 25


@dataclass(frozen=True, eq=False)
class RevisedTwin:
    """A twin in its present state, with its replay of the latest record."""

    situation: Situation
    twin: Twin
    replay: Replay

    @property
    def world(self) -> World:
        """It has the twin's parameters, and not its state."""
        return self.replay.world

    @cached_property
    def still(self) -> Rollout:
        """While the robot holds its targets, and so its grip."""
        start = self.world.qpos(self.twin.state, self.situation.joints)
        return rollout(self.world, start, np.tile(self.situation.targets, (STILL_TICKS + 1, 1)))

    @cached_property
    def drifts(self) -> dict[str, str]:
        """In words, each body that does not stay where the twin has it."""
        return physics.drifts(self.still, self.situation.settings.moved_m)

    @cached_property
    def standing(self) -> Replay:
        """Against every view of the scene as it stands."""
        situation = self.situation
        return Replay(self.world, situation.settings, situation.still_views, None, self.twin.state)

    @cached_property
    def unexplained(self) -> int:
        cloud = occupancy.standing(self.situation)
        return len(cloud.points[occupancy.unexplained(World(self.twin), cloud)])

    @property
    def grips(self) -> Array:
        """(arms,) in tolerances, how far the fingers are from where this twin would have them."""
        closures = self.situation.machine.closures(np.array([self.still.joints[-1], self.situation.joints]))
        return (closures[0] - closures[1]) / self.situation.settings.closure


def favours(revised: RevisedTwin, other: RevisedTwin, least: float) -> bool:
    """Whether the motion, the depth or the grip fits `revised` better, by `least` squared tolerances."""

    def better(ours: Array, theirs: Array) -> bool:
        return bool(theirs @ theirs - ours @ ours > least)

    # A body may leave one camera's view for the place where another shows it, which `errors` gives no credit for.
    ours, theirs = revised.replay.residuals, other.replay.residuals
    put_right = any(
        ours[name].excess < 1
        and better(np.array([ours[name].excess]), np.array([theirs[name].excess - 1]).clip(0))
        for name in ours.keys() & theirs.keys()
    )
    return (
        put_right
        or better(revised.replay.errors(other.replay), other.replay.errors())
        or better(revised.standing.errors(other.standing), other.standing.errors())
        or other.unexplained - revised.unexplained >= occupancy.FEWEST_POINTS
        or better(revised.grips, other.grips)
    )


def upholds(revised: RevisedTwin, other: RevisedTwin) -> bool:
    """Whether it keeps a body at rest that would leave its place in the other, as the real scene is at rest."""
    return bool(other.drifts.keys() - revised.drifts.keys())
