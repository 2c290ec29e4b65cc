"""MJCF for parts that slide or swing."""

from collections.abc import Sequence
from xml.sax.saxutils import quoteattr

import numpy as np

from dworld_cli.formats.errors import BadInput, unknown

RESISTANCE = {"slide": (2.0, 5.0), "hinge": (0.1, 0.05)}
"""Dry friction and damping of household furniture: [N] and [N s/m], or [N m] and [N m s]."""


def _numbers(what: str, values: Sequence[float], count: int) -> str:
    if np.shape(values) != (count,) or not np.isfinite(values).all():
        raise BadInput(f"{what} needs {count} finite numbers; got {values!r}")
    return " ".join(f"{value:.5g}" for value in values)


def jointed_part(
    name: str,
    geoms: str,
    kind: str,
    axis: Sequence[float],
    limits: Sequence[float],
    pivot: Sequence[float] = (0, 0, 0),
    handle: Sequence[float] | None = None,
) -> str:
    """MJCF for a child body of `geoms` on the "slide" or "hinge" joint NAME, all in its parent's frame, with 0
    as drawn. `handle` is a point: list its site NAME_handle in the Thing's `controls`."""
    if kind not in RESISTANCE:
        raise unknown("kind of joint", kind, RESISTANCE)
    (friction, damping), own = RESISTANCE[kind], quoteattr(name)
    place = f'axis="{_numbers("axis", axis, 3)}" pos="{_numbers("pivot", pivot, 3)}" range="{_numbers("limits", limits, 2)}"'
    if not (np.any(axis) and limits[0] <= 0 <= limits[1] and limits[0] < limits[1]):
        raise BadInput("a joint needs an axis other than zero, and rising limits with 0 between them")
    # With MuJoCo's soft default, a lid would creep shut against its dry friction.
    resists = (
        f'frictionloss="{friction}" damping="{damping}" armature="0.002" solimpfriction="0.999 0.9999 0.001"'
    )
    site = f'<site name={quoteattr(name + "_handle")} type="box" size="0.01 0.01 0.01" group="4"'
    site = "" if handle is None else f'{site} pos="{_numbers("handle", handle, 3)}"/>'
    return f'<body name={own}><joint name={own} type="{kind}" {place} {resists}/>{geoms}{site}</body>'
