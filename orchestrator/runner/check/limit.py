"""The hard time limit: the check runs in a process group of its own, which is killed at the end."""

import os
import signal
import time
from contextlib import suppress
from multiprocessing.connection import Connection

from orchestrator.errors import BadInput
from orchestrator.runner.check.child import fork
from orchestrator.runner.check.records import Answer, Request, own_fault
from orchestrator.runner.log import LOGGER

_TO_JUDGE = 0.75
"""The seconds that are kept for judging what there is, once waiting for the drivers has ended."""
_STOPS = (signal.SIGTERM, signal.SIGHUP)


class _Stopped(Exception):
    pass


def _serve(caller: Connection, request: Request, deadline: float) -> None:
    os.setpgid(0, 0)
    for number in _STOPS:
        signal.signal(number, signal.SIG_DFL)
    signal.alarm(int(request.timeout) + 2)  # It must end though the caller was killed.
    try:
        try:
            from orchestrator.runner.check.start import check_node

            answer = check_node(request, deadline)
        except BadInput as error:
            answer = Answer("not-judged", f"nothing was checked: {error}")
        except Exception as error:
            LOGGER.debug("The check failed.", exc_info=True)
            answer = own_fault(repr(error))
        caller.send(answer)
    finally:
        os.killpg(0, signal.SIGKILL)  # The caller may have been killed, and cannot.


def _stop(number: int, _: object) -> None:
    raise _Stopped(signal.Signals(number).name)


def _wait(child: Connection, deadline: float) -> Answer | None:
    while (left := deadline - time.monotonic()) > 0 and child.poll(left):
        if isinstance(message := child.recv(), Answer):
            return message
        LOGGER.debug("%s", message)
    return None


def check_in_time(request: Request) -> Answer:
    """It takes over the process's signals, so it is for the command alone."""
    deadline = time.monotonic() + request.timeout
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # A daemon may have left it ignored.
    earlier = deadline - min(_TO_JUDGE, request.timeout / 4)
    pid, channel = fork(lambda caller: _serve(caller, request, earlier))
    try:
        for number in _STOPS:
            signal.signal(number, _stop)
        late = Answer("not-judged", f"the check did not finish within {request.timeout:g} s")
        return _wait(Connection(channel.detach()), deadline) or late
    except _Stopped as stopped:
        return Answer("not-judged", f"{stopped} ended the check")
    except (EOFError, OSError):
        return Answer("not-judged", "the check's process crashed or was killed")
    finally:
        for number in _STOPS:
            signal.signal(number, signal.SIG_IGN)
        for kill in (os.kill, os.killpg):  # It may not have made its group yet.
            with suppress(ProcessLookupError):
                kill(pid, signal.SIGKILL)
