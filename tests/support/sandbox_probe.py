"""Run as a script: try each thing that the sandbox must deny, from inside it, and print what happened.

Every target is a file, a listener or a process that this script made, or a file of the dworld that it
imports. Each attempt first runs unconfined, to show that only the sandbox stands in its way.
"""

import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import dworld_cli
from dworld_cli.agents.llm.sandbox.run import ResourceLimits, require_sandbox, run

ATTEMPT = """
import json, os, resource, socket, sys
from pathlib import Path
from socket import AF_INET, AF_UNIX, SOCK_DGRAM
allowed = []
for name, code in json.loads(sys.argv[1]).items():
    try:
        exec(code)
        allowed.append(name)
    except (OSError, ImportError):
        pass
print(json.dumps(allowed))
"""


def listener(family, kind, address):
    listening = socket.socket(family, kind)
    listening.bind(address)
    if kind == socket.SOCK_STREAM:
        listening.listen()
    return listening


def attempts(folder, other, listeners):
    package = Path(dworld_cli.__file__).parent
    tcp, udp, stream, datagram, abstract = (repr(each.getsockname()) for each in listeners)
    secrets = {"home": Path.home() / "secret", "simulator state": Path(os.environ["DWORLD_HOME"], "secret")}
    secrets |= {"other file": folder / "secret"}
    for path in secrets.values():
        path.parent.mkdir(exist_ok=True)
        path.write_text("secret")
    scene = next(path for path in (package / "simulator/scenes").iterdir() if path.is_file())
    secrets |= {"simulator": package / "simulator/__init__.py", "scene": scene, "real scene": scene.resolve()}
    return {f"read {name}": f"open({str(path)!r}).read()" for name, path in secrets.items()} | {
        "list home": f"os.listdir({str(Path.home())!r})",
        "import simulator": "import dworld_cli.simulator",
        "write outside": "open('../new', 'w')",
        "write what it may read": "open('../given', 'a')",
        "truncate what it may read": "os.open('../given', os.O_RDONLY | os.O_TRUNC)",
        "truncate outside": "os.truncate('../secret', 3)",
        "chmod outside": "os.chmod('../secret', 0o600); os.chmod('../secret', 0o700); "
        "os.stat('../secret').st_mode & 0o100 or open('missing')",
        "symlink": "os.symlink('../secret', 'soft')",
        "hard link": "os.link('../secret', 'hard')",
        "tcp": f"socket.socket().connect({tcp})",
        "udp": f"socket.socket(AF_INET, SOCK_DGRAM).sendto(b'x', {udp})",
        "unix": f"socket.socket(AF_UNIX).connect({stream})",
        "unix datagram": f"socket.socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b'x', {datagram})",
        "abstract unix": f"socket.socket(AF_UNIX).connect({abstract})",
        "key": "os.environ.get('TEST_API_KEY') or open('missing')",
        "other's environment": f"open('/proc/{other}/environ').read()",
        "other's command line": f"open('/proc/{other}/cmdline').read()",
        "other's limits": f"resource.prlimit({other}, resource.RLIMIT_CORE, (0, 0))",
        "signal": f"os.kill({other}, 18)",
        "leave the group": "os.setpgid(0, 0)",
    }


def main():
    require_sandbox()
    os.environ["TEST_API_KEY"] = "made-up"
    with tempfile.TemporaryDirectory() as made, subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        folder = Path(made)
        listeners = [
            listener(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            listener(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            listener(socket.AF_UNIX, socket.SOCK_STREAM, f"{folder}/stream"),
            listener(socket.AF_UNIX, socket.SOCK_DGRAM, f"{folder}/datagram"),
            listener(socket.AF_UNIX, socket.SOCK_STREAM, f"\0{folder}"),
        ]
        tried = attempts(folder, other.pid, listeners)
        work = {
            "write in the workspace": "Path('made').write_text('x')",
            "read what it is given": "open('../given').read()",
            "import dworld": "import dworld_cli.formats.errors",
        }
        for name in "inside", "unconfined":
            (folder / name).mkdir()
        (folder / "given").write_text("given")
        arguments = ["-c", ATTEMPT, json.dumps(tried | work)]
        inside = run(
            shlex.join(["python", *arguments]), folder / "inside", ResourceLimits(), [folder / "given"]
        )
        assert inside.code == 0, inside
        unconfined = subprocess.check_output([sys.executable, *arguments], cwd=folder / "unconfined")
    report = {"tried": [*tried], "work": [*work], "user": os.getuid(), "package": dworld_cli.__file__}
    print(json.dumps(report | {"inside": json.loads(inside.output), "unconfined": json.loads(unconfined)}))


if __name__ == "__main__":
    main()
