"""A twin's own MuJoCo model, without a robot."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import mujoco

from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.twin import Twin
from dworld_cli.twin import fields

# Without a handler MuJoCo writes MUJOCO_LOG.TXT into the current folder. Rollouts read data.warning.
mujoco.set_mju_user_warning(logging.getLogger("mujoco").debug)


@contextmanager
def mjcf_errors(source: object) -> Iterator[None]:
    """Report what MuJoCo's parser or compiler refuses as bad input."""
    try:
        yield
    except (ValueError, mujoco.FatalError) as error:
        raise BadInput(f"{source}: {' '.join(str(error).split())}") from error


def scene_spec(twin: Twin) -> mujoco.MjSpec:
    """The twin's MJCF with its parameters at their current values."""
    with mjcf_errors("field mjcf"):
        spec = mujoco.MjSpec.from_string(twin.mjcf, assets=twin.asset_contents())
        fields.apply_parameters(spec, twin)
    return spec


def declare(twin: Twin, name: str) -> Twin:
    """The twin with `name` among its parameters; a field's path becomes one, at its current value."""
    if name in twin.parameters:
        return twin
    try:
        parameter = fields.plain_parameter(scene_spec(twin), name)
    except BadInput as error:
        raise BadInput(f"{error}. Named parameters: {', '.join(twin.parameters) or 'none'}") from error
    return twin.replace(parameters=twin.parameters | {name: parameter})
