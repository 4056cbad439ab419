"""EGL, through glvnd's loader: the display of a CUDA device, and streams between processes."""

import ctypes
import json
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from ctypes import byref, c_char_p, c_int, c_ssize_t, c_uint, c_void_p
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any

from orchestrator.drivers import libc
from orchestrator.errors import Refused, Unavailable, Unsupported

VENDOR_FILES = "__EGL_VENDOR_LIBRARY_FILENAMES"
LOADER = "libEGL.so.1"
NVIDIA_LIBRARY = "libEGL_nvidia.so.0"

_VENDOR_FOLDERS = "/etc/glvnd/egl_vendor.d:/usr/share/glvnd/egl_vendor.d"
_GET_LOADER = "Install libegl1 (libglvnd-egl on RHEL)."
_GET_NVIDIA = (
    "Install the driver's graphics libraries (libnvidia-gl-VERSION on Ubuntu, libegl-nvidia0 on "
    "Debian, nvidia-driver-libs on RHEL). In a container, add graphics to "
    "NVIDIA_DRIVER_CAPABILITIES."
)
_EXTENSIONS = ("EGL_KHR_stream_fifo", "EGL_KHR_stream_cross_process_fd")


class Token(IntEnum):
    """Named as in the Khronos headers, less `EGL_`."""

    NONE = 0x3038
    EXTENSIONS = 0x3055
    PLATFORM_DEVICE_EXT = 0x313F
    CUDA_DEVICE_NV = 0x323A
    SUPPORT_REUSE_NV = 0x3335
    STREAM_FIFO_LENGTH_KHR = 0x31FC
    STREAM_STATE_KHR = 0x3214
    STREAM_STATE_CONNECTING_KHR = 0x3216
    STREAM_STATE_NEW_FRAME_AVAILABLE_KHR = 0x3218
    STREAM_STATE_DISCONNECTED_KHR = 0x321A


ERRORS = {
    0x3001: "EGL_NOT_INITIALIZED",
    0x3002: "EGL_BAD_ACCESS",
    0x3003: "EGL_BAD_ALLOC",
    0x3004: "EGL_BAD_ATTRIBUTE",
    0x3008: "EGL_BAD_DISPLAY",
    0x3009: "EGL_BAD_MATCH",
    0x300C: "EGL_BAD_PARAMETER",
    0x300E: "EGL_CONTEXT_LOST",
    0x321B: "EGL_BAD_STREAM_KHR",
    0x321C: "EGL_BAD_STATE_KHR",
    0x322B: "EGL_BAD_DEVICE_EXT",
}

_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "eglGetError": (c_int,),
    "eglQueryDevicesEXT": (c_uint, c_int, c_void_p, c_void_p),
    "eglQueryDeviceAttribEXT": (c_uint, c_void_p, c_int, c_void_p),
    "eglGetPlatformDisplayEXT": (c_void_p, c_uint, c_void_p, c_void_p),
    "eglInitialize": (c_uint, c_void_p, c_void_p, c_void_p),
    "eglQueryString": (c_char_p, c_void_p, c_int),
    "eglCreateStreamKHR": (c_void_p, c_void_p, c_void_p),
    "eglDestroyStreamKHR": (c_uint, c_void_p, c_void_p),
    "eglQueryStreamKHR": (c_uint, c_void_p, c_void_p, c_uint, c_void_p),
    "eglGetStreamFileDescriptorKHR": (c_int, c_void_p, c_void_p),
    "eglCreateStreamFromFileDescriptorKHR": (c_void_p, c_void_p, c_int),
}


def _vendor_files() -> Iterator[Path]:
    yield from map(Path, filter(None, os.environ.get(VENDOR_FILES, "").split(":")))
    for folder in os.environ.get("__EGL_VENDOR_LIBRARY_DIRS", _VENDOR_FOLDERS).split(":"):
        yield from sorted(Path(folder).glob("*.json")) if folder else ()


def vendor_library() -> str:
    """What NVIDIA's vendor file names, or with no such file the driver's usual library."""
    for file in _vendor_files():
        try:
            library = Path(json.loads(file.read_bytes())["ICD"]["library_path"])
        except (OSError, ValueError, LookupError, TypeError):
            continue  # The loader passes over such a file too.
        if "nvidia" in library.name:
            return str(file.parent / library if len(library.parts) > 1 else library)
    return NVIDIA_LIBRARY


def vendor_description() -> str:
    """The text of a vendor file for NVIDIA's library alone.

    Some installations keep the driver's own file where the loader never looks.
    """
    return json.dumps({"file_format_version": "1.0.0", "ICD": {"library_path": vendor_library()}})


def missing() -> str | None:
    """What keeps this machine from using EGL streams, and how to get it. It opens no GPU."""
    lacks = []
    for what, library, advice in (
        ("The EGL loader", LOADER, _GET_LOADER),
        ("NVIDIA's EGL library", vendor_library(), _GET_NVIDIA),
    ):
        try:
            ctypes.CDLL(library)
        except OSError as error:
            lacks.append(f"{what} does not load: {error}. {advice}")
    return " ".join(lacks) or None


@cache
def _loader() -> ctypes.CDLL:
    if lacks := missing():
        raise Unavailable("no-egl", lacks)
    # It stays open, as the loader reads it only when a vendor is first needed.
    description = libc.memfd_create("egl-vendor")
    os.write(description, vendor_description().encode())
    os.environ[VENDOR_FILES] = f"/proc/self/fd/{description}"
    loader = ctypes.CDLL(LOADER)
    loader.eglGetProcAddress.restype = c_void_p
    return loader


@cache
def _function(name: str) -> Any:
    if not (address := _loader().eglGetProcAddress(name.encode())):
        raise Unavailable("no-egl", f"EGL has no {name}. {_GET_NVIDIA}")
    return ctypes.CFUNCTYPE(*_SIGNATURES[name])(address)


def _refusal(name: str) -> Refused:
    error = _function("eglGetError")()
    return Refused(name, ERRORS.get(error, f"EGL error {error:#x}"))


def _call(name: str, *arguments: object) -> Any:
    """For the functions that fail with EGL_FALSE or a null handle."""
    _function("eglGetError")  # Looking a function up clears the error.
    if not (result := _function(name)(*arguments)):
        raise _refusal(name)
    return result


def _device_for(cuda_device: int) -> int:
    count, ordinal = c_int(), c_ssize_t()
    _function("eglQueryDevicesEXT")(0, None, byref(count))
    devices = (c_void_p * count.value)()
    if devices:
        _call("eglQueryDevicesEXT", len(devices), devices, byref(count))
    for device in filter(None, devices[: count.value]):
        # The query fails for a GPU that is hidden from CUDA.
        known = _function("eglQueryDeviceAttribEXT")(device, Token.CUDA_DEVICE_NV, byref(ordinal))
        if known and ordinal.value == cuda_device:
            return int(device)
    raise Unavailable(
        "no-egl-device",
        f"none of EGL's {count.value} devices is CUDA's device {cuda_device}. {_GET_NVIDIA}",
    )


@cache
def display_of(cuda_device: int) -> int:
    """It lasts as long as the process."""
    device = _device_for(cuda_device)
    display = _call("eglGetPlatformDisplayEXT", Token.PLATFORM_DEVICE_EXT, device, None)
    _call("eglInitialize", display, None, None)
    offered = _call("eglQueryString", display, Token.EXTENSIONS).decode().split()
    if absent := [name for name in _EXTENSIONS if name not in offered]:
        raise Unsupported("unsupported", f"this GPU's EGL display lacks {' and '.join(absent)}")
    return int(display)


@dataclass(frozen=True)
class Stream:
    display: int
    handle: int

    def state(self) -> int:
        state = c_int()
        _call("eglQueryStreamKHR", self.display, self.handle, Token.STREAM_STATE_KHR, byref(state))
        return state.value

    @contextmanager
    def descriptor(self) -> Iterator[int]:
        """To be had once, and only before either end has connected."""
        descriptor = _function("eglGetStreamFileDescriptorKHR")(self.display, self.handle)
        if descriptor < 0:
            raise _refusal("eglGetStreamFileDescriptorKHR")
        try:
            yield descriptor
        finally:
            os.close(descriptor)


@contextmanager
def _stream(display: int, handle: int) -> Iterator[Stream]:
    try:
        yield Stream(display, handle)
    finally:
        _call("eglDestroyStreamKHR", display, handle)


def fifo_stream(display: int, length: int) -> AbstractContextManager[Stream]:
    # With reuse, which is the default, the stream keeps its last frame and hands it out again.
    attributes = (Token.STREAM_FIFO_LENGTH_KHR, length, Token.SUPPORT_REUSE_NV, 0, Token.NONE)
    handle = _call("eglCreateStreamKHR", display, (c_int * len(attributes))(*attributes))
    return _stream(display, handle)


def joined_stream(display: int, descriptor: int) -> AbstractContextManager[Stream]:
    """The other end of another process's stream. Closes the descriptor."""
    try:
        return _stream(display, _call("eglCreateStreamFromFileDescriptorKHR", display, descriptor))
    finally:
        os.close(descriptor)
