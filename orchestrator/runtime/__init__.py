"""Starts a role, in a container or as a process, with a runtime that is found by name."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Protocol, TypeVar

from orchestrator.errors import BadInput, Unavailable
from orchestrator.registry import Registry, on_first_use
from orchestrator.runtime.images import FORMATS, Format, format_of

if TYPE_CHECKING:
    from pathlib import Path

    from orchestrator.inventory.records import Engine, Node
    from orchestrator.runtime.launch import Launch
    from orchestrator.scenario.model import Container, Isolation

T = TypeVar("T")
LABEL = "orchestrate.workspace"
"""Marks our containers in an engine's store."""
_ALWAYS_THERE = on_first_use("orchestrator.inventory.records:Engine")


class Started(Protocol):
    """A role's container or process."""

    image: str | None
    """The named image, with its id."""

    def ended(self) -> bool: ...

    def remove(self) -> None:
        """Kills a role that did not leave when its lifeline closed."""


@dataclass(frozen=True)
class Runtime:
    """One way to start a role. A module exposes it as `RUNTIME`, and is quick to import."""

    name: str
    isolations: tuple[Isolation, ...]
    """Those that it offers. A test that names none gets the first."""
    start: Callable[[Launch, Path, int, Path], Started]
    """Takes the launch, the socket that the role connects to, the role's PID, and its log."""
    probe: Callable[[], Engine | None] | None = _ALWAYS_THERE
    """Returns None if this node lacks the runtime. Only `process` needs no probe."""
    sweep: Callable[[str], int] = lambda _: 0
    """Removes what the roles of a workspace left behind, and returns how many there were."""
    workspaces: Callable[[], set[str]] = set
    """The workspaces that have left something behind, for `orchestrate clean`."""
    images: tuple[Format, ...] = tuple(FORMATS)
    """The formats of `container.image` that it reads."""
    version: Callable[[], str] | None = None
    """Given if `probe` only looks for a program. A run then tries the runtime before it plans."""

    def is_on(self, node: Node) -> bool:
        return self.probe is None or node.runtime(self.name) is not None


BUILT_IN = {
    "docker": "orchestrator.runtime.docker:RUNTIME",
    "apptainer": "orchestrator.runtime.rootless:APPTAINER",
    "podman": "orchestrator.runtime.rootless:PODMAN",
    "enroot": "orchestrator.runtime.rootless:ENROOT",
    "process": "orchestrator.runtime.process:RUNTIME",
}
"""In the order that `auto` prefers them."""
RUNTIMES = Registry("runtime", Runtime, BUILT_IN)
load = cache(RUNTIMES.load)


@cache
def candidates(
    setting: str, isolation: Isolation | None, image: str | None = None
) -> tuple[Runtime, ...]:
    """The runtimes that `container.runtime` allows for an isolation, or for the default one."""
    # `none` asks for no container, so it needs no container runtime's consent.
    names = BUILT_IN if setting == "auto" else [setting] + ["process"] * (isolation == "none")
    allowed = [each for each in map(load, names) if isolation in (None, *each.isolations)]
    if image and (readers := [each for each in allowed if format_of(image) in each.images]):
        # Those with a store of images come first, since they may have this one.
        storing = format_of(image) == "name"
        return tuple(sorted(readers, key=lambda each: storing and each.name == "apptainer"))
    return tuple(allowed)


def obstacle(runtime: Runtime, isolation: Isolation | None, node: Node) -> str | None:
    """Why a runtime that the node has cannot start such a role there."""
    engine, wanted = node.runtime(runtime.name), isolation or runtime.isolations[0]
    if engine and wanted in engine.lacks:
        return f"{runtime.name} cannot give the isolation {wanted}: {engine.lacks[wanted]}"
    return engine.problem if engine else None


def choose(settings: Container, isolation: Isolation | None, node: Node) -> Runtime:
    """The first candidate that works on the node. If none does, the one that must say so."""
    if not (allowed := candidates(settings.runtime, isolation, settings.image)):
        raise BadInput(f"the runtime {settings.runtime} does not offer the isolation {isolation}")
    present = [each for each in allowed if each.is_on(node)]
    for each in present:
        if each.name == "docker" and node.engine and not node.engine.denied:
            return each  # If it does not answer, that is a fault and no reason to use another.
        if each.name == "process" and present[0].name == "docker":
            break  # Someone meant this node to have containers.
        if each.version and _needs_processes(allowed, node):
            continue
        if not obstacle(each, isolation, node):
            return each
    return (present or allowed)[0]


def _needs_processes(allowed: tuple[Runtime, ...], node: Node) -> bool:
    """No role in a container can reach an MPS server, and nobody asked for containers."""
    return allowed[-1].name == "process" and any(gpu.mps for gpu in node.devices)


def why_not(settings: Container, isolation: Isolation | None, node: Node) -> tuple[str, str] | None:
    """The code and the reason, if the runtime that a case would get cannot start its roles."""
    chosen = choose(settings, isolation, node)
    allowed = candidates(settings.runtime, isolation, settings.image)
    if obstacle(chosen, isolation, node):
        reasons = filter(None, (obstacle(each, isolation, node) for each in allowed))
        broken = (engine := node.runtime(chosen.name)) and engine.problem
        code = "engine-unavailable" if broken else "isolation-unavailable"
        return code, f"{node.name}: {'; '.join(reasons)}"
    if node.problem or chosen.is_on(node):
        return None
    wish = f"isolation {isolation}" if isolation else f"runtime {chosen.name}"
    wish = f"the image {settings.image}" if settings.image else wish
    needed = " or ".join(each.name.capitalize() for each in allowed)
    return "engine-unavailable", f"{wish} needs {needed}, and {node.name} has none"


def start(launch: Launch, socket: Path, pid: int, log: Path) -> Started:
    """Raises Unavailable or OSError if the role cannot be started."""
    try:
        return load(launch.runtime).start(launch, socket, pid, log)
    except (Unavailable, OSError):
        raise
    except Exception as error:
        reason = f"the runtime {launch.runtime} could not start the role: {error!r}"
        raise Unavailable("role-not-started", reason) from error


def probe() -> dict[str, Engine]:
    """The runtimes that this node has. One that cannot be asked is there with its problem."""
    from orchestrator.inventory.records import Engine

    found = {}
    for name in RUNTIMES.names():
        try:
            if (ask := load(name).probe) and (engine := ask()):
                found[name] = engine
        except Exception as error:
            found[name] = Engine(problem=str(error) or repr(error))
    return found


def _each(what: str, ask: Callable[[Runtime], T]) -> Iterator[T]:
    import logging  # Slow, and `validate` imports this module.

    for name in RUNTIMES.names():
        try:
            yield ask(load(name))
        except Exception as error:  # What a dead engine keeps is for a later `orchestrate clean`.
            logging.getLogger(__name__).info("the runtime %s could not %s: %s", name, what, error)


def sweep(workspace: str | Path) -> int:
    """Has every runtime remove a workspace's leftovers, and counts them. It never raises."""
    return sum(_each("sweep", lambda runtime: runtime.sweep(str(workspace))))


def workspaces() -> set[str]:
    """Those that have leftovers in any runtime that answers."""
    return set().union(*_each("list its leftovers", lambda runtime: runtime.workspaces()))
