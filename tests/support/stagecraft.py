"""Small hand-written scenes, twins of them, and chunks, for tests of the harness."""

import mujoco
import numpy as np

from dworld_cli import api
from dworld_cli.checks.review import start_of
from dworld_cli.formats.records.twin import Binding, Parameter, Thing
from dworld_cli.simulator.world import SimulatedRobot
from dworld_cli.toolkit.motion import poses
from dworld_cli.toolkit.motion.path import Path

BLOCK = """<body name="block" pos="-0.08 -0.1 0"><freejoint name="block"/>
  <geom name="block" type="box" size="0.02 0.02 0.02" pos="0 0 0.02" rgba="0.8 0.1 0.1 1" friction="0.6"/></body>"""
POST = """<body name="post" pos="-0.05 0.1 0">
  <geom name="post" type="box" size="0.025 0.025 0.07" pos="0 0 0.07" rgba="0.1 0.2 0.8 1"/></body>"""
UNGUARDED = api.Settings(unseen_slowdown=1)
"""No survey comes before a plan's first chunk, and every action takes the time that it is written with."""


def table(*bodies):
    return f"""<mujoco><option fricmix="min"/><worldbody><light pos="0 0 2" dir="0.2 0.1 -1" directional="true"/>
      <body name="table"><geom name="table" type="box" size="0.6 0.4 0.02" pos="0 0 -0.02" rgba="0.6 0.55 0.5 1"/></body>
      {"".join(bodies)}</worldbody></mujoco>"""


def parameter(value, low, high, provenance="estimated", *, to):
    bound = [Binding(field=field, scale=scale) for field, scale in to.items()]
    return Parameter(value=value, estimate=value, range=(low, high), provenance=provenance, bindings=bound)


def kitchen(thickness=0.012, support=0.08):
    """A toaster and a slice in a holder, as MJCF and as a twin with named parameters."""
    rail = thickness / 2 + 0.0055
    shell = 'type="box" rgba="0.2 0.3 0.7 1"'
    mjcf = table(
        f"""<body name="rack" pos="-0.1 -0.12 0">
          <geom name="rail0" type="box" size="0.055 0.004 0.02" pos="0 {rail} 0.02" rgba="0.7 0.7 0.7 1"/>
          <geom name="rail1" type="box" size="0.055 0.004 0.02" pos="0 {-rail} 0.02" rgba="0.7 0.7 0.7 1"/></body>
        <body name="bread" pos="-0.1 -0.12 0"><freejoint name="bread"/>
          <geom name="bread" type="box" size="0.048 {thickness / 2} 0.052" pos="0 0 0.052" mass="0.03" friction="0.6"
                rgba="0.85 0.62 0.33 1"/></body>
        <body name="toaster" pos="-0.04 0.1 0" euler="0 0 160">
          <geom {shell} size="0.085 0.017 0.07" pos="0 0.034 0.07"/><geom {shell} size="0.085 0.017 0.07" pos="0 -0.034 0.07"/>
          <geom {shell} size="0.01 0.017 0.07" pos="0.075 0 0.07"/><geom {shell} size="0.01 0.017 0.07" pos="-0.075 0 0.07"/>
          <site name="slot" type="box" size="0.065 0.017 {(0.14 - support) / 2}" pos="0 0 {(0.14 + support) / 2}" group="4"/>
          <body name="lever"><joint name="lever" type="slide" axis="0 0 -1" range="0 0.03" frictionloss="3" damping="8"
                                    armature="0.1" solimpfriction="0.999 0.9999 0.001"/>
            <geom name="support" type="box" size="0.064 0.016 0.004" pos="0 0 {support - 0.004}" mass="0.03" rgba="0.1 0.1 0.1 1"/>
            <geom name="handle" type="box" size="0.015 0.016 0.006" pos="0.1 0 0.11" mass="0.02" rgba="0.1 0.1 0.1 1"/>
            <site name="handle" type="box" size="0.015 0.016 0.006" pos="0.1 0 0.11" group="4"/></body></body>"""
    )
    widths = {"geom.bread.size[1]": 0.5, "geom.rail0.pos[1]": 0.5, "geom.rail1.pos[1]": -0.5}
    floors = {"geom.support.pos[2]": 1, "site.slot.pos[2]": 0.5, "site.slot.size[2]": -0.5}
    parameters = {
        "bread.thickness": parameter(thickness, 0.008, 0.025, to=widths),
        "bread.height": parameter(
            0.104, 0.1, 0.108, to={"geom.bread.size[2]": 0.5, "geom.bread.pos[2]": 0.5}
        ),
        "bread.friction": parameter(0.6, 0.2, 1.0, "prior", to={"geom.bread.friction[0]": 1}),
        "bread.mass": parameter(0.03, 0.01, 0.1, "prior", to={"geom.bread.mass": 1}),
        "toaster.support": parameter(support, 0.04, 0.1, to=floors),
        "toaster.travel": parameter(0.03, 0.015, 0.05, to={"joint.lever.range[1]": 1}),
    }
    things = {
        "bread": Thing(category="bread"),
        "toaster": Thing(category="toaster", cavities=["slot"], controls=["handle"]),
    }
    return api.Twin(mjcf=mjcf, parameters=parameters, things=things)


def begin(folder, scene, twin, task="pick up the block", seed=0, **options):
    """A session in the MJCF `scene`, with `twin` (a Twin or MJCF) as the current twin."""
    folder.mkdir(exist_ok=True)
    (folder / "scene.xml").write_text(scene)
    (api.Twin(mjcf=twin) if isinstance(twin, str) else twin).save(folder / "twin.json")
    given = api.Options(
        task=task, scene=str(folder / "scene.xml"), twin=folder / "twin.json", seed=seed, **options
    )
    return api.start(folder / "record", given)


def path(session):
    situation = session.situation
    return Path(start_of(situation, situation.current))


def down_at(x, y, z):
    return poses.tool_pose((x, y, z), (0, 1, 0))


def through_post(session, **declared):
    """A chunk whose gripper sweeps sideways through the place of POST."""
    way = (
        path(session)
        .grip("left", 1)
        .line("left", down_at(-0.17, 0.1, 0.2))
        .line("left", down_at(-0.17, 0.1, 0.08))
    )
    return api.Chunk(actions=way.line("left", down_at(0.0, 0.1, 0.08)).actions, **declared)


def nod(session, **fields):
    return api.Chunk(actions=path(session).shift("left", np.array([0, 0, -0.04])).actions, **fields)


def change(field, value):
    return api.Change.model_validate({"field": field, "value": value, "reason": "a test", "evidence": "none"})


def gated(session, chunk, **fields):
    api.plan(session, api.Decision(chunk=chunk, **fields))
    return api.gate(session)


def checks(verdict):
    return {refusal.check for refusal in verdict.refusals}


def true_world(session):
    """The simulator's own state. The session lets go of the robot, and finds it again as it is left."""
    session.close()
    return SimulatedRobot.resume(session.record.setup.link.removeprefix("sim:"))


def shove(session, body, offset):
    """Move a free body behind the harness's back."""
    world = true_world(session)
    world.data.joint(world.model.body(body).jntadr[0]).qpos[:3] += offset
    mujoco.mj_step(world.model, world.data, 100)
    world.checkpoint()
