"""The hosts of one run: an agent on each that can be reached, and the reason for each other."""

import contextlib
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import TypeVar

from orchestrator.cluster.client import AGENT, AgentClient
from orchestrator.cluster.connection import Connection, end_agents
from orchestrator.cluster.connections import Connections
from orchestrator.cluster.images import provide_image
from orchestrator.cluster.launchers.launcher import Launcher
from orchestrator.cluster.logs import NodeLogs
from orchestrator.cluster.parallel import begin_each, gather
from orchestrator.cluster.runtimes import passed_over, try_runtimes
from orchestrator.errors import Unavailable
from orchestrator.inventory.records import Node, Problem
from orchestrator.scenario.hosts import LOCALHOST

T = TypeVar("T")
Say = Callable[[str], None]

LAUNCH_TIME = 900.0
"""A launcher keeps its own time limits. This is for one that does not."""

log = logging.getLogger(__name__)


class Agents:
    def __init__(
        self, launcher: Launcher, hosts: Sequence[str], connections: Connections, say: Say
    ) -> None:
        self.scenario = launcher.scenario
        self.hosts = tuple(dict.fromkeys(hosts))
        self.clients: dict[str, AgentClient] = {}
        self.problems: dict[str, Unavailable] = {}
        self.addresses: dict[str, str] = {}
        self.logs = NodeLogs()
        self._launcher, self._connections, self._say = launcher, connections, say
        self._remote = set(hosts) - (set() if launcher.uses_ray_address else {LOCALHOST})
        if self._remote:
            log.info("starting %d nodes by the launcher %s", len(self._remote), launcher.name)
            connections.start_forwarders(launcher, [h for h in self.hosts if h in self._remote])
            from orchestrator.cluster.installer import Installer

            self._installer = Installer(launcher, say)

    @property
    def healthy(self) -> list[str]:
        return [host for host in self.hosts if host not in self.problems]

    def begin(self, hosts: Iterable[str], work: Callable[[str], T]) -> dict[str, Future[T]]:
        """Begins the work for each host. One on which it fails has its agent ended."""

        def or_end(host: str) -> T:
            try:
                return work(host)
            except Exception:
                if host in self._remote and host in self.logs.connections:  # Never the head.
                    self.logs.keep(host)
                    end_agents([self.logs.connections[host]])
                raise

        return begin_each(hosts, or_end, self.scenario.ssh.parallel)

    def finish(self, begun: dict[str, Future[T]]) -> dict[str, T]:
        done, failed = gather(begun)
        self.fail(failed)
        return done

    def fail(self, problems: dict[str, Unavailable]) -> None:
        self.problems |= problems
        for host, problem in problems.items():
            if not self._connections.over:
                log.info("%s: %s: %s", host, problem.code, problem.reason)
                self._say(f"{host}: {problem.reason}")

    def start(
        self, host: str, *, discover: bool = False, ray: bool = False, workspace: str = ""
    ) -> AgentClient:
        """Starts the host's agent. With `ray`, it begins at once to load Ray."""
        command = [AGENT, *([f"--discover={host}"] if discover else []), *(["--ray"] * ray)]
        command += [f"--workspace={workspace}"] if workspace else []
        if host in self._remote:
            connection = self._bootstrap(host, command)
        else:
            connection = self.logs.connections[host] = self._connections.open_here(command)
        agent = self.clients[host] = AgentClient(connection)
        log.info("%s: its agent runs in %s", host, agent.workspace)
        if discover:
            agent.discover()
            log.info("%s: its hardware is known", host)
            try_runtimes(agent, self.scenario)
        return agent

    def prepare(self, host: str, *, ray: bool, workspace: str = "") -> AgentClient:
        """Makes the host ready for roles."""
        agent = self.start(host, discover=True, ray=ray, workspace=workspace)
        if agent.node and (warning := passed_over(self.scenario, agent.node)):
            self._say(warning)
        provide_image(host, agent, self.scenario, self._say)
        return agent

    def _bootstrap(self, host: str, agent: list[str]) -> Connection:
        log.debug("%s: connecting", host)
        python = self._launcher.installed_python
        command = [python, "-P", "-m", *agent, "--heartbeats"] if python else None
        connection = self._connections.open(host, command or self._installer.command)
        self.logs.connections[host] = connection
        connection.receive(LAUNCH_TIME + self.scenario.ssh.prolog_timeout)
        if not python:
            self._installer.install(host, connection, agent)
        return connection

    def controller_address(self) -> str:
        """The one by which this machine reaches most of the nodes, judging by the first few."""
        found: Counter[str] = Counter()
        for host in [host for host in self.healthy if host != LOCALHOST][:8]:
            with contextlib.suppress(Unavailable):
                address = self._launcher.controller_address(host)
                if address and not address.startswith("127.") and address != "::1":
                    found[address] += 1
        return found.most_common(1)[0][0] if found else "127.0.0.1"

    def nodes(self) -> tuple[Node, ...]:
        labels = {host: group.labels for group in self.scenario.nodes for host in group.hosts}

        def node(host: str) -> Node:
            agent, problem = self.clients.get(host), self.problems.get(host)
            known: dict[str, object] = {"labels": labels.get(host, {})}
            if host in self.addresses:
                known["address"] = self.addresses[host]
            if problem:
                known["problem"] = Problem(code=problem.code, reason=f"{host}: {problem.reason}")
            return ((agent and agent.node) or Node(name=host)).model_copy(update=known)

        return tuple(map(node, self.hosts))


@contextlib.contextmanager
def agents_on(launcher: Launcher, hosts: Sequence[str], say: Say) -> Iterator[Agents]:
    with Connections() as connections:
        yield Agents(launcher, hosts, connections, say)
