"""How every layer opens MJCF: MuJoCo's refusals become bad input, and its warnings stay off the disk."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import mujoco

from dworld_cli.formats import files
from dworld_cli.formats.errors import BadInput

# Without a handler MuJoCo writes MUJOCO_LOG.TXT into the current folder. Rollouts read data.warning.
mujoco.set_mju_user_warning(logging.getLogger("mujoco").debug)


@contextmanager
def mjcf_errors(source: object) -> Iterator[None]:
    """Report what MuJoCo's parser or compiler refuses as bad input."""
    try:
        yield
    except (ValueError, mujoco.FatalError) as error:
        raise BadInput(f"{source}: {' '.join(str(error).split())}") from error


def load_spec(path: Path) -> mujoco.MjSpec:
    """A user's MJCF file, with the files that it includes."""
    # MuJoCo picks its reader by the name's ending, and knows only a lower-case .xml.
    name = str(path.absolute()).removesuffix(".xml") + ".xml"
    with mjcf_errors(path):
        return mujoco.MjSpec.from_file(name, include={name: files.read_text(path).encode()})
