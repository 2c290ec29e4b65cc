"""State corrections: putting bodies and joints where the cameras show them (Sec. 4.3)."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import numpy as np

from dworld_cli.checks import physics, revision
from dworld_cli.checks.grips import grips
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.records.decision import Change
from dworld_cli.formats.records.twin import Twin
from dworld_cli.twin.rollout import hold_still
from dworld_cli.twin.world import World

if TYPE_CHECKING:
    from dworld_cli.toolkit.perception.tracking import Located

LEAST_JOINT_SHIFT = 0.003
"""[m or rad]"""
SETTLING_M = 0.025


def out_of_sight(situation: Situation, twin: Twin, bodies: Collection[str]) -> list[str]:
    """The free ones among these bodies of which the latest views show too little to place them."""
    from dworld_cli.toolkit.perception.tracking import locate

    if not (names := [name for name in twin.state.bodies if name in bodies]):
        return []
    findings = locate(twin, situation.still_views, names).findings
    return [name for name in names if name in findings and findings[name].verdict == "hidden"]


def correct_state(
    situation: Situation, twin: Twin, bodies: Collection[str]
) -> tuple[list[Change], list[str]]:
    """Corrections for the bodies and joints that the cameras show elsewhere; and those not found."""
    from dworld_cli.toolkit.perception.tracking import locate

    world = World(twin)
    joints = [name for name in world.joints if world.top_level(world.moved_by(name)) in bodies]
    names = [*(name for name in world.free if name in bodies), *joints]
    if not names:
        return [], []
    located = locate(twin, situation.still_views, names, grips(situation))
    missing = [name for name, f in located.findings.items() if f.verdict == "missing" and not f.misshapen]
    return corrections_of(world, located), missing


def settled(situation: Situation, twin: Twin, changes: Sequence[Change]) -> list[Change]:
    """The corrections of bodies among `changes`, each where its body comes to rest, if that is near by.

    A shape that is drawn a little off cannot lie just as the real one does.
    """
    world = World(twin, situation.machine)
    start = world.qpos(revision.with_corrections(twin.state, changes), situation.joints)
    run = hold_still(world, start, physics.STILL_S)
    if run.diverged:
        return []
    shifts, poses = run.displacements(np.arange(len(run.qpos))), world.state(run.qpos[-1]).bodies
    names = {change.field.removeprefix(revision.BODY): change for change in changes}
    return [
        change.replace(value=poses[name])
        for name, change in names.items()
        if name in world.free and situation.settings.moved_m < shifts[name].max() < SETTLING_M
    ]


def corrections_of(world: World, located: "Located") -> list[Change]:
    """For whatever was found to have moved."""
    twin, changes = world.twin, []
    for name, finding in located.findings.items():
        if finding.verdict != "moved":
            continue
        reason = "the cameras show it elsewhere"
        if name in world.joints:
            # Past the joint's range it is the range that is wrong, which is a parameter's business.
            joint = world.model.joint(name)
            value = float(
                np.clip(located.state.joints[name], *joint.range)
                if joint.limited[0]
                else located.state.joints[name]
            )
            if abs(value - twin.state.joints.get(name, 0.0)) > LEAST_JOINT_SHIFT:
                changes.append(
                    Change(field=revision.JOINT + name, value=value, reason=reason, evidence=finding.reason)
                )
        else:
            pose = located.state.bodies[name]
            changes.append(
                Change(field=revision.BODY + name, value=pose, reason=reason, evidence=finding.reason)
            )
    return changes
