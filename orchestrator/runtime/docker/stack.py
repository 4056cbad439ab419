"""The engine's image for a role: an empty one, or the one that the scenario names."""

import io
import os
import tarfile
from pathlib import Path

from docker.errors import ImageNotFound

from orchestrator.errors import Unavailable
from orchestrator.runtime import images
from orchestrator.runtime.docker import engine
from orchestrator.runtime.launch import Launch
from orchestrator.runtime.stack import Stack, named, nodes_own

EMPTY_IMAGE = "orchestrate-empty:1"


def _empty_image() -> str:
    api = engine.client().api
    try:
        api.inspect_image(EMPTY_IMAGE)
    except ImageNotFound:
        archive = io.BytesIO()
        tarfile.open(fileobj=archive, mode="w").close()
        # The tag is in the name, since Podman's service ignores one that is given apart.
        api.import_image_from_data(archive.getvalue(), repository=EMPTY_IMAGE)
    return EMPTY_IMAGE


def _load(archive: Path) -> str:
    with archive.open("rb") as file:
        return str(engine.client().images.load(file)[0].id)


def _named(launch: Launch, image: str, with_driver: bool) -> Stack:
    reference = image
    if images.format_of(image) == "archive":
        archive = images.file_of(image, launch.workspace)
        reference = images.once(launch.workspace / "docker.image", lambda: _load(archive))
    try:
        found = engine.client().api.inspect_image(reference)
    except ImageNotFound:
        advice = "Build it with `orchestrate image build`, or pull it."
        raise Unavailable("image-missing", f"there is no image {image}. {advice}") from None
    own = dict(entry.partition("=")[::2] for entry in (found["Config"] or {}).get("Env") or ())
    stack = named(launch, found["Id"], f"{image} ({found['Id'][:19]})", with_driver)
    for name, path in stack.paths.items():
        path += filter(None, own.get(name, "").split(os.pathsep))
    return stack


def stack_for(launch: Launch, with_driver: bool) -> Stack:
    if launch.image:
        return _named(launch, launch.image, with_driver)
    return nodes_own(launch, _empty_image())
