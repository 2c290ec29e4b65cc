import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Each worker has a core to itself, as each command has.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Keep simulated worlds and libraries out of the developer's home folder."""
    os.environ["DWORLD_HOME"] = str(tmp_path_factory.mktemp("home"))
    os.environ.pop("DWORLD_MODEL", None)


@pytest.fixture(scope="session")
def outside():
    if not (folder := os.environ.get("DWORLD_OUTSIDE")):
        pytest.skip("set DWORLD_OUTSIDE to the folder of outside data")
    return Path(folder)
