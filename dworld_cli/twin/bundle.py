"""An MJCF model with the files that it names, independent of the folder it came from."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import mujoco

from dworld_cli.formats import limits
from dworld_cli.formats.storage import files


def bundle(spec: mujoco.MjSpec, compiled: mujoco.MjModel | None = None) -> tuple[str, dict[str, bytes]]:
    """The model as one text with every digit kept, and its files by name, all under `assets/`.

    `spec` is changed to name them so. `compiled` saves compiling it again.
    """
    contents: dict[str, bytes] = {}
    paths = cache(lambda: _resolved(spec, compiled))
    sources = {
        (i, written): _in_memory(spec, written, getattr(element.compiler, folder))
        or files.read_bytes(paths()[i, written], limits.ASSET_BYTES)
        for i, (element, folder) in enumerate(_with_files(spec))
        for written in _files_of(element)
    }

    def stored(i: int, written: str) -> str:
        content = sources[i, written]
        base = PurePosixPath(written.replace("\\", "/")).name
        # MuJoCo's table of assets ignores case and folders, and so do some disks.
        for name in (f"assets/{base}", f"assets/{files.digest(content)}-{base}"):
            if all(name.lower() != other.lower() or contents[other] == content for other in contents):
                break
        name = next((other for other in contents if other.lower() == name.lower()), name)
        contents[name] = content
        return name

    for i, (element, _) in enumerate(_with_files(spec)):
        if element.file:
            element.file = stored(i, element.file)
        if any(sides := getattr(element, "cubefiles", [])):
            element.cubefiles = [side and stored(i, side) for side in sides]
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


def _files_of(element: Any) -> list[str]:
    return [written for written in (element.file, *getattr(element, "cubefiles", [])) if written]


def _in_memory(spec: mujoco.MjSpec, written: str, folder: str) -> bytes | None:
    base = PurePosixPath(written).name
    relative = PurePosixPath(folder, base if spec.strippath else written)
    return next((bytes(spec.assets[n]) for n in (str(relative), written, base) if n in spec.assets), None)


def _resolved(spec: mujoco.MjSpec, compiled: mujoco.MjModel | None) -> dict[tuple[int, str], Path]:
    """Where MuJoCo itself finds each element's files. Only it knows the folder of an attached model."""
    written, found = [_files_of(element) for element, _ in _with_files(spec)], {}
    # It records a path for `file` alone, so the sides of a cube take turns there.
    sided = any(any(texture.cubefiles) for texture in spec.textures)
    probe = spec.copy() if sided or not compiled else spec
    for turn in range(max(map(len, written))):
        for (element, _), own in zip(_with_files(probe), written, strict=True):
            if sided and own and hasattr(element, "cubefiles"):
                element.file, element.cubefiles = own[turn % len(own)], [""] * 6
        model = compiled if compiled and not sided else probe.compile()
        starts = [*model.mesh_pathadr, *model.hfield_pathadr, *model.skin_pathadr, *model.tex_pathadr]
        for i, own in enumerate(written):
            if own:
                path = model.paths[starts[i] :].partition(b"\0")[0].decode()
                found[i, own[turn % len(own)]] = Path(spec.modelfiledir, path)
    return found
