"""The runtime `docker`. Its SDK is slow to import, and is loaded only when the engine is asked."""

from orchestrator.registry import on_first_use
from orchestrator.runtime import Runtime

RUNTIME = Runtime(
    name="docker",
    isolations=("pod", "shared-ipc", "private"),
    start=on_first_use(f"{__name__}.container:RoleContainer"),
    probe=on_first_use(f"{__name__}.engine:probe"),
    sweep=on_first_use(f"{__name__}.leftovers:sweep"),
    workspaces=on_first_use(f"{__name__}.leftovers:workspaces"),
    images=("name", "archive"),
)
