"""Compiles kernels at run time, so that a node needs a driver and no CUDA toolkit.

NVRTC 12 serves every driver from 535 and every GPU from the V100, so figures from before and after
an upgrade come from the same machine code. It is called through ctypes, since cuda-python loads
only the NVRTC of its own major version.
"""

import ctypes
import sys
from functools import cache
from pathlib import Path
from typing import Any

from orchestrator.drivers.cuda import attribute, call
from orchestrator.errors import Unavailable

_WHEELS = {"nvidia/cuda_nvrtc/lib": "libnvrtc.so.12", "nvidia/cu13/lib": "libnvrtc.so.13"}
"""In order of preference. An image may hold only the second."""
_ADVICE = "Install nvidia-cuda-nvrtc-cu12 in the role's image or environment."


@cache
def _library() -> ctypes.CDLL:
    """cuda-python's search covers site-packages alone, and a role may have it by PYTHONPATH."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    try:
        for place, name in _WHEELS.items():
            for folder in (Path(entry, place) for entry in sys.path):
                if (folder / name).exists():
                    for built_ins in folder.glob("libnvrtc-builtins.so.*"):
                        ctypes.CDLL(str(built_ins))
                    return ctypes.CDLL(str(folder / name))
        return ctypes.CDLL(load_nvidia_dynamic_lib("nvrtc").abs_path)
    except (OSError, RuntimeError) as error:
        reason = f"NVRTC does not load: {error}. {_ADVICE}"
        raise Unavailable("role-lacks-software", reason) from None


def _major_version() -> int:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _library().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return major.value


def _capabilities() -> list[int]:
    """Those that it compiles for, with 90 for 9.0."""
    count = ctypes.c_int()
    _library().nvrtcGetNumSupportedArchs(ctypes.byref(count))
    found = (ctypes.c_int * count.value)()
    _library().nvrtcGetSupportedArchs(found)
    return list(found)


def _output(program: ctypes.c_void_p, what: str) -> bytes:
    size = ctypes.c_size_t()
    getattr(_library(), f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    output = ctypes.create_string_buffer(size.value)
    getattr(_library(), f"nvrtcGet{what}")(program, output)
    return output.raw


@cache
def compile_for(architecture: str, name: str, source: str) -> bytes:
    """Machine code for an architecture such as `sm_90`, and PTX for one such as `compute_90`."""
    nvrtc, program = _library(), ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), name.encode(), 0, None, None)
    try:
        options = (ctypes.c_char_p * 1)(f"-arch={architecture}".encode())
        if nvrtc.nvrtcCompileProgram(program, len(options), options):
            said = _output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace").strip()
            raise Unavailable(
                "kernel-not-compiled", f"NVRTC cannot compile {name} for {architecture}: {said}"
            )
        return _output(program, "PTX" if architecture.startswith("compute_") else "CUBIN")
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def architecture_of(device: int) -> str:
    """Machine code wherever NVRTC knows the GPU, since a driver refuses a newer compiler's PTX.

    A GPU that is newer than NVRTC has a driver that is newer too, and that compiles the PTX.
    """
    compiler, driver = _major_version(), call("cuDriverGetVersion") // 1000
    if compiler > driver:
        reason = f"the role has NVRTC {compiler}, whose code a CUDA {driver} driver cannot load"
        raise Unavailable("role-lacks-software", f"{reason}. {_ADVICE}")
    major, minor = (attribute(device, f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
    capability, known = 10 * major + minor, _capabilities()
    nearest = max((each for each in known if each <= capability), default=capability)
    return f"sm_{capability}" if nearest == capability else f"compute_{nearest}"


def load_module(device: int, name: str, source: str) -> Any:
    """It lasts as long as the context."""
    return call("cuModuleLoadData", compile_for(architecture_of(device), name, source))
