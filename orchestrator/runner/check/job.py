"""What the scheduler says, through the environment, of this node and of the job's GPUs."""

import os
import socket
from collections.abc import Mapping, MutableMapping
from pathlib import Path

_NODE_SCRIPTS = ("prolog_slurmd", "epilog_slurmd")
_CUDA, _LEVEL_ZERO = _MASKS = ("CUDA_VISIBLE_DEVICES", "ZE_AFFINITY_MASK")
_NO_SUCH_GPU = "9999"
_DEV = Path("/dev")


def node_name(environment: Mapping[str, str]) -> str:
    """A pod's host name is the pod's, so its manifest must pass the node's as NODE_NAME."""
    in_a_pod = "KUBERNETES_SERVICE_HOST" in environment
    named = environment.get("SLURMD_NODENAME") or (in_a_pod and environment.get("NODE_NAME"))
    return named or socket.gethostname().partition(".")[0]


def _confined() -> bool:
    """Whether a cgroup keeps some NVIDIA GPUs from us, as under PrologFlags=RunInJob."""
    return not all(os.access(node, os.R_OK | os.W_OK) for node in _DEV.glob("nvidia[0-9]*"))


def choose_gpus(environment: MutableMapping[str, str], *, all_gpus: bool) -> bool:
    """Sets the variables that say which GPUs are ours. False if the job was given none of them.

    The numbers that a prolog and an epilog get are the node's own, also within the job's cgroup.
    """
    if all_gpus:
        for mask in _MASKS:
            environment.pop(mask, None)
        return True
    if environment.get("SLURM_SCRIPT_CONTEXT") not in _NODE_SCRIPTS:
        return True
    if not any(environment.get(mask) for mask in _MASKS):  # As with Flags=no_gpu_env in gres.conf.
        if not (numbers := environment.get("SLURM_JOB_GPUS")):
            return False
        environment.update(dict.fromkeys(_MASKS, numbers))
    if cards := environment.get(_LEVEL_ZERO):
        # By this the mask is known to count cards and not tiles. Slurm sets it only in a job.
        environment["SLURM_GPUS_ON_NODE"] = str(cards.count(",") + 1)
    if _confined():  # NVML then lists only the job's GPUs, and counts them from 0.
        environment.pop(_CUDA, None)
    elif environment.get(_CUDA):
        # A GPU that the driver has lost passes its number to the next one. A list that names an
        # absent GPU makes discovery count every broken GPU as ours.
        environment[_CUDA] += f",{_NO_SUCH_GPU}"
    return True
