"""This node's container engine: Docker, or another that serves its API on a Unix socket."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.errors import Unavailable
from orchestrator.inventory.records import Engine

if TYPE_CHECKING:
    from docker import DockerClient

_TIMEOUT = 60
_PROBE_TIMEOUT = 10
_SCHEME = "unix://"


def _is_podmans_idle_link(socket: Path) -> bool:
    """The package podman-docker links Docker's socket to that of a service which may not run."""
    return (
        socket.is_symlink()
        and "podman" in str(socket.readlink())
        and not os.access(socket, os.W_OK)
    )


def address() -> str | None:
    """None only where no engine is installed. The CLI's context is ignored: it may be remote."""
    if chosen := os.environ.get("DOCKER_HOST"):
        return chosen
    usual = "/var/run/docker.sock"
    rootless = Path(os.environ.get("XDG_RUNTIME_DIR", "/nonexistent"), "docker.sock")
    for socket in (usual, rootless):
        if os.path.lexists(socket) and not _is_podmans_idle_link(Path(socket)):
            return f"{_SCHEME}{socket}"
    return f"{_SCHEME}{usual}" if shutil.which("dockerd") else None


@contextmanager
def asking(what: str) -> Iterator[None]:
    """Turns the SDK's errors, and those of the HTTP library beneath it, into ours."""
    from docker.errors import APIError, DockerException

    try:
        yield
    except APIError as error:
        said = str(error.explanation)
        code = "disk-full" if "no space left" in said.lower() else "role-not-started"
        raise Unavailable(code, f"the container engine could not {what}: {said}") from None
    except (DockerException, OSError) as error:
        cause: BaseException = error
        while cause.__context__:
            cause = cause.__context__
        reason = f"the container engine at {address()} does not answer: {cause}"
        raise Unavailable("engine-unavailable", reason) from None


def _connect(timeout: int) -> DockerClient:
    from docker import DockerClient

    where = address()
    if where is None:
        raise Unavailable("engine-unavailable", "no container engine is installed")
    if not where.startswith(_SCHEME):
        reason = f"DOCKER_HOST is {where}, and roles need this node's own engine, on a Unix socket"
        raise Unavailable("engine-unavailable", reason)
    with asking("tell its version"):
        return DockerClient(base_url=where, timeout=timeout, max_pool_size=32)


@cache
def client() -> DockerClient:
    return _connect(_TIMEOUT)


def _is_closed_to_us(socket: Path) -> bool:
    return os.access(socket, os.F_OK) and not os.access(socket, os.W_OK)


def probe() -> Engine | None:
    if (where := address()) is None:
        return None
    try:
        with asking("tell its version"):
            return Engine(version=_connect(_PROBE_TIMEOUT).version()["Version"])
    except Unavailable as error:
        socket = Path(where.removeprefix(_SCHEME))
        denied = not os.environ.get("DOCKER_HOST") and _is_closed_to_us(socket)
        return Engine(problem=error.reason, denied=denied)
