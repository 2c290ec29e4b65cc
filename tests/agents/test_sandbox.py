"""The sandbox's denials and limits, shown from inside it."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from running import ROOT

from dworld_cli.agents.llm.sandbox import workspace
from dworld_cli.agents.llm.sandbox.run import ResourceLimits, run
from dworld_cli.formats.errors import BadInput

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")
NOBODY = 65534
PROBE = ROOT / "tests/support/sandbox_probe.py"


def probe(python, script, home, **options):
    environment = {"HOME": str(home), "DWORLD_HOME": str(home / "data"), "PATH": "/usr/bin:/bin"}
    done = subprocess.run(
        [python, script], env=environment, capture_output=True, text=True, cwd=home, **options
    )
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["unconfined"] == report["tried"] + report["work"]
    assert report["inside"] == report["work"]
    return report


def test_denials_in_this_installation(tmp_path):
    probe(sys.executable, PROBE, tmp_path)


@pytest.mark.parametrize("installed", ["wheel", "checkout"])
def test_denials_for_an_ordinary_user_with_dworld_installed_in_their_home(installed):
    import landlockpy
    import platformdirs
    import pyseccomp

    # Root's own Python may lie where no other user can run it.
    python, user = sys.executable, {}
    if os.getuid() == 0:
        python, user = "/usr/bin/python3", {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        if subprocess.run([python, "-c", "import tomllib"]).returncode:
            pytest.skip("as root, this test needs a system Python 3.11 or newer")
    with tempfile.TemporaryDirectory() as made:
        home = Path(made)
        subprocess.run([python, "-m", "venv", "--without-pip", home / "venv"], check=True)
        site = next((home / "venv").glob("lib/*/site-packages"))
        if installed == "wheel":
            build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", home]
            subprocess.run(build, cwd=ROOT, check=True)
            zipfile.ZipFile(next(home.glob("*.whl"))).extractall(site)
        else:
            for name in "dworld_cli", "scenes":
                shutil.copytree(ROOT / name, home / "checkout" / name, symlinks=True)
            (site / "dworld.pth").write_text(str(home / "checkout"))
        shutil.copy(pyseccomp.__file__, site)
        for package in landlockpy, platformdirs:
            shutil.copytree(package.__path__[0], site / package.__name__)
        script = shutil.copy(PROBE, home)
        for path in [home, *home.rglob("*")] if user else []:
            os.lchown(path, NOBODY, NOBODY)
        report = probe(home / "venv/bin/python", script, home, **user)
    assert report["user"] != 0
    assert report["package"].startswith(str(site if installed == "wheel" else home / "checkout"))


@pytest.mark.parametrize(
    ("command", "limits", "cause"),
    [
        ("sleep 60", ResourceLimits(seconds=0.5), "ran longer than 0.5 s"),
        ("exec >&- 2>&-; sleep 60", ResourceLimits(seconds=0.5), "ran longer than 0.5 s"),
        ("yes", ResourceLimits(output=2**20), "printed more than 1 MiB"),
        ("for i in 1 2 3; do head -c 900K /dev/zero > $i; done", ResourceLimits(disk=2**21), "past 2 MiB"),
        (
            "for i in 3 4 5; do eval exec $i'>f'; rm f; head -c 900K /dev/zero >&$i; done; sleep 60",
            ResourceLimits(disk=2**21),
            "past 2 MiB",
        ),
        (
            "for i in {1..20}; do sleep 60 & done; wait",
            ResourceLimits(processes=10),
            "more than 10 processes",
        ),
        (
            "for i in 1 2 3; do python -c 'import time; a = b\"x\" * 2**26; time.sleep(60)' & done; wait",
            ResourceLimits(memory=2**27),
            "more than 128 MiB of memory",
        ),
    ],
)
def test_a_command_past_a_limit_is_ended(tmp_path, command, limits, cause):
    assert cause in run(command, tmp_path, limits).stopped


def test_one_allocation_or_file_past_the_limit_fails(tmp_path):
    assert "MemoryError" in run("python -c 'bytearray(2**30)'", tmp_path, ResourceLimits(memory=2**27)).output
    run("head -c 5M /dev/zero > big", tmp_path, ResourceLimits(disk=2**20))
    assert (tmp_path / "big").stat().st_size <= 2**20


def test_a_full_workspace_can_be_cleared(tmp_path):
    (tmp_path / "big").write_bytes(bytes(2**21))
    outcome = run("sleep 0.2; rm big", tmp_path, ResourceLimits(disk=2**20))
    assert (outcome.code, outcome.stopped, list(tmp_path.iterdir())) == (0, "", [])


def assert_ends(pid):
    for _ in range(400):
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z":
                return
        except OSError:
            return
        time.sleep(0.05)
    pytest.fail(f"process {pid} is still running")


def test_no_process_outlives_its_command(tmp_path):
    outcome = run(
        "(nohup sleep 60 >/dev/null 2>&1 & echo $!); set -m; sleep 60 & echo $!", tmp_path, ResourceLimits()
    )
    pids = [line for line in outcome.output.splitlines() if line.isdigit()]
    assert len(pids) == 2 and not outcome.stopped
    for pid in pids:
        assert_ends(pid)


def test_no_process_outlives_a_killed_harness(tmp_path):
    code = (
        "from pathlib import Path; from dworld_cli.agents.llm.sandbox.run import ResourceLimits, run;"
        "run('echo $$ > new; mv new pid; sleep 60', Path(), ResourceLimits())"
    )
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    (folder := tmp_path / "workspace").mkdir()
    with subprocess.Popen([sys.executable, "-c", code], cwd=folder, env=environment) as harness:
        while not (folder / "pid").exists() and harness.poll() is None:
            time.sleep(0.02)
        harness.kill()
    assert_ends(int((folder / "pid").read_text()))


def test_ordinary_work_runs(tmp_path):
    script = "import asyncio, subprocess; asyncio.run(asyncio.sleep(0)); subprocess.run(['cat', 'd/b'])"
    command = "echo é > a; cp -p a b; sed -i s/é/ü/ b; mkdir d; mv b d; "
    command += f'python -c "{script}"; printf "\\377"; exit 7'
    outcome = run(command, tmp_path, ResourceLimits())
    assert (outcome.output, outcome.code, outcome.stopped) == ("ü\n\ufffd", 7, "")


def test_what_an_agent_wrote_is_never_imported_unconfined(tmp_path):
    (folder := tmp_path / "workspace").mkdir()
    for name in "json", "landlockpy", "pyseccomp", "sitecustomize", "usercustomize":
        (folder / f"{name}.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert run("true", folder, ResourceLimits()).code == 0
    assert not (tmp_path / "ran").exists()


def test_without_landlock_nothing_runs_and_the_cause_is_named(tmp_path):
    code = """
import errno, pyseccomp
from dworld_cli.agents.llm.sandbox.run import require_sandbox
old_kernel = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
old_kernel.add_rule(pyseccomp.ERRNO(errno.ENOSYS), 444)
old_kernel.load()
require_sandbox()
"""
    last = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr.splitlines()[
        -1
    ]
    assert "OutsideFailure: no sandbox" in last and "Landlock" in last


@given(
    st.lists(
        st.sampled_from(["..", ".", "out", "secret", "link", "loop", "pipe", "d", "own", "", "\0"]),
        max_size=4,
    )
)
def test_the_harness_reads_nothing_outside_the_workspace(parts):
    with tempfile.TemporaryDirectory() as made:
        folder = Path(made, "workspace")
        (folder / "d").mkdir(parents=True)
        (folder / "own").write_text("own")
        Path(made, "secret").write_text("secret")
        for name, target in {"out": made, "link": f"{made}/secret", "loop": "loop"}.items():
            (folder / name).symlink_to(target)
        os.mkfifo(folder / "pipe")
        assert workspace.read(folder, "d/../own") == b"own"
        for name in "link", "out/secret", "../secret", f"{made}/secret", "pipe":
            with pytest.raises(BadInput):
                workspace.read(folder, name)
        try:
            content = workspace.read(folder, "/".join([".", *parts]))
        except BadInput:
            return
        assert content == b"own"
