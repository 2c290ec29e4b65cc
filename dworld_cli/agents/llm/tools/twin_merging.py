"""One twin from the edits that several sub-agents made to a draft (App. F)."""

from collections.abc import Iterator, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from dworld_cli.agents.llm.tools.twin_editing import (
    as_text,
    body_xml,
    copy_body,
    parameters_in,
    parsed,
    top_level,
    without,
)
from dworld_cli.formats.records.twin import Parameter, Pose, Thing, Twin
from dworld_cli.twin.scene import declare
from dworld_cli.twin.world import World

DISAGREEMENT = "the sub-agents disagree"
AGREED_M = 0.001


def merged(draft: Twin, edits: Sequence[Twin]) -> tuple[Twin, list[str]]:
    """The draft with every edit, and the disagreements. Of two versions of a body the first stands,
    with ranges that span both."""
    twin, disagreements = draft, []
    for name in dict.fromkeys(name for each in (draft, *edits) for name in top_level(parsed(each.mjcf))):
        changed = [edit for edit in edits if _version(edit, name) != _version(draft, name)]
        kept = [edit for edit in changed if _version(edit, name)]
        if not kept:
            twin = without(twin, name) if changed else twin
            continue
        twin = copy_body(kept[0], name, twin)
        doubts = ["whether it exists"] if len(kept) < len(changed) else []
        for other in kept[1:]:
            twin, more = _spanning(twin, other, name)
            doubts += more
        if doubts:
            thing, doubt = twin.things[name], f"{DISAGREEMENT} on {', '.join(dict.fromkeys(doubts))}"
            twin = twin.replace(
                things=twin.things | {name: thing.replace(note=f"{thing.note} {doubt}".strip())}
            )
            disagreements.append(f"{name}: {doubt}")
    viewpoints = list(dict.fromkeys(viewpoint for edit in edits for viewpoint in edit.viewpoints))
    notes = "\n".join(dict.fromkeys(edit.notes for edit in edits if edit.notes))
    return twin.replace(viewpoints=viewpoints, notes=notes), disagreements


def _version(
    twin: Twin, name: str
) -> tuple[str, dict[str, Parameter], Pose | None, dict, Thing | None] | None:
    if (body := top_level(parsed(twin.mjcf)).get(name)) is None:
        return None
    joints = {joint.get("name"): twin.state.joints.get(joint.get("name", "")) for joint in body.iter("joint")}
    xml = ElementTree.canonicalize(as_text(body), strip_text=True)
    return xml, parameters_in(twin, body), twin.state.bodies.get(name), joints, twin.things.get(name)


def _outline(body: Element) -> list[tuple[str, str | None, str | None]]:
    return [(element.tag, element.get("name"), element.get("type")) for element in body.iter()]


def _spanning(twin: Twin, other: Twin, name: str) -> tuple[Twin, list[str]]:
    """With ranges that also hold the other's numbers for one body, and what the two differ in."""
    ours, theirs = (parsed(body_xml(each, name)) for each in (twin, other))
    own, given = parameters_in(twin, ours), parameters_in(other, theirs)
    values = {key: given[key].value for key in own if key in given and given[key].value != own[key].value}
    worlds = World(twin), World(other)
    bound = {binding.field for parameter in own.values() for binding in parameter.bindings} - own.keys()
    values |= {field: value for field, value in _differing_fields(worlds, ours, theirs) if field not in bound}
    for key, value in values.items():
        twin = declare(twin, key)
        parameter = twin.parameters[key]
        spanning = parameter.at(value).replace(value=parameter.value, reason=DISAGREEMENT)
        twin = twin.replace(parameters=twin.parameters | {key: spanning})
    doubts = list(values)
    if _outline(ours) != _outline(theirs):
        doubts.append("its parts")
    if name in worlds[0].bodies and name in worlds[1].bodies:
        here, there = (world.posed().body(name).xpos.copy() for world in worlds)
        if np.abs(here - there).max() > AGREED_M:
            doubts.append(f"its place (or {there.round(3).tolist()})")
    return twin, doubts


def _differing_fields(
    worlds: tuple[World, World], ours: Element, theirs: Element
) -> Iterator[tuple[str, float]]:
    """The other's size and position of each primitive geom that both name, where they differ from ours."""
    shapes = {(geom.get("name"), geom.get("type")) for geom in theirs.iter("geom")}
    for geom in ours.iterfind(".//geom[@name][@size]"):
        if (geom.get("name"), geom.get("type")) in shapes and "fromto" not in geom.attrib:
            for attribute in "size", "pos":
                here, there = (getattr(world.model.geom(geom.get("name")), attribute) for world in worlds)
                for i in np.flatnonzero(np.abs(here - there) > AGREED_M):
                    yield f"geom.{geom.get('name')}.{attribute}[{i}]", float(there[i])
