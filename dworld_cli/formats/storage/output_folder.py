"""Writing into a folder of the user's without overwriting anything that dworld did not put there."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from dworld_cli.formats import limits
from dworld_cli.formats.document import Document
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.records.twin import Twin
from dworld_cli.formats.storage import files

MANIFEST = ".dworld-written.json"


class Manifest(Document):
    kind: Literal["written"] = "written"
    hashes: dict[str, str] = {}


def write_folder(folder: Path, contents: Mapping[str, bytes], superseded: Sequence[str] = ()) -> None:
    """Write every file, or none if one would replace a file that is not an earlier result, unedited.

    Earlier results whose names match a pattern of `superseded` are removed, unless they were edited.
    """
    manifest = _manifest(folder)
    hashes = {name: files.digest(content) for name, content in contents.items()}
    for name in contents:
        _require_ours(folder / name, hashes[name], manifest.hashes.get(name))
    listed = Manifest(hashes=manifest.hashes | hashes).encode()
    files.write_all({folder / name: content for name, content in {**contents, MANIFEST: listed}.items()})
    for path in [path for pattern in superseded for path in folder.glob(pattern)]:
        name = path.relative_to(folder).as_posix()
        if name not in contents and name in manifest.hashes and _hash(path) == manifest.hashes[name]:
            path.unlink()


def require_replaceable(folder: Path, names: Sequence[str]) -> None:
    """Before long work whose results will have these names."""
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"{folder}: is not a folder")
    for name in names:
        _require_ours(folder / name, _manifest(folder).hashes.get(name))


def _manifest(folder: Path) -> Manifest:
    return Manifest.load(folder / MANIFEST) if (folder / MANIFEST).exists() else Manifest()


def _require_ours(path: Path, *hashes: str | None) -> None:
    if _hash(path) not in (None, *hashes):
        raise BadInput(f"{path}: exists and is not as dworld wrote it; move it or choose another --out")


def _hash(path: Path) -> str | None:
    return files.digest(files.read_bytes(path, limits.ARRAY_BYTES)) if path.exists() else None


def twin_files(twin: Twin, file: str = "twin.json") -> dict[str, bytes]:
    """What `Twin.load(folder / file)` reads."""
    assets = {f"assets/{twin.assets[name]}": content for name, content in twin.asset_contents().items()}
    return {file: twin.encode(), **assets}
