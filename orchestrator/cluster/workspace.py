"""A run's private folder on one machine, and what can be traced back to it."""

import contextlib
import fcntl
import os
import shutil
import signal
import time
from collections.abc import Iterator
from pathlib import Path

from orchestrator.cluster.protocol import Message
from orchestrator.errors import Unavailable
from orchestrator.role import WORKSPACE_VARIABLE

VARIABLE = WORKSPACE_VARIABLE
PREFIX = "orchestrate-"
MARKER = "keeper"
"""Holds the agent's process id. The name stays, so that `clean` knows older workspaces."""
PYTHON_SCRIPT = "python"
"""A script in the workspace that runs the agent's Python, with the product on its path."""
ROOM = 64 << 20
LONGEST = 39
"""Ray's socket paths must fit in 107 bytes, and it adds up to 68 to ours."""


def parent() -> Path:
    return Path(os.environ.get("ORCHESTRATE_TMPDIR") or "/tmp").absolute()


def new_name() -> str:
    return PREFIX + os.urandom(4).hex()


def create(name: str) -> Path:
    """A new workspace, locked for as long as this process lives."""
    free = shutil.disk_usage(parent()).free
    if free < ROOM:
        raise Unavailable(
            "disk-full", f"{parent()} has {free >> 20} MiB free, and a run needs {ROOM >> 20} MiB"
        )
    path = parent() / name
    path.mkdir(mode=0o700)
    try:
        if len(bytes(path)) > LONGEST:
            raise Unavailable(
                "bring-up-failed", f"{path} is too long for sockets; shorten ORCHESTRATE_TMPDIR"
            )
        fcntl.flock(os.open(path, os.O_RDONLY), fcntl.LOCK_EX)
        (path / MARKER).write_text(f"{os.getpid()}\n")  # Only now can `clean` take it for ours.
    except BaseException:
        shutil.rmtree(path)
        raise
    return path


def is_abandoned(path: Path) -> bool:
    """It is a workspace of this user's, and its agent is dead."""
    try:
        folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError:
        return False
    try:
        if os.fstat(folder).st_uid != os.getuid() or not (path / MARKER).is_file():
            return False
        fcntl.flock(folder, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    finally:
        os.close(folder)
    return path.name.startswith(PREFIX)


def is_gone(path: Path) -> bool:
    """It has a workspace's name and place, and no longer exists."""
    return path.parent == parent() and path.name.startswith(PREFIX) and not os.path.lexists(path)


def remove_leftovers() -> Message:
    """Removes what runs left when even their agents were killed. A live agent's is left alone."""
    from orchestrator.runtime import probe, sweep, workspaces

    problems = [each.problem for each in probe().values() if each.problem and not each.denied]
    labelled = set(map(Path, workspaces()))
    known = labelled.union(parent().glob(f"{PREFIX}*"))
    abandoned = [path for path in known if is_abandoned(path)]
    gone = [path for path in labelled if is_gone(path)]
    processes = sum(kill_processes(path) for path in abandoned + gone)
    containers = sum(sweep(str(path)) for path in labelled.intersection(abandoned + gone))
    for path in abandoned:
        shutil.rmtree(path)
    return {
        "workspaces": len(abandoned),
        "processes": processes,
        "containers": containers,
        "engine": "; ".join(problems) or None,
    }


def kill_processes(workspace: Path, *, descendants: bool = False, timeout: float = 3.0) -> int:
    """Kills what has the workspace in its environment and, if asked, this process's offspring."""
    killed: set[int] = set()
    deadline = time.monotonic() + timeout  # One that is stuck in a driver cannot be killed.
    while (found := _processes(workspace, descendants)) and time.monotonic() < deadline:
        for pid in found:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        killed |= found
        time.sleep(0.01)
    return len(killed)


def _processes(workspace: Path, descendants: bool) -> set[int]:
    entry = f"{VARIABLE}={workspace}".encode()
    found: set[int] = set()
    children: dict[int, list[int]] = {}
    for pid, parent_pid in _living():
        children.setdefault(parent_pid, []).append(pid)
        with contextlib.suppress(OSError):
            if entry in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                found.add(pid)
    family = [os.getpid()] if descendants else []
    for pid in family:
        family += children.pop(pid, [])
    return found.union(family) - {os.getpid()}


def _living() -> Iterator[tuple[int, int]]:
    for folder in Path("/proc").iterdir():
        if folder.name.isdigit():
            with contextlib.suppress(OSError, ValueError):
                state, parent_pid, *_ = (folder / "stat").read_bytes().rpartition(b")")[2].split()
                if state != b"Z":
                    yield int(folder.name), int(parent_pid)
