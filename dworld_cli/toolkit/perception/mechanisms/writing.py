"""Mechanisms as bodies of a twin."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np
from numpy.typing import ArrayLike

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.document import Vec3
from dworld_cli.formats.records.mechanism import JointKind, Mechanism, MovingPart, PartRole
from dworld_cli.formats.records.twin import Binding, Parameter, Pose, State, Thing, Twin
from dworld_cli.robot import geometry
from dworld_cli.toolkit.perception import colours
from dworld_cli.toolkit.perception.geometry.upright import span
from dworld_cli.toolkit.perception.mechanisms import articulation, boxes
from dworld_cli.toolkit.perception.mechanisms.interior import TRAY
from dworld_cli.toolkit.perception.scene.merge_twins import grafted
from dworld_cli.toolkit.perception.scene.writer import mjcf_text

HANDLE_N = 2.0
"""The dry friction of a joint, as a force at its handle. It holds a part wherever that is left."""
LEVER_N = 4.0
"""At the end of a door's lever, for each radian against its spring."""
PART_KG = 0.1
_ROOM = 0.001


def _text(values: ArrayLike) -> str:
    return " ".join(f"{value:.7g}" for value in np.round(np.ravel(values), 6) + 0.0)


def _body(parent: Element, name: str, pose: Array) -> Element:
    placed = geometry.as_pose(pose)
    return SubElement(parent, "body", name=name, pos=_text(placed.pos), quat=_text(placed.quat))


def _box(body: Element, tag: str, name: str, box: ArrayLike, frame: Array | None = None, **more: str) -> None:
    frame = np.eye(4) if frame is None else frame
    pose = {
        "pos": _text(boxes.moved(frame, np.asarray(box).mean(0))),
        "quat": _text(geometry.quaternion(frame[:3, :3])),
    }
    size = _text(np.maximum(np.ptp(box, axis=0) / 2, _ROOM / 2))
    SubElement(body, tag, {"name": name, "type": "box", "size": size} | pose | more)


def _geoms(
    body: Element, pieces: Sequence[ArrayLike], rgb: Vec3, frame: Array | None = None, **more: str
) -> None:
    for piece in pieces:
        name = f"{body.attrib['name']}_{len(body.findall('geom'))}"
        _box(body, "geom", name, piece, frame, rgba=_text((*rgb, 1)), **more)


def _tray(part: MovingPart) -> Array:
    """The outside of a drawer, behind its front."""
    assert part.joint.hollow and part.joint.panel
    outer = boxes.grown(part.joint.hollow, TRAY)
    outer[1, 1:] = part.joint.hollow[1][1], part.joint.panel[0][2]
    return outer


def _holes(part: MovingPart) -> list[Array]:
    """What it takes out of its case, in its own frame."""
    if not (part.joint.hollow and part.joint.panel):
        return []
    panel, drawer = np.array(part.joint.panel), part.joint.role is PartRole.DRAWER
    way, mouth = _tray(part) if drawer else np.array(part.joint.hollow), int(np.ptp(panel, axis=0).argmin())
    panel[1, mouth] = way[1, mouth] = panel[1, mouth] + 0.03
    if part.joint.kind is JointKind.LOOSE:
        panel[0, 2] = part.joint.hollow[1][2]
    if drawer:
        way[1, 1] = max(way[1, 1], panel[1, 1] - TRAY)
    return [way, panel]


def _fill(body: Element, part: MovingPart, holder: Element | None = None) -> None:
    """The handle goes into `holder`, if it is a body of its own."""
    joint, boards = part.joint, list[ArrayLike]()
    if joint.panel and joint.hollow:
        boards = [joint.panel]
        if joint.role is PartRole.DRAWER:
            boards += boxes.without([_tray(part)], joint.hollow)
        if joint.kind is JointKind.LOOSE and joint.panel[0][2] < (rim := joint.hollow[1][2]) - _ROOM:
            # What is under the rim goes into the box.
            slab, plug = np.array(joint.panel), boxes.grown(joint.hollow, -TRAY)
            slab[0, 2], plug[:, 2] = rim, (joint.panel[0][2], rim)
            boards = [slab, plug]
    weight = {"mass": _text(PART_KG / 2 / max(len(boards), 1))}
    _geoms(body, boards, part.rgb, None, friction="0.6", **weight)
    _geoms(
        body if holder is None else holder,
        part.handle,
        part.handle_rgb,
        boxes.about_z(part.twist),
        mass=_text(PART_KG / 2 / len(part.handle)),
    )


def _cavity(body: Element, part: MovingPart, frame: Array, within: Array) -> str:
    """`frame` is the part's in the body's, and `within` the body's in the world. A cavity's z is up."""
    assert part.joint.hollow
    standing = geometry.matrix(
        np.zeros(3), np.eye(3)[:, [2, 0, 1]] if (within @ frame)[2, 2] < 0.5 else np.eye(3)
    )
    _box(
        body,
        "site",
        f"{part.name}_cavity",
        boxes.around(standing.T, part.joint.hollow),
        frame @ standing,
        group="4",
    )
    return f"{part.name}_cavity"


def _joint(body: Element, part: MovingPart) -> dict[str, Parameter]:
    joint, radius = part.joint, articulation.lever(part, part.joint)
    friction, turns = HANDLE_N * radius, joint.kind is JointKind.HINGE
    attributes = {"type": joint.kind.value, "axis": _text(joint.axis), "pos": _text(joint.pivot)}
    attributes |= {
        "range": _text(joint.range),
        "frictionloss": _text(friction),
        "damping": _text(5 * radius**2),
    }
    # With MuJoCo's soft default, a lid would creep shut against its dry friction.
    attributes |= {"armature": _text(0.1 * radius**2), "solimpfriction": "0.999 0.9999 0.001"}
    SubElement(body, "joint", {"name": part.name} | attributes)
    if joint.role is PartRole.KNOB:
        return {}
    travel = Parameter(
        value=joint.range[1],
        estimate=joint.range[1],
        unit="rad" if turns else "m",
        range=(0.6 * joint.range[1], 1.1 * joint.range[1]),
        reason="only moving it shows how far it goes",
        provenance="prior",
        bindings=[Binding(field=f"joint.{part.name}.range[1]")],
    )
    return {f"{part.name}.travel": travel}


def _lever(door: Element, part: MovingPart) -> Element:
    """The body that has its handle: itself, or a sprung lever."""
    if not (latch := part.latch):
        return door
    body = _body(door, name := f"{part.name}_lever", np.eye(4))
    spring = LEVER_N * float(np.ptp(part.handle[0], axis=0).max())
    joint = SubElement(body, "joint", name=name, axis=_text(latch.axis), pos=_text(latch.pivot))
    joint.attrib |= {"range": _text(latch.range), "stiffness": _text(spring)}
    joint.attrib |= {"damping": _text(spring / 5), "armature": _text(spring / 100)}
    # Preloaded, or it would sag.
    joint.set("springref", "-0.3")
    return body


def _room_seen(part: MovingPart) -> list[Array]:
    """Of its holes, those in which a view may show something: not behind a drawer, nor in what was never open."""
    if not (part.explored or part.position):
        return []
    holes = _holes(part)
    if holes and part.joint.role is PartRole.DRAWER:
        holes[0][0, 2] = min(holes[0][0, 2] + part.position, holes[0][1, 2])
    return holes


def _case(
    world: Element, name: str, mechanism: Mechanism, holes: Callable[[MovingPart], list[Array]] = _holes
) -> Element:
    body, bulk = _body(world, name, boxes.frame_of(mechanism)), [np.array(box) for box in mechanism.bulk]
    for part in mechanism.parts:
        for hole in holes(part):
            bulk = boxes.without(bulk, boxes.around(boxes.frame_of(part), hole))
    bulk += [boxes.around(boxes.frame_of(part), shelf) for part in mechanism.parts for shelf in part.shelves]
    _geoms(body, bulk, mechanism.rgb, friction="0.6")
    return body


def _twin(world: Element, **fields: object) -> Twin:
    root = Element("mujoco")
    root.append(world)
    return Twin.model_validate({"mjcf": mjcf_text(root)} | fields)


def bodies_of(mechanisms: Mapping[str, Mechanism]) -> list[str]:
    return [name for key, each in mechanisms.items() for name in (key, *(part.name for part in each.parts))]


def without_bodies(twin: Twin, names: Collection[str]) -> Twin:
    return grafted(twin, names, Twin(mjcf="<mujoco/>"), ()).replace(mechanisms={})


def with_stand_ins(twin: Twin, mechanisms: Mapping[str, Mechanism], lids: Mapping[str, Pose]) -> Twin:
    """With each case and part as a plain fixed body where it stands, for the rest of perception to work around.

    `lids` are the poses of those that lift off.
    """
    world, things = Element("worldbody"), {}
    for name, mechanism in mechanisms.items():
        _case(world, name, mechanism, _holes if lids else _room_seen)
        things[name] = Thing(
            category=mechanism.category, palette=[*mechanism.palette, *(part.rgb for part in mechanism.parts)]
        )
        for part in mechanism.parts:
            pose = boxes.frame_of(mechanism) @ boxes.frame_of(part)
            pose = pose @ articulation.motions(part.joint, np.array([part.position]))[0]
            _fill(
                _body(world, part.name, geometry.pose_matrix(lids[part.name]) if part.name in lids else pose),
                part,
            )
            things[part.name] = Thing(palette=[part.rgb, part.handle_rgb, mechanism.rgb, *mechanism.palette])
    return grafted(twin, (), _twin(world, things=things), things)


def with_mechanisms(twin: Twin, mechanisms: Mapping[str, Mechanism], lids: Mapping[str, Pose]) -> Twin:
    """A drawer, door or lid is a Thing of its own. A knob or a button is a control of its mechanism."""
    world, things, parameters, joints, poses = Element("worldbody"), {}, dict[str, Parameter](), {}, {}
    for name, mechanism in mechanisms.items():
        case, frame, cavities, controls = _case(world, name, mechanism), boxes.frame_of(mechanism), [], []
        things[name] = Thing()
        for part in mechanism.parts:
            role, own = part.joint.role, boxes.frame_of(part)
            if part.joint.kind is JointKind.LOOSE:
                SubElement(body := _body(world, part.name, frame @ own), "freejoint", name=part.name)
                poses[part.name] = lids.get(part.name, geometry.as_pose(frame @ own))
            else:
                parameters |= _joint(body := _body(case, part.name, own), part)
                joints[part.name] = round(float(np.clip(part.position, *part.joint.range)), 6)
            _fill(body, part, holder := _lever(body, part))
            joints |= {holder.attrib["name"]: 0.0} if part.latch else {}
            grips = span(np.vstack(part.handle[: part.grips]), 0)
            _box(holder, "site", handle := f"{part.name}_handle", grips, boxes.about_z(part.twist), group="4")
            if part.joint.hollow is None:
                controls.append(handle)
                continue
            rides = role is PartRole.DRAWER
            cavities.append(
                _cavity(body, part, np.eye(4), frame @ own) if rides else _cavity(case, part, own, frame)
            )
            things[part.name] = Thing(
                category=role.value,
                colour=colours.word(part.rgb),
                cavities=cavities[-1:] * (role is not PartRole.LID),
                controls=[handle],
                shuts=cavities[-1:],
            )
        rgb = mechanism.parts[0].handle_rgb if mechanism.category == "valve" else mechanism.rgb
        things[name] = Thing(
            category=mechanism.category, colour=colours.word(rgb), cavities=cavities, controls=controls
        )
    new = _twin(world, things=things, parameters=parameters, state=State(bodies=poses, joints=joints))
    twin = grafted(twin, (), new, things)
    root = ElementTree.fromstring(twin.mjcf)
    for empty in [section for section in root.findall("contact") if not len(section)]:
        root.remove(empty)
    contact = SubElement(root, "contact")
    for name in mechanisms:
        # The joints keep the parts in their places, which are only roughly drawn.
        for pair in itertools.combinations([name, *(key for key in joints if key.startswith(f"{name}_"))], 2):
            SubElement(contact, "exclude", body1=pair[0], body2=pair[1])
    return twin.replace(mjcf=mjcf_text(root), mechanisms=dict(mechanisms))
