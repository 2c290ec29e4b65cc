"""Catching a wrong profile before an episode does, and working out what it may leave out."""

import mujoco
import numpy as np

from dworld_cli.formats import limits
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.observation import pixel_rays
from dworld_cli.formats.robot import Profile
from dworld_cli.robot import cameras, geometry, rays
from dworld_cli.robot.control import ik
from dworld_cli.robot.conversion import meshes
from dworld_cli.robot.model import PREFIX, Robot

PAD_SLACK_M = 0.008
CLOSED_ENOUGH = 0.85
GRASP_HEIGHTS_M = (0.02, 0.07)


def aimed(profile: Profile) -> Profile:
    """With every `look_at` turned into its mount's orientation."""
    turned = dict(profile.cameras)
    for name, camera in profile.cameras.items():
        if camera.look_at is None:
            continue
        forward = np.subtract(camera.look_at, camera.mount.pos)
        if not forward.any():
            raise BadInput(f"field cameras.{name}.look_at: is where the camera itself is")
        quat = geometry.quat4(geometry.quaternion(geometry.upright_camera(forward)))
        turned[name] = camera.replace(mount=camera.mount.replace(quat=quat), look_at=None)
    return profile.replace(cameras=turned)


def check(robot: Robot) -> None:
    profile, data = robot.profile, robot.posed(robot.home)
    for name, arm in profile.arms.items():
        tool = robot.rig.frame(data, arm.tool)
        _check_jaws(robot, name, tool)
        _check_closing(robot, name)
        if np.any(tool[:3, 3] < profile.workspace.low) or np.any(tool[:3, 3] > profile.workspace.high):
            raise BadInput(
                f"field arms.{name}.home: puts the tool at {_text(tool[:3, 3])}, outside the workspace"
            )
    if not any(camera.depth for camera in profile.cameras.values()):
        raise BadInput("field cameras: at least one camera must have depth")
    for name, camera in profile.cameras.items():
        pixels = camera.intrinsics.width * camera.intrinsics.height
        limits.require(pixels, limits.IMAGE_PIXELS, f"field cameras.{name}.intrinsics: pixels")
        pose, stride = robot.rig.frame(data, camera.mount), 1 + camera.intrinsics.width // 40
        clear = np.isinf(cameras.own_depth(robot, robot.home, camera.intrinsics, pose, stride))
        if clear.mean() < 0.2:
            raise BadInput(f"field cameras.{name}.mount: the camera is inside the robot, or sees little else")
        downward = (pixel_rays(camera.intrinsics, stride) @ pose[2, :3] < 0).mean()
        if not camera.mount.body and downward < 0.2:
            raise BadInput(
                f"field cameras.{name}.mount: looks away from the table; z is forward and y is down"
            )


def _check_jaws(robot: Robot, name: str, tool: Array) -> None:
    """Along the tool's y there has to be a finger on each side, as far apart as the profile says."""
    gripper, gaps = robot.profile.arms[name].gripper, []
    for closure in (0.0, 0.8):
        joints = robot.home.copy()
        robot.set_closure(joints, name, closure)
        # A hinged jaw swings back as it opens, so the rays lean back too.
        leans = np.linspace(0, 0.6, 7)[:, None] * -tool[:3, 2]
        directions = np.array([-tool[:3, 1] + leans, tool[:3, 1] + leans])
        origin = tool[:3, 3] + tool[:3, 1] * 0.004 * gripper.fixed_jaw
        met = rays.cast(robot.model, robot.posed(joints), origin, directions, groups=tuple(range(6))).depth
        gaps.append(met[(0, 1), np.isfinite(met).argmax(1)])
    opened, narrowed = gaps
    finger = robot.model.joint(PREFIX + gripper.joint).bodyid[0]
    if (tool[:3, 3] - robot.posed(robot.home).xpos[robot.model.body_parentid[finger]]) @ tool[:3, 2] < 0:
        raise BadInput(f"field arms.{name}.tool: its z points into the gripper, and has to point out")
    if np.isfinite(gaps).all() and narrowed.sum() > 0.8 * opened.sum():
        raise BadInput(f"field arms.{name}.gripper: the jaws do not close; are `open` and `closed` swapped?")
    lopsided = opened[0] - 0.004 if gripper.fixed_jaw else (opened[0] - opened[1]) / 2
    place = "on the fixed jaw" if gripper.fixed_jaw else "midway between the pads"
    if not np.isfinite(gaps).all() or abs(lopsided) > PAD_SLACK_M:
        raise BadInput(
            f"field arms.{name}.tool: is not {place}, "
            "with z out of the gripper and the fingers closing along y"
        )
    if abs(opened.sum() - gripper.opening_m) > PAD_SLACK_M + 0.1 * gripper.opening_m:
        raise BadInput(
            f"field arms.{name}.gripper.opening_m: is {gripper.opening_m:g}, but the model's jaws open "
            f"{opened.sum():.3f} m; if their hulls fill the gap, give `pads`"
        )


def _check_closing(robot: Robot, name: str) -> None:
    """With nothing between the fingers, the servo has to close them in its time."""
    gripper, data, targets = robot.profile.arms[name].gripper, robot.posed(robot.home), robot.home.copy()
    robot.set_closure(targets, name, 1.0)
    robot.rig.hold(data, targets)
    mujoco.mj_step(robot.model, data, round((1 / gripper.speed + 0.5) / robot.model.opt.timestep))
    if not (closure := robot.closures(data.qpos[robot.rig.qpos])[robot.arms.index(name)]) > CLOSED_ENOUGH:
        raise BadInput(
            f"field arms.{name}.gripper: closes only {closure:.0%} of the way; check `force_n`, its entry in "
            "`servos` against the joints' friction, and the `followers` against their ranges"
        )


def spanned(robot: Robot) -> Profile:
    """The profile with each arm's finger tips, and its span on the line from its base through the workspace."""
    profile, data, arms = robot.profile, robot.posed(robot.home), {}
    for name, arm in profile.arms.items():
        base, tool = data.xpos[robot.rig.shoulders[name]], robot.rig.frame(data, arm.tool)
        outward = (np.add(profile.workspace.low, profile.workspace.high) / 2 - base) * (1, 1, 0)
        outward = outward / np.linalg.norm(outward) if outward.any() else np.array([1.0, 0, 0])
        reached = [
            radius
            for radius in (np.arange(0.05, 1.5, 0.01) if arm.span_m is None else arm.span_m)
            if all(
                _reaches_down(robot, name, tool, base * (1, 1, 0) + radius * outward + (0, 0, z))
                for z in GRASP_HEIGHTS_M
            )
        ]
        if arm.span_m is None and len(reached) < 2:
            raise BadInput(
                f"field arms.{name}: cannot point its tool down at the table; check `base`, `tool` and `home`"
            )
        span = arm.span_m or (round(float(reached[0]), 2), round(float(reached[-1]), 2))
        gripper = arm.gripper.replace(reach_m=max(arm.gripper.reach_m, round(_tips_reach(robot, name), 3)))
        arms[name] = arm.replace(span_m=span, gripper=gripper)
    return profile.replace(arms=arms)


def _tips_reach(robot: Robot, arm: str) -> float:
    """How far the fingers ever stand out past the tool frame. A linkage's tips advance as it closes."""
    model, joints, reaches = robot.model, robot.home.copy(), []
    dof = robot.rig.dofs[robot.columns(arm)[-1]]
    hand = np.arange(model.nbody) == model.dof_bodyid[dof]
    for body in range(model.nbody):
        hand[body] |= hand[model.body_parentid[body]]
    for closure in (0.0, 0.5, 1.0):
        robot.set_closure(joints, arm, closure)
        tool = robot.rig.frame(data := robot.posed(joints), robot.profile.arms[arm].tool)
        corners = meshes.triangles(model, data, np.flatnonzero(hand[model.geom_bodyid]))
        reaches.append(((corners - tool[:3, 3]) @ tool[:3, 2]).max())
    return float(max(reaches))


def _reaches_down(robot: Robot, arm: str, home: Array, point: Array) -> bool:
    across = home[:3, 1] * (1, 1, 0) if abs(home[2, 1]) < 0.9 else np.array([0.0, 1, 0])
    across /= np.linalg.norm(across)
    down = geometry.as_pose(
        geometry.matrix(point, np.stack([np.cross(across, (0, 0, -1)), across, (0, 0, -1)], 1))
    )
    joints = robot.home[robot.columns(arm)]
    for _ in range(3):
        solution = ik.solve(robot, arm, tuple(joints), down.pos, down.quat)
        joints = solution.joints
    return solution.reached


def _text(point: Array) -> str:
    return str(np.round(point, 3).tolist())
