"""What a shape of some size and colour is called, from `knowledge/categories.json`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from dworld_cli.formats.document import Model
from dworld_cli.formats.records.twin import Thing
from dworld_cli.toolkit.perception import colours
from dworld_cli.toolkit.perception.geometry.shapes import SLAB
from dworld_cli.toolkit.perception.geometry.solids import Solid


class Category(Model):
    shapes: list[str]
    sizes: tuple[tuple[float, float], ...] = ((0, 9),) * 3
    """Ranges of its least, middle and greatest extent [m]."""
    height: tuple[float, float] = (0, 9)
    slenderness: float = 1e3
    """The most that its greatest extent is of its least."""
    colours: tuple[str, ...] = ()
    """Empty for any."""
    by_colour: bool = False
    """Whether its name has its colour even when it is the only one."""
    rough: bool = False
    """Whether its shape is only a cover over its points."""
    density: float = 400
    priors: dict[str, float] = {}


_FILE = Path(__file__).parents[2] / "knowledge" / "categories.json"
CATEGORIES = TypeAdapter(dict[str, Category]).validate_json(_FILE.read_bytes())
"""The first that fits is taken."""


def categorised(solid: Solid, shape: str, any_colour: bool = False) -> Solid:
    extents = np.ptp(np.concatenate([part.corners() for part in solid.parts if not part.guessed]), axis=0)
    ordered, colour = np.sort(extents), colours.word(solid.rgb)
    for name, category in CATEGORIES.items():
        ranges = zip([*ordered, extents[2]], [*category.sizes, category.height], strict=True)
        if (
            shape in category.shapes
            and all(low <= value <= high for value, (low, high) in ranges)
            and ordered[2] <= category.slenderness * ordered[0]
            and (any_colour or colour in (category.colours or [colour]))
        ):
            return _with_thickness(solid.replace(category=name, density=category.density))
    return solid.replace(category="object")


def _with_thickness(solid: Solid) -> Solid:
    """A slab's least size is its `thickness`."""
    sizes = [d for d in solid.dimensions if d.name in ("length", "width", "height")]
    sizes.sort(key=lambda size: size.value)
    if (
        solid.parts[0].shape != "box"
        or solid.sites
        or len(sizes) < 3
        or sizes[0].value > 1.4 * SLAB * sizes[1].value
    ):
        return solid
    renamed = tuple(replace(d, name="thickness") if d is sizes[0] else d for d in solid.dimensions)
    return solid.replace(dimensions=renamed)


def lacks_lever(thing: Thing | None) -> bool:
    """Whether its kind has a lever and none was found."""
    category = CATEGORIES.get(thing.category) if thing else None
    return bool(thing and category and "travel" in category.priors and not thing.controls)


def is_rough(thing: Thing | None) -> bool:
    return bool(thing and thing.category in CATEGORIES and CATEGORIES[thing.category].rough)
