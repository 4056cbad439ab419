"""Builds the project's images with Podman, from the context that Docker would get."""

import subprocess
import tarfile
import tempfile
from collections.abc import Callable

from orchestrator.errors import Unavailable
from orchestrator.runtime.docker.image_build import (
    LAST_LINES,
    RECIPES,
    Settings,
    build_arguments,
    context,
)
from orchestrator.runtime.podman import users_store


def build(name: str, settings: Settings, say: Callable[[str], None]) -> str:
    """Returns the image's id. `say` is given each line of Podman's output."""
    store, reference, lines = users_store(), settings.reference(name), []
    options = [f"--file={RECIPES[name]}", f"--tag={reference}", "--format=docker", "--force-rm"]
    options += [f"--build-arg={key}={value}" for key, value in build_arguments(settings).items()]
    options += [f"--network={settings.network}"] if settings.network else []
    options += [] if settings.cache else ["--no-cache"]
    with context(settings.ca_bundle) as file, tempfile.TemporaryDirectory() as folder:
        with tarfile.open(fileobj=file) as archive:
            archive.extraction_filter = getattr(tarfile, "fully_trusted_filter", None)
            archive.extractall(folder)
        with subprocess.Popen(
            [*store.program, "build", *options, "."],
            cwd=folder,
            env=store.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as building:
            for line in filter(None, map(str.rstrip, building.stdout or ())):
                lines.append(line)
                say(line)
    if building.returncode:
        said = "\n  ".join(lines[-LAST_LINES:])
        raise Unavailable("image-not-built", f"{reference} was not built:\n  {said}")
    return f"sha256:{store.image_id(reference)}"
