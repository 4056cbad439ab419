"""Finds out whether a runtime works on this node, by starting a role in it."""

import time
from contextlib import suppress
from dataclasses import replace
from uuid import uuid4

from orchestrator.errors import Unavailable
from orchestrator.inventory.records import Engine
from orchestrator.runtime import connect, load, refusals
from orchestrator.runtime.launch import Launch

_PID = 40


def try_role(launch: Launch, timeout: float) -> None:
    """Raises Unavailable unless a role starts, loads its code and leaves."""
    log = launch.workspace / f"{uuid4().hex[:12]}.log"
    deadline = time.monotonic() + timeout
    try:
        started, lifeline, control = connect.start_and_connect(launch, _PID, log, deadline)
        with lifeline, control:
            control.close()
            status = b""
            lifeline.settimeout(timeout)
            with suppress(OSError):
                status = lifeline.recv(16)
        if status != b"0":
            started.remove()
            said = refusals.last_words(log.read_text(errors="replace"))
            raise refusals.refusal("the role ended as it started", said)
    except OSError as error:
        raise refusals.refusal("the role could not be started", str(error)) from None
    finally:
        log.unlink(missing_ok=True)


def examine(launch: Launch, timeout: float, with_role: bool = True) -> Engine:
    """The launch's runtime as this user has it: its version, and what it cannot do."""
    version, lacks = None, {}
    try:
        version = ask() if (ask := load(launch.runtime).version) else None
        try:
            if with_role:
                try_role(replace(launch, isolation="pod"), timeout)
        except Unavailable as error:
            if error.code != "isolation-unavailable":
                raise
            try_role(replace(launch, isolation="private"), timeout)
            lacks = dict.fromkeys(("pod", "shared-ipc"), error.reason.partition(": ")[2])
    except (Unavailable, OSError) as error:
        return Engine(version=version, problem=f"{launch.runtime} does not work: {error}")
    return Engine(version=version, lacks=lacks)
