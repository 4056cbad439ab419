"""Which NVIDIA GPUs Slurm means by the numbers that it gives a prolog or an epilog.

They are places in Slurm's own list. That is in PCI order with `AutoDetect`, and otherwise in the
order of the device files. Each MIG instance has a place in it.
"""

from collections.abc import MutableMapping, Sequence
from typing import NamedTuple

import pynvml

from orchestrator.inventory.vendors.nvidia import nvml
from orchestrator.inventory.vendors.nvidia.nvml import ask
from orchestrator.runner.check.job import CUDA
from orchestrator.runner.check.records import GpuOrder

_NO_SUCH_GPU = "9999"
"""A GPU that the driver has lost passes its number to the next one. A list that names an absent GPU
makes discovery count every broken GPU as ours."""


class Listed(NamedTuple):
    minor: int | None
    in_mig_mode: bool = False


class Unknown(Exception):
    """Why the job's GPUs cannot be told from the others."""


def in_pci_order(mask: str, gpus: Sequence[Listed], order: GpuOrder | None) -> str:
    """`gpus` are in PCI order."""
    entries = [entry.strip() for entry in mask.split(",")]
    if any(entry.startswith("MIG-") for entry in entries):
        raise Unknown("the job has MIG instances")
    if not (gpus and all(map(str.isdecimal, entries))):
        return mask
    numbers = sorted(map(int, entries))
    by_pci = by_minor = list(range(len(gpus)))
    if all(gpu.minor is not None for gpu in gpus):
        by_minor = sorted(by_pci, key=lambda place: gpus[place].minor or 0)
    orders = [its for name, its in (("pci", by_pci), ("minor", by_minor)) if order in (name, None)]
    if any(gpus[place].in_mig_mode for its in orders for place in its[: numbers[-1] + 1]):
        raise Unknown("MIG instances shift Slurm's numbers for the job's GPUs")
    if numbers[-1] >= len(gpus):
        raise Unknown(f"the job has GPU {numbers[-1]}, and the driver lists only {len(gpus)}")
    meant = {",".join(map(str, sorted(its[number] for number in numbers))) for its in orders}
    if len(meant) > 1:
        raise Unknown("the device files are not in PCI order: give --gpu-order")
    return meant.pop()


def _listed(place: int) -> Listed:
    if not (handle := ask(pynvml.nvmlDeviceGetHandleByIndex, place)):
        return Listed(None)
    return Listed(ask(pynvml.nvmlDeviceGetMinorNumber, handle), nvml.in_mig_mode(handle))


def renumber(environment: MutableMapping[str, str], order: GpuOrder | None) -> str | None:
    """Sets the variable as discovery reads it, or else takes it away and returns why."""
    if not (mask := environment.get(CUDA)):
        return None
    ask(nvml.start)
    gpus = [_listed(place) for place in range(ask(pynvml.nvmlDeviceGetCount) or 0)]
    try:
        environment[CUDA] = f"{in_pci_order(mask, gpus, order)},{_NO_SUCH_GPU}"
    except Unknown as why:
        del environment[CUDA]
        return str(why)
    return None
