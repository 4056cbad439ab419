"""The task that a step starts on each node, and the port to which it connects back.

srun's own streams will not do as a node's pipe. It sends its input to all of a step's nodes, so
each would get every node's layers, and one that stopped reading would hold up the rest. So a task
leaves them for a connection of its own.

Each step has two secrets, which travel in its environment, where other users cannot see them. A
task sends the first. It runs only a command that comes with the second, since whoever has the port
after this process must not be obeyed.
"""

import contextlib
import os
import random
import secrets
import socket
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from orchestrator.errors import Unavailable

STARTED = "orchestrate: started on "
VARIABLE = "SLURM_ORCHESTRATE_CALL"
SCRIPT = f"""
read -r port ours theirs <<<"${VARIABLE}"
unset {VARIABLE} TMOUT
echo "{STARTED}$SLURMD_NODENAME"
exec <>"/dev/tcp/$SLURM_LAUNCH_NODE_IPADDR/$port" || exit
exec >&0 2>&0
echo "$ours $SLURMD_NODENAME $SLURM_STEP_GPUS"
next() {{ LC_ALL=C IFS= read -r -d '' word || exit 0; }}
next
[[ $word == "$theirs" ]] || exit
next
for ((left = word; left > 0; left--)); do next; set -- "$@" "$word"; done
exec "$@"
"""
COMMAND = ("bash", "-p", "-c", SCRIPT)
"""With `-p`, bash reads no BASH_ENV, and takes no functions or options from the environment."""
LONGEST_GREETING = 4096


@dataclass(frozen=True)
class Task:
    """One that has connected, and waits for its command."""

    host: str
    gpus: int
    connection: socket.socket
    answer: str

    def run(self, command: Sequence[str]) -> socket.socket:
        words = (self.answer, str(len(command)), *command)
        try:
            self.connection.sendall(b"".join(os.fsencode(word) + b"\0" for word in words))
        except OSError as error:
            self.connection.close()
            raise Unavailable("node-lost", f"its Slurm step has ended: {error}") from error
        return self.connection


def _listen(ports: range) -> socket.socket:
    """As srun does: on all interfaces, and within the range that the site's firewall lets in."""
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    for port in random.sample(ports, len(ports)) or [0]:
        with contextlib.suppress(OSError):
            return socket.create_server(
                ("", port), family=family, dualstack_ipv6=both, backlog=socket.SOMAXCONN
            )
    which = f"of SrunPortRange, {ports[0]}-{ports[-1]}, " if ports else ""
    raise Unavailable("step-failed", f"no TCP port {which}is free on the controller")


class Listener:
    """Hands each task that knows a step's secret to that step, and hangs up on anyone else."""

    def __init__(self, ports: range, timeout: float) -> None:
        self._socket = _listen(ports)
        self.port: int = self._socket.getsockname()[1]
        self._timeout = timeout
        self._steps: dict[str, tuple[str, Callable[[Task], bool]]] = {}
        threading.Thread(target=self._accept, daemon=True).start()

    def admit(self, take: Callable[[Task], bool]) -> dict[str, str]:
        """The environment for a step's tasks. `take` says whether it wants one."""
        greeting, answer = secrets.token_hex(16), secrets.token_hex(16)
        self._steps[greeting] = (answer, take)
        return {VARIABLE: f"{self.port} {greeting} {answer}"}

    def close(self) -> None:
        with contextlib.suppress(OSError), self._socket:
            self._socket.shutdown(socket.SHUT_RDWR)  # Wakes the thread that accepts.

    def _accept(self) -> None:
        while self._socket.fileno() >= 0:
            try:
                connection, _ = self._socket.accept()
                threading.Thread(target=self._greet, args=(connection,), daemon=True).start()
            except (OSError, RuntimeError):  # Closed, or out of descriptors or threads for now.
                time.sleep(0.1)

    def _greet(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError, ValueError, KeyError):
            connection.settimeout(self._timeout)
            with connection.makefile("rb") as stream:
                greeting, host, *gpus = stream.readline(LONGEST_GREETING).decode().split()
            answer, take = self._steps[greeting]
            connection.settimeout(None)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if take(Task(host, len(gpus[0].split(",")) if gpus else 0, connection, answer)):
                return
        connection.close()
