"""The base of every HDF5 file: a JSON header that pydantic checks, and named arrays."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from dworld_cli import __version__
from dworld_cli.formats import limits
from dworld_cli.formats.document import FORMAT, M, Model, check_header, mujoco_version, validated
from dworld_cli.formats.errors import BadInput

Array = NDArray[Any]
_FILTERS: dict[str, Any] = {"compression": "gzip", "compression_opts": 2, "shuffle": True}
_CHUNK = 2**15


def pack(kind: str, header: Model, arrays: Mapping[str, Array | list[Array]]) -> bytes:
    """A list holds the rows of a table of floats, which is never copied whole if it is long."""
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", libver="latest") as file:
        file.attrs.update(kind=kind, format=FORMAT, dworld=__version__, mujoco=mujoco_version())
        file.attrs["header"] = header.model_dump_json()
        for name, given in arrays.items():
            if isinstance(given, list) and len(given[0]) > _CHUNK:
                table = file.create_dataset(
                    name, (len(given), len(given[0])), float, chunks=(1, _CHUNK), **_FILTERS
                )
                for i, row in enumerate(given):
                    table[i] = row
                continue
            array = np.asarray(given)
            # Bytes hold an image that is already compressed.
            squeeze = array.size > 256 and array.dtype != np.uint8
            file.create_dataset(name, data=array, **({"chunks": array.shape} | _FILTERS if squeeze else {}))
    return buffer.getvalue()


class Arrays:
    """The arrays of one file, handed out with their shapes checked."""

    def __init__(self, arrays: dict[str, Array], source: Path) -> None:
        self._arrays, self._source = arrays, source

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def take(self, name: str, *shape: int | None) -> Array:
        """The array `name`; None in `shape` stands for any length."""
        if name not in self._arrays:
            raise BadInput(f"{self._source}: field {name}: missing")
        array = self._arrays[name]
        fits = array.ndim == len(shape) and all(
            n in (None, m) for n, m in zip(shape, array.shape, strict=True)
        )
        if not fits or array.dtype.kind not in "biuf" or not np.isfinite(array).all():
            raise BadInput(
                f"{self._source}: field {name}: expected finite numbers of shape {shape}, "
                f"found {array.dtype} of shape {array.shape}"
            )
        return array


def unpack(content: bytes, kind: str, header: type[M], source: Path) -> tuple[M, Arrays]:
    datasets: dict[str, h5py.Dataset] = {}
    try:
        with h5py.File(io.BytesIO(content), "r") as file:
            check_header(file.attrs.get("kind"), np.asarray(file.attrs.get("format")).tolist(), kind, source)
            fields = validated(header, str(file.attrs.get("header", "")), source)
            file.visititems(
                lambda name, item: datasets.update({name: item} if hasattr(item, "shape") else {})
            )
            limits.require(sum(d.nbytes for d in datasets.values()), limits.ARRAY_BYTES, f"{source}: bytes")
            if any(d.external or d.is_virtual for d in datasets.values()):
                raise BadInput(f"{source}: an array is stored outside the file")
            return fields, Arrays({name: np.asarray(d[()]) for name, d in datasets.items()}, source)
    except (OSError, KeyError, RuntimeError) as error:
        raise BadInput(f"{source}: not a whole HDF5 file: {error}") from error
