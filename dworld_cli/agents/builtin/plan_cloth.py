"""The built-in Plan on cloth: what a revision can put right, and when only a reconstruction can (Fig. 3)."""

import numpy as np

from dworld_cli.checks import revision
from dworld_cli.checks.replay import Replay
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.decision import Change
from dworld_cli.formats.twin import Pose, Twin
from dworld_cli.robot import geometry
from dworld_cli.toolkit.perception.cloth.following import compare
from dworld_cli.toolkit.perception.cloth.patches import patch_of
from dworld_cli.toolkit.perception.cloth.writing import sheet_in
from dworld_cli.toolkit.perception.multiview.reading import table_height
from dworld_cli.toolkit.perception.table import fit_table
from dworld_cli.twin.world import World


def levelling(situation: Situation, latest: Replay) -> list[Change]:
    """For a spread cloth at the wrong depth: the table on its measured plane, and the cloth's height above it.

    The two are measured and not searched for, because what lies on the table has to move with it.
    """
    twin, views = situation.current, [view for view in situation.still_views if view.counts is not None]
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
        patch = patch_of(views, top, seen.rgb, np.add(sheet.vertices, (0, 0, rise)))
        if not (patch and patch.flat and f"{name}.thickness" in twin.parameters):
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


def mismatches(situation: Situation, twin: Twin) -> list[str]:
    """Why Sense should rewrite a cloth. Nothing, if it has just done so and would only do the same again."""
    if not twin.state.cloths or not (situation.chunks or situation.progress.twins == 1):
        return []
    world = World(twin)
    compared = {name: compare(world, name, situation.still_views) for name in world.cloths}
    return [
        f"{name} no longer matches: {seen.evidence}" for name, seen in compared.items() if not seen.matches
    ]
