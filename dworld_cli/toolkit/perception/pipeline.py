"""A twin from posed depth views, a robot's or imported ones: condition, fuse, segment, fit, settle."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View, with_depth
from dworld_cli.formats.records.twin import Twin
from dworld_cli.toolkit.perception.fitting.assembly import assemble
from dworld_cli.toolkit.perception.geometry.solids import Solid
from dworld_cli.toolkit.perception.geometry.surface_samples import gap_between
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
from dworld_cli.toolkit.perception.scene.writer import write_twin
from dworld_cli.toolkit.perception.segmentation.geometric import segment_by_shape
from dworld_cli.toolkit.perception.segmentation.patches import Segmenter
from dworld_cli.twin.world import World

LEVEL = 0.003
"""A table that is measured this near to z = 0 [m] is there, and the rest is the cameras' error."""


def build_twin(
    views: Sequence[View], before: Twin | None = None, segmenter: Segmenter = segment_by_shape
) -> Twin:
    """From the views alone, whose world has z up and the table near z = 0. `before` lends only its names."""
    table = table_of(views)
    images = range_images(views, top := float(table.pos[2]))
    masks = [foreground(image, table) for image in images]
    bodies = find_bodies(images, masks, fuse(images, masks), top, segmenter=segmenter)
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
    bodies = arranged(assemble(patches, cloud, images, table, known), known, table)
    solids = [solid_of(body) for body in bodies]
    holders = [solid for solid, body in zip(solids, bodies, strict=True) if body.fitted.kind == "rack"]
    # A slab in a holder is known by that, whatever its colour.
    solids = [
        categorised(solid, _kind(body), any(gap_between(solid, holder) < LEVEL for holder in holders))
        for solid, body in zip(solids, bodies, strict=True)
    ]
    return dict(zip(with_palettes(solids, known, cloud, table), bodies, strict=True))


def _kind(body: FittedBody) -> str:
    """Its main shape's, unless what sticks out of that makes it another thing."""
    turned = body.fitted.kind in ("cylinder", "roller")
    axes = body.main[0].axes if turned else np.eye(3)
    main = np.concatenate([piece.corners for piece in body.main]) @ axes
    extras = [extra.corners @ axes for extra in body.extras]
    out = [np.maximum(extra.max(0) - main.max(0), main.min(0) - extra.min(0)) for extra in extras]
    *across, along = np.max([*out, np.zeros(3)], axis=0)
    sideways = max(across)
    if body.fitted.kind == "container":
        return "handled container" if sideways > 0.012 else "container"
    if max(sideways, along) < 0.012 or isinstance(body.shape, Solid):
        return body.fitted.kind
    return "necked cylinder" if turned and sideways < 0.006 else "other"
