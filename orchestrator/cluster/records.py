"""A cluster that is up, as the engine sees it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from orchestrator.inventory.records import Node


def device_resource(device: str) -> str:
    """The Ray resource that pins an actor to a device of its node."""
    return f"device:{device}"


@dataclass(frozen=True)
class Placement:
    """Where a node's actors go."""

    ray_node: str
    """Ray's id of the node."""
    workspace: str
    """A private folder on the node, with a short path. Containers are labelled with it."""
    pinned: bool = True
    """The node offers one `device_resource` for each device. Someone else's Ray does not."""


@dataclass(frozen=True)
class Cluster:
    """This process is connected to its Ray."""

    nodes: tuple[Node, ...]
    """All that were asked for. One with a `problem` has no placement."""
    placements: Mapping[str, Placement]
    collect_logs: Callable[[Iterable[str], Path], None] = lambda hosts, folder: None
    """Writes the ends of the hosts' logs to `folder/HOST/`, and those of Ray's head to
    `folder/localhost/`. It takes a few seconds at most, and never raises."""
    why_lost: Callable[[str], str | None] = lambda host: None
    """What the launcher knows of why a host was lost."""
