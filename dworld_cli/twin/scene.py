"""A twin's own MuJoCo model, without a robot."""

import mujoco

from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.mjcf import mjcf_errors
from dworld_cli.formats.records.twin import Twin
from dworld_cli.twin import fields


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


def scene_model(twin: Twin) -> mujoco.MjModel:
    """The twin alone, compiled as it is written."""
    with mjcf_errors("field mjcf"):
        return scene_spec(twin).compile()
