"""The runtimes that need no root. Each one's module is loaded only when it is asked."""

from orchestrator.registry import on_first_use
from orchestrator.runtime import Runtime
from orchestrator.runtime.images import Format


def _runtime(name: str, images: tuple[Format, ...], *more: str) -> Runtime:
    parts = ("start", "probe", "version", *more)
    calls = {part: on_first_use(f"orchestrator.runtime.{name}:{part}") for part in parts}
    return Runtime(name, ("pod", "shared-ipc", "private"), images=images, **calls)


APPTAINER = _runtime("apptainer", ("sif", "squashfs", "archive", "name"))
PODMAN = _runtime("podman", ("name", "archive"), "sweep", "workspaces")
ENROOT = _runtime("enroot", ("squashfs",))
