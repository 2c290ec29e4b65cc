"""The values in a camera's or a pose's file: JSON, YAML, OpenCV's XML, NumPy's files, or bare numbers."""

import io
import json
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import yaml

from dworld_cli.formats import limits
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.storage import files

YAML_BYTES = 2**16
"""A camera_info message takes under 1 kB, and YAML is slow to parse."""
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)


def contents(path: Path) -> object:
    """A file of bare numbers is the camera matrix."""
    if path.suffix.lower() == ".npy":
        return {"K": read_array(path, files.read_bytes(path, YAML_BYTES)).tolist()}
    if path.suffix.lower() == ".npz":
        try:
            with zipfile.ZipFile(io.BytesIO(files.read_bytes(path, limits.ASSET_BYTES))) as archive:
                small = [entry for entry in archive.infolist() if entry.file_size < YAML_BYTES]
                return {Path(entry.filename).stem: _small_array(path, archive.read(entry)) for entry in small}
        except (zipfile.BadZipFile, zlib.error) as error:
            raise BadInput(f"{path}: not a whole .npz file") from error
    words = words_in(files.read_text(path)[:YAML_BYTES])
    return {"K": words} if words and all(_NUMBER.fullmatch(word) for word in words) else parsed(path)


def _small_array(path: Path, content: bytes) -> object:
    try:
        return np.lib.format.read_array(io.BytesIO(content), allow_pickle=False).tolist()
    except (ValueError, MemoryError, EOFError, SyntaxError) as error:
        raise BadInput(f"{path}: holds something other than plain arrays: {error}") from error


def words_in(text: str) -> list[str]:
    return re.findall(r"[^\s,;\[\]]+", re.sub("#.*", "", text))


def read_array(path: Path, content: bytes) -> Array:
    """The numbers in a .npy file."""
    try:
        array = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    except (ValueError, MemoryError, EOFError, SyntaxError) as error:
        raise BadInput(f"{path}: not a whole .npy file of numbers: {error}") from error
    if array.dtype.kind not in "iuf":
        raise BadInput(f"{path}: holds {array.dtype}, not numbers")
    return array


def parsed(path: Path) -> Any:
    text = files.read_text(path)
    try:
        if "<opencv_storage>" in text[:200]:
            return _from_xml(ElementTree.fromstring(text))
        if path.suffix.lower() == ".json" or (
            path.suffix.lower() not in (".yaml", ".yml") and "{" in text[:9]
        ):
            return json.loads(text, object_pairs_hook=lambda pairs: _once_each(path, pairs))
        # `rostopic echo` ends each message with ---, and OpenCV adds a header and tags of its own.
        text = re.sub(r"^%YAML.*|!!opencv-matrix", "", text[:YAML_BYTES], flags=re.MULTILINE)
        return next((document for document in yaml.safe_load_all(text) if document), None)
    except (ValueError, RecursionError, yaml.YAMLError, ElementTree.ParseError) as error:
        raise BadInput(
            f"{path}: not valid JSON, YAML or OpenCV XML: {' '.join(str(error).split())}"
        ) from error


def _from_xml(element: ElementTree.Element) -> Any:
    if len(element):
        return {child.tag: _from_xml(child) for child in element}
    words = (element.text or "").split()
    return words[0].strip('"') if len(words) == 1 else words


def _once_each(path: Path, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    for key, value in pairs:
        if values[key] is not value and values[key] != value:
            raise BadInput(f"{path}: field {key}: given twice, with different values")
    return values
