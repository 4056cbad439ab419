"""Reads from a pod's status why it does not run, in Kubernetes' own words."""

import re
from typing import NamedTuple

from orchestrator.cluster.launchers.kubernetes.api import Object

_NO_SUCH_IMAGE = ("ErrImageNeverPull", "InvalidImageName")
_PULL_FAILED = ("ErrImagePull", "ImagePullBackOff", "ImageInspectError", "RegistryUnavailable")
_STARTING = ("ContainerCreating", "PodInitializing")


class Trouble(NamedTuple):
    code: str
    reason: str
    """It follows the words "its pod"."""
    final: bool = True
    """Waiting will not mend it."""


def _words(about: Object) -> str:
    said = ": ".join(filter(None, (about.get("reason"), about.get("message"))))
    return " ".join(said.split()).rstrip(".")


def _condition(pod: Object, kind: str, status: str) -> Object:
    conditions = pod.get("status", {}).get("conditions") or ()
    return next((c for c in conditions if (c["type"], c["status"]) == (kind, status)), {})


def _state(pod: Object) -> Object:
    """Of our container, which need not be the first once a webhook has added others."""
    statuses = pod.get("status", {}).get("containerStatuses") or ()
    return next((each["state"] for each in statuses if each["name"] == "orchestrate"), {})


def address_of(pod: Object) -> str | None:
    """None until it runs."""
    return pod["status"].get("podIP") if "running" in _state(pod) else None


def why_unscheduled(pod: Object) -> str:
    """Empty for a pod that has a node, or that the scheduler has not yet looked at."""
    said = _words(_condition(pod, "PodScheduled", "False"))
    # The rest says that there is nothing to preempt, and counts the other nodes once more.
    return re.split(" preemption:| no new claims to deallocate", said)[0].rstrip(".")


def _ended(pod: Object) -> Trouble | None:
    status = pod.get("status", {})
    if status.get("reason") == "Evicted":
        return Trouble("pod-evicted", f"was evicted ({_words(status)})")
    if disruption := _condition(pod, "DisruptionTarget", "True"):
        return Trouble("pod-evicted", f"was evicted ({_words(disruption)})")
    if pod["metadata"].get("deletionTimestamp"):
        return Trouble("pod-ended", "was deleted")
    if status.get("phase") == "Failed" and status.get("reason"):
        return Trouble("pod-ended", f"failed ({_words(status)})")
    if ended := _state(pod).get("terminated"):
        # The message is its last output, which has nothing to do with a signal.
        said = ended.get("reason") if ended["exitCode"] > 128 else _words(ended)
        return Trouble("pod-ended", f"ended with status {ended['exitCode']} ({said})")
    return None


def trouble_of(pod: Object, gpu_resources: tuple[str, ...] = ()) -> Trouble | None:
    """None for a pod that runs, or is on its way."""
    if ended := _ended(pod):
        return ended
    if said := why_unscheduled(pod):
        if any(f"Insufficient {name}" in said for name in gpu_resources):
            return Trouble("gpus-taken", f"cannot have the GPUs, which are taken ({said})", False)
        return Trouble("pod-pending", f"is pending ({said})", final=False)
    waiting = _state(pod).get("waiting", {})
    if (why := waiting.get("reason")) in (*_NO_SUCH_IMAGE, *_PULL_FAILED):
        reason = f"cannot get its image ({_words(waiting)})"
        return Trouble("pod-image-missing", reason, final=why in _NO_SUCH_IMAGE)
    if why and why not in _STARTING:
        return Trouble("pod-pending", f"is pending ({_words(waiting)})", final=False)
    return None
