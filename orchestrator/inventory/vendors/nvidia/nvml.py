"""Asking NVML, which opens no CUDA context. What it will not say is None."""

import ctypes
import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import pynvml

from orchestrator.inventory import foreign_processes as processes

Handle = Any
Field = tuple[int, int]
"""A field's id, and its scope: the link, for a field that each NVLink has."""

_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")
_ROOMS = (64, 4096)
_MPS_SERVER = "nvidia-cuda-mps-server"

foreign_processes = partial(processes.foreign_processes, library="libcuda.so")


@cache
def start() -> None:
    """NVML then stays up, since starting it costs more than all that a case asks of it."""
    pynvml.nvmlInit()


def ask(call: Callable[..., Any], *arguments: object) -> Any:
    try:
        return call(*arguments)
    except (pynvml.NVMLError, UnicodeDecodeError):  # A process's name may be any bytes.
        return None


def handle_of(uuid: str) -> Handle:
    """NVML's search by UUID may fail if any GPU is lost, so the others are found by index."""
    try:
        return pynvml.nvmlDeviceGetHandleByUUID(uuid)
    except pynvml.NVMLError:
        for index in range(ask(pynvml.nvmlDeviceGetCount) or 0):
            handle = ask(pynvml.nvmlDeviceGetHandleByIndex, index)
            if handle and ask(pynvml.nvmlDeviceGetUUID, handle) == uuid:
                return handle
        raise


@cache
def _function(name: str) -> Any:
    return getattr(ctypes.CDLL("libnvidia-ml.so.1"), name, None)


def succeeds(name: str, *arguments: object) -> bool:
    """Calls NVML itself, where pynvml is costly or its versions differ."""
    return bool((call := _function(name)) and call(*arguments) == pynvml.NVML_SUCCESS)


class _FieldValue(ctypes.Structure):
    _fields_ = pynvml.c_nvmlFieldValue_t._fields_  # Its own class runs Python for each access.


def read_fields(handle: Handle, fields: Sequence[Field]) -> dict[Field, int]:
    """Those that the device has, in one call."""
    answers = (_FieldValue * len(fields))(*(_FieldValue(*field) for field in fields))
    if not (fields and succeeds("nvmlDeviceGetFieldValues", handle, len(fields), answers)):
        return {}
    return {
        field: int(getattr(answer.value, _MEMBERS[answer.valueType]))
        for field, answer in zip(fields, answers, strict=True)
        if answer.nvmlReturn == pynvml.NVML_SUCCESS and answer.valueType < len(_MEMBERS)
    }


def read_field(handle: Handle, field: int, scope: int = 0) -> int | None:
    return read_fields(handle, [(field, scope)]).get((field, scope))


def in_mig_mode(handle: Handle) -> bool:
    current, *_ = ask(pynvml.nvmlDeviceGetMigMode, handle) or [None]
    return bool(current == pynvml.NVML_DEVICE_MIG_ENABLE)


@cache
def _process_list_version() -> int:
    """Up to 535.86 the third version wrote longer records than its name says. 535.98 lacks it."""
    numbers = re.findall(r"\d+", ask(pynvml.nvmlSystemGetDriverVersion) or "")
    return 2 if (535,) < tuple(map(int, numbers)) < (535, 104) else 3


def _running(kind: str, handle: Handle) -> list[int] | None:
    """In one call where they fit. pynvml makes the driver list them twice: first to count them."""
    name = f"nvmlDeviceGet{kind}RunningProcesses_v{_process_list_version()}"
    for size in _ROOMS:
        room, count = (pynvml.c_nvmlProcessInfo_v2_t * size)(), ctypes.c_uint(size)
        if succeeds(name, handle, ctypes.byref(count), room):
            return [process.pid for process in room[: count.value]]
        if count.value <= size:
            break
    return None


def compute_pids(handle: Handle) -> list[int] | None:
    return _running("Compute", handle)


def mps_servers(pids: Sequence[int] | None) -> list[int]:
    names = ((pid, ask(pynvml.nvmlSystemGetProcessName, pid)) for pid in pids or ())
    return [pid for pid, name in names if _MPS_SERVER in str(name)]


def others_on(handle: Handle, workspace: str | None, root: Path) -> tuple[str, ...] | None:
    """Its foreign processes. An MPS server does no work of its own, so its clients count."""
    pids = compute_pids(handle)
    found = foreign_processes(pids, workspace, root)
    if pids and found and (servers := mps_servers(pids)):
        clients = _running("MPSCompute", handle)
        if clients is not None:
            pids = [pid for pid in pids if pid not in servers] + clients
            return foreign_processes(pids, workspace, root)
    return found
