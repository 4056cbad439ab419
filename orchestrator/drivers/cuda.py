"""The CUDA driver, through cuda-python: devices, memory, streams and events."""

import ctypes
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

from orchestrator.errors import Refused, Unavailable


@cache
def api() -> Any:
    from cuda.bindings import driver

    return driver


def call(name: str, *arguments: object) -> Any:
    """Returns what the call gives beside its status: nothing, one value, or a tuple."""
    status, *values = getattr(api(), name)(*arguments)
    if status == api().CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise Unavailable("out-of-memory", f"{name} found too little free memory for this size")
    if status:
        raise Refused(name, status.name)
    return values[0] if len(values) == 1 else tuple(values) or None


@cache
def _devices() -> dict[str, int]:
    try:
        call("cuInit", 0)
    except (RuntimeError, Refused) as error:
        raise Unavailable("gpu-not-visible", f"CUDA does not start in the role: {error}") from None
    devices = (int(call("cuDeviceGet", at)) for at in range(call("cuDeviceGetCount")))
    return {
        f"GPU-{uuid.UUID(bytes=bytes(call('cuDeviceGetUuid', device).bytes))}": device
        for device in devices
    }


def device_of(gpu: str) -> int:
    """CUDA, NVML and containers each number GPUs in their own way, so only a UUID is trusted."""
    if gpu not in _devices():
        seen = ", ".join(_devices()) or "none"
        raise Unavailable("gpu-not-visible", f"the role cannot see {gpu}; it sees {seen}")
    return _devices()[gpu]


def attribute(device: int, name: str) -> int:
    which = getattr(api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(call("cuDeviceGetAttribute", which, device))


def enter_primary_context(device: int) -> None:
    """It lasts as long as the process."""
    try:
        context = call("cuDevicePrimaryCtxRetain", device)
    except Refused as refused:
        if attribute(device, "COMPUTE_MODE") == 0:
            raise
        reason = f"the GPU's compute mode admits no further process: {refused}"
        raise Unavailable("gpu-exclusive", reason) from None
    call("cuCtxSetCurrent", context)


def can_access_peer(device: int, peer: int) -> bool:
    return device == peer or bool(call("cuDeviceCanAccessPeer", device, peer))


def free_memory() -> int:
    return int(call("cuMemGetInfo")[0])


def memory_in_use() -> int:
    free, total = call("cuMemGetInfo")
    return int(total - free)


@contextmanager
def owned(release: str, resource: Any, *more: object) -> Iterator[Any]:
    """Gives the resource, and at the end passes it to the call that releases it."""
    try:
        yield resource
    finally:
        call(release, resource, *more)


def device_memory(length: int) -> AbstractContextManager[int]:
    return owned("cuMemFree", int(call("cuMemAlloc", length)))


def pinned_memory(length: int) -> AbstractContextManager[int]:
    """With unified addressing, the host and every GPU know it by the same address."""
    flags = api().CU_MEMHOSTALLOC_PORTABLE | api().CU_MEMHOSTALLOC_DEVICEMAP
    return owned("cuMemFreeHost", int(call("cuMemHostAlloc", length, flags)))


def stream() -> AbstractContextManager[Any]:
    flags = api().CUstream_flags.CU_STREAM_NON_BLOCKING
    return owned("cuStreamDestroy", call("cuStreamCreate", flags))


def event(interprocess: bool = False) -> AbstractContextManager[Any]:
    kinds = api().CUevent_flags
    flags = kinds.CU_EVENT_INTERPROCESS | kinds.CU_EVENT_DISABLE_TIMING if interprocess else 0
    return owned("cuEventDestroy", call("cuEventCreate", flags))


@cache
def _elapsed_time() -> Any:
    """The call's first version. cuda-python 13 asks for the second, which needs driver 570."""
    find, address = ctypes.CDLL("libcuda.so.1").cuGetProcAddress_v2, ctypes.c_void_p()
    find(b"cuEventElapsedTime", ctypes.byref(address), 2000, ctypes.c_uint64(), None)
    if not address.value:
        raise Unavailable("software-missing", "the driver does not offer cuEventElapsedTime")
    return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3)(address.value)


def milliseconds_between(start: Any, end: Any) -> float:
    elapsed = ctypes.c_float()
    if status := _elapsed_time()(ctypes.byref(elapsed), int(start), int(end)):
        raise Refused("cuEventElapsedTime", api().CUresult(status).name)
    return elapsed.value


def launch(
    function: Any, blocks: int, threads: int, queue: Any, *arguments: int, rows: int = 1
) -> None:
    """Every parameter of our kernels is 64 bits wide."""
    values = (ctypes.c_uint64 * len(arguments))(*arguments)
    first = ctypes.addressof(values)
    pointers = (ctypes.c_void_p * len(arguments))(*range(first, first + 8 * len(arguments), 8))
    shape = (blocks, rows, 1, threads, 1, 1)
    call("cuLaunchKernel", function, *shape, 0, queue, ctypes.addressof(pointers), 0)
