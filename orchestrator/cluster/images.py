"""Sends the scenario's image to a node that lacks it."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from orchestrator.cluster.client import AgentClient
from orchestrator.cluster.runtimes import chosen
from orchestrator.errors import Unavailable
from orchestrator.runtime import BUILT_IN
from orchestrator.runtime.images import format_of
from orchestrator.scenario.model import Scenario

Say = Callable[[str], None]

LOAD_TIME = 900.0
"""An engine unpacks the image only once it has all of it."""


def _parts(path: Path, size: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, size), b"")


def _own_copy(image: str) -> Iterator[bytes]:
    """The controller's, in parts that are read on demand. For a name it is an archive."""
    from orchestrator.runtime import export

    if format_of(image) == "name":
        if store := export.store_with(image):
            return export.saved(store, image)
    elif Path(image).is_dir():
        raise Unavailable("image-missing", "it is a folder")
    elif os.access(image, os.R_OK):
        return _parts(Path(image), export.PART)
    raise Unavailable("image-missing", "the controller has no copy")


@contextmanager
def _trying(host: str, image: str, say: Say) -> Iterator[None]:
    """If the image cannot be had, the cases that need it say so, and the others still run."""
    try:
        yield
    except Exception as error:
        if isinstance(error, Unavailable) and error.code in ("node-hung", "node-lost"):
            raise
        say(f"{host}: it lacks the image {image}, which could not be sent: {error}")


def send_image(
    host: str, agent: AgentClient, image: str, say: Say, runtime: str = "docker"
) -> None:
    """Docker takes a named image into its store. All else goes into the workspace, as a file."""
    ask = agent.connection.ask
    has, take = partial(ask, "has-image"), partial(ask, "image")
    if runtime != "docker" or format_of(image) != "name":
        has = partial(ask, "containers", step="has-image", runtime=runtime)
        take = partial(ask, "containers", step="image")
    with _trying(host, image, say):
        if has(60.0, image=image)["present"]:
            return
        parts = _own_copy(image)
        say(f"{host}: sending the image {image}")
        for part in parts:
            take(LOAD_TIME, part)
        take(LOAD_TIME)


def provide_image(host: str, agent: AgentClient, scenario: Scenario, say: Say) -> None:
    """A plug-in's runtime finds its images by itself."""
    if (image := scenario.container.image) and agent.node:
        names = {each.name for each in chosen(scenario, agent.node).values()}
        for name in names & BUILT_IN.keys():
            send_image(host, agent, image, say, name)
