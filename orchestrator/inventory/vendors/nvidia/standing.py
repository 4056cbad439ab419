"""Reads what a node's NVIDIA GPUs have been through, as they are listed."""

import ctypes
import os
import subprocess
import sys
from contextlib import closing, suppress
from subprocess import DEVNULL, PIPE

import pynvml

from orchestrator.inventory.records import Device, Readings
from orchestrator.inventory.vendors.nvidia import nvml, rules
from orchestrator.inventory.vendors.nvidia.counters import Counters, XidWatch
from orchestrator.inventory.vendors.nvidia.nvml import ask
from orchestrator.inventory.vendors.nvidia.xid_log import XidLog

START_TIME = 30
"""A third of discovery's time, so that a slow `cuInit` does not make the node `survey-hung`."""
_START_CUDA = """
import ctypes, signal, sys
signal.alarm(int(sys.argv[1]))  # It must end though its parent was killed.
print(ctypes.CDLL("libcuda.so.1").cuInit(0), flush=True)
"""
_NEEDED = {"ecc_uncorrected": "ECC errors", "recovery_action": "the driver's recovery action"}
_FLEETING = ("gpu", "xids_watched", "pcie_generation", "pcie_width", "temperature")


def start_cuda(seconds: int = START_TIME) -> int | None:
    """What `cuInit` returns. It opens no context, and only it shows an A100's fabric to be down.

    It runs in a process of its own, since NVML's caller must stay free of CUDA. One that is stuck
    in the driver does not end when it is killed, so it is not waited for.
    """
    env = os.environ | {"CUDA_MPS_PIPE_DIRECTORY": os.devnull}  # Or it would start an MPS server.
    command = [sys.executable, "-I", "-S", "-c", _START_CUDA, str(seconds)]
    with suppress(OSError, subprocess.TimeoutExpired, ValueError, IndexError):
        process = subprocess.Popen(command, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL, env=env)
        try:
            return int(process.communicate(timeout=seconds + 1)[0].split()[-1])
        finally:
            process.kill()
    return None


def _readings(gpu: Device) -> Readings:
    if gpu.state == "broken" or not (handle := ask(nvml.handle_of, gpu.id)):
        return {}
    sram = pynvml.c_nvmlEccSramErrorStatus_v1_t()
    known = nvml.succeeds("nvmlDeviceGetSramEccErrorStatus", handle, ctypes.byref(sram))
    with closing(XidWatch(handle)) as watch:
        watched = watch.take() is not None
    return Counters(handle).read() | {
        "xids_watched": int(watched),
        "ecc_uncorrected_ever": nvml.read_field(handle, pynvml.NVML_FI_DEV_ECC_DBE_AGG_TOTAL),
        "sram_threshold_exceeded": int(sram.bThresholdExceeded) if known else None,
    }


def _unread(readings: Readings, log: XidLog) -> tuple[str, ...]:
    unread = [words for name, words in _NEEDED.items() if readings.get(name) is None]
    unread += ["Xids during the run"] * (not readings.get("xids_watched"))
    unread += ["Xids in the kernel's log"] * (not log.readable)
    unread += ["whether CUDA starts"] * (readings.get("cuda_init", 0) is None)
    return tuple(unread)


def _with_standing(gpu: Device, log: XidLog, cuda: Readings) -> Device:
    readings = _readings(gpu) | (cuda if gpu.state in ("ready", "busy") else {})
    update: dict[str, object] = {
        "counters": {k: v for k, v in readings.items() if v is not None and k not in _FLEETING},
        "symptoms": (*rules.standing(readings), *log.symptoms(gpu.pci)),
        "log": log.lines(gpu.pci),
        "unread": _unread(readings, log),
    }
    if gpu.state == "broken" and gpu.pci in log.fallen_off_the_bus():
        update["state_reason"] = "it has fallen off the bus (Xid 79)"
    elif readings.get("gpu") == "lost":
        update |= {"state": "broken", "state_reason": "it stopped answering NVML"}
    return gpu.model_copy(update=update)


def with_standing(gpus: list[Device], log: XidLog, *, starts_cuda: bool = True) -> list[Device]:
    """Another job's GPU is not ours to judge."""
    wanted = starts_cuda and any(gpu.state in ("ready", "busy") for gpu in gpus)
    cuda: Readings = {"cuda_init": start_cuda()} if wanted else {}
    return [
        _with_standing(gpu, log, cuda) if gpu.state != "not-ours" or gpu.in_mig_mode else gpu
        for gpu in gpus
    ]
