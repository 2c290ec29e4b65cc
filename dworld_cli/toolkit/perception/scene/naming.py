"""Give fitted solids their names, which last from one twin to the next."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from dworld_cli.checks.residuals.colour_similarity import alike, alike_any
from dworld_cli.formats.records.twin import Twin
from dworld_cli.toolkit.perception import colours
from dworld_cli.toolkit.perception.geometry.solids import Solid
from dworld_cli.toolkit.perception.geometry.surface_samples import distance
from dworld_cli.toolkit.perception.scene.categories import CATEGORIES


def named(
    solids: Sequence[Solid], before: Twin | None, gone: Mapping[str, Solid], taken: Collection[str]
) -> list[Solid]:
    """Each takes the name of the nearest of its kind and colour in `gone`, or else a new one.

    The name of a body that has become something else goes to no other, since a user may have called it that.
    """
    things, names = before.things if before else {}, dict[int, str]()
    stayed = {
        name: [i for i, solid in enumerate(solids) if _in_place_of(solid, old)]
        for name, old in gone.items()
        if name in things
    }
    pairs = [
        (float(np.linalg.norm(solid.corners().mean(0) - gone[name].corners().mean(0))), i, name)
        for i, solid in enumerate(solids)
        for name, heirs in stayed.items()
        if things[name].category == solid.category
        and (i in heirs or (not heirs and alike(np.array(solid.rgb), gone[name].rgb)))
    ]
    for _, i, name in sorted(pairs):
        if i not in names and name not in names.values():
            names[i] = name
    used = {*taken, *(name for name, heirs in stayed.items() if heirs)}
    counts = Counter(
        [*(solid.category for solid in solids), *(things[n].category for n in taken if n in things)]
    )
    for i, solid in enumerate(solids):
        plain = counts[solid.category] == 1 and not CATEGORIES[solid.category].by_colour
        stem = solid.category if plain else f"{colours.word(solid.rgb)}_{solid.category}"
        free = (
            name
            for n in range(1, 999)
            if (name := f"{stem}{n if n > 1 else ''}") not in {*used, *names.values()}
        )
        names[i] = names.get(i) or next(free)
    return _tied([solid.replace(name=names[i]) for i, solid in enumerate(solids)])


def _in_place_of(solid: Solid, old: Solid) -> bool:
    """Whether the two share a colour, and the middle of one lies within the other's bounds."""
    pair = solid.corners(), old.corners()
    within = any(((a.min(0) < b.mean(0)) & (b.mean(0) < a.max(0))).all() for a, b in (pair, pair[::-1]))
    return within and bool(alike_any(solid.tones(), old.tones()).any())


def _tied(solids: list[Solid]) -> list[Solid]:
    """A rack's sides move with the thickness of its only slice, so that no value makes them overlap."""
    for rack in (solid for solid in solids if solid.category == "rack"):
        held = [
            i
            for i, s in enumerate(solids)
            if s is not rack and abs(distance(rack, np.array([s.pos]))[0]) < 0.002
        ]
        if len(held) == 1:
            sides = {
                f"geom.{rack.name}_{p.name}.pos[1]": np.sign(p.pos[1]) / 2
                for p in rack.parts
                if "side" in p.name
            }
            dimensions = solids[held[0]].dimensions
            tied = (
                replace(d, bindings=d.bindings | sides) if d.name == "thickness" else d for d in dimensions
            )
            solids[held[0]] = solids[held[0]].replace(dimensions=tuple(tied))
    return solids
