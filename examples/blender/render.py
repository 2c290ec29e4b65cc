"""Open an exported episode in Blender and render one moment of it.

    dworld export records/ep12 --format gltf --out scene
    blender --background --python examples/blender/render.py -- scene/scene.glb picture.png 7.5

The last argument is the time in seconds. Beside the picture it writes picture.json, with the bounds of every
mesh at that time as Blender has them, in the twin's coordinates.
"""

import json
import sys
from pathlib import Path

import bpy
import numpy as np
from mathutils import Vector

glb, picture, *when = sys.argv[sys.argv.index("--") + 1 :]
picture_path = Path(picture).absolute()

bpy.ops.wm.read_factory_settings(use_empty=True)
scene = bpy.context.scene
scene.render.fps = 50
bpy.ops.import_scene.gltf(filepath=glb)
scene.frame_set(round(float(when[0]) * scene.render.fps) if when else 0)

bounds, movable = {}, []
graph = bpy.context.evaluated_depsgraph_get()
for item in [item for item in scene.objects if item.type == "MESH"]:
    corners = np.array([item.matrix_world @ vertex.co for vertex in item.evaluated_get(graph).data.vertices])
    bounds[item.name] = [corners.min(0).tolist(), corners.max(0).tolist()]
    if item.parent.animation_data:
        movable += bounds[item.name]
picture_path.with_suffix(".json").write_text(json.dumps(bounds, indent=1))

points = np.array(movable or [corner for box in bounds.values() for corner in box])
middle, radius = (
    Vector((points.min(0) + points.max(0)) / 2),
    float(np.linalg.norm(np.ptp(points, axis=0))) / 2,
)
away = Vector((0.35, -0.8, 0.5)).normalized()
bpy.ops.object.camera_add(
    location=middle + 3.4 * radius * away, rotation=away.to_track_quat("Z", "Y").to_euler()
)
scene.camera = bpy.context.object
bpy.ops.object.light_add(type="SUN", rotation=(0.6, -0.3, 0.4))
bpy.context.object.data.energy, bpy.context.object.data.angle = 3.0, 0.3
scene.world = bpy.data.worlds.new("sky")
scene.world.color = (0.45, 0.47, 0.5)

# Cycles needs no display. Some builds, Debian's among them, have no denoiser.
scene.render.engine, scene.cycles.samples, scene.cycles.use_denoising = "CYCLES", 24, False
scene.render.resolution_x, scene.render.resolution_y, scene.render.filepath = 960, 540, str(picture_path)
bpy.ops.render.render(write_still=True)
