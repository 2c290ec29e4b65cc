"""dworld's meshing and texturing against Open3D's, each swapped in alone.

usage: appearance_open3d.py FOLDER...

The folders and the views that count are those of appearance.py. A frame tries the meshing, an episode the texturing.
"""

import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from appearance import judged

from dworld_cli.formats.appearance import NO_GEOM, Appearance, Skin
from dworld_cli.formats.observation import View
from dworld_cli.toolkit.perception.clouds import load_open3d
from dworld_cli.twin.world import World
from dworld_cli.workflows.appearance.attribution import BACKDROP, FARTHEST_M, attribute
from dworld_cli.workflows.appearance.dressing import dressed_model, placed
from dworld_cli.workflows.appearance.projection import png
from dworld_cli.workflows.appearance.renderer import Renderer
from dworld_cli.workflows.appearance.texturing import appearance, undisturbed

VOXEL_M = 0.008
o3d = load_open3d()
Tensor, Image = o3d.core.Tensor, o3d.t.geometry.Image


def camera(view: View) -> tuple[Tensor, Tensor]:
    lens = view.camera
    pinhole = np.array([[lens.fx, 0, lens.cx], [0, lens.fy, lens.cy], [0, 0, 1]])
    return Tensor(pinhole), Tensor(np.linalg.inv(view.camera_to_world))


def fused(world: World, view: View) -> Skin:
    """TSDF fusion and marching cubes, of the pixels that dworld meshes, with the photo projected on the result."""
    (seen,) = attribute(world, world.posed(), [view])
    depth = Image(Tensor(np.where(seen.extra >= BACKDROP, np.nan_to_num(view.depth), 0).astype(np.float32)))
    grid = o3d.t.geometry.VoxelBlockGrid(
        ("tsdf", "weight"), (o3d.core.float32,) * 2, (1, 1), VOXEL_M, 8, 50_000
    )
    frame = depth, *camera(view), 1.0, FARTHEST_M
    grid.integrate(grid.compute_unique_block_coordinates(*frame), *frame)
    mesh = grid.extract_triangle_mesh(0.5)
    vertices, faces = mesh.vertex.positions.numpy().astype(float), mesh.triangle.indices.numpy()
    uv = (view.project(vertices)[:, :2] + 0.5) / view.rgb.shape[1::-1]
    return Skin(BACKDROP, vertices, np.full(len(uv), NO_GEOM), faces, uv, png(view.rgb))


def projected(world: World, views: Sequence[View], skin: Skin, covers: Sequence[Skin]) -> Skin:
    """`project_images_to_albedo` into dworld's atlas. What it leaves empty keeps dworld's colours.

    The other bodies are in the mesh, to hide what they hide. It takes no mask, so the robot's fingers cannot be.
    """
    data = world.posed()
    corners = np.vstack(
        [
            (data.xpos[s.body] + placed(world.model, s) @ data.xmat[s.body].reshape(3, 3).T)[s.faces]
            for s in covers
        ]
    )
    uv = np.vstack([(s.uv * (1, -1) + (0, 1))[s.faces] * (s is skin) for s in covers])
    faces = np.arange(3 * len(corners)).reshape(-1, 3)
    mesh = o3d.t.geometry.TriangleMesh(Tensor(corners.reshape(-1, 3).astype(np.float32)), Tensor(faces))
    mesh.triangle.texture_uvs = Tensor(uv.astype(np.float32))
    ours = cv2.imdecode(np.frombuffer(skin.texture, np.uint8), cv2.IMREAD_COLOR_RGB)
    side, images = max(ours.shape) + -max(ours.shape) % 4, [Image(Tensor(view.rgb.copy())) for view in views]
    theirs = mesh.project_images_to_albedo(images, *zip(*map(camera, views), strict=True), side, False)
    theirs = theirs.as_tensor().numpy()[..., :3]
    return replace(
        skin, texture=png(np.where(theirs.any(-1, keepdims=True), theirs, cv2.resize(ours, (side, side))))
    )


def compare(folder: Path, scratch: Path, renderer: Renderer) -> str:
    situation, views = judged(folder, scratch)
    still, robot = undisturbed(situation), situation.robot
    world, ours = World(still.current), appearance(still.current, still.still_views)
    covers = [skin for skin in ours.skins if (skin.anchors != NO_GEOM).all()]
    if robot:
        skins = (
            *(projected(world, still.still_views, skin, covers) for skin in covers),
            *ours.skins[len(covers) :],
        )
    else:
        skins = *covers, fused(world, *views), ours.skins[-1]
    qpos, found = World(situation.current, robot).qpos(joints=situation.joints if robot else None), []
    for name, look in (("dworld", ours), ("Open3D", Appearance(skins))):
        model = dressed_model(situation.current, robot, look)
        psnr = np.mean([cv2.PSNR(renderer.image(model, qpos, view), view.rgb) for view in views])
        found.append(f"{name} {psnr:.1f} dB, {model.nmeshface} triangles")
    return "; ".join(found)


with Renderer() as opened:
    for given in map(Path, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as temporary:
            print(f"{given.name:<16} {compare(given, Path(temporary), opened)}", flush=True)
