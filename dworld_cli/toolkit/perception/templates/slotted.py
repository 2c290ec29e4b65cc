"""A box with slots in its top and a lever on its side, such as a toaster."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot.geometry import quaternion, rotation
from dworld_cli.toolkit.perception.fitting import sizing
from dworld_cli.toolkit.perception.fitting.hypothesis import Hypothesis, Subject
from dworld_cli.toolkit.perception.fitting.refinement import agreement, refine
from dworld_cli.toolkit.perception.geometry import shapes, upright
from dworld_cli.toolkit.perception.geometry.solids import (
    Child,
    Dimension,
    Part,
    Site,
    Solid,
    Vector,
    between,
    yawed,
)
from dworld_cli.toolkit.perception.geometry.surface_samples import distance
from dworld_cli.toolkit.perception.mapping.point_cloud import PointCloud, clumps
from dworld_cli.toolkit.perception.mapping.range_image import RangeImage
from dworld_cli.toolkit.perception.scene.categories import CATEGORIES, categorised

PRICE, LEAST_OUTLINE = -0.1, 0.65
CELL = 0.002
NARROWEST, WIDEST, SHORTEST = 0.008, 0.06, 0.03
THINNEST_WALL = 0.003
"""An opening that is nearer than this [m] to the outline is a corner that the box was wrongly given."""
PLATE = 0.006
"""The thickness that the unseen support is given [m]."""
HANDLE = 0.075
"""No handle is wider than this, or stands out farther [m]."""
_SLOT = ("_x", "_y", "_length", "_width")
SHALLOWEST = 0.003
"""An opening with a floor this near to the top [m] is a mark on it."""


def _slot_names(count: int) -> list[str]:
    return [f"slot{i + 1 if i else ''}" for i in range(count)]


def _walls(sizes: Array) -> list[Part]:
    """From length, width and height, and then each slot's x, y, length and width in the order of y."""
    x, y, top = sizes[0] / 2, sizes[1] / 2, sizes[2]
    corners, reached = [], -y
    for middle, across, length, width in sizes[3:].reshape(-1, 4):
        near, far = across - width / 2, across + width / 2
        corners += [
            (-x, reached, x, near),
            (-x, near, middle - length / 2, far),
            (middle + length / 2, near, x, far),
        ]
        reached = far
    corners.append((-x, reached, x, y))
    return [between([(a, b, 0), (c, d, top)], f"wall{i}") for i, (a, b, c, d) in enumerate(corners)]


def _mouths(box: Solid, images: Sequence[RangeImage]) -> tuple[Array, Array, Array]:
    """Cells over a box's top: their x and y, whether each is open, and whether depth alone says so."""
    half = np.asarray(box.parts[0].size)
    xs, ys = (np.arange(-extent + CELL / 2, extent, CELL) for extent in half[:2])
    grid = np.stack([*np.meshgrid(xs, ys), np.full((len(ys), len(xs)), 2 * half[2])], -1)
    points = grid @ rotation(box.quat).T + box.pos
    votes, deep = np.zeros(grid.shape[:2]), np.zeros(grid.shape[:2], bool)
    for image in images:
        pixel, depths = image.cells(points)
        noise, beyond = image.noise_at(points[0, 0]), image.depth[pixel] - depths
        usable, slack = np.isfinite(depths) & ~image.masked[pixel], 0.002 + 2 * noise
        level, rgb = usable & (np.abs(beyond) <= slack), image.rgb[pixel].astype(float)
        if not level.any():
            continue
        # Just under the mouth, and where there is no depth, only its shade tells a wall from the top.
        tone = np.median(rgb[level], axis=0)
        off = np.linalg.norm(rgb - tone, axis=-1)
        plain = off < max(6 + 0.06 * np.linalg.norm(tone), 4 * np.median(off[level]))
        blank = np.isnan(beyond)
        shaded = ~plain & (blank | (beyond > noise))
        vote = np.select([beyond > slack, shaded, level, blank], [2, 0.7, -1, -0.1], 0)
        votes += usable * vote / noise**2
        deep |= usable & ((beyond > slack) | blank)
    # The outline of the box itself would pass for open.
    inner = (np.abs(grid[..., :2]) < half[:2] - 0.004).all(-1)
    return grid[..., :2], (votes > 0) & inner, deep


def _openings(cells: Array, open_: Array, deep: Array) -> list[Array]:
    """The x, y and extents of each hole, largest first."""
    holes = cv2.morphologyEx(open_.astype(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    count, labels = cv2.connectedComponents(holes, connectivity=4)
    openings = []
    for hole in (labels == label for label in range(1, count)):
        ends = upright.span(cells[hole], 2)
        size = ends[1] - ends[0] + CELL
        filled = hole.sum() * CELL**2 > 0.5 * size.prod()
        narrow = NARROWEST <= size.min() < min(WIDEST, size.max() / 1.8)
        if filled and narrow and size.max() >= SHORTEST and deep[hole].mean() > 0.2:
            openings.append(np.r_[ends.mean(0), size * [1.02, 1.02]])
    return sorted(openings, key=lambda opening: -opening[2] * opening[3])


def _overlap(shell: Solid, sizes: Array, images: Sequence[RangeImage]) -> float:
    """Intersection over union of the fitted slots and the cells that the views show open."""
    cells, open_, _ = _mouths(shell.replace(parts=shapes.box(*sizes[:3]).parts), images)
    slots = sizes[3:].reshape(-1, 1, 1, 4)
    inside = (np.abs(cells - slots[..., :2]) < slots[..., 2:] / 2).all(-1).any(0)
    return float((inside & open_).sum() / max((inside | open_).sum(), 1))


@dataclass(frozen=True, eq=False)
class _Handle:
    parts: tuple[Part, ...]
    """The handle itself, and then what joins it to the body."""
    error: float

    @property
    def bounds(self) -> Array:
        return upright.span(self.parts[0].corners(), 0)


def _protrusions(
    shell: Solid, half: Array, around: PointCloud, images: Sequence[RangeImage]
) -> list[_Handle]:
    """Small things that stand out of a side, clear of the table. The likeliest lever comes first."""
    local = shell.local(around.points)
    out = (np.abs(local[:, :2]) - half[:2]).max(1)
    beside = (out > around.slack) & (out < HANDLE + 0.02) & (local[:, 2] < 2 * half[2] + 0.02)
    cloud, local, out, found = around[beside], local[beside], out[beside], []
    for members in clumps(cloud, 8):
        low, high = upright.span(local[members], 2)
        axis = int((np.abs(low + high)[:2] / 2 - half[:2]).argmax())
        side, along = np.sign(low[axis] + high[axis]), 1 - axis
        small = out[members].max() < HANDLE and (high - low)[along] < HANDLE and high[2] - low[2] < 0.05
        joined = out[members].min() < 0.02 and abs(low[along] + high[along]) / 2 < half[along]
        if small and joined and low[2] > 0.02 and out[members].max() > 0.008:
            piece = cloud[members]
            (low if side > 0 else high)[axis] = side * half[axis]
            low[2] = min(low[2], high[2] - 0.008)
            handle = _handle(shell.replace(rgb=piece.colour()), np.array([low, high]), axis, piece, images)
            found.append(((high - low)[axis] * high[2], handle))
    return [handle for _, handle in sorted(found, key=lambda pair: -pair[0])]


def _handle(
    shell: Solid, bounds: Array, axis: int, piece: PointCloud, images: Sequence[RangeImage]
) -> _Handle:
    """The block, ball or dial that fits best between `bounds` (2, 3), which reach the body along `axis`."""
    inner = int(bounds[:, axis].sum() < 0)
    wall, outward = bounds[inner, axis], np.eye(3)[axis] * (1 - 2 * inner)
    loose = np.ones((2, 3), bool)
    loose[inner, axis] = False

    def block(values: Array) -> list[Part]:
        corners = bounds.copy()
        corners[loose] += values
        return [between(corners)]

    radius = max(np.ptp(bounds[:, 1 - axis]) / 2, 0.005)
    middle = np.r_[bounds.mean(0)[:2], bounds[1, 2] - radius]
    knob = middle + outward * (np.ptp(bounds[:, axis]) / 2 - radius)
    lying = quaternion(np.roll(np.eye(3), axis + 1, axis=0))

    def ball(values: Array) -> list[Part]:
        return [Part("sphere", (radius + values[3],), knob + values[:3])]

    def dial(values: Array) -> list[Part]:
        size = radius + values[3], np.ptp(bounds[:, axis]) / 2 + values[:3] @ outward
        return [Part("cylinder", size, middle + values[:3], lying)]

    options = []
    for build, count, bonus in ((block, 5, 0.06), (ball, 4, 0), (dial, 4, 0)):
        match = refine(shell, images, build, np.zeros(count), np.empty((0, 6)))
        off = np.abs(distance(match.solid, piece.points)) / piece.slack
        merit = bonus + match.outline + agreement(match.solid, images).share - np.minimum(off, 2).mean()
        if min(match.solid.parts[0].size) > 0.001 or build is block:
            options.append((merit, match))
    match = max(options, key=lambda option: option[0])[1]
    grip = replace(match.solid.parts[0], rgb=shell.rgb, name="handle")
    error = max(float(np.median(match.errors)), sizing.least_error(grip, match, images))
    tip = np.array(grip.pos) + outward * np.ptp(grip.corners() @ outward) / 2
    past = (tip + np.outer([0.004, 0.008, 0.012], outward)) @ rotation(shell.quat).T + shell.pos
    # A handle may go on where there is no depth.
    if not any(image.measures(past).sum() > 1 for image in images):
        error = max(error, 1.1 * sizing.UNSEEN)
    if grip.shape != "sphere":
        return _Handle((grip,), error)
    ends = np.array([grip.pos, grip.pos]) + np.outer([-0.003, 0.003], 1 - np.abs(outward))
    ends[inner, axis] = wall
    return _Handle((grip, replace(between(ends, "stem"), rgb=shell.rgb)), error)


def _assembled(count: int, handle: _Handle | None, force: float, values: Mapping[str, float]) -> Solid:
    names = _slot_names(count)
    slots = [[values[name + key] for key in _SLOT] for name in names]
    walls = _walls(np.r_[values["length"], values["width"], values["height"], np.ravel(slots)])
    top, support = values["height"], values["support"]
    cavities, plates = [], []
    for name, (x, y, length, width) in zip(names, slots, strict=True):
        size = length / 2, width / 2, (top - support) / 2
        cavities.append(Site(name, "cavity", "box", size, (x, y, (top + support) / 2)))
        size = length / 2 - 0.0005, width / 2 - 0.0005, PLATE / 2
        plates.append(Part("box", size, (x, y, support - PLATE / 2), name=name.replace("slot", "support")))
    if handle is None:
        return Solid("box", (*walls, *plates), sites=tuple(cavities))
    low, high = handle.bounds
    rise = np.array([0, 0, values["lever_height"] - high[2]])
    grip = [replace(part, pos=part.pos + rise) for part in handle.parts]
    control = Site("handle", "control", "box", (high - low) / 2, (low + high) / 2 + rise)
    # MuJoCo's dry friction creeps under a steady load unless it is made this hard.
    joint: dict[str, float | Vector] = {"frictionloss": force, "damping": 8, "armature": 0.1}
    joint["solimpfriction"] = 0.999, 0.9999, 0.001
    parts = (*grip, *plates)
    lever = Child("lever", "slide", (0, 0, -1), (0, values["travel"]), parts, sites=(control,), mass=0.05)
    return Solid("box", tuple(walls), sites=tuple(cavities), children=(replace(lever, attributes=joint),))


def _support(shell: Solid, slot: Array, top: float, around: PointCloud, share: float) -> Dimension:
    """Where depth shows the slot's floor, or else a prior that lies under all that depth shows of it."""
    local = shell.local(around.points)
    inset = (slot[2:] / 2 - np.abs(local[:, :2] - slot[:2])).min(1)
    sunk = local[:, 2] < top - 2 * around.slack
    # Depth from afar bridges a narrow slot, and shows a floor that is not there.
    floor = sunk & (inset > 0.002 + 3 * around.noise) & (around.up > 0.85)
    floor &= (20 * around.noise < slot[3] / 2) | (local[:, 2] < top - 1.5 * slot[3])
    if floor.sum() > 25 and np.ptp(upright.span(local[floor, 2], 20)) < 4 * around[floor].sigma:
        value = max(float(np.median(local[floor, 2])), PLATE + 0.001)
        return sizing.ranged(Dimension("support", value, (0, 0), "", {}), 0.001, around[floor].sigma)
    walls = local[sunk & (inset > -0.003), 2]
    highest = max(float(np.percentile(walls, 3)) if len(walls) > 25 else top - 0.015, 2 * PLATE)
    value = max(min(share * top, highest - 0.005), PLATE + 0.001)
    reason = "no depth comes back from deep in the slot"
    return Dimension("support", value, (PLATE + 0.001, highest), reason, {}, provenance="prior")


def propose(subject: Subject) -> Iterator[Hypothesis]:
    """The box under the segment's top face, if that has any slot."""
    face, evidence = subject.level, subject.evidence
    if len(face) < 60 or np.median(face.z) < subject.table + 0.03 or np.mean(face.up > 0.8) < 0.3:
        return
    box = upright.fit_box(face.points, subject.table).replace(rgb=face.colour())
    sizes = [dimension.value for dimension in box.dimensions]
    if sizes[1] < 0.03 or not _openings(*_mouths(box, evidence.images)):
        return
    for _ in range(2):
        fit = refine(box, evidence.images, lambda values: shapes.box(*values).parts, sizes)
        box, sizes = fit.solid, list(fit.sizes)
    if (fitted := _slotted(box, sizes, subject.around, evidence.images)) and fitted[1] > LEAST_OUTLINE:
        yield Hypothesis("slotted", fitted[0], evidence, box.rgb, PRICE, fitted[1])


def _slotted(
    shell: Solid, outer: list[float], around: PointCloud, images: Sequence[RangeImage]
) -> tuple[Solid, float] | None:
    """The box with its slots and lever, and its `Refinement.outline`."""
    if not (openings := _openings(*_mouths(shell, images))):
        return None
    if openings[0][3] > openings[0][2]:
        shell = shell.replace(quat=quaternion(rotation(shell.quat) @ rotation(yawed(np.pi / 2))))
        outer[:2], openings = outer[1::-1], [np.array([y, -x, b, a]) for x, y, a, b in openings]
    slots: list[Array] = []
    for opening in openings:
        if all(abs(opening[1] - slot[1]) > (opening[3] + slot[3]) / 2 - 0.003 for slot in slots):
            slots.append(opening)
    match = refine(shell, images, _walls, np.r_[outer, np.ravel(sorted(slots, key=lambda slot: slot[1]))])
    shell, sizes = categorised(match.solid, "slotted"), match.sizes
    mouths = sizes[3:].reshape(-1, 4)
    if (sizes[:2] / 2 - np.abs(mouths[:, :2]) - mouths[:, 2:] / 2).min(1).max() < THINNEST_WALL:
        return None
    priors, slot_names = CATEGORIES[shell.category].priors, _slot_names(len(slots))
    noise = min(image.noise_at(np.add(shell.pos, [0, 0, sizes[2]])) for image in images)
    names = ["length", "width", "height", *(name + key for name in slot_names for key in _SLOT)]
    dimensions = []
    least = sizing.UNSEEN * (0.9 - min(match.outline, _overlap(shell, sizes, images))) / 0.25
    for name, value, error in zip(names, sizes, np.maximum(match.errors, least), strict=True):
        dimension, half = (
            sizing.ranged(Dimension(name, value, (0, 0), "", {}), error, noise),
            sizing.margin(error, noise),
        )
        offset = name.endswith(("_x", "_y"))
        dimensions.append(replace(dimension, range=(value - half, value + half)) if offset else dimension)
    support = _support(shell, sizes[3:7], sizes[2], around, priors.get("support_share", 0.2))
    if sizes[2] - support.value < SHALLOWEST:
        return None
    dimensions.append(support)
    handles = _protrusions(shell, sizes[:3] / 2, around, images) if "travel" in priors else []
    # One that sits low is a dial, and the lever may be on a side that was not seen.
    if handle := next((h for h in handles if h.bounds[1, 2] > priors["lever_share"] * sizes[2]), None):
        bottom, top = handle.bounds[:, 2]
        room = max(min(priors["most_travel"], bottom - 0.003, support.value - PLATE), 0.005)
        span, reason = (min(priors["least_travel"], room), room), "only pressing shows how far it goes"
        dimensions.append(sizing.ranged(Dimension("lever_height", top, (0, 0), "", {}), handle.error, noise))
        dimensions.append(
            Dimension("travel", min(priors["travel"], room), span, reason, {}, provenance="prior")
        )
    build = partial(_assembled, len(slots), handle, priors.get("lever_force", 0))
    values = {dimension.name: dimension.value for dimension in dimensions}
    dimensions = [replace(d, bindings=sizing.bindings(build, values, d.name)) for d in dimensions]
    if handle:
        force, reason = priors["lever_force"], "a camera cannot see how stiff a lever is"
        moves = {"joint.{}_lever.frictionloss": 1.0}
        dimensions.append(
            Dimension("lever_force", force, (force / 3, 3 * force), reason, moves, "N", "prior")
        )
    solid = build(values)
    knobs = [
        replace(other.parts[0], name=f"knob{i}") for i, other in enumerate(handles) if other is not handle
    ]
    solid = shell.replace(
        parts=(*solid.parts, *knobs), sites=solid.sites, children=solid.children, dimensions=tuple(dimensions)
    )
    return solid, match.outline
