"""A started role, as its device worker sees it."""

import json
import os
import signal
import socket
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from uuid import uuid4

from orchestrator.engine.host_time import role_folder
from orchestrator.results.attempt import ROLE_CRASHED
from orchestrator.role.channel import Channel, Message
from orchestrator.role.records import Brief, Outcome
from orchestrator.runtime.connect import start_and_connect
from orchestrator.runtime.launch import Launch

_LOG_TAIL = 16 << 10
_TIME_TO_LEAVE = 5.0


def outcome_in(message: Message) -> Outcome:
    """Text that UTF-8 cannot hold, as a file's name may be, could not go into the journal."""
    text = json.dumps(message.fields, ensure_ascii=False)
    return Outcome(**json.loads(text.encode(errors="replace")))


class RoleProcess:
    def __init__(self, launch: Launch, pid: int, deadline: float) -> None:
        self.launch, self.pid = launch, pid
        self._log = launch.workspace / f"{uuid4().hex[:12]}.log"
        self.started, self._lifeline, control = start_and_connect(launch, pid, self._log, deadline)
        self.control = Channel(control)

    @cached_property
    def proc(self) -> Path | None:
        """Its folder in /proc, once it has been ready."""
        return role_folder(self.control.socket)

    def prepare(self, brief: Brief, deadline: float) -> Outcome | None:
        """None once the role is ready."""
        try:
            self.control.send("brief", **vars(brief))
            answer = self.control.receive(deadline)
        except TimeoutError:
            advice = "On a slow node, raise `container.startup_timeout`."
            reason = f"it did not open its device in time. {advice}"
            return Outcome("error", "role-not-started", reason)
        except (EOFError, ConnectionError):
            return self.how_it_died()
        return None if answer.tag == "ready" else outcome_in(answer)

    def _exit_status(self) -> bytes | None:
        self._lifeline.settimeout(_TIME_TO_LEAVE)
        try:
            return self._lifeline.recv(16)
        except TimeoutError:
            return None
        except OSError:
            return b""

    def how_it_died(self) -> Outcome:
        if not (said := self._exit_status()):
            # Its parent process went too, which no fault of the data path can bring about.
            return Outcome("error", "role-lost", "it was stopped from outside, or its engine was")
        status = int(said)
        how = f"exited with status {status}"
        if status < 0:
            how = f"was killed by signal {-status} ({signal.strsignal(-status)})"
        return Outcome("fail", ROLE_CRASHED, f"it {how}")

    def is_alive(self) -> bool:
        self._lifeline.setblocking(False)
        try:
            self._lifeline.recv(1, socket.MSG_PEEK)
        except BlockingIOError:
            return True
        except OSError:
            pass
        return False

    def interrupt(self) -> None:
        """From any thread: whoever waits on the control channel finds it closed."""
        with suppress(OSError):
            self.control.socket.shutdown(socket.SHUT_RDWR)

    def stop(self) -> str:
        """Returns the rest of its log, once it has let go of its device."""
        with suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)
        if self._exit_status() is None:
            self.started.remove()
        self._lifeline.close()
        self.control.socket.close()
        log = self.take_log()
        self._log.unlink(missing_ok=True)
        return log

    def take_log(self) -> str:
        with suppress(OSError), self._log.open("r+b") as log:
            log.seek(max(log.seek(0, os.SEEK_END) - _LOG_TAIL, 0))
            tail = log.read(_LOG_TAIL)
            log.truncate(0)
            return tail.decode(errors="replace")
        return ""
