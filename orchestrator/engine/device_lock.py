"""Keeps two runs on one machine off each other's devices."""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

from orchestrator.errors import Unavailable

_TIMEOUT = 30.0


def _open(name: str) -> int:
    """Any user can lock the file, whoever made it. The lock ends with its process."""
    folder = Path(os.environ.get("ORCHESTRATE_LOCKS") or "/tmp/orchestrate.locks")
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    path = folder / name.replace("/", "_")
    with suppress(FileExistsError):
        made = os.open(path, os.O_CREAT | os.O_EXCL)
        os.fchmod(made, 0o444)
        return made
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)


class DeviceLock:
    """Taken at the device's first case and kept to the run's end, since its roles stay warm."""

    def __init__(self, device: str, timeout: float | None = None) -> None:
        self._device = device
        self._held: int | None = None
        self._timeout = _TIMEOUT if timeout is None else timeout

    def acquire(self) -> None:
        if self._held is not None:
            return
        lock = _open(self._device)
        deadline = time.monotonic() + self._timeout
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._held = lock
                return
            if time.monotonic() >= deadline:
                os.close(lock)
                self._timeout = 0  # One wait for each run, not one for each case.
                raise Unavailable("device-busy", f"another run is using {self._device}")
            time.sleep(0.05)

    def release(self) -> None:
        if self._held is not None:
            os.close(self._held)
            self._held = None
