"""The child of the controller that runs the launcher, forwards requests, and sends heartbeats.

As a process of its own it beats on time however busy the controller's interpreter is, and keeps a
launcher's threads out of the controller. Each connection has a thread here, since a launcher's
calls may block, and one node must not delay another's heartbeat.
"""

import contextlib
import json
import math
import os
import pickle
import select
import signal
import socket
import sys
import threading
import time
from pathlib import Path

from orchestrator.cluster.launchers.launcher import Launcher, Pipe
from orchestrator.cluster.protocol import CLEAN_UP_TIME, failure, pack_reply, take_request

HEARTBEAT = 1.0
_suspended = threading.Event()
"""The controller is stopped, and must not hold its nodes for ever."""


def _connect(launcher: Launcher, controller: socket.socket, host: str, command: list[str]) -> None:
    with controller, contextlib.suppress(OSError):
        try:
            pipe = launcher.start(host, command)
        except Exception as error:
            controller.sendall(pack_reply(**failure(error)))
            return
        with contextlib.closing(pipe):
            _forward(controller, pipe)


def _forward(controller: socket.socket, node: Pipe) -> None:
    """Heartbeats go between whole requests, and begin after the first."""
    requests, output, due = bytearray(), pack_reply(started=True), math.inf
    while True:
        poll = select.poll()
        poll.register(controller, select.POLLIN | (select.POLLOUT if output else 0))
        if not output:
            poll.register(node.fileno(), select.POLLIN)
        ready = dict(poll.poll(1000 * min(HEARTBEAT, max(0.0, due - time.monotonic()))))
        events = ready.pop(controller.fileno(), 0)
        if ready and not (output := node.recv(1 << 16)):
            return
        if events & select.POLLOUT:
            output = output[controller.send(output, socket.MSG_DONTWAIT) :]
        if events & ~select.POLLOUT:
            if not (data := controller.recv(1 << 20)):
                return
            requests += data
        whole = b"".join(iter(lambda: take_request(requests), b""))  # noqa: B023
        if whole or time.monotonic() >= due:
            due = time.monotonic() + HEARTBEAT
            with contextlib.suppress(OSError, EOFError):  # Its last output is still to be read.
                node.sendall(whole or (b"" if _suspended.is_set() else b"\n"))


def _serve(launcher: Launcher, control: socket.socket) -> bool:
    """True if the controller said that the run is over, False if it died."""
    status = Path(f"/proc/{os.getppid()}/stat")
    while True:
        if select.select([control], [], [], HEARTBEAT)[0]:
            message, ends, _, _ = socket.recv_fds(control, 1 << 16, 1)
            if not ends:
                return bool(message)
            arguments = (launcher, socket.socket(fileno=ends[0]), *json.loads(message))
            os.set_inheritable(ends[0], False)
            threading.Thread(target=_connect, args=arguments, name="node", daemon=True).start()
        stopped = status.read_bytes().rpartition(b")")[2].startswith(b" T")
        (_suspended.set if stopped else _suspended.clear)()


def _wait_for_connections(seconds: float) -> None:
    """A launcher's programs end by themselves once their agents have cleaned up."""
    deadline = time.monotonic() + seconds
    for thread in threading.enumerate():
        if thread.name == "node":
            thread.join(max(0.0, deadline - time.monotonic()))
    with contextlib.suppress(ChildProcessError):
        while time.monotonic() < deadline:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                time.sleep(0.005)


def main() -> None:
    control = socket.socket(fileno=os.dup(1))
    os.dup2(2, 1)  # Launchers may print things.
    sys.path[:], arguments, hosts = pickle.load(sys.stdin.buffer)
    kind, scenario, ray_address = pickle.loads(arguments)
    launcher = kind(scenario, ray_address)
    launcher.announce(hosts)
    orderly = False
    with contextlib.suppress(OSError):
        orderly = _serve(launcher, control)
    _suspended.set()
    signal.alarm(int(2 * CLEAN_UP_TIME))  # A launcher may hang, with no controller to kill it.
    _wait_for_connections(1.0 if orderly else CLEAN_UP_TIME)
    try:
        launcher.close()
    finally:
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()
