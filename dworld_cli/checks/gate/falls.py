"""What the gate refuses of the bodies themselves: a fall, being knocked off a support, leaving the workspace."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import mujoco
import numpy as np

from dworld_cli.checks import predicates
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.decision import Chunk
from dworld_cli.formats.records.predicates import Inside, Predicate
from dworld_cli.formats.records.reports import Refusal
from dworld_cli.formats.settings import Settings
from dworld_cli.robot import geometry
from dworld_cli.robot.control.controller import Stream
from dworld_cli.twin import distance
from dworld_cli.twin.rollout import Rollout
from dworld_cli.twin.world import SCENE_GROUP, World

GRAVITY = 9.81
_FALLING = re.compile(
    r"\b(drop|throw|toss|knock|topple|tip|dump|pour)\b|\b(push|shove|sweep|slide|roll)\b[^,;.]*\b(off|over)\b"
)
_NEGATION = re.compile(r"\b(not|never|without|avoid|dont)\b|n['\u2019]t\b")


def asks_for_a_fall(task: str) -> bool:
    """Whether the user's own words do. A goal alone cannot say so, since an agent writes it."""
    return bool(_FALLING.search(_NEGATION.split(task.lower(), maxsplit=1)[0]))


@dataclass(frozen=True, eq=False)
class _Course:
    """Of a free body's centre of mass."""

    pos: Array
    """(T + 1, 3)"""
    falls: Array
    """(T,) [m] the height of a free fall that ends as this period does. Being lowered comes to millimetres."""

    @classmethod
    def of(cls, run: Rollout, name: str) -> "_Course":
        body = run.world.model.body(name)
        pose, speed = run.qpos[:, run.world.free[name] :][:, :7], run.qvel[:, body.dofadr[0] :][:, :6]
        turns = geometry.rotation(pose[:, 3:])
        pos = pose[:, :3] + turns @ body.ipos
        sinking = -speed[:, 2] - np.vecdot(turns[:, 2], np.cross(speed[:, 3:], body.ipos))
        return cls(pos, np.maximum(sinking[:-1], 0) ** 2 / (2 * GRAVITY) - np.diff(pos[:, 2]))


def losses(
    chunk: Chunk, goal: Sequence[Predicate], task: str, stream: Stream, run: Rollout, settings: Settings
) -> Iterator[Refusal]:
    """`run` goes on until the scene is at rest. No declaration lifts these checks."""
    if settings.fall_m is None:
        return
    world, last = run.world, len(stream.ends) - 1
    assert world.robot
    shifts = run.displacements(np.r_[stream.ends, len(run.qpos) - 1])
    if not (moved := [name for name, shift in shifts.items() if shift.max() > settings.moved_m]):
        return
    start, end = world.posed(run.qpos[0]), world.posed(run.qpos[-1])

    def achieved(wanted: Sequence[Predicate]) -> list[Predicate]:
        return [p for p in wanted if predicates.margin(world, end, p, settings) > 0]

    asked = {
        name
        for predicate in (achieved(goal) if asks_for_a_fall(task) else ())
        if predicates.margin(world, start, predicate, settings) <= 0
        for name in predicates.names(predicate)[:1]
    }
    inserted = achieved([p for p in (*goal, *chunk.expect) if isinstance(p, Inside)])
    for name in moved:
        if name in asked or not (name in world.free or name in world.cloths):
            continue
        guided = max((_guide(world, end, p, name) for p in inserted if isinstance(p, Inside)), default=0.0)
        if name in world.free:
            course, most = _Course.of(run, name), settings.fall_m + guided
            if (height := course.falls.max()) > most:
                # A twin has no floor, so what leaves the table falls without end.
                below = course.pos[-1, 2] < world.robot.profile.workspace.low[2] - most
                how = "out of the workspace" if below else f"{height * 1e3:.0f} mm"
                message = f"{name} falls {how}; the most allowed is {most * 1e3:.0f} mm"
                action = stream.action_at(int(np.argmax(course.falls > settings.fall_m)))
                yield Refusal(
                    check="fall", message=message, action=action, bodies=[name], margin=most - height
                )
                continue
        if not guided and not _touched(run, name, -1):
            for check, text, margin in _stranded(chunk, run, name, start, end, settings):
                yield Refusal(
                    check=check, message=f"{name} {text}", action=last, bodies=[name], margin=margin
                )


def _guide(world: World, data: mujoco.MjData, inside: Inside, name: str) -> float:
    """How far a body may drop because it goes into a cavity, or over a peg: their height."""
    if name == inside.body:
        sites = [world.model.site(cavity) for cavity in predicates.cavities(world, inside.container)]
        return max(2 * site.size[2 if site.type[0] == mujoco.mjtGeom.mjGEOM_BOX else 1] for site in sites)
    if name == world.twin.cavity_owners.get(inside.container, inside.container):
        return float(np.ptp(predicates.points_of(world, data, inside.body)[:, 2]))
    return 0.0


def _touched(run: Rollout, name: str, step: int) -> bool:
    assert run.contacts
    parts = run.world.family(name) if name in run.world.bodies else [name]
    return bool(run.contacts.touching[step, np.isin(run.contacts.bodies, parts)].any())


def _stranded(
    chunk: Chunk, run: Rollout, name: str, start: mujoco.MjData, end: mujoco.MjData, settings: Settings
) -> Iterator[tuple[str, str, float]]:
    """Checks, their words and their margins, for a body that has moved and that the robot has let go."""
    world = run.world
    assert world.robot
    box = world.robot.profile.workspace
    before, after = (
        data.xipos[world.bodies[name]] if name in world.free else predicates.centre(world, data, name)
        for data in (start, end)
    )
    # A workspace may keep the tool off the table, at the height 0, and what lies on that is not outside.
    low = (*box.low[:2], min(box.low[2], 0.0, before[2] - settings.moved_m))
    was, now = (float(np.minimum(point - low, box.high - point).min()) for point in (before, after))
    # What lies outside already may be brought nearer.
    if now < min(0.0, was - settings.moved_m):
        yield "workspace", f"ends outside the workspace, at {np.round(after, 3).tolist()}", now
    if name not in world.free:
        return
    if not (name in chunk.moves or _touched(run, name, 0)):
        sunk = before[2] - after[2] - _support_sinks(world, name, start, end)
        if sunk > settings.moved_m:
            yield (
                "fall",
                f"is knocked over or off its support, {sunk * 1e3:.0f} mm down",
                settings.moved_m - sunk,
            )
    if _at_the_edge(world, end, name, settings) and not _at_the_edge(world, start, name, settings):
        yield (
            "fall",
            f"ends within {settings.moved_m * 1e3:.0f} mm of tipping off the table",
            -settings.moved_m,
        )


def _support_sinks(world: World, name: str, start: mujoco.MjData, end: mujoco.MjData) -> float:
    """The farthest that a body which it touched at the start goes down, as a toaster's carriage does."""
    model, own = world.model, world.geoms_of(name)
    others, near = np.setdiff1d(world.geoms, own), predicates.TOUCHING_M
    return max(
        (
            start.xipos[body, 2] - end.xipos[body, 2]
            for body in distance.bodies_near(model, start, own, others, near)
            if distance.gap(model, start, own, others[model.geom_bodyid[others] == body]) < near
        ),
        default=0.0,
    )


def _at_the_edge(world: World, data: mujoco.MjData, name: str, settings: Settings) -> bool:
    """Whether nothing in the workspace is under some point beside its centre of mass. A twin is not exact."""
    assert world.robot and settings.fall_m
    body, groups = world.bodies[name], (np.arange(6) == SCENE_GROUP).astype(np.uint8)
    deepest = world.robot.profile.workspace.low[2] - settings.fall_m
    for angle in np.arange(8) * np.pi / 4:
        point = data.xipos[body] + settings.moved_m * np.array([np.cos(angle), np.sin(angle), 0])
        down = mujoco.mj_ray(world.model, data, point, np.array([0, 0, -1.0]), groups, True, body, None)
        if down < 0 or point[2] - down < deepest:
            return True
    return False
