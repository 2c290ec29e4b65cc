"""Where dworld keeps what belongs to no record."""

import os
from pathlib import Path

import platformdirs


def home() -> Path:
    return Path(os.environ.get("DWORLD_HOME") or platformdirs.user_data_path("dworld")).absolute()
