"""Run one shell command in the sandbox, within limits on time, memory, disk and output."""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dworld_cli.agents.llm.sandbox import allowed
from dworld_cli.formats import limits as input_limits
from dworld_cli.formats.errors import BadInput, OutsideFailure

POLL_S = 0.05
COMMAND_BYTES = 100_000  # Linux takes 128 KiB in one argument.


@dataclass(frozen=True)
class ResourceLimits:
    seconds: float = 120.0
    memory: int = 4 * 2**30
    """Bytes, for all of the command's processes together."""
    disk: int = 256 * 2**20
    """Bytes in the workspace."""
    output: int = 8 * 2**20
    """Bytes printed."""
    processes: int = 64


@dataclass(frozen=True)
class CommandResult:
    output: str
    """Standard output and standard error together."""
    code: int
    stopped: str = ""
    """The limit that ended the command, if one did."""


def run(
    command: str,
    workspace: Path,
    limits: ResourceLimits,
    read: Iterable[Path] = (),
    variables: Mapping[str, str] | None = None,
) -> CommandResult:
    """Run `command` with bash in `workspace`. It may also read `read`. No process of it outlives the call."""
    input_limits.require(len(command.encode()), COMMAND_BYTES, "command: size in bytes")
    if "\0" in command:
        raise BadInput("command: holds a NUL character")
    workspace = workspace.resolve()
    with tempfile.TemporaryDirectory(prefix="dworld-sandbox-") as view:
        paths, listed = allowed.readable([Path(view), *read])
        order = {
            "command": command,
            "workspace": workspace,
            "read": paths,
            "list": listed,
            "environment": allowed.environment(workspace, Path(view)) | dict(variables or {}),
            "rlimits": {"RLIMIT_DATA": limits.memory, "RLIMIT_FSIZE": limits.disk, "RLIMIT_CORE": 0},
        }
        # A workspace that is already too full may still be cleared.
        disk = max(limits.disk, _disk_used(workspace, limits))
        # -P, and a folder that is not the workspace: nothing that an agent wrote is imported unconfined.
        with subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("confine.py"))],
            cwd="/",
            env={"PYTHONPATH": ":".join(map(str, allowed.site_folders()))},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as process:
            assert process.stdin and process.stdout
            try:
                with suppress(BrokenPipeError):
                    process.stdin.write(json.dumps(order, default=str).encode() + b"\n")
                    process.stdin.flush()
                output, stopped = _watch(process.pid, process.stdout.fileno(), workspace, limits, disk)
            finally:
                os.killpg(process.pid, signal.SIGKILL)
    return CommandResult(output.decode(errors="replace"), process.returncode, stopped)


def _watch(group: int, pipe: int, workspace: Path, limits: ResourceLimits, disk: int) -> tuple[bytes, str]:
    """Collect output until the command ends or passes a limit."""
    output, started, measured = bytearray(), time.monotonic(), 0.0
    while True:
        # Left unreaped, so that the group's number stays ours until it is killed.
        ended = os.waitid(os.P_PID, group, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        ready = select.select([pipe], [], [], 0 if ended else POLL_S)[0]
        chunk = os.read(pipe, 2**16) if ready else b""
        output += chunk
        elapsed, finished = time.monotonic() - started, ended and not chunk
        if len(output) > limits.output:
            return bytes(output), f"printed more than {limits.output >> 20} MiB"
        if elapsed > limits.seconds:
            return bytes(output), f"ran longer than {limits.seconds:g} s"
        if finished or elapsed > measured + POLL_S:
            measured = elapsed
            if (excess := _excess(group, workspace, limits, disk)) or finished:
                return bytes(output), excess


def _excess(group: int, workspace: Path, limits: ResourceLimits, disk: int) -> str:
    processes = memory = unlinked = 0
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # It has just ended.
            if os.getpgid(int(process.name)) == group:
                processes += 1
                memory += int((process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
                held = [descriptor.stat() for descriptor in (process / "fd").iterdir()]
                unlinked += sum(file.st_blocks * 512 for file in held if file.st_nlink == 0)
    if processes > limits.processes:
        return f"started more than {limits.processes} processes"
    if memory > limits.memory:
        return f"used more than {limits.memory >> 20} MiB of memory"
    if _disk_used(workspace, limits) + unlinked > disk:
        return f"filled the workspace past {limits.disk >> 20} MiB; delete files"
    return ""


def _disk_used(workspace: Path, limits: ResourceLimits) -> int:
    """Bytes, with a block for each name. A folder that cannot be read counts as full."""
    errors: list[OSError] = []
    used = 0
    for folder, _, names in os.walk(workspace, onerror=errors.append):
        used += 4096 * (len(names) + 1)
        for name in names:
            try:
                used += Path(folder, name).lstat().st_size
            except OSError as error:
                errors.append(error)
    return used + limits.disk * sum(not isinstance(error, FileNotFoundError) for error in errors)


def require_sandbox() -> None:
    """Start a sandbox and see that it confines, or say why none can run here."""
    if sys.platform != "linux":
        raise OutsideFailure("no sandbox for a model's commands: it needs Linux; use a container or WSL 2")
    with tempfile.TemporaryDirectory(prefix="dworld-probe-") as folder:
        workspace, outside = Path(folder, "workspace"), Path(folder, "outside")
        workspace.mkdir()
        outside.write_text("leaked")
        outcome = run(
            "cat ../outside 2>/dev/null; python -c 'import dworld_cli'", workspace, ResourceLimits()
        )
    if outcome.code or "leaked" in outcome.output:
        cause = " ".join(outcome.output.split()[-40:]) or outcome.stopped
        raise OutsideFailure(
            f"no sandbox for a model's commands can start here: {cause}. "
            "It needs bash, libseccomp, and Linux 5.13 or newer with Landlock enabled"
        )
