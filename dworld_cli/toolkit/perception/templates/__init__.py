"""The shapes that perception knows. A template proposes hypotheses for a segment; one score ranks them all.

The more particular ones come first, since a hypothesis that leaves no doubt ends the search.
"""

from dworld_cli.toolkit.perception.fitting.hypothesis import Template
from dworld_cli.toolkit.perception.templates import (
    annulus,
    compartments,
    holder,
    pierced,
    primitives,
    revolution,
    slotted,
    vessel,
)

TEMPLATES: list[Template] = [
    annulus.propose,
    compartments.propose,
    vessel.propose,
    revolution.propose,
    slotted.propose,
    pierced.propose,
    holder.propose,
    primitives.propose,
]
