"""Checks of this computer: rendering, the sandbox and the language model."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from dworld_cli.agents.roles import BUILTIN
from dworld_cli.formats.errors import DworldError, OutsideFailure
from dworld_cli.formats.settings import Settings
from dworld_cli.formats.storage import files
from dworld_cli.formats.storage.home import home
from dworld_cli.robot.conformance import ConformanceResult

_MODEL_PATIENCE_S = 60.0
_REPORT = {
    "name": "report",
    "description": "Say which colour the picture has.",
    "parameters": {"type": "object", "properties": {"colour": {"type": "string"}}, "required": ["colour"]},
}


def check(model: str) -> Iterator[ConformanceResult]:
    yield _tried("rendering", _rendering, "reinstall dworld's pinned mujoco and opencv-python-headless")
    yield _tried("home folder", _home, "set DWORLD_HOME to a folder that you may write in")
    sandbox = _tried(
        "sandbox", _sandbox, "run on such a Linux, or in a container; the built-in agents need none"
    )
    if model == BUILTIN:
        yield sandbox if sandbox.ok else ConformanceResult("sandbox", None, sandbox.detail, sandbox.fix)
        yield ConformanceResult(
            "model", None, "the built-in agents need none; name one with --model or $DWORLD_MODEL"
        )
        return
    yield sandbox
    fix = "check its name and key, and choose a model that takes images and calls tools"
    yield _tried("model", lambda: _model(model), fix)


def _tried(name: str, test: Callable[[], str], fix: str) -> ConformanceResult:
    try:
        return ConformanceResult(name, True, test())
    except (DworldError, ImportError, OSError) as error:
        return ConformanceResult(name, False, str(error), fix)


def _rendering() -> str:
    import cv2
    import mujoco

    from dworld_cli.formats.observation import Intrinsics, encode_image, pixel_rays
    from dworld_cli.robot import rays

    floor = '<mujoco><worldbody><geom type="plane" size="9 9 1" rgba="1 0 0 1"/></worldbody></mujoco>'
    data = mujoco.MjData(model := mujoco.MjModel.from_xml_string(floor))
    mujoco.mj_kinematics(model, data)
    down = pixel_rays(Intrinsics(width=32, height=24, fx=30, fy=30, cx=15.5, cy=11.5)) * (1, -1, -1)
    hits = rays.cast(model, data, np.array([0, 0, 0.5]), down, normals=True)
    encoded = np.frombuffer(encode_image(rays.shade(model, hits, down[0, 0])), np.uint8)
    red, green, _ = np.mean(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB), axis=(0, 1))  # type: ignore[arg-type]
    if not np.allclose(hits.depth, 0.5) or red < green + 100:
        raise OutsideFailure("a red floor half a metre away comes out otherwise")
    return f"MuJoCo {mujoco.__version__} casts rays, with no OpenGL"


def _home() -> str:
    files.write_bytes(probe := home() / ".doctor", b"")
    probe.unlink()
    return str(home())


def _sandbox() -> str:
    from dworld_cli.agents.llm.sandbox.run import require_sandbox

    require_sandbox()
    return "starts, and keeps a command from reading outside it"


def _model(name: str) -> str:
    """One small request that needs what the agents need: an image in, and a tool call out."""
    from dworld_cli.agents.llm.backends.litellm_client import Client
    from dworld_cli.agents.llm.transcript import Conversation, Message
    from dworld_cli.formats.observation import encode_image

    with tempfile.TemporaryDirectory() as folder:
        conversation = Conversation(Path(folder), "doctor")
        picture = conversation.store(encode_image(np.full((64, 64, 3), (0, 0, 255), np.uint8)))
        conversation.add(
            Message(role="user", text="Call `report` with this picture's colour.", images=[picture])
        )
        client = Client(name, Settings(request_retries=1))
        reply = client.reply(conversation, [{"type": "function", "function": _REPORT}], _MODEL_PATIENCE_S)
    if not reply.calls:
        raise OutsideFailure(f"{name} answered, but did not call the tool")
    if "blue" not in str(reply.calls[0]["function"].get("arguments")).lower():
        raise OutsideFailure(f"{name} called the tool, but did not see that the picture is blue")
    return f"{name} reads images and calls tools"
