"""Importable in the sandbox as `kit`. Importing it opens the record."""

from typing import get_args

import numpy as np

from dworld_cli.agents.llm.kit.context import given, now, save
from dworld_cli.agents.llm.kit.explaining import (
    corrections,
    fit_parameters,
    pays,
    rank,
    remeasured,
    replayed,
    sampled,
    stress,
    threshold,
)
from dworld_cli.agents.llm.kit.measuring import cloth, from_above, point, points, show
from dworld_cli.agents.llm.kit.mechanisms import jointed_part
from dworld_cli.agents.llm.kit.moving import attempt, begin, look, pose_of, rotated, search, skill
from dworld_cli.agents.llm.kit.shaping import fit_box, fit_cylinder
from dworld_cli.agents.llm.tools.twin_editing import (
    body_xml,
    copy_body,
    hollow_box,
    uncertain,
    with_body,
    without,
)
from dworld_cli.formats.records.decision import Change, Chunk, Decision
from dworld_cli.formats.records.predicates import Predicate
from dworld_cli.formats.records.twin import Pose, State, Thing, Twin, Viewpoint
from dworld_cli.toolkit.motion.path import Path
from dworld_cli.toolkit.motion.poses import shifted, tool_pose

situation = now()
twin, views = situation.twin, situation.still_views
draft, proposal = given("draft", Twin), given("proposal", Decision)
remaining = given("remaining", Decision)

_PREDICATES = {kind.__name__: kind for kind in get_args(get_args(Predicate)[0])}
globals().update(_PREDICATES)

__all__ = [
    "Change", "Chunk", "Decision", "Path", "Pose", "State", "Thing", "Twin", "Viewpoint", "attempt", "begin",
    "body_xml", "cloth", "copy_body", "corrections", "draft", "fit_box", "fit_cylinder", "fit_parameters",
    "from_above", "hollow_box", "jointed_part", "look", "np", "pays", "point", "points", "pose_of", "proposal", "rank",
    "remaining", "remeasured", "replayed", "rotated", "sampled", "save", "search", "shifted", "show",
    "situation", "skill", "stress", "threshold", "tool_pose", "twin", "uncertain", "views", "with_body",
    "without", *_PREDICATES,
]  # fmt: skip
