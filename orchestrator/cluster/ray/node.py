"""The program that starts one Ray node. It imports Ray while the agent waits for discovery.

`ray start` is of no use here: it takes seconds to start a dashboard process that calls cloud
metadata addresses, and it leaves a note that makes the user's next `ray.init()` join this run.
"""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ray._private import services
from ray._private.accelerators import get_all_accelerator_resource_names
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._raylet import persist_port  # type: ignore[attr-defined]
from ray.core.generated.gcs_service_pb2 import GetAllNodeInfoRequest  # type: ignore[attr-defined]

from orchestrator.cluster.ports import family_of
from orchestrator.cluster.protocol import Message, last_lines
from orchestrator.cluster.ray.settings import SYSTEM_CONFIG
from orchestrator.cluster.workspace import VARIABLE

OBJECT_STORE = 80_000_000
"""About the least that Ray accepts. Only small records pass through it."""

AGENTS = ("--dashboard_agent_command", "--runtime_env_agent_command")
AGENT_PORTS = (
    "runtime_env_agent_port",
    "metrics_agent_port",
    "metrics_export_port",
    "dashboard_agent_listen_port",
)

T = TypeVar("T")


class BareNode(Node):
    def start_api_server(self, **_: Any) -> None:
        """No dashboard."""

    def start_ray_processes(self) -> None:
        """Ray would wait for the raylet in a busy loop, and for 30 s even if it has died."""
        # The raylet waits for the agents' ports. It gets one that is ours, and takes no calls.
        self._deaf = socket.socket(family_of(self.node_ip_address))
        self._deaf.bind((self.node_ip_address, 0))
        for name in AGENT_PORTS:
            persist_port(self._session_dir, self.node_id, name, self._deaf.getsockname()[1])
        super().start_ray_processes()  # type: ignore[no-untyped-call]
        [raylet] = self.all_processes["raylet"]
        while raylet.process.poll() is None:
            if self._registered():
                return
            time.sleep(0.02)
        logs = (Path(self.get_logs_dir_path(), f"raylet.{end}") for end in ("out", "err"))  # type: ignore[no-untyped-call]
        said = b"".join(log.read_bytes() for log in logs if log.exists())
        sys.exit(f"the raylet died: {last_lines(said.partition(b'*** StackTrace')[0], 1)}")

    def _registered(self) -> Any:
        this = GetAllNodeInfoRequest.NodeSelector(node_id=bytes.fromhex(self.node_id))
        return self.get_gcs_client().get_all_node_info(node_selectors=[this])  # type: ignore[no-untyped-call]


def _with_idle_agents(start_process: Callable[..., T]) -> Callable[..., T]:
    """The raylet's two Python agents serve metrics and `runtime_env`, and a run uses neither.

    They are most of a node's start-up time, and on a busy node the raylet gives up waiting for
    them. It insists on a process for each, but any will do that ends with its input.
    """

    def idle(part: str) -> str:
        flag = part.partition("=")[0]
        return f'{flag}=/bin/sh -c "read end"' if flag in AGENTS else part

    def start(command: list[str], *arguments: Any, **options: Any) -> T:
        return start_process(list(map(idle, command)), *arguments, **options)

    return start


def _fixed(ports: list[int], head: bool) -> dict[str, Any]:
    if not ports:
        return {}
    names = [*(["gcs_server_port"] if head else []), "node_manager_port", "object_manager_port"]
    workers = {"worker_port_list": ",".join(map(str, ports[len(names) :]))}
    return dict(zip(names, ports, strict=False)) | workers


def _workers(request: Message) -> int:
    """One for the actor on the `cpu` device, and one for the first GPU's."""
    return min(2, len(request["resources"]))


def start(request: Message) -> Node:
    workspace = os.environ[VARIABLE]
    head = request["head"] is None
    # Ray is told that there are no accelerators, so that it neither probes nor hides any.
    resources = dict.fromkeys(set(get_all_accelerator_resource_names()) - {"GPU"}, 0.0)
    settings: dict[str, Any] = {"include_log_monitor": False, "dashboard_agent_listen_port": 0}
    settings |= _fixed(request["ports"], head)
    if head:
        settings["_system_config"] = dict(SYSTEM_CONFIG)
    parameters = RayParams(
        gcs_address=request["head"],
        node_ip_address=request["address"],
        num_cpus=_workers(request),  # Ray prestarts a worker for each.
        num_gpus=0,
        resources=resources | dict.fromkeys(request["resources"], 1.0),
        memory=1 << 30,
        object_store_memory=OBJECT_STORE,
        temp_dir=f"{workspace}/ray",
        plasma_directory=f"{workspace}/ray",
        include_dashboard=False,
        no_monitor=True,
        webui="",
        **settings,
    )
    services.start_ray_process = _with_idle_agents(services.start_ray_process)
    # With `spawn_reaper`, the kernel kills Ray's processes when this one ends.
    return BareNode(parameters, head=head, shutdown_at_exit=False, spawn_reaper=True)


def _require_servers() -> None:
    """Ray would wait in vain for a server that cannot be loaded, as without libstdc++."""
    trial = subprocess.run(
        [services.RAYLET_EXECUTABLE, "--version"], stdin=subprocess.DEVNULL, capture_output=True
    )
    if trial.returncode:
        cause = last_lines(trial.stderr, 1) or f"status {trial.returncode}"
        sys.exit(f"its servers do not run on this machine: {cause}")


def main() -> None:
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    _require_servers()
    if line := sys.stdin.readline():
        node = start(request := json.loads(line))
        started = {"id": node.node_id, "gcs": node.gcs_address, "port": node.node_manager_port}
        print(json.dumps(started | {"workers": _workers(request)}), file=answer, flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main()
