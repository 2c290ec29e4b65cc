"""A twin from posed depth views, a robot's or imported ones: condition, fuse, segment, fit, settle."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View, with_depth
from dworld_cli.formats.records.twin import Twin
from dworld_cli.toolkit.perception.fitting.assembly import assemble
from dworld_cli.toolkit.perception.fitting.refinement import agreement
from dworld_cli.toolkit.perception.geometry.solids import Solid
from dworld_cli.toolkit.perception.geometry.surface_samples import gap_between, sample_surface
from dworld_cli.toolkit.perception.mapping.foreground import foreground
from dworld_cli.toolkit.perception.mapping.point_cloud import SPACING, PointCloud, fuse
from dworld_cli.toolkit.perception.mapping.range_image import RangeImage, range_images
from dworld_cli.toolkit.perception.mapping.table import Table, fit_table
from dworld_cli.toolkit.perception.scene.arrangement import FittedBody, arranged, solid_of
from dworld_cli.toolkit.perception.scene.categories import categorised
from dworld_cli.toolkit.perception.scene.naming import named
from dworld_cli.toolkit.perception.scene.palettes import with_palettes
from dworld_cli.toolkit.perception.scene.reading import solids_in, table_height
from dworld_cli.toolkit.perception.scene.static_stability import settled
from dworld_cli.toolkit.perception.scene.tools import head_heavy
from dworld_cli.toolkit.perception.scene.writer import write_twin
from dworld_cli.toolkit.perception.segmentation.geometric import segment_by_shape
from dworld_cli.toolkit.perception.segmentation.patches import Segmenter
from dworld_cli.twin.world import World

LEVEL = 0.003
"""A table that is measured this near to z = 0 [m] is there, and the rest is the cameras' error."""
ROUGHEST = 0.009


def build_twin(
    views: Sequence[View],
    before: Twin | None = None,
    segmenter: Segmenter = segment_by_shape,
    single: bool = False,
) -> Twin:
    """From the views alone, whose world has z up and the table near z = 0. `before` lends only its names.

    With `single`, shapes that touch side by side are taken for parts of one thing.
    """
    table = table_of(views)
    images = range_images(views, top := float(table.pos[2]))
    masks = [foreground(image, table) for image in images]
    bodies = find_bodies(images, masks, fuse(images, masks), top, segmenter=segmenter, single=single)
    old = solids_in(world := World(before), world.posed()) if before else {}
    solids = dict(zip(named(list(bodies), before, old, ()), bodies.values(), strict=True))
    return settled(lambda each: write_twin(table.under(each), each), solids)


def table_of(views: Sequence[View], twin: Twin | None = None) -> Table:
    """As the views show it, or as a twin has it."""
    if twin is None:
        table = fit_table(with_depth(views)[:4], level=True)
        return replace(table, pos=(*table.pos[:2], 0.0)) if abs(table.pos[2]) < LEVEL else table
    slab = solids_in(world := World(twin), world.posed()).get("table")
    if slab is None or slab.parts[0].shape != "box":
        return Table((0, 0, table_height(twin)), size=(1.6, 1.6))
    return Table((*slab.corners().mean(0)[:2], table_height(twin)), slab.quat, 2 * slab.parts[0].half[:2])


def find_bodies(
    images: Sequence[RangeImage],
    masks: Sequence[Array],
    cloud: PointCloud,
    table: float,
    known: Sequence[Solid] = (),
    segmenter: Segmenter = segment_by_shape,
    single: bool = False,
) -> dict[Solid, FittedBody]:
    """The things whose fused points are in the cloud. They may stand on `known` ones, which have none in it."""
    if not len(cloud):
        return {}
    tree, patches = KDTree(cloud.points), []
    for image, mask in zip(images, masks, strict=True):
        kept, reach = mask.copy(), SPACING + 2 * image.sigma[mask] * (not known)
        kept[mask] = (
            tree.query(image.points[mask], distance_upper_bound=2 * reach.max(initial=0))[0] < 2 * reach
        )
        patches += segmenter(image, kept)
    bodies = arranged(assemble(patches, cloud, images, table, known, single), known, table)
    solids = [head_heavy(solid_of(body)) for body in bodies]
    holders = [solid for solid, body in zip(solids, bodies, strict=True) if body.fitted.kind == "rack"]
    # A slab in a holder is known by that, whatever its colour.
    solids = [
        categorised(solid, _kind(body), any(gap_between(solid, holder) < LEVEL for holder in holders))
        for solid, body in zip(solids, bodies, strict=True)
    ]
    painted = zip(with_palettes(solids, known, cloud, table), bodies, strict=True)
    return {_with_roughness(solid, body.evidence.images): body for solid, body in painted}


def _kind(body: FittedBody) -> str:
    """Its main shape's, unless what sticks out of that makes it another thing."""
    main = np.concatenate([piece.corners for piece in body.main])
    if body.fitted.kind == "box" and body.main[0].size.max() > 0.14 and _open_below(body):
        return "raised board"
    out = [
        np.maximum(extra.corners.max(0) - main.max(0), main.min(0) - extra.corners.min(0))
        for extra in body.extras
    ]
    *across, up = np.max([*out, np.zeros(3)], axis=0)
    if body.fitted.kind == "container":
        return "handled container" if max(across) > 0.012 else "container"
    return body.fitted.kind if max(*across, up) < 0.012 or isinstance(body.shape, Solid) else "other"


def _open_below(body: FittedBody) -> bool:
    """Whether it is level, and the views see in under its top."""
    board, rng = body.main[0], np.random.default_rng(0)
    under = board.centre + (rng.uniform(-0.42, 0.42, (300, 3)) * board.size) @ board.axes.T
    low = min(piece.corners[:, 2].min() for piece in (board, *body.extras))
    under[:, 2] = np.interp(rng.uniform(0.1, 0.7, 300), (0, 1), (low, board.corners[:, 2].max()))
    clear = [
        image.clearance(under) > 0.01 + 3 * image.noise_at(board.centre) for image in body.evidence.images
    ]
    return bool(np.abs(board.axes[2]).max() > 0.995 and np.any(clear, axis=0).mean() > 0.04)


def _with_roughness(solid: Solid, images: Sequence[RangeImage]) -> Solid:
    """The least with which the views that it was fitted to agree with it. Later views are allowed as much."""
    samples = sample_surface(solid.parts, 400)
    for roughness in np.arange(solid.roughness, ROUGHEST, 0.002):
        solid = solid.replace(roughness=float(roughness))
        if (seen := agreement(solid, images, samples)).empty <= 0.1 * seen.shown:
            break
    return solid
