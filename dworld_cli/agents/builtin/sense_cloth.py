"""The built-in Sense on cloth: it writes a towel beside the rigid things, and rewrites it as in Fig. 3."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dworld_cli.checks import predicates
from dworld_cli.checks.grips import grips
from dworld_cli.checks.residuals.interrupted import likely_twin
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View, with_depth
from dworld_cli.formats.records.decision import Completion
from dworld_cli.formats.records.predicates import Folded, Inside, On, Predicate
from dworld_cli.formats.records.twin import Twin, Viewpoint
from dworld_cli.toolkit.language import grounding
from dworld_cli.toolkit.perception import colours
from dworld_cli.toolkit.perception.active.viewpoints import looking_at
from dworld_cli.toolkit.perception.cloth import folds, patches, sheets, writing
from dworld_cli.toolkit.perception.cloth.following import compare
from dworld_cli.toolkit.perception.cloth.patches import ClothPatch
from dworld_cli.toolkit.perception.mapping.range_image import range_images
from dworld_cli.toolkit.perception.mapping.table import fit_table
from dworld_cli.toolkit.perception.scene.reading import table_height
from dworld_cli.twin.cloth import Material, rectangle_of
from dworld_cli.twin.world import World

BORDERED, WHOLE = 0.9, 0.99
"""How much of a lying cloth's outline has to be in view; and how much leaves no corner out."""
RANGE_M = 0.4
MOST_TRIES = 2
UNSEEN_THICKNESS_M = 0.008
"""The most that one layer is taken to be, where a cloth is only ever seen in folds."""


@dataclass(frozen=True, eq=False)
class _Sighting:
    """Of a cloth that the twin has."""

    patch: ClothPatch | None
    tool: Array | None
    """Where the fingers that hold it are."""
    matches: bool
    evidence: str


def _sightings(situation: Situation, twin: Twin) -> dict[str, _Sighting]:
    if not (names := writing.rewritable(twin)):
        return {}
    tools, world, found = [tool[:3, 3] for tool in grips(situation)], World(twin), {}
    for name in names:
        seen = compare(world, name, situation.still_views)
        holding = [t for t in tools if np.linalg.norm(seen.sheet.samples - t, axis=1).min() < 0.025]
        found[name] = _Sighting(seen.patch, holding[0] if holding else None, seen.matches, seen.evidence)
    return found


def _doubt(patch: ClothPatch) -> float:
    """Of its thickness [m]: noise comes in blotches, so averaging removes only part of it."""
    return 0.0007 + 0.3 * float(np.percentile(patch.cloud.noise, 25))


def _rewritten(twin: Twin, before: Twin, name: str, seen: _Sighting) -> Twin:
    """`twin` lacks the cloth, which gets the shape in view and keeps what was known of its material."""
    world = World(before)
    old, material = writing.sheet_in(world, name), Material.of(world, name)
    if seen.patch is None:
        return writing.with_same_cloth(twin, before, name)
    if seen.tool is not None:
        hanging = sheets.hanging(seen.patch, old, seen.tool)
        return writing.with_vertices(writing.with_same_cloth(twin, before, name), name, hanging)
    if fold := folds.measured(seen.patch, material):
        folded = replace(old, vertices=fold.vertices(material))
        return writing.with_vertices(writing.with_same_cloth(twin, before, name), name, folded)
    own = {key: p for key, p in before.parameters.items() if key.startswith(f"{name}.")}
    known = own.get(f"{name}.thickness")
    # A cloth that lies doubled is flat too.
    whole = seen.patch.area > (0.85 if material.planar else 1.15) * old.area
    spread = seen.patch.flat and (whole or seen.patch.height < 1.25 * old.thickness)
    measured = spread and whole and not (known and known.provenance in ("fitted", "library"))
    sheet = sheets.lying(
        seen.patch, seen.patch.height if measured else old.thickness, not spread, World(twin)
    )
    twin = writing.with_cloth(twin, name, sheet, seen.patch.tones, _doubt(seen.patch))
    kept = {
        key: p.replace(estimate=twin.parameters[key].estimate, bindings=twin.parameters[key].bindings)
        for key, p in own.items()
        if key in twin.parameters and not (p is known and measured)
    }
    return twin.replace(parameters=twin.parameters | kept)


def _new_patches(situation: Situation, views: Sequence[View], known: int) -> list[ClothPatch]:
    """One for each cloth that the task names and the twin lacks."""
    wanted = grounding.cloths_named(" ".join([situation.task, *situation.instructions]))[known:]
    if not wanted:
        return []
    top = float(fit_table(with_depth(views)[:4], level=True).pos[2])
    candidates, chosen = patches.lying_patches(views, 0.0 if abs(top) < 0.003 else top), list[ClothPatch]()
    for words in wanted:
        fitting = (
            p
            for p in candidates
            if p not in chosen and (not words or any(colours.word(t) in words for t in p.tones))
        )
        chosen += [*fitting][:1]
    return chosen


def reconstruct(situation: Situation, rigid: Callable[[Sequence[View], Twin | None], Twin]) -> Twin:
    """`rigid` makes a twin of views and the twin before, and is shown no cloth in either."""
    before = likely_twin(situation)
    seen = _sightings(situation, before) if before else {}
    kept = {name: each for name, each in seen.items() if each.patch or each.matches or each.tool is not None}
    views = patches.without(situation.still_views, [each.patch for each in kept.values() if each.patch])
    new = _new_patches(situation, views, len(kept))
    twin = rigid(
        patches.without(views, new), writing.without_cloths(before, seen) if before and seen else before
    )
    for name, each in kept.items():
        assert before
        twin = _rewritten(twin, before, name, each)
    for patch in new:
        name = next(n for i in range(1, 99) if (n := f"towel{i if i > 1 else ''}") not in twin.things)
        thickness = patch.height if patch.flat else min(patch.height, UNSEEN_THICKNESS_M)
        sheet = sheets.lying(patch, thickness, not patch.flat, World(twin))
        twin = writing.with_cloth(twin, name, sheet, patch.tones, _doubt(patch))
    return twin


def _wanted_view(
    situation: Situation, twin: Twin, name: str, seen: _Sighting, turn: int = 0
) -> Viewpoint | None:
    if seen.patch is None:
        place, why = np.mean(twin.state.cloths[name], axis=0), "no camera shows it"
    elif (
        seen.tool is None
        and seen.patch.bordered(range_images(situation.still_views, table_height(twin))) < BORDERED
    ):
        place, why = seen.patch.middle, "part of its outline is out of view"
    else:
        return None
    degrees = 12 + 15 * turn if seen.tool is None else 60
    return looking_at(place, place * (-1) ** turn, degrees, f"{name}: {why}", RANGE_M, name)


def _view_of_fold(
    situation: Situation, twin: Twin, goal: Folded, patch: ClothPatch, turn: int
) -> Viewpoint | None:
    material, images = (
        Material.of(World(twin), goal.body),
        range_images(situation.still_views, table_height(twin)),
    )
    fold = folds.measured(patch, material)
    holed = patch.area < BORDERED * np.prod(rectangle_of(patch.outline)[2])
    if not folds.sharp(patch, material.thickness):
        why = "no view is near enough to count its layers"
    elif fold and fold.gap > goal.within and not turn and (holed or patch.bordered(images) < WHOLE):
        why = "a part that no view shows looks like one that is turned over"
    else:
        return None
    side, distance = patch.middle * (-1) ** (turn + 1), folds.viewing_distance(patch.outline)
    return looking_at(patch.middle, side, 8, f"{goal.body}: {why}", distance, goal.body)


def viewpoints(situation: Situation, twin: Twin) -> list[Viewpoint]:
    """For the cloths on the table that the views do not show whole."""
    lying = {name: seen for name, seen in _sightings(situation, twin).items() if seen.tool is None}
    return [view for name, seen in lying.items() if (view := _wanted_view(situation, twin, name, seen))]


def as_seen(situation: Situation, twin: Twin, goal: Sequence[Predicate], tries: int) -> Twin | Completion:
    """The twin with the goal's cloths as the views show them, or why the task cannot be confirmed.

    `tries` counts the looks that Sense has asked for already.
    """
    named = {name for predicate in goal for name in predicates.names(predicate)}
    for name, seen in _sightings(situation, twin).items():
        if name not in named:
            continue
        if seen.patch is None and not seen.matches:
            return Completion(verdict="objection", reasons=[f"{name} is not in view: {seen.evidence}"])
        if seen.tool is not None and any(
            isinstance(p, On | Inside | Folded) and p.body == name for p in goal
        ):
            return Completion(verdict="objection", reasons=[f"the robot has not let go of {name}"])
        view = _wanted_view(situation, twin, name, seen, tries)
        for each in goal:
            if isinstance(each, Folded) and each.body == name and seen.patch:
                view = view or _view_of_fold(situation, twin, each, seen.patch, tries)
        if view:
            return Completion(
                verdict="unseen", reasons=[view.reason], viewpoints=[view] * (tries < MOST_TRIES)
            )
        twin = _rewritten(writing.without_cloths(twin, [name]), twin, name, seen)
    return twin
