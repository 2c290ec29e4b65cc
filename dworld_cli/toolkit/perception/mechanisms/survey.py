"""Finding the mechanisms that a task speaks of, before anything has touched them."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View
from dworld_cli.formats.records.mechanism import JointKind, Mechanism, MovingPart, PartRole
from dworld_cli.formats.records.twin import Viewpoint
from dworld_cli.formats.robot import Box
from dworld_cli.robot import geometry
from dworld_cli.toolkit.language.mechanism_words import FRONTS, Sought
from dworld_cli.toolkit.perception.active.viewpoints import looking_at
from dworld_cli.toolkit.perception.geometry.upright import span
from dworld_cli.toolkit.perception.mapping.point_cloud import PointCloud, fuse
from dworld_cli.toolkit.perception.mapping.range_image import RangeImage, range_images
from dworld_cli.toolkit.perception.mechanisms import (
    ajar,
    articulation,
    boxes,
    doorways,
    fronts,
    interior,
    rotors,
)
from dworld_cli.toolkit.perception.mechanisms.cases import Case, Face, find_cases, largest
from dworld_cli.toolkit.perception.mechanisms.handles import find_handles, protrusions

LOWEST_FRONT = 0.045
RANGE = 0.27
SAME_VIEW = 0.55
"""A camera within this share of a viewpoint's range has had that view."""
AROUND_WORKSPACE = 0.25


@dataclass(frozen=True, eq=False)
class Survey:
    views: Sequence[View]
    table: float
    """Its height [m]."""
    room: Box
    """The workspace."""
    sought: Sought

    @cached_property
    def images(self) -> list[RangeImage]:
        return range_images(self.views, self.table)

    @cached_property
    def cloud(self) -> PointCloud:
        cloud = fuse(self.images)
        return cloud[
            boxes.inside(boxes.grown((self.room.low, self.room.high), AROUND_WORKSPACE), cloud.points)
        ]

    @cached_property
    def _cases(self) -> list[Case]:
        return list(find_cases(self.cloud, self.table))

    @cached_property
    def mechanisms(self) -> dict[str, Mechanism]:
        found, rest = [], self.cloud
        for case in self._cases if self.sought.roles & FRONTS else ():
            if parts := self._fronts(case):
                lidded = all(part.joint.role is PartRole.LID for part in parts)
                found.append(
                    _with_parts(case, parts, self.sought.category or ("box" if lidded else "cabinet"))
                )
                rest = _clear_of(rest, found[-1])
        if not found and PartRole.DOOR in self.sought.named:
            found += filter(None, [doorways.find_door(rest, self.table, self.images)])
        for role in sorted(self.sought.roles - FRONTS):
            upright = rotors.standing(rest, self.table, self.images, role)
            # A drawer's handle could pass for a lever on a side, so those wait for a closer look at the rest.
            looked = len({view.name for view in self.views}) < len(self.views)
            found += upright or ([*self._on_sides(rest, role)] if looked or not self._of_stubs() else [])
        return {name: self.explored(each) for name, each in _named(found).items()}

    def explored(self, mechanism: Mechanism) -> Mechanism:
        return mechanism.replace(
            parts=[interior.measured(mechanism, part, self.cloud, self.images) for part in mechanism.parts]
        )

    def _fronts(self, case: Case) -> list[MovingPart]:
        """Those of the side that has most of them; else a lid."""
        sides = [self._on(case, face) for face in case.sides if case.bulk[1, 2] > LOWEST_FRONT]
        parts = max([[], *sides], key=lambda own: (any(part.position for part in own), sum(map(_size, own))))
        if PartRole.LID in self.sought.roles and (not parts or self.sought.named == {PartRole.LID}):
            handles = find_handles(case.top, self.cloud, self.images)
            return fronts.fronts_on(case, case.top, handles, self.cloud, self.sought.named) or parts
        return parts

    def _on(self, case: Case, face: Face) -> list[MovingPart]:
        cloud, images = self.cloud, self.images
        opened = ajar.open_drawer(case, face, cloud, images) or ajar.open_door(case, face, cloud, images)
        if opened and opened.joint.panel:
            # It stands out of the face too.
            shadow = boxes.upright(boxes.grown(np.array(opened.joint.panel)[:, :2], 0.008), 0, 1)
            cloud = cloud[~boxes.inside(shadow, boxes.seen_from(face.frame, cloud).points)]
        shut = fronts.fronts_on(case, face, find_handles(face, cloud, images), cloud, self.sought.named)
        return (
            [opened.replace(found_open=True), *(_beside(part, opened) for part in shut)] if opened else shut
        )

    def _on_sides(self, cloud: PointCloud, role: PartRole) -> Iterator[Mechanism]:
        for case in find_cases(cloud, self.table, narrowest=0.015):
            found = (
                rotors.on_a_side(face, p, self.images)
                for face in case.sides
                for p in protrusions(face, cloud)
            )
            if parts := [rotor.part(case.frame, role) for rotor in rotors.apart(filter(None, found))]:
                yield _with_parts(case, parts, "valve" if role is PartRole.KNOB else "switch")

    def viewpoints(self) -> list[Viewpoint]:
        """Of each mechanism, from above and from before its handles. With none, of the cases' tops and sides."""
        wanted = [view for name, each in self.mechanisms.items() for view in _of_mechanism(name, each)]
        for case in largest(self._cases, 1) if not self.mechanisms and self.sought.roles & FRONTS else ():
            reason = "a case shows no handle"
            wanted.append(looking_at(case.summit, -case.summit, 8, reason, _far(case.bulk), "case"))
            for face in case.sides:
                middle = boxes.moved(face.frame, (*face.bulk.mean(0)[:2], 0))
                if not any((image.origin - middle) @ face.frame[:3, 2] > 0.1 for image in self.images):
                    wanted.append(looking_at(middle, face.frame[:3, 2], 45, reason, _far(face.bulk), "case"))
        roles = {part.joint.role for each in self.mechanisms.values() for part in each.parts}
        if self.sought.roles - FRONTS:
            wanted += self._of_stubs(rivals=not self.sought.roles - FRONTS - roles)
        return [view for view in wanted if not self._has(view)]

    def _of_stubs(self, rivals: bool = False) -> list[Viewpoint]:
        """As `rivals` of a knob that is found already, only those on a base of their own count."""
        reason, tops = (
            "it may be a knob, which shows only from near",
            rotors.stubs(self.cloud, self.table, rivals),
        )
        found = [np.array(each.pos[:2]) for each in self.mechanisms.values()] if rivals else []
        tops = [top for top in tops if all(np.linalg.norm(top[:2] - at) > rotors.LONGEST / 2 for at in found)]
        return [looking_at(top, -top, 25, reason, RANGE, "knob") for top in tops]

    def _has(self, viewpoint: Viewpoint) -> bool:
        reach, target = (
            np.linalg.norm(np.subtract(viewpoint.pos, viewpoint.look_at)),
            np.array([viewpoint.look_at]),
        )
        return any(
            np.linalg.norm(image.origin - viewpoint.pos) < SAME_VIEW * reach
            and np.isfinite(image.cells(target)[1][0])
            for image in self.images
        )


def _clear_of(cloud: PointCloud, mechanism: Mechanism) -> PointCloud:
    """Without the points of a case, its handles and its open fronts."""
    frame = boxes.frame_of(mechanism)
    cloud = cloud[~boxes.inside(boxes.grown(mechanism.bulk[0], 0.01), boxes.seen_from(frame, cloud).points)]
    for part in mechanism.parts:
        pose = frame @ boxes.frame_of(part) @ articulation.motions(part.joint, np.array([part.position]))[0]
        own = boxes.grown(span(np.vstack([np.vstack(part.handle), np.array(part.joint.panel)]), 0), 0.01)
        own[0, 2] -= part.position * (part.joint.role is PartRole.DRAWER)
        cloud = cloud[~boxes.inside(own, boxes.seen_from(pose, cloud).points)]
    return cloud


def _size(part: MovingPart) -> float:
    return float(np.ptp(part.handle[0], axis=0).prod() ** (1 / 3))


def _far(box: Array) -> float:
    return max(RANGE, 1.3 * float(np.ptp(box, axis=0)[:2].max()))


def _beside(part: MovingPart, opened: MovingPart) -> MovingPart:
    """With panels and hollows that end where the open front of the same face begins."""
    assert opened.joint.panel
    taken, own = np.array(opened.joint.panel), articulation.grip_point(part)
    axis = int(np.maximum(taken[0] - own, own - taken[1])[:2].argmax())
    end = int(own[axis] < taken[0, axis])

    def cut(box: object, room: float) -> object:
        kept = np.array(box)
        kept[end, axis] = (max, min)[end](kept[end, axis], taken[1 - end, axis] + room * (1 - 2 * end))
        return boxes.stored(kept)

    hypotheses = [
        h.replace(panel=cut(h.panel, 0), hollow=cut(h.hollow, fronts.WALL)) for h in part.hypotheses
    ]
    return part.replace(hypotheses=hypotheses)


def _with_parts(case: Case, parts: Sequence[MovingPart], category: str) -> Mechanism:
    lidded, pose = parts[0].joint.role is PartRole.LID, geometry.as_pose(case.frame)
    tones = [*case.tones, case.rgb] if lidded else [case.rgb, *case.tones]
    rgb, *palette = (geometry.vec3(np.round(tone, 2)) for tone in tones)
    from_the_top = sorted(
        parts, key=lambda part: -boxes.moved(boxes.frame_of(part), articulation.grip_point(part))[2]
    )
    return Mechanism(
        category=category,
        **dict(pose),
        bulk=[boxes.stored(case.bulk)],
        rgb=rgb,
        palette=palette,
        parts=from_the_top,
    )


def _numbered(stems: Collection[str]) -> Iterator[str]:
    seen = Counter[str]()
    for stem in stems:
        seen[stem] += 1
        yield stem + str(seen[stem]) * (seen[stem] > 1)


def _named(found: Sequence[Mechanism]) -> dict[str, Mechanism]:
    """A drawer may turn out to be a door, so both are a `front`."""
    named = {}
    for name, mechanism in zip(_numbered([each.category for each in found]), found, strict=True):
        roles = (part.joint.role for part in mechanism.parts)
        stems = [
            f"{name}_{'front' if role in (PartRole.DRAWER, PartRole.DOOR) else role.value}" for role in roles
        ]
        parts = [part.replace(name=own) for part, own in zip(mechanism.parts, _numbered(stems), strict=True)]
        named[name] = mechanism.replace(parts=parts)
    return named


def _of_mechanism(name: str, mechanism: Mechanism) -> Iterator[Viewpoint]:
    frame, reason = boxes.frame_of(mechanism), f"{name}: its handle"
    frames = [frame @ boxes.frame_of(part) for part in mechanism.parts]
    placed = [
        boxes.moved(
            own @ articulation.motions(part.joint, np.array([part.position]))[0], np.mean(part.handle[0], 0)
        )
        for own, part in zip(frames, mechanism.parts, strict=True)
    ]
    target, first, bulk = np.mean(placed, 0), mechanism.parts[0], np.array(mechanism.bulk[0])
    if frames[0][2, 2] > 0.5:
        sides = np.ptp(np.vstack(first.handle[: first.grips]), axis=0)[:2]
        own = (frames[0] @ boxes.about_z(first.twist))[:3, sides.argmin()]
        across = own if sides.max() > 1.5 * sides.min() else np.array([1.0, 0, 0])
        yield from (looking_at(target, side * across, 45, reason, _far(bulk), name) for side in (1, -1))
        return
    summit = boxes.moved(frame, (*bulk.mean(0)[:2], bulk[1, 2]))
    yield looking_at(target, frames[0][:3, 2], 55, reason, _far(bulk), name)
    yield looking_at(
        np.r_[(0.7 * summit + 0.3 * target)[:2], summit[2]], frames[0][:3, 2], 12, reason, _far(bulk), name
    )
    for part in (part for part in mechanism.parts if part.position and not part.explored):
        yield from interior.viewpoints(mechanism, part, part.joint, part.position)[:1]
    for own, part, place in zip(frames, mechanism.parts, placed, strict=True):
        if part.position and part.joint.kind is JointKind.HINGE:
            facing = own @ articulation.motions(part.joint, np.array([part.position]))[0]
            yield looking_at(place, facing[:3, 2], 45, reason, RANGE, name)
