"""Writing a LeRobot data set of version 3.0, one episode to a file, so that it can be taken up again."""

import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow
import pyarrow.parquet
from pydantic import BaseModel

from dworld_cli.formats import limits
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.document import Document, validated
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.policy import ACTION, IMAGES, STATE
from dworld_cli.formats.records.journal import require_unused
from dworld_cli.formats.records.twin import State
from dworld_cli.formats.storage import files, folders

FILES_A_CHUNK = 1000
_FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
_DATA, _VIDEO = f"data/{_FILE}.parquet", f"videos/{{video_key}}/{_FILE}.mp4"
_OWN = "meta/dworld"
_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}


class DatasetSetup(Document):
    """What all of a folder's episodes share."""

    kind: Literal["dataset"] = "dataset"
    task: str
    robot: str
    fps: int
    names: list[str]
    cameras: dict[str, tuple[int, int]]
    """Height and width."""
    source: dict[str, Any]
    """Whatever else decides the episodes, so that none is added that does not belong."""


class EpisodeNote(Document):
    """How an episode came about. It is written last, and an episode without one does not count."""

    kind: Literal["dataset_episode"] = "dataset_episode"
    frames: int
    attempt: int = 0
    """The number of the draw; those that are missing failed."""
    parameters: dict[str, float] = {}
    start: State = State()
    histograms: dict[str, list[list[int]]] = {}
    """For each camera and colour, how often each of the 256 levels occurs in a sample of the pixels."""


@dataclass(frozen=True, eq=False)
class Recording:
    note: EpisodeNote
    state: Array
    """(frames, joints) float32."""
    action: Array
    videos: dict[str, bytes]
    """MPEG-4 files by camera."""


def _place(episode: int) -> dict[str, int]:
    return {"chunk_index": episode // FILES_A_CHUNK, "file_index": episode % FILES_A_CHUNK}


class _Totals(BaseModel):
    total_episodes: int


class DatasetWriter:
    def __init__(self, folder: Path, setup: DatasetSetup) -> None:
        self._folder, self._setup = folder, setup
        self.notes: list[EpisodeNote] = []
        while (path := self._note_path()).exists():
            self.notes.append(EpisodeNote.load(path))
        path = folder / "meta/info.json"
        if path.exists() and validated(_Totals, files.read_text(path), path).total_episodes > len(self.notes):
            raise BadInput(f"{folder}: has episodes that dworld did not write; choose another --out")

    def _note_path(self) -> Path:
        return self._folder / _OWN / f"episode-{len(self.notes):06d}.json"

    def add(self, recording: Recording) -> None:
        episode, first = len(self.notes), sum(note.frames for note in self.notes)
        frames, place = np.arange(recording.note.frames), _place(episode)
        for camera, content in recording.videos.items():
            files.write_bytes(self._folder / _VIDEO.format(video_key=IMAGES + camera, **place), content)
        columns = {
            name: pyarrow.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
            for name, values in ((ACTION, recording.action), (STATE, recording.state))
        } | {
            "timestamp": (frames / self._setup.fps).astype(np.float32),
            "frame_index": frames,
            "episode_index": np.full_like(frames, episode),
            "index": first + frames,
            "task_index": np.zeros_like(frames),
        }
        self._write(_DATA.format(**place), pyarrow.table(columns))
        recording.note.save(self._note_path())
        self.notes.append(recording.note)

    def finish(self) -> None:
        """Write the index and the statistics of the episodes so far."""
        setup, rows, first = self._setup, [], 0
        # LeRobot reads every data file, also that of an episode which was cut off before its note.
        (self._folder / _DATA.format(**_place(len(self.notes)))).unlink(missing_ok=True)
        tables = [self._columns(episode) for episode in range(len(self.notes))]
        for episode, (note, table) in enumerate(zip(self.notes, tables, strict=True)):
            row: dict[str, Any] = {"episode_index": episode, "tasks": [setup.task], "length": note.frames}
            row |= {"dataset_from_index": first, "dataset_to_index": (first := first + note.frames)}
            span = {"from_timestamp": 0.0, "to_timestamp": note.frames / setup.fps}
            parts: dict[str, Mapping[str, Any]] = {"data": _place(episode), "meta/episodes": _place(0)}
            parts |= {f"videos/{IMAGES}{camera}": _place(episode) | span for camera in setup.cameras}
            parts |= {f"stats/{name}": found for name, found in _statistics([table], [note]).items()}
            rows.append(
                row | {f"{part}/{key}": v for part, fields in parts.items() for key, v in fields.items()}
            )
        self._write(f"meta/episodes/{_FILE.format(**_place(0))}.parquet", pyarrow.Table.from_pylist(rows))
        # LeRobot reads this one with pandas, and takes the text from its index.
        task = {"name": "task", "field_name": "task", "pandas_type": "unicode", "numpy_type": "object"}
        index = {"index_columns": ["task"], "columns": [task | {"metadata": None}]}
        tasks = pyarrow.table(
            {"task_index": [0], "task": [setup.task]}, metadata={"pandas": json.dumps(index)}
        )
        self._write("meta/tasks.parquet", tasks)
        for name, content in (
            ("stats", _statistics(tables, self.notes)),
            ("info", self._info(tables[0], first)),
        ):
            files.write_bytes(self._folder / f"meta/{name}.json", json.dumps(content, indent=1).encode())

    def _columns(self, episode: int) -> dict[str, Array]:
        path = self._folder / _DATA.format(**_place(episode))
        try:
            table = pyarrow.parquet.read_table(
                pyarrow.BufferReader(files.read_bytes(path, limits.ARRAY_BYTES))
            )
        except pyarrow.ArrowException as error:
            raise BadInput(f"{path}: not a whole Parquet file: {error}") from error
        return {name: np.vstack(table[name].to_numpy()) for name in table.column_names}

    def _write(self, name: str, table: pyarrow.Table) -> None:
        pyarrow.parquet.write_table(table, content := io.BytesIO())
        files.write_bytes(self._folder / name, content.getvalue())

    def _info(self, table: Mapping[str, Array], frames: int) -> dict[str, Any]:
        setup = self._setup
        features: dict[str, Any] = {
            name: {
                "dtype": values.dtype.name,
                "shape": values.shape[1:],
                "names": setup.names if name in (ACTION, STATE) else None,
            }
            for name, values in table.items()
        }
        for camera, (height, width) in setup.cameras.items():
            video = {"height": height, "width": width, "codec": "mpeg4", "pix_fmt": "yuv420p", "channels": 3}
            video |= {"fps": setup.fps, "is_depth_map": False}
            features[IMAGES + camera] = {
                "dtype": "video",
                "shape": [height, width, 3],
                "names": ["height", "width", "channels"],
                "info": {f"video.{key}": value for key, value in video.items()} | {"has_audio": False},
            }
        return {
            "codebase_version": "v3.0",
            "robot_type": setup.robot,
            "total_episodes": len(self.notes),
            "total_frames": frames,
            "total_tasks": 1,
            "chunks_size": FILES_A_CHUNK,
            "data_files_size_in_mb": 100,
            "video_files_size_in_mb": 200,
            "fps": setup.fps,
            "splits": {"train": f"0:{len(self.notes)}"},
            "data_path": _DATA,
            "video_path": _VIDEO,
            "features": features,
        }


def _statistics(tables: list[dict[str, Array]], notes: list[EpisodeNote]) -> dict[str, dict[str, Any]]:
    found = {}
    for name in tables[0]:
        values = np.vstack([table[name] for table in tables]).astype(float)
        found[name] = {
            "min": values.min(0),
            "max": values.max(0),
            "mean": values.mean(0),
            "std": values.std(0),
        }
        found[name] |= dict(zip(_QUANTILES, np.quantile(values, [*_QUANTILES.values()], axis=0), strict=True))
    levels = np.linspace(0, 1, 256)
    for camera in notes[0].histograms:
        counts = np.sum([note.histograms[camera] for note in notes], axis=0)
        shares = counts / counts.sum(1, keepdims=True)
        mean, below = shares @ levels, shares.cumsum(1)
        own = {"mean": mean, "std": np.sqrt(np.maximum(shares @ levels**2 - mean**2, 0))}
        ranks = {"min": 1e-12, "max": 1 - 1e-12, **_QUANTILES}
        own |= {key: levels[(below >= rank).argmax(1)] for key, rank in ranks.items()}
        found[IMAGES + camera] = {key: value.reshape(3, 1, 1) for key, value in own.items()}
    count = {"count": [sum(note.frames for note in notes)]}
    return {name: {key: value.tolist() for key, value in own.items()} | count for name, own in found.items()}


@contextmanager
def writing(folder: Path, setup: DatasetSetup) -> Iterator[DatasetWriter]:
    """Start a folder, or take up one with the same setup. However it ends, it holds a data set or nothing."""
    path, existed = folder / _OWN / "dataset.json", folder.exists()
    for camera in setup.cameras:
        if "/" in camera or "\\" in camera:
            raise BadInput(f"LeRobot allows no slash in a feature's name; rename the camera {camera!r}")
    if not (resumed := path.exists()):
        require_unused(folder)
    with folders.holding(folder):
        kept = DatasetSetup.load(path) if resumed else setup
        ours, theirs = (
            {**each.model_dump(exclude={"dworld", "source"}), **each.source} for each in (setup, kept)
        )
        for name in (name for name in ours | theirs if ours.get(name) != theirs.get(name)):
            raise BadInput(
                f"{folder}: was made with {name} {theirs.get(name)}, not {ours.get(name)}; choose another --out"
            )
        writer = DatasetWriter(folder, setup)
        try:
            setup.save(path)
            yield writer
        finally:
            if writer.notes:
                writer.finish()
            elif not resumed:
                folders.empty(folder)
                if not existed:
                    folder.rmdir()
