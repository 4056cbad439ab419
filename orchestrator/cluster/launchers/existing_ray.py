"""Starts a program on a node of a Ray cluster that is someone else's, and uses that Ray."""

import contextlib
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from orchestrator.cluster.agents import Agents
from orchestrator.cluster.client import MARGIN
from orchestrator.cluster.launchers.kubernetes import FACT
from orchestrator.cluster.launchers.kubernetes.api import Api, ApiError, in_a_pod
from orchestrator.cluster.launchers.kubernetes.kuberay import node_names
from orchestrator.cluster.launchers.launcher import Launcher, Pipe
from orchestrator.cluster.ports import CONNECT_TIME
from orchestrator.cluster.ray import driver, relay
from orchestrator.cluster.records import Placement
from orchestrator.cluster.workspace import PYTHON_SCRIPT, new_name
from orchestrator.errors import BadInput, Unavailable
from orchestrator.inventory.records import Node
from orchestrator.scenario.model import Scenario
from orchestrator.scenario.needs import needs_of_test

WORKER_TIME = 60.0
RayNode = dict[str, Any]
RayNodes = list[RayNode]
_HEAD = "node:__internal_head__"
_NAME, _TESTED = "name", "tested"
"""What this launcher adds to Ray's record of a node."""


class RayLauncher(Launcher):
    """A forwarder's job runs in the cluster's Python, and the controller's in what we bring."""

    name = "ray"
    uses_ray_address = True
    _lock = threading.Lock()
    _nodes: RayNodes | Unavailable | None = None

    @staticmethod
    def is_default(ray_address: str | None) -> bool:
        return bool(ray_address)

    def hosts(self) -> tuple[str, ...]:
        # If there is no Ray, bring-up fails in the same way, and the report says how.
        with contextlib.suppress(Unavailable), self._connected() as nodes:
            return tuple(sorted({node[_NAME] for node in self._named(nodes) if node[_TESTED]}))
        return ()

    def _is_bare_head(self, node: RayNode, nodes: RayNodes) -> bool:
        """The head, if it has no GPU for the scenario's tests and there are other nodes."""
        has = node["Resources"]
        here = node["NodeManagerHostname"] == socket.gethostname()
        # Ray may have been told to leave a head's GPUs alone.
        if _HEAD not in has or has.get("GPU") or (here and Path("/dev/nvidiactl").exists()):
            return False
        needs = (each for test in self.scenario.tests for each in needs_of_test(test))
        return len(nodes) > 1 and any(each.device != "cpu" for each in needs)

    def _named(self, nodes: RayNodes) -> RayNodes:
        """In a pod, Ray knows only the pod's name, and the API server knows its node's."""
        tested = {n["NodeID"]: n for n in nodes if not self._is_bare_head(n, nodes)}
        names = {}
        if in_a_pod():
            addresses = {id: node["NodeManagerAddress"] for id, node in tested.items()}
            with contextlib.suppress(ApiError):  # `resolved` has said so.
                names = node_names(addresses, Api(own=True).pods())
        return [
            node
            | {_NAME: names.get(node["NodeID"], node["NodeManagerHostname"])}
            | {_TESTED: node["NodeID"] in tested}
            for node in nodes
        ]

    def resolved(self, say: Callable[[str], None]) -> Scenario:
        if in_a_pod():
            try:
                Api(own=True).pods("ray.io/node-type=head")
            except ApiError as error:
                say(f"Ray's pods go by their own names, and not by their nodes'. {error}")
        return self.scenario

    def described(self, node: Node) -> Node:
        """In a pod, discovery takes the pod's name for the one that the scheduler knows."""
        if not in_a_pod():
            return node
        system = node.system | {FACT: "roles share the container of Ray's pod"}
        return node.model_copy(update={"system": system, "scheduler_name": None})

    def pythons(self) -> list[str]:
        return []  # The relay adds its own.

    def start(self, host: str, command: Sequence[str]) -> Pipe:
        with self._lock:
            if self._nodes is None:
                try:
                    self._job = self._connected()  # It ends with this process, as do its actors.
                    self._nodes = self._named(self._job.__enter__())
                except Unavailable as error:
                    self._nodes = error
        if isinstance(self._nodes, Unavailable):
            raise self._nodes
        return _relayed(_find(self._nodes, host)["NodeID"], command)

    @contextlib.contextmanager
    def ray(self, agents: Agents) -> Iterator[dict[str, Placement]]:
        """The workspace has one name on all nodes, since a job has one command for its workers."""
        workspace = new_name()
        python = f'sh "${{ORCHESTRATE_TMPDIR:-/tmp}}/{workspace}/{PYTHON_SCRIPT}"'

        def place(host: str) -> Placement:
            node = _find(nodes, host)
            agents.addresses[host] = node["NodeManagerAddress"]
            agent = agents.prepare(host, ray=False, workspace=workspace)
            agent.connection.ask("python-script", MARGIN)
            return Placement(node["NodeID"], agent.workspace, pinned=False)

        with contextlib.ExitStack() as stack:
            try:
                nodes = self._named(stack.enter_context(self._connected(python)))
            except Unavailable as error:
                agents.fail(dict.fromkeys(agents.hosts, error))
            yield agents.finish(agents.begin(agents.healthy, place))

    def _connected(self, python: str | None = None) -> contextlib.AbstractContextManager[RayNodes]:
        address = str(self.ray_address)
        try:  # Ray itself would go on trying for minutes.
            socket.create_connection(_split(address), CONNECT_TIME).close()
        except (OSError, UnicodeError) as error:
            raise Unavailable("ray-failed", f"no Ray answers at {address}: {error}") from error
        return driver.connected_to_existing(address, python)


def _split(address: str) -> tuple[str, int]:
    with contextlib.suppress(ValueError):
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port and not parts.path:
            return parts.hostname, parts.port
    raise BadInput(
        f"--ray-address {address!r} is not HOST:PORT of a Ray head, as in 10.0.0.5:6379. "
        "Ray Client (ray://) is not used: run the command on one of the cluster's nodes."
    )


def _find(nodes: RayNodes, host: str) -> RayNode:
    """A node goes by its name, its address, or its host name with or without the domain."""
    named = [n for n in nodes if host == n[_NAME]]
    named = named or [
        n for n in nodes if host in (n["NodeManagerAddress"], n["NodeManagerHostname"])
    ]
    named = named or [n for n in nodes if host == n["NodeManagerHostname"].partition(".")[0]]
    if not named:
        raise Unavailable("not-in-cluster", f"the Ray cluster has no live node named {host}")
    return named[-1]


def _relayed(ray_node: str, command: Sequence[str]) -> Pipe:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    ray.cloudpickle.register_pickle_by_value(relay)  # type: ignore[no-untyped-call]
    there = NodeAffinitySchedulingStrategy(ray_node, soft=False)
    kind = ray.remote(relay.Relay).options(num_cpus=0, max_concurrency=2, scheduling_strategy=there)
    actor: Any = kind.remote(command)
    try:
        ray.get(actor.send.remote(b""), timeout=WORKER_TIME)
    except ray.exceptions.RayError as error:
        raise Unavailable("ray-failed", f"Ray started no actor there: {error}") from error
    ours, theirs = socket.socketpair()

    def copy(read: Callable[[], bytes], write: Callable[[bytes], object]) -> None:
        with contextlib.suppress(OSError, ray.exceptions.RayError):
            while data := read():
                write(data)
        ray.kill(actor)
        theirs.shutdown(socket.SHUT_RDWR)

    for direction in (
        (lambda: theirs.recv(1 << 20), lambda data: ray.get(actor.send.remote(data))),
        (lambda: ray.get(actor.receive.remote()), theirs.sendall),
    ):
        threading.Thread(target=copy, args=direction, daemon=True).start()
    return ours
