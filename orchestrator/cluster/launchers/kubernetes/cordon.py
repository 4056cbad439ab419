"""Cordons and uncordons nodes for `orchestrate drain`, which sees them as it sees Slurm's."""

import json
import os
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from orchestrator.cluster.launchers.kubernetes.api import FIELD_MANAGER, Api, Object
from orchestrator.cluster.launchers.kubernetes.nodes import (
    REASON,
    SINCE,
    gpu_resources_of,
    is_cordoned,
    our_cordon,
)
from orchestrator.cluster.launchers.kubernetes.origin import Origin, api_for
from orchestrator.cluster.launchers.kubernetes.settings import CHART_VARIABLE, chart_settings
from orchestrator.cluster.scontrol import SchedulerNode
from orchestrator.scenario.kubernetes import Pods


def scheduler_node(node: Object, settings: Pods) -> SchedulerNode:
    theirs = "someone else has cordoned it" if is_cordoned(node) else ""
    reason, since = our_cordon(node) or (theirs, None)
    addresses = (each["address"].lower() for each in node.get("status", {}).get("addresses", ()))
    has_gpus = bool(gpu_resources_of(node, settings))
    return SchedulerNode(is_cordoned(node), reason, since, has_gpus, frozenset(addresses))


class Cordon:
    """A change is the `kubectl` command that would make it, which is also what is printed."""

    def __init__(self, folder: Path, context: str | None) -> None:
        """The folder is a run's, or a sweep's, which has the origin of its runs."""
        self._origin, self._context = Origin.read(folder) or Origin.read(folder.parent), context
        self._settings = chart_settings(os.environ.get(CHART_VARIABLE))

    @cached_property
    def _api(self) -> Api:
        return api_for(self._origin, None, self._context)

    def read_nodes(self) -> dict[str, SchedulerNode]:
        return {name: scheduler_node(n, self._settings) for name, n in self._api.nodes().items()}

    def _command(self, node: str, cordoned: bool | None, notes: Object) -> list[str]:
        patch = {"spec": {"unschedulable": cordoned}, "metadata": {"annotations": notes}}
        context = [f"--context={self._context}"] if self._context else []
        kubectl = ["kubectl", "patch", "node", node, f"--field-manager={FIELD_MANAGER}"]
        return [*kubectl, *context, "-p", json.dumps(patch)]

    def drain_command(self, node: str, reason: str) -> list[str]:
        """Its pods are left to finish, as a drained Slurm node's jobs are."""
        return self._command(node, True, {REASON: reason, SINCE: datetime.now(UTC).isoformat()})

    def resume_command(self, node: str) -> list[str]:
        return self._command(node, None, {REASON: None, SINCE: None})

    def call(self, command: list[str]) -> None:
        self._api.patch_node(command[3], json.loads(command[-1]))
