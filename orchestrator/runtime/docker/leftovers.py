"""Finds and removes our containers, and no others, by their label."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from orchestrator.runtime import LABEL
from orchestrator.runtime.docker import engine

_TIMEOUT = 6.0


def _labelled(label: str) -> list[dict[str, Any]]:
    if engine.address() is None:
        return []
    with engine.asking("list containers"):
        return list(engine.client().api.containers(all=True, filters={"label": label}))


def workspaces() -> set[str]:
    return {container["Labels"][LABEL] for container in _labelled(LABEL)}


def remove(container: str) -> None:
    from docker.errors import APIError

    with engine.asking("remove a container"), suppress(APIError):  # It may be removing itself.
        engine.client().api.remove_container(container, force=True)


def sweep(workspace: str) -> int:
    """Returns how many there were, once they are gone."""
    seen: set[str] = set()
    deadline = time.monotonic() + _TIMEOUT
    while (left := _labelled(f"{LABEL}={workspace}")) and time.monotonic() < deadline:
        ids = [container["Id"] for container in left]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(remove, ids))
        seen.update(ids)
        time.sleep(0.02)
    return len(seen)
