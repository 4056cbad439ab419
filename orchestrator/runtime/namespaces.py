"""Makes and joins namespaces without root, for runtimes that cannot share theirs.

    namespaces.py hold LOCK SHM                  starts a holder, and prints its PID
    namespaces.py run HOLDER JOIN NEW COMMAND    JOIN and NEW are lists such as `ipc,pid`

`unshare` and `nsenter` could do this, but RHEL 8's cannot keep the user's own id.
"""

import ctypes
import fcntl
import os
import signal
import socket
import struct
import sys
from pathlib import Path

_KINDS = {"user": 0x10000000, "mnt": 0x20000, "ipc": 0x8000000, "pid": 0x20000000, "net": 1 << 30}
_NOSUID_NODEV, _NOEXEC, _RECURSIVE_SLAVE = 0x6, 0x8, 0x84000
_PR_SET_PDEATHSIG = 1
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: object) -> None:
    if getattr(_libc, function)(*arguments):
        # Not the error's own words: with user namespaces turned off, they tell of a full disk.
        raise PermissionError(f"{function} gave errno {ctypes.get_errno()}")


def _mount(kind: str, target: str, flags: int, options: bytes | None = None) -> None:
    _call("mount", kind.encode(), os.fsencode(target), kind.encode(), flags, options)


def _unshare(kinds: list[str]) -> None:
    user, group = os.getuid(), os.getgid()
    _call("unshare", sum(_KINDS[kind] for kind in {"mnt", *kinds}))
    if "user" in kinds:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _mount("none", "/", _RECURSIVE_SLAVE)  # An automounted home still arrives, and nothing leaves.
    if "net" in kinds:
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def _user() -> list[str]:
    """Root needs no user namespace."""
    return ["user"] if os.getuid() else []


def hold(lock: str, shm: str) -> None:
    _unshare([*_user(), "ipc", "pid"])
    # CUDA pins what it maps from /dev/shm, which it could not do with a file on a disk.
    _mount("tmpfs", shm, _NOSUID_NODEV, b"mode=1777")
    if holder := os.fork():
        print(holder)
        return
    os.closerange(0, 3)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # As PID 1 it inherits the roles' orphans.
    fcntl.flock(os.open(lock, os.O_RDONLY), fcntl.LOCK_EX)


def run(holder: str, joined: str, new: str, *command: str) -> None:
    shared, own = (list(filter(None, kinds.split(","))) for kinds in (joined, new))
    if holder:
        kinds = [*_user(), "mnt", *shared]
        for namespace in [os.open(f"/proc/{holder}/ns/{kind}", os.O_RDONLY) for kind in kinds]:
            _call("setns", namespace, 0)
    _unshare(own if holder else _user() + own)
    # Only a child is in the PID namespace. And this process must stay in the mount namespace,
    # which Apptainer leaves: without it, a relocated Apptainer could not find its own files.
    if child := os.fork():
        os._exit(bool(os.waitpid(child, 0)[1]))
    _call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL)
    if "pid" in shared + own:
        _mount("proc", "/proc", _NOSUID_NODEV | _NOEXEC)
    os.execv(command[0], command)


if __name__ == "__main__":
    try:
        (hold if sys.argv[1] == "hold" else run)(*sys.argv[2:])
    except PermissionError as error:
        sys.exit(f"this user may not make namespaces ({error})")
