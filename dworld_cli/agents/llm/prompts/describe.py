"""Twins, the robot and the harness's findings as short texts for a model. Lengths are in metres."""

from collections.abc import Iterable, Iterator, Sequence

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from dworld_cli.checks import predicates
from dworld_cli.checks.gate import occupancy
from dworld_cli.checks.gate.verdict import GateTrial
from dworld_cli.checks.residuals.replay import replay
from dworld_cli.checks.situation import Executed, Situation
from dworld_cli.formats.observation import View
from dworld_cli.formats.records.decision import Change
from dworld_cli.formats.records.reports import Acceptance, Outcome, Residuals, amount
from dworld_cli.formats.records.twin import Twin, Viewpoint
from dworld_cli.robot import geometry
from dworld_cli.robot.model import PREFIX
from dworld_cli.twin import distance
from dworld_cli.twin.cloth import Material
from dworld_cli.twin.world import World

PATH_ROWS = 8
CLUSTER_M = 0.05
SAME_POSE = 0.005
"""In metres and radians."""


def vector(values: ArrayLike, digits: int = 3) -> str:
    return f"({', '.join(f'{x:g}' for x in np.round(np.ravel(values).astype(float), digits) + 0.0)})"


def _turn(matrix: ArrayLike) -> str:
    turn = np.reshape(matrix, (3, 3))
    if turn[2, 2] > 0.999:
        return f"yaw {np.arctan2(turn[1, 0], turn[0, 0]):z.3f}"
    return f"quat {vector(geometry.quaternion(turn))}"


def _size(world: World, data: mujoco.MjData, name: str) -> str:
    if name in world.cloths and (material := Material.of(world, name)).planar:
        return f"spread size {vector([*material.sides, material.thickness])}"
    return f"size {vector(predicates.size(world, data, name))}"


def _lie(world: World, data: mujoco.MjData, name: str) -> str:
    """A body's orientation. A cloth has none, and its corners say how it lies."""
    if name not in world.cloths:
        return _turn(data.xmat[world.bodies[name]])
    if not (material := Material.of(world, name)).planar:
        return "the top of a heap, whose corners are unknown"
    return f"corners {' '.join(map(vector, predicates.points_of(world, data, name)[material.corners]))}"


def bodies(twin: Twin) -> str:
    """Each body with its pose, size, joints and sites, in the world frame."""
    world = World(twin)
    model, data, lines = world.model, world.posed(), []
    for name, body in world.seen_as.items():
        if name == "world":
            continue
        thing = twin.things.get(name)
        what = f" [{' '.join(filter(None, (thing.colour, thing.category)))}]" if thing else ""
        parent = model.body(model.body_parentid[body]).name
        kind = "cloth" if name in world.cloths else "free" if name in world.free else "fixed"
        kind = f"part of {parent}" if kind == "fixed" and parent != "world" else kind
        centre = vector(predicates.centre(world, data, name))
        lines.append(
            f"- {name}{what}, {kind}: centre {centre}, {_size(world, data, name)}, {_lie(world, data, name)}"
        )
        lines[-1] += f"; {thing.note}" if thing and thing.note else ""
        for joint in map(model.joint, np.flatnonzero(model.jnt_bodyid == body)):
            if joint.name in world.joints:
                kind = "slide" if joint.type[0] == mujoco.mjtJoint.mjJNT_SLIDE else "hinge"
                lines.append(
                    f"  - {kind} joint {joint.name} = {data.qpos[joint.qposadr[0]]:.4f} in "
                    f"{vector(joint.range)}, axis {vector(data.xaxis[joint.id])} "
                    f"through {vector(data.xanchor[joint.id])}"
                )
        for site in map(model.site, np.flatnonzero(model.site_bodyid == body)):
            shape = mujoco.mjtGeom(site.type[0]).name.removeprefix("mjGEOM_").lower()
            size = {
                "cylinder": f"radius and half height {vector(site.size[:2], 4)}",
                "sphere": f"radius {site.size[0]:.4f}",
            }.get(shape, f"half size {vector(site.size, 4)}")
            lines.append(
                f"  - {shape} site {site.name}: centre {vector(data.site_xpos[site.id])}, "
                f"{size}, {_turn(data.site_xmat[site.id])}"
            )
    return "\n".join(lines)


def parameters(twin: Twin) -> str:
    """Grouped by the reason for their uncertainty, which many share."""
    groups: dict[str, list[str]] = {}
    for name, p in twin.parameters.items():
        reason = f"fitted: {p.evidence}" if p.provenance == "fitted" else p.reason
        groups.setdefault(reason, []).append(f"{name} {p.value:.4g} [{p.range[0]:.3g}, {p.range[1]:.3g}]")
    return "\n".join(f"- {', '.join(names)}: {reason}" for reason, names in groups.items())


def viewpoints(requests: Iterable[Viewpoint]) -> str:
    return "\n".join(f"- from {vector(v.pos)} at {vector(v.look_at)}: {v.reason}" for v in requests)


def distinct(every: Sequence[View], first: int = 0) -> list[int]:
    """The latest view from each pose: a camera that has not moved sees the same again."""
    latest: list[int] = []
    for i in reversed(range(first, len(every))):
        poses = (every[j].camera_to_world for j in latest if every[j].name == every[i].name)
        if not any(np.allclose(pose, every[i].camera_to_world, atol=SAME_POSE) for pose in poses):
            latest.insert(0, i)
    return latest


def views(every: Sequence[View]) -> str:
    listed = distinct(every)
    return "; ".join(
        f"{i} {view.name} at {vector(view.origin, 2)}{'' if view.counts is not None else ' (no depth)'}"
        for i, view in enumerate(every)
        if i in listed
    ) + (" (the rest repeat these)" if len(listed) < len(every) else "")


def arms(situation: Situation) -> str:
    robot, joints = situation.machine, situation.joints
    (pos,), (quat,) = robot.tools(joints[None])
    closures = zip(robot.closures(joints), robot.closures(situation.targets), strict=True)
    return "\n".join(
        f"- {arm}: tool at {vector(pos[a])}, quat {vector(quat[a])}, "
        f"closure {now:z.3f} (commanded {sent:z.2f})"
        for a, (arm, (now, sent)) in enumerate(zip(robot.arms, closures, strict=True))
    )


def robot(situation: Situation) -> str:
    machine, lines = situation.machine, []
    data, box = machine.posed(machine.home), machine.profile.workspace
    for name, arm in machine.profile.arms.items():
        cameras = [
            camera for camera, given in machine.profile.cameras.items() if given.mount.body == arm.tool.body
        ]
        lines.append(
            f"- arm {name}: shoulder at {vector(data.xpos[machine.rig.shoulders[name]], 2)}, opens "
            f"{arm.gripper.opening_m} m, finger tips {arm.gripper.reach_m} m past the tool frame"
        )
        to_tool = np.linalg.inv(machine.rig.frame(data, arm.tool))
        hand = np.flatnonzero(machine.model.geom_bodyid == machine.model.body(PREFIX + arm.tool.body).id)
        if len(corners := distance.corners(machine.model, data, hand) @ to_tool[:3, :3].T + to_tool[:3, 3]):
            lines[-1] += (
                f"; its hand fills {vector(corners.min(0))} to {vector(corners.max(0))} of the tool frame"
            )
        for camera in cameras:
            place = (to_tool @ machine.rig.frame(data, machine.mount(camera)))[:3, 3]
            lines[-1] += f"; the camera {camera} is at {vector(place)}"
    return "\n".join([*lines, f"- tools stay between {vector(box.low)} and {vector(box.high)}"])


def residuals(entries: Residuals) -> str:
    """Those past their tolerance, and those of the others that are not small."""
    ranked = sorted(entries.items(), key=lambda item: -item[1].excess)
    notable = [
        f"{name} {amount(name, r.value)}{f' EXCEEDS {amount(name, r.tolerance)}' if r.excess > 1 else ''}"
        for name, r in ranked
        if r.excess > 0.5
    ]
    rest = len(ranked) - len(notable)
    return ", ".join(
        [*notable, *([f"{rest} {'others ' * bool(notable)}under half their tolerance"] if rest else [])]
    )


def unexplained(situation: Situation, twin: Twin) -> str:
    """Where the cameras have measured something that the twin lacks, in clusters."""
    from scipy.cluster.hierarchy import fclusterdata

    cloud = occupancy.standing(situation)
    points, box = cloud.points[occupancy.unexplained(World(twin), cloud)], situation.machine.profile.workspace
    # More of the table, out where no tool goes, is in nobody's way.
    within = np.all((points > box.low) & (points < box.high), axis=1)
    points = points[within | (points[:, 2] > situation.settings.unexplained_m)]
    if len(points) < occupancy.FEWEST_POINTS:
        return "none"
    points = points[:: len(points) // 2000 + 1]
    labels = fclusterdata(points, CLUSTER_M, criterion="distance")
    clusters = sorted((points[labels == label] for label in np.unique(labels)), key=len, reverse=True)
    clusters = [cluster for cluster in clusters[:6] if len(cluster) >= occupancy.FEWEST_POINTS]
    return (
        "; ".join(f"{len(c)} points from {vector(c.min(0))} to {vector(c.max(0))}" for c in clusters)
        or "none"
    )


def _outcomes(outcomes: Sequence[Outcome]) -> str:
    """Each once: the last chunk often expects the goal."""
    margins = (f"{predicates.describe(o.predicate)} margin {o.margin:+.4f}" for o in outcomes)
    return "; ".join(dict.fromkeys(margins))


def executed(situation: Situation, done: Executed, latest: bool) -> str:
    """What a chunk measured. If the latest moved otherwise than predicted, with both paths."""
    report = done.report
    assert report
    lines = [
        f"Chunk {done.chunk.label!r} {f'was stopped: {report.stopped}' if report.stopped else 'ran in full'}."
    ]
    lines += [f"- alert: {alert}" for alert in report.alerts]
    lines += [f"- residuals: {residuals(report.residuals)}"]
    lines += [
        f"- {arm} first met resistance at action {event.measured}, predicted at {event.predicted}"
        for arm, event in report.resistance.items()
        if (event.measured, event.predicted) != (None, None)
    ]
    lines += [f"- measured expectations: {_outcomes(report.expectations)}"] if report.expectations else []
    motion = [r for name, r in report.residuals.items() if not name.startswith(("depth:", "silhouette:"))]
    strayed = report.stopped or report.alerts or any(entry.excess > 1 for entry in motion)
    missed = any(outcome.margin < 0 for outcome in report.expectations)
    return "\n".join([*lines, *(_paths(situation, done) if latest and (strayed or missed) else ())])


def _paths(situation: Situation, done: Executed) -> Iterator[str]:
    machine = situation.machine
    measured, predicted, _ = replay(World(done.twin, machine), done, situation.settings, depth=False).paths
    for a, arm in enumerate(machine.arms):
        if any(arm in action.arms for action in done.chunk.actions):
            gap = predicted.pos[:, a] - measured.pos[:, a]
            spread = np.linspace(0, len(gap) - 1, PATH_ROWS - 1).astype(int)
            yield f"- {arm}, by action: measured tool, predicted minus measured, closure measured/predicted"
            for i in sorted({*spread, np.linalg.norm(gap, axis=1).argmax()}):
                closures = f"{measured.closure[i, a]:z.3f}/{predicted.closure[i, a]:z.3f}"
                yield f"  {i}: {vector(measured.pos[i, a])} {vector(gap[i])} {closures}"


def out_of_range(twin: Twin, changes: Iterable[Change]) -> list[str]:
    """A warning for each revision that leaves the range which its parameter was given."""
    return [
        f"- {change.field} = {change.value:.4g} is OUTSIDE its range {vector(p.range, 4)} ({p.reason}). "
        "Accepting it widens the range; first rule out another parameter, or a wrong structure."
        for change in changes
        if (p := twin.parameters.get(change.field))
        and isinstance(change.value, float)
        and p.range[0] < p.range[1]
        and not p.range[0] <= change.value <= p.range[1]
    ]


def acceptance(report: Acceptance) -> str:
    lines = [
        f"- {ruling.field}: {'accepted' if ruling.accepted else 'REFUSED: ' + '; '.join(ruling.objections)}"
        for ruling in report.changes
    ]
    lines += [f"- before: {residuals(report.before)}", f"- after: {residuals(report.after)}"]
    lines += [
        f"- earlier chunk {effect.chunk!r} after: {residuals(effect.after)}" for effect in report.earlier[-3:]
    ]
    return "\n".join(lines)


def trial(tried: GateTrial) -> str:
    """The gate's verdict on a chunk, and how its rollout ends."""
    chunk, verdict, run = tried.chunk, tried.verdict, tried.rollout
    word = "passes" if verdict.passed else "is REFUSED"
    lines = [f"Chunk {chunk.label!r} ({len(chunk.actions)} actions, next {chunk.next}) {word}."]
    for refusal in verdict.refusals:
        lines.append(f"- {refusal}")
        if refusal.action is not None and refusal.check not in ("expectation", "goal") and chunk.actions:
            targets = chunk.actions[refusal.action].arms.items()
            lines[-1] += "".join(f" [{arm}'s target: {vector(target.pos)}]" for arm, target in targets)
    lines += [f"- {_outcomes(verdict.expectations)}"] if verdict.expectations else []
    if run is None:
        return "\n".join(lines)
    world, machine, data = run.world, tried.start.robot, run.world.posed(run.qpos[-1])
    if run.contacts and (touched := np.flatnonzero(run.contacts.touching.any(0))).size:
        lines.append(f"- the robot touches {', '.join(run.contacts.bodies[i] for i in touched)}")
    ends = [
        f"{arm} at {vector(predicates.centre(world, data, arm))} closure {closure:z.3f}"
        for arm, closure in zip(machine.arms, machine.closures(run.joints[-1]), strict=True)
        if any(arm in action.arms for action in chunk.actions)
    ]
    ends += [
        f"{name} centre {vector(predicates.centre(world, data, name))} {_lie(world, data, name)}"
        for name in verdict.moved
    ]
    ends += [f"joint {name} {value:.4f}" for name, value in run.end.joints.items()]
    return "\n".join([*lines, f"- ends with {'; '.join(ends)}"])
