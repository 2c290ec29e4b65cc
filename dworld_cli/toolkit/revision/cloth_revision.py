"""Cloth: what a revision can put right, and when only a reconstruction can (Fig. 3)."""

import numpy as np

from dworld_cli.checks import predicates, revision
from dworld_cli.checks.residuals.replay import Replay
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.errors import Ungrounded
from dworld_cli.formats.observation import with_depth
from dworld_cli.formats.records.decision import Change
from dworld_cli.formats.records.twin import Pose, Twin
from dworld_cli.robot import geometry
from dworld_cli.toolkit.language import grounding
from dworld_cli.toolkit.perception.cloth.following import compare
from dworld_cli.toolkit.perception.cloth.patches import patch_of
from dworld_cli.toolkit.perception.cloth.writing import sheet_in
from dworld_cli.toolkit.perception.mapping.table import fit_table
from dworld_cli.toolkit.perception.scene.reading import table_height
from dworld_cli.toolkit.revision.remeasurement import Structural
from dworld_cli.twin.world import World


def levelling(situation: Situation, latest: Replay) -> list[Change]:
    """For a spread cloth at the wrong depth: the table's measured plane, and the cloth's height above it.

    The two are measured and not searched for, because what lies on the table has to move with it.
    """
    twin, views = situation.current, with_depth(situation.still_views)
    off = [
        name
        for name in latest.world.cloths.keys() - latest.moved()
        if (entry := latest.residuals.get(f"depth:{name}")) and entry.excess > 1
    ]
    if not off or "table.height" not in twin.parameters:
        return []
    world, top = World(twin), round(float(fit_table(views[-4:], level=True).pos[2]), 4)
    rise, changes = top - table_height(twin), list[Change]()

    def change(field: str, value: float | Pose, reason: str, evidence: str) -> None:
        changes.append(Change(field=field, value=value, reason=reason, evidence=evidence))

    plane = f"depth shows the table's top at {top * 1e3:.1f} mm"
    for name in sorted(off):
        sheet, seen = sheet_in(world, name), compare(world, name, views)
        patch = patch_of(views, top, seen.tones, np.add(sheet.vertices, (0, 0, rise)))
        if not (patch and patch.flat and patch.top == top and f"{name}.thickness" in twin.parameters):
            return []
        height = f"depth shows it {patch.height * 1e3:.1f} mm above the table"
        change(f"{name}.thickness", round(patch.height, 4), "it lies flat", height)
        place = (*sheet.vertices.mean(0)[:2], top + patch.height / 2)
        change(revision.CLOTH + name, Pose(pos=geometry.vec3(place)), "it lies on the table", plane)
    change("table.height", top, "the cloth and the table are both at the wrong depth", plane)
    for name, pose in twin.state.bodies.items() if abs(rise) > 0.001 else ():
        raised = pose.replace(pos=geometry.vec3(np.add(pose.pos, (0, 0, rise))))
        change(revision.BODY + name, raised, "it stands on the table", plane)
    return changes


def repeatable(latest: Replay) -> bool:
    """No two cloths fall alike, so the residuals of one that is not spread out say nothing of a parameter."""
    sheets = [sheet_in(latest.world, name) for name in latest.world.cloths]
    return not latest.moved() & latest.world.cloths.keys() and all(
        np.ptp(sheet.vertices[:, 2]) <= sheet.thickness for sheet in sheets
    )


def _only_the_check_is_left(situation: Situation, world: World) -> bool:
    """Sense judges by the views, so a twin that has the task done need not have the right folds."""
    reports = [executed.report for executed in situation.chunks[-1:] if executed.report]
    if situation.objection or any(each.margin <= 0 for report in reports for each in report.expectations):
        return False
    try:
        goal = grounding.ground(situation.task, world.twin, situation).goal
    except Ungrounded:
        return False
    data = world.posed(world.qpos(joints=situation.joints))
    return all(predicates.margin(world, data, predicate, situation.settings) > 0 for predicate in goal)


def require_match(situation: Situation, twin: Twin) -> None:
    """Raises Structural if Sense should rewrite a cloth, unless it has just done so and would do the same."""
    if not twin.state.cloths or not (situation.chunks or situation.progress.twins == 1):
        return
    world = World(twin, situation.robot)
    if _only_the_check_is_left(situation, world):
        return
    compared = {name: compare(world, name, situation.still_views) for name in world.cloths}
    for name, seen in compared.items():
        if not seen.matches:
            raise Structural(f"{name} no longer matches: {seen.evidence}")
