"""The process that lists the node's devices, and reads their health around the copies."""

from __future__ import annotations

from importlib import import_module
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING

from orchestrator.inventory.preload import preload
from orchestrator.runner.check.child import Died, workspace
from orchestrator.runner.check.records import Request
from orchestrator.runner.log import phase

if TYPE_CHECKING:
    from orchestrator.inventory.records import Device


def _serve(caller: Connection, request: Request) -> None:
    starting = preload()
    with phase("meanwhile, load discovery"):
        from orchestrator.inventory import vendors
        from orchestrator.inventory.health import Monitor
        from orchestrator.inventory.survey import survey

        for name in vendors.BUILT_IN:
            import_module(f"{vendors.__name__}.{name}.discovery")
        for name in vendors.VENDORS.names():
            vendors.find(name)
    caller.send(None)  # What takes long from here on is a driver, and not a slow file system.
    with phase("meanwhile, wait for NVML to start"):
        starting.join()
    with phase("meanwhile, list the devices"):
        node = survey(request.name, quick=True)
    caller.send(node)
    monitors: dict[str, Monitor] = {}
    while True:
        gpus: list[Device]
        what, gpus = caller.recv()
        if what == "survey":
            caller.send(survey(request.name))
        elif what == "before":
            monitors = {gpu.id: Monitor(gpu, None, workspace()) for gpu in gpus}
            for monitor in monitors.values():
                monitor.before()
            caller.send({id: monitor.foreign_processes for id, monitor in monitors.items()})
        else:
            caller.send({gpu.id: monitors[gpu.id].after() for gpu in gpus})


def serve(caller: Connection, request: Request) -> None:
    """Sends None once it is loaded, and then the node. Then it answers requests."""
    try:
        _serve(caller, request)
    except Exception as error:
        caller.send(Died(getattr(error, "reason", repr(error))))
