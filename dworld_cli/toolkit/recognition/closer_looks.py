"""Active recognition: from where to look at the bodies that a name may mean, so that their labels can be read."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from dworld_cli.checks.gate.verdict import ChunkStart
from dworld_cli.formats.records.twin import Viewpoint
from dworld_cli.toolkit.language.scene_graph import Item
from dworld_cli.toolkit.motion import looking, poses
from dworld_cli.toolkit.recognition.crops import LEGIBLE_PX, SAME_SIDE
from dworld_cli.toolkit.recognition.recogniser import PLAINLY, SURE_LOGIT, Likeness

UNREAD = 9.0
"""By how much a legible view of a label may raise a logit."""
MOST_BODIES = 3
RANGES_M = 0.2, 0.35
SLANTS = 0.9, 0.65
"""From the vertical [rad]."""


def hope(likeness: Likeness) -> float:
    """An upper confidence bound on its logit, which falls with each side that has been seen from near."""
    read = sum(crop.size > LEGIBLE_PX for crop in likeness.crops)
    return max(likeness.logit, SURE_LOGIT - UNREAD) + UNREAD * 0.7**read


def contenders(own: Mapping[str, Likeness]) -> list[str]:
    """The bodies that a closer look may show to have a name; none if one plainly has it."""
    left = sorted((body for body in own if not own[body].excluded), key=lambda body: -hope(own[body]))
    if not left:
        return []
    best = max(left, key=lambda body: own[body].logit)
    others = [body for body in left if body != best and hope(own[body]) > own[best].logit + PLAINLY / 2]
    leads = all(own[best].logit > own[body].logit + PLAINLY / 2 for body in left if body != best)
    settled = own[best].plausible and own[best].logit > SURE_LOGIT - 1 and leads and not others
    return [] if settled else left[:MOST_BODIES]


def viewpoints(
    start: ChunkStart, name: str, bodies: Sequence[tuple[Item, Likeness]], count: int
) -> list[Viewpoint]:
    """Taking turns between the bodies, each from the sides that no near view has shown."""
    sides = [_unread_sides(start, item, likeness) for item, likeness in bodies]
    found = [(i, each) for _ in range(2) for i, own in enumerate(sides) if (each := next(own, None))][:count]
    return [
        each.replace(reason=f"{bodies[i][0].name}: it may be the {name}", subject=f"the {name}")
        for i, each in sorted(found, key=lambda pair: pair[0])
    ]


def _unread_sides(start: ChunkStart, item: Item, likeness: Likeness) -> Iterator[Viewpoint]:
    """Those that a camera can get to. Things are put down facing whoever looks on, so the far view's side is first."""
    read = [crop.towards for crop in likeness.crops if crop.size > LEGIBLE_PX]
    far = [crop.towards for crop in likeness.crops if crop.size <= LEGIBLE_PX and crop.towards[2] < 0.95]
    front = poses.level(far[-1]) if far else poses.near_side(start.robot, item.centre)
    distance = float(np.clip(0.13 + item.sides[2] / 2 + item.height / 4, *RANGES_M))
    for eighths in (0, 2, -2, 4, 1, -1, 3, -3):
        side = poses.turned(front, eighths * np.pi / 4)
        for slant, swing in (
            (s, swing) for swing in (0, 0.6, -0.6)[: 3 if eighths == 0 else 1] for s in SLANTS
        ):
            viewpoint = looking.viewpoint_on(item.centre, poses.turned(side, swing), distance, slant)
            towards = poses.unit(np.subtract(viewpoint.pos, item.centre))
            if any(towards @ each > SAME_SIDE for each in read):
                break
            if looking.attainable(start, viewpoint):
                read.append(towards)
                yield viewpoint
                break
