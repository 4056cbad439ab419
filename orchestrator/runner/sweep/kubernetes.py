"""A sweep in Kubernetes. It runs in the controller's pod, and each of its jobs is a run there.

So one process owns the history's volume. A job counts as pending while any of its pods is.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Collection
from contextlib import suppress

from orchestrator.cluster.launchers.kubernetes import pod_spec
from orchestrator.cluster.launchers.kubernetes.api import Api, ApiError, Object
from orchestrator.cluster.launchers.kubernetes.nodes import gpus_of, holds_gpus, why_closed
from orchestrator.cluster.launchers.kubernetes.pod_state import why_unscheduled
from orchestrator.cluster.launchers.kubernetes.settings import CHART_VARIABLE, settings_of
from orchestrator.cluster.slurm_jobs import Queued
from orchestrator.errors import BadInput
from orchestrator.runner.sweep.scheduler import Pool, Submission
from orchestrator.scenario.model import Scenario


class Kubernetes:
    name = "Kubernetes"
    job_noun = "process"

    def __init__(self, scenario: Scenario) -> None:
        self._settings = settings_of(scenario, os.environ.get(CHART_VARIABLE))
        self._api = Api()
        self._job = pod_spec.job_of(self._api.own_pod())
        self._started: dict[str, tuple[subprocess.Popen[bytes], Submission]] = {}
        try:
            self.look()
        except ApiError as error:
            if error.status == 403:
                raise BadInput(f"a sweep needs the chart's sweep.enabled=true. {error}") from None
            raise

    def _is_ours(self, pod: Object) -> bool:
        about = pod["metadata"]
        job = about.get("labels", {}).get(pod_spec.JOB_LABEL)
        return (about["namespace"], job) == (self._api.namespace, self._job)

    def look(self) -> None:
        self._nodes = self._api.nodes()
        others = (pod for pod in self._api.placed_pods() if not self._is_ours(pod))
        self._busy = {p["spec"]["nodeName"] for p in others if holds_gpus(p, self._settings)}

    def names(self) -> Collection[str]:
        return self._nodes.keys()

    def hosts(self) -> list[str]:
        return [name for name, node in self._nodes.items() if gpus_of(node, self._settings)]

    def why_not_idle(self, host: str) -> str | None:
        if host not in self._nodes:
            return "not known to Kubernetes by that name"
        closed = why_closed(self._nodes[host], pod_spec.tolerations(self._settings))
        return closed or ("busy" if host in self._busy else None)

    def pool_of(self, host: str) -> Pool | str:
        if why := self.why_not_idle(host):
            return why
        node = self._nodes[host]
        return Pool("", gpus_of(node, self._settings), node["status"]["nodeInfo"]["architecture"])

    def largest_job(self, pool: Pool, asked: int) -> int:
        return asked

    def command(self, job: Submission) -> list[str]:
        return ["orchestrate", *job.arguments]

    def submit(self, job: Submission) -> str:
        with job.log.open("wb") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "orchestrator", *job.arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._started[str(process.pid)] = process, job
        return str(process.pid)

    def _pods(self) -> list[Object]:
        return self._api.pods(f"{pod_spec.JOB_LABEL}={self._job}")

    def read_queue(self) -> dict[str, Queued]:
        going = {id: job for id, (process, job) in self._started.items() if process.poll() is None}
        waiting = {pod_spec.node_of(pod): why_unscheduled(pod) for pod in self._pods()}
        queue = {}
        for id, job in going.items():
            why = next(filter(None, map(waiting.get, job.nodes)), "")
            queue[id] = Queued(job.name, "PENDING" if why else "RUNNING", why)
        return queue

    def ask_to_stop(self, id: str) -> None:
        self._started[id][0].terminate()

    def cancel(self, id: str, *, only_pending: bool = False) -> None:
        process, job = self._started[id]
        pending = (queued := self.read_queue().get(id)) and queued.state == "PENDING"
        if only_pending and not pending:
            return
        process.kill()
        process.wait()
        if pending:  # No case has run, and it is to count as a job that never started.
            shutil.rmtree(job.folder, ignore_errors=True)
            job.log.unlink(missing_ok=True)
        with suppress(ApiError):  # Its forwarders do so too, but later.
            for pod in (pod for pod in self._pods() if pod_spec.node_of(pod) in job.nodes):
                id = pod["metadata"]["labels"][pod_spec.POD_LABEL]
                self._api.delete_pods(f"{pod_spec.POD_LABEL}={id}")

    def how_to_cancel(self, ids: Collection[str] = (), name: str = "") -> str:
        return f"kubectl delete job --namespace {self._api.namespace} {self._job}"
