"""Nothing is lost to a kill, a full disk or a second command."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import pytest
from running import ROOT, dworld, dworld_json, snapshot
from stagecraft import BLOCK, begin, gated, nod, table

from dworld_cli import api
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.observation import Observation
from dworld_cli.formats.records.journal import Journal, Record, Setup, unbegun
from dworld_cli.formats.records.progress import progress
from dworld_cli.workflows.show.rounds import rounds
from dworld_cli.workflows.show.verify import verify

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="follows processes through /proc")

KILLS = 24
STACK = "--task", "stack the red block on the green block", "--set", "max_reconstructions=99"


def launch(*arguments):
    command = [sys.executable, "-m", "dworld_cli", *map(str, arguments)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, start_new_session=True, **pipes)


def entries(folder):
    journal = folder / "journal.json"
    return json.loads(journal.read_text())["entries"] if journal.exists() else []


def wait_for(condition, process):
    """Or for the process to end."""
    deadline = time.monotonic() + 180
    while process.poll() is None and not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def status(pid):
    """The fields of /proc/PID/stat from the state on; those of a zombie once it is gone."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return ["Z"] + ["0"] * 13


def children(pid):
    return [int(p.name) for p in Path("/proc").glob("[0-9]*") if int(status(p.name)[1]) == pid]


def cpu_s(pids):
    """Kills are timed by work done, so that a busy machine has them land in the same stages."""
    return sum(int(status(pid)[11]) + int(status(pid)[12]) for pid in pids) / os.sysconf("SC_CLK_TCK")


def assert_gone(pids):
    deadline = time.monotonic() + 60
    while alive := [pid for pid in pids if status(pid)[0] != "Z"]:
        assert time.monotonic() < deadline, f"left behind: {alive}"
        time.sleep(0.05)


def assert_sound(folder):
    assert [f for f in verify(Record(folder)) if f.problems] == []
    assert not list(folder.glob(".*.partial"))
    stages = [entry["stage"] for entry in entries(folder)]
    for index, stage in enumerate(stages):
        if stage == "intent" and "execution" not in entries(folder)[index + 1]["files"]:
            following = stages[index + 1 + (stages[index + 1] == "execute") :]
            assert following[0] == "observe" and "sense" in takewhile("plan".__ne__, following)


def kill_somewhere(process, folder, rng):
    """Returns the processes that it had started."""
    known, began = len(entries(folder)), rng.random() > 0.12
    if began:
        # From a stage drawn evenly, as the short ones would otherwise never be hit.
        after = rng.choice(["observe", "plan", "gate", "intent", "intent", "execute", "execute"])
        wait_for(lambda: any(entry["stage"] == after for entry in entries(folder)[known:]), process)
    family = [process.pid, *children(process.pid)]
    if rng.random() < 0.25:
        wait_for(lambda: any(folder.glob(".*.partial")), process)
    else:
        until = cpu_s(family) + rng.uniform(0, 0.25 if began else 1.0)
        wait_for(lambda: cpu_s(family) >= until, process)
    if process.poll() is not None:
        return []
    process.send_signal(signal.SIGSTOP)
    started = children(process.pid)
    # Now and then as a power cut would: the simulator gets no time to save itself.
    for pid in started if rng.random() < 0.3 else ():
        os.kill(pid, signal.SIGKILL)
    process.kill()
    return started


@pytest.mark.slow
def test_kills_at_random_moments(tmp_path):
    rng, kills, started, folders = random.Random(8), 0, [], []
    while kills < KILLS:
        folders.append(folder := tmp_path / f"stack{len(folders)}")
        options = *STACK, "--seed", len(folders), "--out", folder, "--truth-out", folder.with_suffix(".json")
        while not (before := entries(folder)) or progress(*opened(folder)).next:
            # At once, while the simulator of the killed command may still be on its way out.
            process = launch("episode", *(("--resume", folder) if before else options))
            if kills < KILLS:
                started += kill_somewhere(process, folder, rng)
            kills += process.wait() == -signal.SIGKILL
            if process.returncode != -signal.SIGKILL:
                said = process.communicate()[1]
                assert "Traceback" not in said and progress(*opened(folder)).next is None, said
            process.stdout.close(), process.stderr.close()
            after = entries(folder)
            assert after[: len(before)] == before
            new = [entry["stage"] for entry in after[len(before) :] if entry["outcome"] != "unobserved"]
            assert new[:1] in ([], ["observe"])
    assert_gone(started)
    assert len(started) > KILLS / 2
    # Where a kill lands is chance, and some places leave the built-in agents with no plan.
    successes = [folder for folder in folders if progress(*opened(folder)).status == "success"]
    assert len(successes) >= len(folders) / 2
    for folder in successes:
        assert json.loads(folder.with_suffix(".json").read_text())["solved"][STACK[1]]
    for folder in folders:
        assert_sound(folder)
    outcomes = [entry["outcome"] for folder in folders for entry in entries(folder)]
    assert "unobserved" in outcomes, "no kill came while the robot moved"


def opened(folder):
    record = Record(folder)
    assert rounds(record)
    return record.setup, record.entries


@pytest.fixture
def ready(tmp_path):
    """A record whose next stage is `execute`, of a chunk that takes a while."""
    with begin(tmp_path, table(BLOCK), table(BLOCK)) as session:
        chunk = nod(session)
        assert gated(session, chunk.replace(actions=chunk.actions + chunk.actions[-1:] * 280)).passed
    return session.record.folder


def moving(folder):
    """A command that is held just after it has written its intent."""
    process = launch("execute", folder)
    wait_for(lambda: entries(folder)[-1]["stage"] == "intent", process)
    process.send_signal(signal.SIGSTOP)
    return process


def test_ctrl_c_stops_the_robot_and_a_second_command_changes_nothing(ready):
    process = moving(ready)
    simulators, before = children(process.pid), snapshot(ready)
    for other in ("episode", "--resume"), ("observe",), ("scan",):
        assert "another dworld command" in dworld(*other, ready, code=2).stderr
    assert "nothing was recorded of how far" in dworld("show", ready).stdout
    assert snapshot(ready) == before
    os.killpg(process.pid, signal.SIGINT)
    process.send_signal(signal.SIGCONT)
    assert "Traceback" not in process.communicate()[1] and process.returncode == 1
    assert simulators and all(status(pid)[0] == "Z" for pid in simulators)
    motion = api.Situation(Record(ready)).history[-1].motion
    assert "SIGINT" in motion.stopped and len(motion.sent) < 2800
    assert_sound(ready)


def test_a_resume_waits_for_the_killed_commands_simulator(ready):
    process = launch("execute", ready)
    wait_for(lambda: entries(ready)[-1]["stage"] == "intent", process)
    (simulator,) = children(process.pid)
    until = cpu_s([simulator]) + 0.1
    wait_for(lambda: cpu_s([simulator]) > until, process)
    os.kill(simulator, signal.SIGSTOP)
    process.kill(), process.wait()
    second = launch("observe", ready, "--json")
    try:
        wait_for(
            lambda: any(status(pid)[0] == "S" and cpu_s([pid]) > 0.2 for pid in children(second.pid)), second
        )
        with pytest.raises(subprocess.TimeoutExpired):
            second.wait(3)
    finally:
        os.kill(simulator, signal.SIGCONT)
    assert json.loads(second.communicate()[0])["next"] == "sense"
    assert "the robot has moved" in entries(ready)[-1]["detail"]
    assert_gone([simulator])


def test_a_disk_that_fills_during_a_chunk(ready):
    process = moving(ready)
    family = [process.pid, *children(process.pid)]
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
    process.send_signal(signal.SIGCONT)
    complaint = process.communicate()[1]
    assert process.returncode == 3 and "cannot write" in complaint and "Traceback" not in complaint
    assert_gone(family)
    assert dworld_json("show", ready)["next"] == "observe"
    assert dworld_json("episode", "--resume", ready)["status"] == "success"
    assert_sound(ready)


@pytest.mark.parametrize("room", [0, 20_000, 2_000_000])
def test_a_disk_that_is_full_at_the_start_leaves_nothing_in_the_way(tmp_path, room):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    done = dworld("observe", tmp_path / "record", *STACK, code=None, preexec_fn=limit)
    assert (done.returncode, (tmp_path / "record").exists()) in [(0, True), (3, False)]
    assert done.returncode == (3 if room < 1e6 else 0) and (
        not done.returncode or "cannot write" in done.stderr
    )


@pytest.mark.parametrize("writes", range(4))
def test_a_start_that_is_killed_before_its_journal_can_be_made_again(tmp_path, writes):
    folder, empty = tmp_path / "record", Observation([])
    if (child := os.fork()) == 0:
        calls = iter(range(9))
        os.fsync = lambda _: next(calls) == writes and os._exit(0)
        Record.create(folder, Setup(task="first"), "observe", observation=empty)
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0 and unbegun(folder)
    with pytest.raises(BadInput, match="start again in the same folder"):
        Record(folder)

    (folder / "notes.txt").write_text("mine")
    before = snapshot(folder)
    with pytest.raises(BadInput, match="not an empty folder"):
        Record.create(folder, Setup(), "observe")
    assert snapshot(folder) == before

    (folder / "notes.txt").unlink()
    assert Record.create(folder, Setup(task="second"), "observe", observation=empty).setup.task == "second"
    assert {path.name for path in snapshot(folder)} == {"episode.json", "journal.json", "000-observation.h5"}


def test_of_two_starts_in_one_folder_one_is_refused(tmp_path):
    folder = tmp_path / "record"
    tasks = "pick up the red block", STACK[1]
    both = [launch("observe", folder, "--task", task) for task in tasks]
    complaints = [process.communicate()[1] for process in both]
    codes = [process.returncode for process in both]
    assert sorted(codes) == [0, 2], complaints
    assert Record(folder).setup.task == tasks[codes.index(0)] and len(entries(folder)) == 1
    assert_sound(folder)


def test_after_a_cut_off_grasp_sense_finds_the_slice_in_the_hand(tmp_path):
    record = Record(shutil.copytree(ROOT / "records/ep12", tmp_path / "record"))
    ran = [entry.stage for entry in record.entries].index("execute")
    end = api.Situation(record, ran + 1)
    lifted, observation = end.current.state.bodies["bread"].pos, end.observation
    Journal(entries=record.entries[:ran]).save(record.folder / "journal.json")
    with record.writing():
        record.append("observe", "changed", observation=observation)
    with api.Session(record.folder) as session:
        assert api.sense(session)[0].state.bodies["bread"].pos == pytest.approx(lifted, abs=0.01)
