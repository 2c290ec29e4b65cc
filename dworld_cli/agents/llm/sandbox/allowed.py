"""What a command may read: the system's programs, Python, and dworld without its simulator."""

import shlex
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

import dworld_cli
from dworld_cli.formats.storage.home import home

PACKAGE = Path(dworld_cli.__file__).resolve().parent
# The parts of dworld that know the simulated world's truth.
SECRET = ("simulator", "bench")
SYSTEM = (
    "/bin /lib /lib64 /usr/bin /usr/lib /usr/lib64 /usr/libexec /usr/local/lib /etc/ld.so.cache "
    "/dev/zero /dev/urandom /proc/cpuinfo /proc/meminfo /sys/devices/system/cpu"
)


def site_folders() -> list[Path]:
    """Installed packages. The rest of `sys.path` is people's own folders, with their `.env` files."""
    return [Path(entry) for entry in sys.path if Path(entry).name in ("site-packages", "dist-packages")]


def readable(extra: Iterable[Path]) -> tuple[list[Path], list[Path]]:
    """The paths that may be read with all below them, and the folders that may only be listed."""
    python = [Path(sys.executable), Path(sys.prefix, "pyvenv.cfg"), Path(sys.base_prefix, "lib")]
    python += [Path(sysconfig.get_path("stdlib")), *site_folders()]
    roots = {path.resolve() for path in [*map(Path, SYSTEM.split()), *python, *_parts()] if path.exists()}
    # Another copy of dworld may be installed in the Python that a virtual environment was made from.
    patterns = "dworld_cli", "*-packages/dworld_cli", "python3*/*-packages/dworld_cli"
    copies = [PACKAGE, *(copy for root in roots for pattern in patterns for copy in root.glob(pattern))]
    hidden = [copy / name for copy in copies for name in (*SECRET, "simulator/scenes")]
    hidden = [path.resolve() for path in [*hidden, home(), Path.home()]]
    read, listed = [path.resolve() for path in extra if path.exists() and not path.is_symlink()], []

    def grant(path: Path) -> None:
        # Landlock has no exceptions to a rule, so a folder with something hidden is granted child by child.
        if path in hidden:
            return
        if not any(secret.is_relative_to(path) for secret in hidden):
            read.append(path)
            return
        listed.append(path)
        for child in path.iterdir():
            if not child.is_symlink():
                grant(child)

    for root in sorted(roots):
        grant(root)
    return read, listed


def _parts() -> list[Path]:
    return [path for path in PACKAGE.iterdir() if path.stem not in SECRET and not path.is_symlink()]


def environment(workspace: Path, view: Path) -> dict[str, str]:
    """Built from nothing. Fills the empty folder `view` with `python`, `kit` and dworld's open parts."""
    (view / "dworld_cli").mkdir()
    for part in _parts():
        (view / "dworld_cli" / part.name).symlink_to(part)
    (view / "kit.py").symlink_to(PACKAGE / "agents/llm/kit/everything.py")
    (view / "bin").mkdir()
    for name in "python", "python3":
        (view / "bin" / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
        (view / "bin" / name).chmod(0o700)
    user_sites = [str(folder) for folder in site_folders() if not folder.is_relative_to(sys.prefix)]
    return {
        "PATH": f"{view}/bin:/usr/bin:/bin",
        "PYTHONPATH": ":".join([str(view), *user_sites]),
        "HOME": str(workspace),
        "TMPDIR": str(workspace),
        "LANG": "C.UTF-8",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONUNBUFFERED": "1",
        "PYTHONHASHSEED": "0",
        "OPENBLAS_NUM_THREADS": "1",
        "MUJOCO_GL": "disable",
        "MPLBACKEND": "agg",
    }
