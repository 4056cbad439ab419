"""Measures heartbeats over real SSH connections: python -m benchmarks.heartbeats [NODES...]

Each connection leads through a private sshd on loopback to a stand-in for an agent, which keeps
the longest gap between the heartbeats that it receives. Meanwhile the controller's main thread is
busy, by turns in Python and in C calls that hold the interpreter's lock for seconds.
"""

import argparse
import os
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from orchestrator.cluster.connection import Connection
from orchestrator.cluster.connections import Connections
from orchestrator.cluster.launchers.ssh import SshLauncher
from orchestrator.cluster.parallel import begin_each
from orchestrator.cluster.protocol import LEASE
from orchestrator.scenario.model import Scenario, Ssh
from tests.support.sshd import Server, write_key

STAND_IN = """
import os, sys, time
def reply(name, value): print('@orchestrate {"%s": %s}' % (name, value), flush=True)
last, longest = None, 0.0
for line in sys.stdin.buffer:
    now = time.monotonic()
    last, longest = now, max(longest, now - (last or now))
    if b'"gap"' in line:
        reply("gap", longest)
    elif b'"pid"' in line:
        reply("pid", os.getpid())
    elif b'"end"' in line:
        reply("stopping", "true"), reply("ended", "true")
        break
"""


@dataclass
class Held:
    connections: list[Connection]
    forwarders: list[psutil.Process]

    def gaps(self) -> list[float]:
        """Each node's longest wait for a heartbeat so far, in seconds. On time is 1."""
        return [connection.ask("gap", 60)["gap"] for connection in self.connections]

    def longest_gap(self) -> float:
        return max(self.gaps())


@contextmanager
def ssh_connections(nodes: int) -> Iterator[Held]:
    """Holds that many connections, by the product's own forwarders and SSH launcher."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        write_key(folder / "user")
        server = stack.enter_context(closing(Server(folder, "node")))
        (folder / "known_hosts").write_text(server.known())
        (folder / "config").write_text("HostName 127.0.0.1\nIdentityAgent none\n")
        files = {name: str(folder / name) for name in ("config", "known_hosts")}
        ssh = Ssh(port=server.port, key=str(folder / "user"), timeout=120, **files)
        others = set(psutil.Process().children())
        connections = stack.enter_context(Connections())
        hosts = [f"node{number}" for number in range(nodes)]
        connections.start_forwarders(SshLauncher(Scenario(name="n", tests=(), ssh=ssh)), hosts)
        forwarders = list(set(psutil.Process().children()) - others)

        def connect(host: str) -> Connection:
            connection = connections.open(host, [sys.executable, "-IS", "-c", STAND_IN])
            connection.receive(600)
            connection.ask("gap", 600)  # Heartbeats begin after the first request.
            connection.has_agent = True
            return connection

        begun = begin_each(hosts, connect, ssh.parallel)
        yield Held([future.result() for future in begun.values()], forwarders)


def keep_busy(seconds: float) -> float:
    """Returns the longest time for which one call held the interpreter's lock."""
    deadline, longest = time.monotonic() + seconds, 0.0
    while time.monotonic() < deadline:
        numbers = [(random.random(),) for _ in range(3_000_000)]
        began = time.monotonic()
        numbers.sort()
        longest = max(longest, time.monotonic() - began)
    return longest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=int, nargs="*", default=[16, 1024])
    parser.add_argument("--seconds", type=float, default=30)
    arguments = parser.parse_args()
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}; the lease is {LEASE:g} s\n")
    print(
        "| Nodes | Longest gap | Longest C call | Controller's threads | Its descriptors "
        "| Forwarders | Their threads | Their CPU | Leaving |\n" + "|---" * 9 + "|"
    )
    me = psutil.Process()
    for nodes in arguments.nodes:
        with ssh_connections(nodes) as held:
            for forwarder in held.forwarders:
                forwarder.cpu_percent()
            call = keep_busy(arguments.seconds)
            cpu = sum(forwarder.cpu_percent() for forwarder in held.forwarders)
            threads = sum(forwarder.num_threads() for forwarder in held.forwarders)
            row = (
                f"| {nodes} | {held.longest_gap():.2f} s | {call:.1f} s | {me.num_threads()} "
                f"| {me.num_fds()} | {len(held.forwarders)} | {threads} | {cpu:.0f}% of a core |"
            )
            began = time.monotonic()
        print(f"{row} {time.monotonic() - began:.1f} s |", flush=True)


if __name__ == "__main__":
    main()
