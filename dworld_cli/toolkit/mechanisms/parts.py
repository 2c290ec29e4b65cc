"""What a twin says of its moving parts: their joints, which cavities they shut, and the space that they sweep."""

from dataclasses import dataclass

import mujoco
import numpy as np

from dworld_cli.checks import predicates
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import Ungrounded
from dworld_cli.formats.records.predicates import Away, Joint, Near, Predicate, Upright
from dworld_cli.robot import geometry
from dworld_cli.twin import distance
from dworld_cli.twin.world import World

WITHIN_M, WITHIN_RAD = 0.008, 0.06
"""Of a value, and no more than an eighth of the joint's range."""
OPEN = 0.8
"""The share of its travel from which a part counts as open."""
SEATED_M, SEATED_RAD = 0.01, 0.07


def joint_of(world: World, name: str) -> str:
    """The named joint, or the only one of the named body and its parts."""
    if name in world.joints:
        return name
    own = [joint for joint in world.joints if world.moved_by(joint) in world.family(name)]
    if len(own) != 1:
        choice = f"; name one of {', '.join(own)}" if own else ""
        raise Ungrounded(f"{name} has {len(own)} slide or hinge joints in the twin{choice}")
    return own[0]


def slides(world: World, joint: str) -> bool:
    return bool(world.model.joint(joint).type[0] == mujoco.mjtJoint.mjJNT_SLIDE)


def tolerance(world: World, name: str) -> float:
    joint, within = world.model.joint(name), WITHIN_M if slides(world, name) else WITHIN_RAD
    return float(min(within, np.ptp(joint.range) / 8) if joint.limited[0] else within)


def between(joint: str, *ends: float) -> Joint:
    return Joint(joint=joint, min=round(min(ends), 5), max=round(max(ends), 5))


def handle_of(world: World, part: str) -> str | None:
    """The control site on a body, or on a door's lever."""
    things = world.twin.things
    if part in things and things[part].shuts and things[part].controls:
        return things[part].controls[0]
    sites = (site for thing in things.values() for site in thing.controls)
    return next((site for site in sites if world.model.site(site).bodyid[0] == world.body(part)), None)


def latch_of(world: World, part: str) -> str | None:
    """The joint by which a door's handle turns on it."""
    site = handle_of(world, part)
    body = world.model.body(world.model.site(site).bodyid[0]).name if site else part
    return next((joint for joint in world.joints if world.moved_by(joint) == body != part), None)


def shutters(world: World, name: str) -> list[str]:
    """The drawers, doors and lids of a thing or of a cavity; or the one of that name."""
    things = world.twin.things
    if name in things and things[name].shuts:
        return [name]
    cavities = things[name].cavities if name in things else [name]
    return [part for part, thing in things.items() if set(thing.shuts).intersection(cavities)]


@dataclass(frozen=True, eq=False)
class Shutter:
    """A drawer, door or lid. It is shut nearest to how the MJCF has it, and opens to the farther end of its range."""

    world: World
    name: str

    def __post_init__(self) -> None:
        if self.name not in self.world.twin.things or not self.world.twin.things[self.name].shuts:
            raise Ungrounded(f"{self.name} is no drawer, door or lid in the twin")

    @property
    def lifts_off(self) -> bool:
        return self.name in self.world.free

    @property
    def joint(self) -> str:
        return joint_of(self.world, self.name)

    @property
    def travel(self) -> float:
        return float(max(self.world.model.joint(self.joint).range, key=abs))

    @property
    def closed(self) -> float:
        """Its joint's value when it is shut."""
        return float(np.clip(0, *self.world.model.joint(self.joint).range))

    @property
    def cavities(self) -> list[str]:
        return self.world.twin.things[self.name].shuts

    @property
    def case(self) -> str:
        model = self.world.model
        return self.world.top_level(model.body(model.site(self.cavities[0]).bodyid[0]).name)

    @property
    def seat(self) -> Array:
        """Where its centre is when it is shut."""
        return predicates.centre(self.world, self.world.posed(self.world.model.qpos0), self.name)

    def opened(self) -> list[Predicate]:
        if not self.lifts_off:
            return [between(self.joint, OPEN * self.travel, 2 * self.travel)]
        across = float(np.median(predicates.size(self.world, self.world.posed(), self.name)))
        return [Away(subject=self.name, point=geometry.vec3(self.seat), by=round(OPEN * across, 3))]

    def shut(self) -> list[Predicate]:
        if not self.lifts_off:
            within = tolerance(self.world, self.joint)
            return [between(self.joint, self.closed - within, self.closed + within)]
        up = self.world.posed(self.world.model.qpos0).body(self.name).xmat[6:]
        return [
            Near(subject=self.name, point=geometry.vec3(self.seat), within=SEATED_M),
            Upright(body=self.name, axis=geometry.vec3(up), within=SEATED_RAD),
        ]

    def contents(self, qpos: Array) -> list[str]:
        data = self.world.posed(qpos)
        return [
            name
            for name in self.world.free
            if name != self.name
            and any(predicates.depth_in(self.world, data, name, c) > 0 for c in self.cavities)
        ]

    def distances(self, qpos: Array, points: Array) -> Array:
        """Of (N, 3) points from the space that it sweeps, seen from above [m]."""
        world, qpos, apart = self.world, qpos.copy(), np.full(len(points), np.inf)
        for value in () if self.lifts_off else np.linspace(0, self.travel, 7):
            qpos[world.joints[self.joint]] = value
            data, geoms = world.posed(qpos, world.scratch), world.geoms_of(self.name)
            level = np.c_[points[:, :2], np.full(len(points), predicates.centre(world, data, self.name)[2])]
            apart = np.minimum(apart, distance.point_distances(world.model, data, geoms, level).min(0))
        return apart

    def obstacles(self, qpos: Array, value: float, room: float) -> list[str]:
        """The loose bodies that it would come within `room` [m] of on its way to a value, but for its contents."""
        world, qpos, address = self.world, qpos.copy(), self.world.joints[self.joint]
        data, own = world.posed(qpos), self.contents(qpos)
        now = {
            name: predicates.gap(world, data, name, self.name, room) for name in world.free if name not in own
        }
        found = []
        for step in np.linspace(qpos[address], value, 9)[1:]:
            qpos[address] = step
            world.posed(qpos, data)
            # What stands beside it already counts only if it comes nearer.
            found += [
                n for n, gap in now.items() if predicates.gap(world, data, n, self.name, room) < gap - 0.002
            ]
        return list(dict.fromkeys(found))


def every_shutter(world: World) -> list[Shutter]:
    return [Shutter(world, name) for name, thing in world.twin.things.items() if thing.shuts]
