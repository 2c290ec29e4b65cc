"""A policy for `--policy examples.policy:make`: it plays back the first episode of a LeRobot data set.

It looks at nothing, so it works only where things stand as they did then. A learned one has the same method.
"""

import os
from pathlib import Path

import numpy as np
import pyarrow.parquet

FRAMES = 60


class Playback:
    def __init__(self, dataset: Path) -> None:
        table = pyarrow.parquet.read_table(dataset / "data/chunk-000/file-000.parquet")
        self.actions = np.array(table["action"].to_pylist())

    def infer(self, observation: dict) -> dict:
        return {"actions": self.actions[min(observation["frame_index"], len(self.actions) - 1) :][:FRAMES]}


def make() -> Playback:
    return Playback(Path(os.environ.get("DATASET", "data")))
