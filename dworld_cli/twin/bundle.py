"""An MJCF model with the files that it names, independent of the folder it came from."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import mujoco

from dworld_cli.formats import files, limits


def bundle(spec: mujoco.MjSpec) -> tuple[str, dict[str, bytes]]:
    """The model as one text with every digit kept, and its files by name, all under `assets/`.

    `spec` is changed to name them so.
    """
    contents: dict[str, bytes] = {}

    def stored(element: Any, written: str, folder: str) -> str:
        content = _content(spec, written, getattr(element.compiler, folder))
        base = PurePosixPath(written.replace("\\", "/")).name
        # MuJoCo's table of assets ignores case and folders, and so do some disks.
        for name in (f"assets/{base}", f"assets/{files.digest(content)}-{base}"):
            if all(name.lower() != other.lower() or contents[other] == content for other in contents):
                break
        name = next((other for other in contents if other.lower() == name.lower()), name)
        contents[name] = content
        return name

    for element, folder in _with_files(spec):
        if element.file:
            element.file = stored(element, element.file, folder)
        if any(sides := getattr(element, "cubefiles", [])):
            element.cubefiles = [side and stored(element, side, folder) for side in sides]
    spec.meshdir = spec.texturedir = ""
    for element, folder in _with_files(spec):
        setattr(element.compiler, folder, "")
    spec.strippath = False
    spec.assets = contents
    spec.compiler.savecompiled = spec.compiler.savecanonical = False
    return spec.to_xml(), contents


def _with_files(spec: mujoco.MjSpec) -> Iterator[tuple[Any, str]]:
    yield from ((element, "meshdir") for element in [*spec.meshes, *spec.hfields, *spec.skins])
    yield from ((element, "texturedir") for element in spec.textures)


def _content(spec: mujoco.MjSpec, written: str, folder: str) -> bytes:
    base = PurePosixPath(written).name
    relative = PurePosixPath(folder, base if spec.strippath else written)
    for name in (str(relative), written, base):
        if name in spec.assets:
            return bytes(spec.assets[name])
    return files.read_bytes(Path(spec.modelfiledir, relative), limits.ASSET_BYTES)
