"""Opens a run's connections, and ends them and the processes behind them together."""

import contextlib
import json
import math
import os
import pickle
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import orchestrator
from orchestrator.cluster.connection import Connection, end_agents
from orchestrator.cluster.launchers.launcher import Launcher
from orchestrator.cluster.protocol import CLEAN_UP_TIME
from orchestrator.errors import Unavailable

FORWARDER = "orchestrator.cluster.forwarder"
NODES_PER_FORWARDER = 128
MOST_FORWARDERS = 8


class Connections:
    """One that opens too late is closed at once."""

    def __init__(self) -> None:
        self._connections: list[Connection] = []
        self._processes: list[subprocess.Popen[bytes]] = []
        self._forwarders: list[socket.socket] = []
        self._forwarder_of: dict[str, socket.socket] = {}
        self._lock = threading.Lock()
        self.over = False

    def start_forwarders(self, launcher: Launcher, hosts: Sequence[str]) -> None:
        """Each takes a stretch of the hosts, so that neighbours can be launched together."""
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)  # Each node takes a few descriptors.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        arguments = pickle.dumps((type(launcher), launcher.scenario, launcher.ray_address))
        count = min(MOST_FORWARDERS, math.ceil(len(hosts) / NODES_PER_FORWARDER))
        for place in range(count):
            share = hosts[len(hosts) * place // count : len(hosts) * (place + 1) // count]
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            self._forwarders.append(ours)
            self._forwarder_of |= dict.fromkeys(share, ours)
            with theirs:
                process = self._spawn([FORWARDER], subprocess.PIPE, theirs, None)
            assert process.stdin
            with process.stdin:
                pickle.dump((sys.path, arguments, share), process.stdin)

    def open(self, host: str, command: Sequence[str]) -> Connection:
        """Has a forwarder start the command on the host. The first reply says how that went."""
        ours, theirs = socket.socketpair()
        with theirs:
            with self._lock:
                connection = self._add(ours)
            request = json.dumps([host, command]).encode()
            forwarder = self._forwarder_of.get(host, self._forwarders[0])
            socket.send_fds(forwarder, [request], [theirs.fileno()])
        return connection

    def open_here(self, module_and_arguments: Sequence[str]) -> Connection:
        """To a child. It gets no heartbeats, so a controller that is suspended can go on later."""
        ours, theirs = socket.socketpair()
        with theirs, self._lock:
            connection = self._add(ours)
            self._spawn(module_and_arguments, theirs.fileno(), theirs, subprocess.STDOUT)
        return connection

    def _add(self, end: socket.socket) -> Connection:
        if self.over:
            end.close()
            raise Unavailable("node-lost", "the run is over")
        self._connections.append(Connection(end))
        return self._connections[-1]

    def _spawn(
        self, module: Sequence[str], stdin: int, stdout: socket.socket, stderr: int | None
    ) -> subprocess.Popen[bytes]:
        """In a session of its own, which Ctrl-C at the terminal does not reach."""
        path = [Path(p).absolute() for p in os.environ.get("PYTHONPATH", "").split(os.pathsep) if p]
        code = Path(orchestrator.__file__).parents[1]
        if code.name not in ("site-packages", "dist-packages"):
            path.insert(0, code)
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", *module],
            stdin=stdin,
            stdout=stdout.fileno(),
            stderr=stderr,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, dict.fromkeys(path)))},
            start_new_session=True,
        )
        self._processes.append(process)
        return process

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self.over = True
        deadline = time.monotonic() + CLEAN_UP_TIME + 0.5
        end_agents(self._connections)
        for forwarder in self._forwarders:
            with contextlib.suppress(OSError), forwarder:
                forwarder.send(b"end", socket.MSG_DONTWAIT)
        for process in self._processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(0.0, deadline - time.monotonic()))
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
