"""Starts NVML in the background, while the modules that will ask it are still being imported."""

import ctypes
from contextlib import suppress
from threading import Thread


def _start_nvml() -> None:
    """NVML counts its starts, so discovery's own is then quick. That one tells of any error."""
    with suppress(OSError, AttributeError):
        ctypes.CDLL("libnvidia-ml.so.1").nvmlInit_v2()


def preload() -> Thread:
    thread = Thread(target=_start_nvml, daemon=True)
    thread.start()
    return thread
