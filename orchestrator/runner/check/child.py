"""A child process that may hang in a driver for good, and so is never waited for without limit."""

import logging
import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.engine.host_time import HostWatch
from orchestrator.runner.log import LOGGER


class Hung(NamedTuple):
    seconds: float
    starved: str | None
    """What the host was short of meanwhile. None if it had time."""


class Died(NamedTuple):
    reason: str


class _LogToCaller(logging.Handler):
    def __init__(self, caller: Connection) -> None:
        super().__init__()
        self._caller = caller

    def emit(self, record: logging.LogRecord) -> None:
        self._caller.send(self.format(record))


def workspace() -> str:
    """The mark by which this check knows its role from another's. It has no folder."""
    return f"check-{os.getpgrp()}"


def fork(serve: Callable[[Connection], object]) -> tuple[int, socket.socket]:
    """The child keeps none of our descriptors: whoever reads our output would wait for its end.

    It sends each line of its log as a string.
    """
    ours, theirs = socket.socketpair()
    if pid := os.fork():
        theirs.close()
        return pid, ours
    try:
        ours.close()
        kept, nothing = theirs.detach(), os.open(os.devnull, os.O_RDWR)
        for standard in range(3):
            os.dup2(nothing, standard)
        for descriptor in {int(each.name) for each in Path("/proc/self/fd").iterdir()}:
            if descriptor > 2 and descriptor != kept:
                with suppress(OSError):  # One was that of the listing itself.
                    os.close(descriptor)
        caller = Connection(kept)
        LOGGER.handlers = [_LogToCaller(caller)]
        serve(caller)
    finally:
        os._exit(0)


class Child:
    def __init__(self, serve: Callable[[Connection], object]) -> None:
        self.pid, self._socket = fork(serve)
        self._connection = Connection(os.dup(self._socket.fileno()))

    def receive(self, deadline: float) -> Any:
        """Its next message, or `Hung`, or `Died`."""
        began, watch = time.monotonic(), HostWatch(Path(f"/proc/{self.pid}"))
        while True:
            watch.wait_for(self._socket, deadline)
            if not self._connection.poll():
                break
            try:
                if not isinstance(message := self._connection.recv(), str):
                    return message
            except (EOFError, OSError):
                return Died("its process crashed or was killed")
            LOGGER.debug("%s", message)
        seconds = time.monotonic() - began
        # It may be asleep, and waiting for a process of its own that gets no CPU.
        return Hung(seconds, watch.starved(hung=False) or HostWatch(None).starved(hung=True))

    def ask(self, request: object, deadline: float) -> Any:
        with suppress(OSError):  # Then there is no answer either.
            self._connection.send(request)
        return self.receive(deadline)

    def stop(self, deadline: float) -> bool:
        """Whether it has gone by then, and with it its contexts on the GPUs."""
        os.kill(self.pid, signal.SIGKILL)
        self._connection.close()
        self._socket.close()
        while not (gone := os.waitpid(self.pid, os.WNOHANG)[0]) and time.monotonic() < deadline:
            time.sleep(0.002)
        return bool(gone)
