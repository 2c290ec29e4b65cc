"""Twins that are their scene's own MJCF, so that motion can be tested apart from perception."""

import mujoco
import numpy as np

from dworld_cli.checks import predicates
from dworld_cli.checks.gate.verdict import ChunkStart
from dworld_cli.formats.records.twin import Thing, Twin
from dworld_cli.formats.settings import Settings
from dworld_cli.robot.conversion.loading import load_robot
from dworld_cli.toolkit import skills
from dworld_cli.toolkit.motion.search import Search
from dworld_cli.twin.rollout import hold_still
from dworld_cli.twin.world import World


def start_in(mjcf, robot=None, points=(), **fields):
    """The robot at home in the settled scene. A site with its body's name is that body's cavity."""
    robot, spec = robot or load_robot(), mujoco.MjSpec.from_string(mjcf)
    spec.compile()
    things = {site.name: Thing(cavities=[site.name]) for site in spec.sites if site.name == site.parent.name}
    twin = Twin(**{"mjcf": spec.to_xml(), "things": things, **fields})
    loose = World(twin, robot)
    world = World(twin.replace(state=hold_still(loose, loose.qpos(), 1.0).end), robot, sensing=True)
    return ChunkStart(world, Settings(), world.qpos(), robot.home, np.reshape(points, (-1, 3)))


def performed(start, skill, body, target="", value=None, goal=()):
    """The trials of one skill."""
    origin = tuple(predicates.centre(start.world, start.world.posed(start.qpos), body))
    return skills.named(skill).plan(
        Search(goal=goal), start, skills.Step(skill, body, target, origin, value=value)
    )


def at_end(trials):
    """The model and the data after them."""
    end = trials[-1].end
    return end.world.model, end.world.posed(end.qpos)


def box(low, high, more=""):
    pos, size = (" ".join(map(str, each)) for each in (np.add(low, high) / 2, np.subtract(high, low) / 2))
    return f'<geom type="box" pos="{pos}" size="{size}" {more}/>'


def body(name, x, y, *geoms, yaw=0, z=0, free=True):
    return f'<body name="{name}" pos="{x} {y} {z}" euler="0 0 {yaw}">{"<freejoint/>" * free}{"".join(geoms)}</body>'
