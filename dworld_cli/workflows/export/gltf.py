"""A twin and its motion as binary glTF 2.0: one node for each body, and one under it for each geom."""

import json
import struct
from collections import defaultdict
from typing import Any

import mujoco
import numpy as np

from dworld_cli import __version__
from dworld_cli.formats.appearance import NO_GEOM, Skin
from dworld_cli.formats.arrays import Array
from dworld_cli.robot import geometry, rays
from dworld_cli.robot.model import PERIOD
from dworld_cli.workflows.appearance import surfaces
from dworld_cli.workflows.appearance.dressing import placed
from dworld_cli.workflows.export.subject import ExportSource

CLOTH_TICKS = 10
"""A cloth's shape is stored at every tenth row, as one morph target."""
_UNLIT = "KHR_materials_unlit"
_FACETED = [int(getattr(mujoco.mjtGeom, f"mjGEOM_{kind}")) for kind in ("BOX", "PLANE", "MESH", "SDF")]


class _File:
    def __init__(self) -> None:
        self.lists: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self.buffer = bytearray()

    def add(self, kind: str, **fields: Any) -> int:
        self.lists[kind].append(fields)
        return len(self.lists[kind]) - 1

    def store(self, values: Array) -> int:
        """An accessor for (N,) or (N, width) numbers."""
        whole = values.dtype.kind in "iu"
        rows = values.astype("<u4" if whole else "<f4").reshape(len(values), -1)
        view = self.add("bufferViews", buffer=0, byteOffset=len(self.buffer), byteLength=rows.nbytes)
        self.buffer += rows.tobytes()
        return self.add(
            "accessors",
            bufferView=view,
            componentType=5125 if whole else 5126,
            count=len(rows),
            type="SCALAR" if values.ndim == 1 else f"VEC{rows.shape[1]}",
            min=rows.min(0).tolist(),
            max=rows.max(0).tolist(),
        )

    def mesh(self, name: str, surface: surfaces.Surface, rgb: Array, smooth: bool, **more: Any) -> int:
        vertices, faces = surface
        attributes = {"POSITION": self.store(vertices)}
        if smooth:
            attributes["NORMAL"] = self.store(surfaces.vertex_normals(vertices, faces))
        # MuJoCo's colours are as displayed, and glTF's are linear.
        finish = {
            "baseColorFactor": [*(rgb.clip(0, 1) ** 2.2).tolist(), 1],
            "metallicFactor": 0,
            "roughnessFactor": 0.6,
        }
        material = self.add("materials", name=name, pbrMetallicRoughness=finish, doubleSided=True)
        primitive = {"attributes": attributes, "indices": self.store(faces.ravel()), "material": material}
        return self.add("meshes", name=name, primitives=[primitive | more])

    def material(self, png: bytes) -> int:
        """Unlit, since the photos have the room's light in them already."""
        view = self.add("bufferViews", buffer=0, byteOffset=len(self.buffer), byteLength=len(png))
        self.buffer += png + bytes(-len(png) % 4)
        texture = self.add("textures", source=self.add("images", bufferView=view, mimeType="image/png"))
        finish = {"baseColorTexture": {"index": texture}, "metallicFactor": 0}
        return self.add("materials", pbrMetallicRoughness=finish, extensions={_UNLIT: {}})

    def textured(self, name: str, vertices: Array, faces: Array, uv: Array, material: int) -> int:
        """A node with these faces alone."""
        used, own = np.unique(faces.ravel(), return_inverse=True)
        attributes = {"POSITION": self.store(vertices[used]), "TEXCOORD_0": self.store(uv[used])}
        primitive = {"attributes": attributes, "indices": self.store(own), "material": material}
        return self.add("nodes", name=name, mesh=self.add("meshes", name=name, primitives=[primitive]))

    def animate(self, node: int, path: str, times: Array, values: Array) -> None:
        if not self.lists["animations"]:
            self.add("animations", name="episode", channels=[], samplers=[])
        channels, samplers = (self.lists["animations"][0][key] for key in ("channels", "samplers"))
        channels.append({"sampler": len(samplers), "target": {"node": node, "path": path}})
        samplers.append({"input": self.store(times), "output": self.store(values)})

    def encode(self, name: str, nodes: list[int]) -> bytes:
        # glTF has y up. Blender turns that back, so its coordinates are the twin's.
        root = self.add("nodes", name=name, children=nodes, rotation=[-(0.5**0.5), 0, 0, 0.5**0.5])
        self.add("scenes", nodes=[root])
        head: dict[str, Any] = {"asset": {"version": "2.0", "generator": f"dworld {__version__}"}, "scene": 0}
        head |= {"extensionsUsed": [_UNLIT]} if self.lists["textures"] else {}
        lists = self.lists | {"buffers": [{"byteLength": len(self.buffer)}]}
        text = json.dumps(head | {kind: items for kind, items in lists.items() if items}).encode()
        text += b" " * (-len(text) % 4)
        body = (
            struct.pack("<I4s", len(text), b"JSON")
            + text
            + struct.pack("<I4s", len(self.buffer), b"BIN")
            + self.buffer
        )
        return struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body


def gltf_files(subject: ExportSource) -> dict[str, bytes]:
    model, file, data = subject.model, _File(), mujoco.MjData(subject.model)
    frames = []
    for qpos in subject.motion:
        data.qpos[:] = qpos
        mujoco.mj_fwdKinematics(model, data)
        frames.append((data.xpos.copy(), data.xquat[:, [1, 2, 3, 0]], data.flexvert_xpos.copy()))
    pos, quat, cloth = map(np.array, zip(*frames, strict=True))
    # A viewer would turn all the way round from q to -q.
    quat = geometry.unflipped(quat)
    times, colours, nodes = PERIOD * np.arange(len(pos)), rays.geom_colours(model), []
    shown = np.flatnonzero(np.isin(model.geom_group, rays.VISIBLE) & (model.geom_rgba[:, 3] > 0))
    skins = subject.appearance.skins
    backdrop = [skin for skin in skins if skin.body == 0 and skin.anchors[0] == NO_GEOM]
    for body in np.unique(model.geom_bodyid[shown]):
        name = model.body(body).name or f"body{body}"
        own = shown[model.geom_bodyid[shown] == body]
        worn = [skin for skin in skins if skin.body == body and skin not in backdrop]
        parts = [node for i, skin in enumerate(worn) for node in _skin(file, model, skin, name, i)]
        parts += [
            _geom(file, model, geom, f"{name}/{model.geom(geom).name or geom}", colours[geom])
            for geom in own
            if not any(geom in skin.anchors for skin in worn)
        ]
        pose = {"translation": pos[:, body], "rotation": quat[:, body]}
        nodes.append(
            file.add("nodes", name=name, children=parts, **{path: v[0].tolist() for path, v in pose.items()})
        )
        for path, values in pose.items():
            if np.ptp(values, axis=0).max() > 1e-7:
                file.animate(nodes[-1], path, times, values)
    for flex in range(model.nflex):
        if model.flex_dim[flex] > 1:
            faces = rays.flex_faces(model, flex)
            shapes = cloth[:, model.flex_vertadr[flex] :][:, : model.flex_vertnum[flex]]
            name = mujoco.mj_id2name(model, mujoco.mjtObj.mjOBJ_FLEX, flex) or f"cloth{flex}"
            nodes.append(_cloth(file, name, shapes, faces, model.flex_rgba[flex, :3]))
    contents = {"scene.glb": file.encode("twin", nodes)}
    if backdrop:
        # Apart, since it encloses the twin, and viewers would frame the whole room.
        room = _File()
        walls = [node for i, skin in enumerate(backdrop) for node in _skin(room, model, skin, "backdrop", i)]
        contents["backdrop.glb"] = room.encode("backdrop", walls)
    return contents


def _skin(file: _File, model: mujoco.MjModel, skin: Skin, body: str, number: int) -> list[int]:
    """A node for each geom that it covers, or else one."""
    vertices, material, owners = (
        placed(model, skin),
        file.material(skin.texture),
        skin.anchors[skin.faces[:, 0]],
    )
    names = {
        geom: f"skin{number}" if geom == NO_GEOM else model.geom(geom).name or geom
        for geom in np.unique(owners)
    }
    return [
        file.textured(f"{body}/{name}", vertices, skin.faces[owners == geom], skin.uv, material)
        for geom, name in names.items()
    ]


def _geom(file: _File, model: mujoco.MjModel, geom: int, name: str, rgb: Array) -> int:
    mesh = file.mesh(name, surfaces.geom_surface(model, geom), rgb, model.geom_type[geom] not in _FACETED)
    translation, rotation = model.geom_pos[geom], model.geom_quat[geom, [1, 2, 3, 0]]
    return file.add(
        "nodes", name=name, mesh=mesh, translation=translation.tolist(), rotation=rotation.tolist()
    )


def _cloth(file: _File, name: str, shapes: Array, faces: Array, rgb: Array) -> int:
    """`shapes` is (T, vertices, 3)."""
    ticks = np.unique([*range(0, len(shapes), CLOTH_TICKS), len(shapes) - 1])
    targets = [{"POSITION": file.store(shapes[tick] - shapes[0])} for tick in ticks]
    node = file.add("nodes", name=name, mesh=file.mesh(name, (shapes[0], faces), rgb, False, targets=targets))
    if len(ticks) > 1:
        file.animate(node, "weights", PERIOD * ticks, np.eye(len(ticks)).ravel())
    return node
