"""Starts a role in a container, and the holder whose namespaces it joins."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from docker.errors import APIError, NotFound

from orchestrator.errors import Unavailable
from orchestrator.runtime import refusals
from orchestrator.runtime.docker import engine, leftovers
from orchestrator.runtime.docker.request import gpu_route, holder_request, role_request
from orchestrator.runtime.docker.stack import stack_for
from orchestrator.runtime.holder import holder_for
from orchestrator.runtime.launch import Launch
from orchestrator.runtime.stack import Stack


@cache
def _engine_facts() -> dict[str, Any]:
    return dict(engine.client().info())


def _rootless() -> bool:
    facts = _engine_facts()  # Podman's service has a field of its own for this.
    return bool(facts.get("Rootless")) or "name=rootless" in (facts.get("SecurityOptions") or ())


def _is_running(container: str) -> bool:
    try:
        return bool(engine.client().api.inspect_container(container)["State"]["Running"])
    except NotFound:
        return False


@contextmanager
def _mounting(launch: Launch, request: dict[str, Any]) -> Iterator[None]:
    try:
        yield
    except APIError as error:
        sources = [mount["Source"] for mount in request["mounts"]]
        if unreachable := refusals.out_of_reach(str(error.explanation), sources, launch.workspace):
            raise unreachable from None
        raise


def _start_holder(launch: Launch, stack: Stack, lock: Path) -> str:
    request = holder_request(launch, stack, _rootless(), lock)
    with _mounting(launch, request):
        holder = engine.client().containers.create(**request)
        holder.start()
    return str(holder.id)


def _start(request: dict[str, Any]) -> tuple[str, Iterable[bytes]]:
    container = engine.client().containers.create(**request)
    # A container removes itself, so what it says before it connects must be caught now.
    output = container.attach(stream=True)
    try:
        container.start()
    except APIError as error:
        if "ulimits" not in request or "rlimit" not in str(error):
            raise
        # The engine cannot lift its own limit. The role says so if that is too low for the case.
        return _start({key: value for key, value in request.items() if key != "ulimits"})
    return str(container.id), output


def _copy_output(output: Iterable[bytes], log: Path) -> None:
    with suppress(Exception):  # However the stream breaks, the container has ended for us.
        for chunk in output:
            with log.open("ab") as file:
                file.write(chunk)


class RoleContainer:
    def __init__(self, launch: Launch, socket: Path, pid: int, log: Path) -> None:
        with engine.asking("start a role"):
            route = gpu_route(launch, _engine_facts())
            stack = stack_for(launch, with_driver=route == "files")
            holder = None
            if launch.isolation != "private":
                holder = holder_for(launch, _is_running, partial(_start_holder, launch, stack))
            request = role_request(launch, stack, _rootless(), route, socket, pid, holder)
            with _mounting(launch, request):
                self._id, output = _start(request)
        self.image = stack.description
        self._output = threading.Thread(target=_copy_output, args=(output, log), daemon=True)
        self._output.start()

    def ended(self) -> bool:
        return not self._output.is_alive()

    def remove(self) -> None:
        with suppress(Unavailable):
            leftovers.remove(self._id)
