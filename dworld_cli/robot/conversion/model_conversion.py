"""From anyone's MJCF to the model that dworld runs: self-contained, small, with a servo on every joint."""

import copy
import itertools

import mujoco
import numpy as np

from dworld_cli.formats.errors import BadInput, naming, unknown
from dworld_cli.formats.robot import Profile
from dworld_cli.robot.conversion import servos
from dworld_cli.robot.conversion.collision_geoms import Shapes

_MOVING = (mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE)
_ROTOR = 0.02
"""[kg m^2] of a geared motor."""
_MOST_DRAG = 0.6
"""The share of a gripper's force that its damping may take at full speed."""
_JOINT_FIELDS = {
    "pos": "jnt_pos",
    "axis": "jnt_axis",
    "range": "jnt_range",
    "solref_limit": "jnt_solref",
    "solimp_limit": "jnt_solimp",
}


def prepare(model: mujoco.MjModel, profile: Profile) -> str:
    """MJCF of the bodies that carry the profile's arms. Floors, lights and other things are left out."""
    _check_names(model, profile)
    followers = servos.couplings(model, profile)
    roots = {model.body_rootid[model.joint(name).bodyid[0]] for name in profile.joints}
    kept = np.flatnonzero(np.isin(model.body_rootid, list(roots)))
    _check_joints(model, profile, kept, set(followers))
    model = _with_rotors(model, profile)
    data = _at_home(model, profile, followers)

    spec = mujoco.MjSpec()
    spec.modelname, spec.compiler.degree = profile.name, False
    spec.option.density, spec.option.viscosity = model.opt.density, model.opt.viscosity
    shapes, bodies = (
        Shapes(spec, model, _at_home(model, profile, followers, closed=True), profile),
        {0: spec.worldbody},
    )
    for i in kept.tolist():
        bodies[i] = _copy_body(model, i, bodies[model.body_parentid[i]], profile)
        shapes.dress(bodies[i], i)
    for name, (leader, offset, ratio) in followers.items():
        link = spec.add_equality(type=mujoco.mjtEq.mjEQ_JOINT, name1=name, name2=leader, solref=(0.01, 1))
        link.data[:5], link.solimp[:3] = (offset, ratio, 0, 0, 0), (0.98, 0.995, 0.001)
    for name, servo in servos.servos(model, data, profile).items():
        actuator = spec.add_actuator(name=name, target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        actuator.set_to_position(kp=servo.kp, kv=servo.kv)
        actuator.biasprm[0] = servo.kp * servo.offset
        if servo.delay_s:
            # `Robot.attach` sets the number of samples for its time step.
            actuator.delay, actuator.nsample, actuator.interp = servo.delay_s, 2, 1
        if servo.force:
            actuator.forcerange = (-servo.force, servo.force)
    _ease_grippers(spec, profile, followers)
    for pair in _excluded(model, kept, profile, followers):
        spec.add_exclude(bodyname1=bodies[pair[0]].name, bodyname2=bodies[pair[1]].name)
    _part_overlaps(spec, profile, followers)
    return str(spec.to_xml())


def _with_rotors(model: mujoco.MjModel, profile: Profile) -> mujoco.MjModel:
    """Without a rotor, a light wrist gets a limp stand-in servo, and MuJoCo lets its dry friction creep and rattle."""
    model = copy.copy(model)
    for joint in (model.joint(name) for arm in profile.arms.values() for name in arm.joints):
        if not joint.armature[0] and (joint.frictionloss[0] or not model.nu):
            joint.armature = _ROTOR
    return model


def _check_names(model: mujoco.MjModel, profile: Profile) -> None:
    joints = [model.joint(i).name for i in range(model.njnt)]
    bodies = [model.body(i).name for i in range(1, model.nbody)]
    wanted = [
        (f"cameras.{n}.mount", "body", c.mount.body) for n, c in profile.cameras.items() if c.mount.body
    ]
    for name, arm in profile.arms.items():
        wanted += [(f"arms.{name}.joints", "joint", joint) for joint in arm.joints]
        wanted += [(f"arms.{name}.gripper", "joint", j) for j in (arm.gripper.joint, *arm.gripper.followers)]
        wanted += [(f"arms.{name}.tool", "body", arm.tool.body)]
        wanted += [(f"arms.{name}.gripper.pads", "body", pad.body) for pad in arm.gripper.pads]
    for field, kind, name in wanted:
        if name not in (valid := list(filter(None, joints if kind == "joint" else bodies))):
            raise BadInput(f"field {field}: {unknown(kind, name, valid)}")


def _check_joints(model: mujoco.MjModel, profile: Profile, kept: np.ndarray, followers: set[str]) -> None:
    for joint in map(model.joint, np.flatnonzero(np.isin(model.jnt_bodyid, kept))):
        name = joint.name or f"of {model.body(joint.bodyid[0]).name}"
        if mujoco.mjtJoint(joint.type[0]) not in _MOVING:
            raise BadInput(
                f"the model's joint {name!r} is free or a ball; a robot has a fixed base, hinges and slides"
            )
        if name not in {*profile.joints, *followers}:
            raise BadInput(
                f"the model's joint {name!r} is not in the profile: list it among an arm's joints, or among "
                "a gripper's followers (a ratio of 0 holds it still)"
            )
    for name, arm in profile.arms.items():
        with naming(f"field arms.{name}"):
            chain: list[str] = []
            body = model.body(arm.tool.body).id
            while body:
                chain = [model.joint(j).name for j in np.flatnonzero(model.jnt_bodyid == body)] + chain
                body = model.body_parentid[body]
            if (chain := [joint for joint in chain if joint not in followers]) != arm.joints:
                raise BadInput(f"the joints from the base to the tool's body are {chain}, not {arm.joints}")
            gripper = arm.gripper
            values = [
                *zip(arm.joints, arm.home, strict=True),
                (gripper.joint, gripper.open),
                (gripper.joint, gripper.closed),
            ]
            for joint_name, value in values:
                joint = model.joint(joint_name)
                if joint.limited[0] and not joint.range[0] <= value <= joint.range[1]:
                    span = f"{joint.range[0]:.6g} to {joint.range[1]:.6g}"
                    raise BadInput(
                        f"{value:g} is outside the range of {joint_name!r}, {span} (radians or metres)"
                    )


def _at_home(
    model: mujoco.MjModel,
    profile: Profile,
    followers: dict[str, tuple[str, float, float]],
    closed: bool = False,
) -> mujoco.MjData:
    data = mujoco.MjData(model)
    for name, value in zip(profile.joints, profile.home, strict=True):
        data.joint(name).qpos = value
    for arm in profile.arms.values() if closed else ():
        data.joint(arm.gripper.joint).qpos = arm.gripper.closed
    for name, (leader, offset, ratio) in followers.items():
        data.joint(name).qpos = offset + ratio * data.joint(leader).qpos
    mujoco.mj_forward(model, data)
    return data


def _copy_body(model: mujoco.MjModel, i: int, parent: mujoco.MjsBody, profile: Profile) -> mujoco.MjsBody:
    own = model.body(i)
    body = parent.add_body(name=own.name or f"body#{i}", pos=own.pos, quat=own.quat, explicitinertial=True)
    body.mass, body.inertia, body.ipos, body.iquat = own.mass[0], own.inertia, own.ipos, own.iquat
    compensated = profile.compensates_gravity
    body.gravcomp = model.body_gravcomp[i] if compensated is None else float(compensated)
    for j in np.flatnonzero(model.jnt_bodyid == i):
        source = model.joint(j)
        fields = {name: getattr(model, array)[j] for name, array in _JOINT_FIELDS.items()}
        joint = body.add_joint(name=source.name, type=mujoco.mjtJoint(source.type[0]), **fields)
        joint.ref, joint.limited = source.qpos0[0], int(source.limited[0])
        joint.armature, joint.frictionloss = source.armature[0], source.frictionloss[0]
        joint.damping[0], joint.solimp_friction = source.damping[0], model.dof_solimp[source.dofadr[0]]
        if source.name not in (name for arm in profile.arms.values() for name in arm.joints):
            # Fingers of a few grams would give way to their own coupling; a gripper's gears are heavier.
            joint.armature = max(joint.armature, 0.2 if joint.type == _MOVING[1] else 0.002)
        elif model.jnt_actfrclimited[j]:
            joint.actfrcrange = model.jnt_actfrcrange[j]
    return body


def _ease_grippers(
    spec: mujoco.MjSpec, profile: Profile, followers: dict[str, tuple[str, float, float]]
) -> None:
    """`force_n` is what reaches the pads, so the losses that a gripper's own motor overcomes are taken out."""
    for gripper in (arm.gripper for arm in profile.arms.values() if arm.gripper.joint not in profile.servos):
        ratios = {name: ratio for name, (leader, _, ratio) in followers.items() if leader == gripper.joint}
        joints = [(spec.joint(name), ratio) for name, ratio in (ratios | {gripper.joint: 1.0}).items()]
        speed = gripper.speed * abs(gripper.open - gripper.closed)
        drag = speed * sum(joint.damping[0] * ratio**2 for joint, ratio in joints)
        most = _MOST_DRAG * spec.actuator(gripper.joint).forcerange[1]
        for joint, _ in joints:
            joint.frictionloss, joint.damping[0] = 0, joint.damping[0] * most / max(drag, most)


def _excluded(
    model: mujoco.MjModel, kept: np.ndarray, profile: Profile, followers: dict[str, tuple[str, float, float]]
) -> list[tuple[int, int]]:
    """What the model excludes, a first link and its fixed base, and the parts of one gripper."""
    weld = model.body_weldid
    hands = {name: arm for arm, part in profile.arms.items() for name in [part.gripper.joint]}
    hands |= {name: hands[leader] for name, (leader, _, _) in followers.items() if leader in hands}
    fingers = {model.joint(name).bodyid[0]: arm for name, arm in hands.items()}
    return [
        (a, b)
        for a, b in itertools.combinations(kept, 2)
        if (a << 16) + b in model.exclude_signature
        or (not weld[a] and weld[b] and not weld[model.body_parentid[weld[b]]])
        or fingers.get(weld[a], 0) == fingers.get(weld[b], 1)
    ]


def _part_overlaps(
    spec: mujoco.MjSpec, profile: Profile, followers: dict[str, tuple[str, float, float]]
) -> None:
    """Hulls of links that are two joints apart may overlap at home; anything else that does is a mistake."""
    model = spec.compile()
    weld, contacts = model.body_weldid, _at_home(model, profile, followers).contact.geom
    for pair in sorted({tuple(sorted(bodies)) for bodies in model.geom_bodyid[contacts].tolist()}):
        first, second = (model.body(body).name for body in pair)
        inner, outer = sorted(weld[list(pair)])
        if weld[model.body_parentid[weld[model.body_parentid[outer]]]] != inner:
            raise BadInput(f"in the home pose the robot runs into itself: {first} and {second}")
        spec.add_exclude(bodyname1=first, bodyname2=second)
