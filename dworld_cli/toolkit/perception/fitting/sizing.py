"""Turn fitted sizes into the twin's parameters: what each one moves, and how sure it is."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from dworld_cli.formats.records.twin import Parameter
from dworld_cli.robot.geometry import rotation
from dworld_cli.toolkit.perception.fitting.refinement import PRIOR_M, Refinement
from dworld_cli.toolkit.perception.geometry.solids import Dimension, Part, Solid
from dworld_cli.toolkit.perception.mapping.range_image import RangeImage

UNSEEN = 0.35 * PRIOR_M
"""A size with a larger standard deviation was not really measured."""
HIDDEN = "one end is hidden"
HIDDEN_M = 3 * UNSEEN
"""A measured size whose range goes this far above its value has an end that no view shows."""


def margin(error: float, noise: float) -> float:
    """Half the width of a measured size's range [m], from its standard deviation and the depth's."""
    return max(3 * error, 0.0015) + noise


def ranged(dimension: Dimension, error: float, noise: float) -> Dimension:
    value, half = dimension.value, margin(error, noise)
    reason = HIDDEN if error > UNSEEN else f"measured in views with {1e3 * noise:.1f} mm of depth noise"
    return Dimension(
        dimension.name, value, (max(value - half, value / 2), value + half), reason, dimension.bindings
    )


def hidden(size: Dimension | Parameter) -> bool:
    """Whether a size that views gave has an end that none of them shows."""
    return size.provenance == "estimated" and size.unit == "m" and size.range[1] - size.value > HIDDEN_M


def _fields(solid: Solid) -> dict[str, float]:
    sites = [*solid.sites, *(site for child in solid.children for site in child.sites)]
    fields = {f"joint.{{}}_{child.name}.range[1]": child.range[1] for child in solid.children}
    for kind, element in [
        *(("geom", part) for part in solid.all_parts),
        *(("site", site) for site in sites),
    ]:
        path = f"{kind}.{{}}_{element.name}" if element.name else f"{kind}.{{}}"  # type: ignore[attr-defined]
        for attribute in ("size", "pos"):
            fields |= {f"{path}.{attribute}[{i}]": x for i, x in enumerate(getattr(element, attribute))}
    return fields


def bindings(build: Callable[[Mapping[str, float]], Solid], values: Mapping[str, float], name: str) -> dict:
    """How far each field of the built solid moves with one of the values that it is built from."""
    before, after = _fields(build(values)), _fields(build({**values, name: values[name] + 1e-5}))
    scales = {field: float(np.round((after[field] - before[field]) / 1e-5, 4)) for field in before}
    return {field: scale for field, scale in scales.items() if scale}


def least_error(part: Part, match: Refinement, images: Sequence[RangeImage]) -> float:
    """What the fit's own figures cannot know: that the images do not bear its outline out, or that a finger
    or the picture's edge cuts off the top of `part`, which may then go on unseen."""
    corners = part.corners()
    middle = corners.mean(0)
    rim = corners[corners[:, 2] >= middle[2]]
    rim = (rim + 0.004 * np.sign(rim - middle) * [1, 1, 0]) @ rotation(match.solid.quat).T + match.solid.pos
    shown = np.zeros(len(rim), bool)
    for image in images:
        pixel, depths = image.cells(rim)
        shown |= np.isfinite(depths) & ~image.masked[pixel]
    return max(UNSEEN * (0.9 - match.outline) / 0.25, 1.1 * UNSEEN * (shown.mean() < 0.9))
