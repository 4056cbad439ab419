"""Starts a role, and waits for its two connections: the lifeline, and then the control channel."""

import socket
import time
from contextlib import suppress
from pathlib import Path

from orchestrator.errors import Unavailable
from orchestrator.runtime import Started, refusals, start
from orchestrator.runtime.launch import Launch


def _accept(listener: socket.socket, started: Started, deadline: float) -> socket.socket | None:
    listener.settimeout(0.05)
    while not started.ended() and time.monotonic() < deadline:
        with suppress(TimeoutError):
            return listener.accept()[0]
    return None


def _why_not(launch: Launch, started: Started, log: Path) -> Unavailable:
    ended = started.ended()
    started.remove()
    said = refusals.last_words(log.read_text(errors="replace"))
    if not ended:
        slow = refusals.refusal("the role did not start in time", said)
        advice = "On a slow node, raise `container.startup_timeout`."
        return Unavailable(slow.code, f"{slow.reason.rstrip('.')}. {advice}")
    unreachable = refusals.out_of_reach(said, getattr(started, "sources", ()), launch.workspace)
    return unreachable or refusals.refusal("the role ended as it started", said)


def start_and_connect(
    launch: Launch, pid: int, log: Path, deadline: float
) -> tuple[Started, socket.socket, socket.socket]:
    """Raises Unavailable or OSError. The role writes to `log`, and its socket is beside that."""
    path = log.with_suffix(".sock")
    with socket.socket(socket.AF_UNIX) as listener, log.open("ab") as output:
        listener.bind(str(path))
        try:
            listener.listen()
            started = start(launch, path, pid, log)
            if lifeline := _accept(listener, started, deadline):
                socket.send_fds(lifeline, [b"."], [output.fileno()])
                if control := _accept(listener, started, deadline):
                    return started, lifeline, control
                lifeline.close()
            raise _why_not(launch, started, log)
        finally:
            path.unlink()
