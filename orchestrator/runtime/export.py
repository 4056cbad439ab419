"""Takes an image out of Docker's or Podman's store, in the formats that other runtimes read."""

import json
import shlex
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

from orchestrator.errors import Unavailable
from orchestrator.runtime import apptainer, command, podman
from orchestrator.runtime.docker import engine

Store = Literal["docker", "podman"]

PART = 4 << 20
SUFFIXES = {"sif": ".sif", "squashfs": ".sqsh", "archive": ".tar"}
_PROGRAMS = {"sif": apptainer.NAMES, "squashfs": ("mksquashfs",)}


def store_with(image: str) -> Store | None:
    with suppress(Unavailable), engine.asking("find the image"):
        engine.client().images.get(image)
        return "docker"
    with suppress(Unavailable):
        return "podman" if podman.users_store().image_id(image) else None
    return None


def saved(store: Store, image: str) -> Iterator[bytes]:
    """An archive of the image, in parts."""
    if store == "docker":
        with engine.asking(f"save {image}"):
            yield from filter(None, engine.client().api.get_image(image, chunk_size=PART))
        return
    program, environment = podman.users_store()
    save = [*program, "save", "--quiet", image]
    with subprocess.Popen(save, env=environment, stdout=subprocess.PIPE) as saving:
        assert saving.stdout
        yield from iter(partial(saving.stdout.read, PART), b"")
    if saving.returncode:
        raise Unavailable("image-missing", f"Podman could not save {image}")


def _write(parts: Iterable[bytes], target: Path) -> None:
    with target.open("wb") as file:
        file.writelines(parts)


def _flatten(store: Store, image: str, target: Path) -> list[str]:
    """Writes the image's files as one archive, and returns its variables."""
    if store == "docker":
        with engine.asking(f"export {image}"):
            container = engine.client().containers.create(image, entrypoint=["true"])
            try:
                _write(engine.client().api.export(str(container.id)), target)
            finally:
                container.remove(v=True)
        return list(container.attrs["Config"]["Env"] or ())
    ask = partial(podman.users_store().ask, f"export {image}", timeout=command.UNPACK_TIME)
    made = ask("create", "--pull=never", "--entrypoint=true", image)
    try:
        ask("export", "--output", target, made)
    finally:
        ask("rm", "--volumes", made)
    return list(json.loads(ask("image", "inspect", "--format={{json .Config.Env}}", image)) or ())


def _squash(store: Store, image: str, scratch: Path, target: Path) -> None:
    files, root = scratch / "files.tar", scratch / "root"
    variables = _flatten(store, image, files)
    root.mkdir(mode=0o755)
    ask = partial(command.ask, f"{image} could not be squashed", timeout=command.UNPACK_TIME)
    ask(["tar", "-xpf", files, "-C", root, "--no-same-owner", "--anchored", "--exclude=dev/*"])
    # A squashfs file has no place for variables. Enroot and Apptainer each look in a file of it.
    exports = [f"export {shlex.quote(variable)}" for variable in variables]
    for name, lines in ("etc/environment", variables), (".singularity.d/env/10-oci.sh", exports):
        (file := root / name).parent.mkdir(parents=True, exist_ok=True)
        file.unlink(missing_ok=True)
        file.write_text("\n".join([*lines, ""]))
        for made in file, file.parent, file.parent.parent:
            made.chmod(0o755 if made.is_dir() else 0o644)
    ask(["mksquashfs", root, target, "-all-root", "-no-xattrs", "-no-progress"])


def check_tools(format: str) -> None:
    """So that a long build is not made in vain."""
    if format in _PROGRAMS:
        command.program(*_PROGRAMS[format])


def write(store: Store, image: str, format: str, target: Path) -> None:
    """An earlier file is replaced only by a whole one."""
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".image-") as folder:
        draft = Path(folder, "draft").absolute()
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            if format == "archive":
                _write(saved(store, image), draft)
            elif format == "squashfs":
                _squash(store, image, scratch, draft)
            else:
                _write(saved(store, image), archive := scratch / "image.tar")
                build = [command.program(*apptainer.NAMES), "build", str(draft)]
                command.ask(
                    f"Apptainer could not convert {image}",
                    [*build, f"docker-archive:{archive}"],
                    apptainer.environment(scratch),
                    command.UNPACK_TIME,
                )
        draft.replace(target)
