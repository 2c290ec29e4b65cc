"""Run as a script: confine a child as the JSON on standard input says, and run its command.

Standard input then stays open as a lifeline. If the harness dies, the whole process group goes with it.
"""

import ctypes
import errno
import json
import os
import resource
import signal
import socket
import sys
import threading
from pathlib import Path
from typing import Any

DENIED = (
    # The network, Unix sockets included; io_uring makes sockets without these calls.
    "socket connect bind io_uring_setup "
    # Other processes. Landlock scopes signals only from Linux 6.12 on.
    "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo pidfd_send_signal pidfd_getfd ptrace "
    "process_vm_readv process_vm_writev process_madvise setpriority ioprio_set "
    # Leaving the process group, by which a command is measured and ended.
    "setsid setpgid "
    # The user's key ring, and what is shared outside the file system.
    "keyctl add_key request_key shmget shmat shmctl msgget msgsnd msgrcv msgctl semget semop semtimedop "
    "semctl mq_open mq_unlink inotify_add_watch fanotify_init syslog "
    "unshare setns bpf perf_event_open userfaultfd "
    # Landlock governs truncation only from Linux 6.2 on.
    "truncate"
)
# Landlock lets a file's owner change these anywhere. They succeed and do nothing, as `cp` and `sed -i` need.
IGNORED = (
    "chmod fchmod fchmodat chown fchown lchown fchownat utime utimes futimesat utimensat "
    "setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr"
)
# fchmodat2, setxattrat, removexattrat and file_setattr are newer than many systems' libseccomp. Their
# numbers are the same on every architecture. openat2 hides its flags from the filter.
ABSENT = (452, 463, 466, 469, "openat2")
OWN_PROCESS_ONLY = "prlimit64 sched_setaffinity sched_setscheduler sched_setparam sched_setattr"
# Commands that have the kernel signal another process, or that set a file's attributes.
FCNTL = (8, 15)  # F_SETOWN, F_SETOWN_EX
IOCTL = (0x8901, 0x8902, 0x40086602, 0x401C5820)  # FIOSETOWN, SIOCSPGRP, FS_IOC_SETFLAGS, FS_IOC_FSSETXATTR


def restrict_files(order: dict[str, Any]) -> None:
    from landlockpy import AccessFS, Ruleset

    read = AccessFS.READ_FILE | AccessFS.EXECUTE
    # No links, pipes or devices: a workspace holds plain files and folders only.
    write = AccessFS.WRITE_FILE | AccessFS.TRUNCATE | AccessFS.MAKE_REG | AccessFS.MAKE_DIR
    write |= AccessFS.REMOVE_FILE | AccessFS.REMOVE_DIR | AccessFS.REFER
    with Ruleset() as rules:
        for path in order["read"]:
            rules.allow_path(path, read | AccessFS.READ_DIR if Path(path).is_dir() else read)
        for path in order["list"]:
            rules.allow_path(path, AccessFS.READ_DIR)
        rules.allow_path(order["workspace"], read | AccessFS.READ_DIR | write)
        rules.allow_path(os.devnull, AccessFS.READ_FILE | AccessFS.WRITE_FILE)
        rules.restrict()


def call_filter() -> Any:
    import pyseccomp
    from pyseccomp import ERRNO, MASKED_EQ, NE, Arg

    calls, deny = pyseccomp.SyscallFilter(pyseccomp.ALLOW), ERRNO(errno.EPERM)
    for name in DENIED.split():
        calls.add_rule(deny, name)
    for name in IGNORED.split():
        calls.add_rule(ERRNO(0), name)
    for call in ABSENT:
        calls.add_rule(ERRNO(errno.ENOSYS), call)
    for name in OWN_PROCESS_ONLY.split():
        calls.add_rule(deny, name, Arg(0, NE, 0))
    for name, commands in ("fcntl", FCNTL), ("ioctl", IOCTL):
        for command in commands:
            calls.add_rule(deny, name, Arg(1, MASKED_EQ, 0xFFFFFFFF, command))
    for name, flags in ("open", 1), ("openat", 2):
        calls.add_rule(deny, name, Arg(flags, MASKED_EQ, os.O_ACCMODE | os.O_TRUNC, os.O_TRUNC))
    # asyncio needs a stream pair. A datagram pair could send to any socket on the machine.
    for kind in socket.SOCK_DGRAM, socket.SOCK_RAW:
        calls.add_rule(deny, "socketpair", Arg(1, MASKED_EQ, 0xF, kind))
    # It can reserve blocks past the limit on a file's size.
    calls.add_rule(ERRNO(errno.EOPNOTSUPP), "fallocate")
    return calls


def drop_capabilities() -> None:
    """Leave root, as in a container, no more power than an ordinary user."""
    header, nothing = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    if ctypes.CDLL(None, use_errno=True).capset(header, nothing):
        raise OSError(ctypes.get_errno(), "capset failed")


def become(order: dict[str, Any]) -> None:
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.chdir(order["workspace"])
    calls = call_filter()
    restrict_files(order)
    drop_capabilities()
    calls.load()
    for name, value in order["rlimits"].items():
        kind = getattr(resource, name)
        ceiling = resource.getrlimit(kind)[1]
        value = value if ceiling == resource.RLIM_INFINITY else min(value, ceiling)
        resource.setrlimit(kind, (value, value))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execvpe("bash", ["bash", "--norc", "-c", order["command"]], order["environment"])


def end_with_harness() -> None:
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    order = json.loads(sys.stdin.buffer.readline())
    if (child := os.fork()) == 0:
        try:
            become(order)
        except Exception as error:
            print(f"{type(error).__name__}: {error}", flush=True)
        os._exit(126)
    threading.Thread(target=end_with_harness, daemon=True).start()
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os._exit(code if code >= 0 else 128 - code)


if __name__ == "__main__":
    main()
