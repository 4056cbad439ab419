"""The controller's Job for a client, which is made from the chart's CronJob."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from copy import deepcopy

from orchestrator.cluster.launchers.kubernetes.api import Api, ApiError, Object
from orchestrator.cluster.launchers.kubernetes.origin import Origin
from orchestrator.cluster.launchers.kubernetes.pod_spec import JOB_LABEL, container_of, job_of
from orchestrator.cluster.launchers.kubernetes.pod_state import trouble_of
from orchestrator.cluster.launchers.kubernetes.settings import CHART_VARIABLE, settings_of
from orchestrator.cluster.launchers.kubernetes.watch import PodWatch
from orchestrator.errors import BadInput, Unavailable
from orchestrator.runner.kubernetes.supervisor import TIMEOUT_VARIABLE
from orchestrator.scenario.model import Scenario

_INSTANCE = "app.kubernetes.io/instance"
_MARGIN_SECONDS = 60
_LEAVING_SECONDS = 30.0


def _cron_job(api: Api, release: str | None) -> Object:
    listed = api.cron_jobs("app.kubernetes.io/name=orchestrate")
    found = {each["metadata"]["labels"].get(_INSTANCE, ""): each for each in listed}
    if not found:
        raise BadInput(
            f"the chart is not installed in the namespace {api.namespace}. Install it with helm, "
            "or give --namespace."
        )
    if release in found or (release is None and len(found) == 1):
        return found[release or next(iter(found))]
    raise BadInput(f"give --release one of those in {api.namespace}: {', '.join(sorted(found))}")


class ControllerJob:
    def __init__(self, api: Api, release: str | None, scenario: Scenario) -> None:
        """It only reads the chart's CronJob, and checks the scenario against it."""
        self.api, self._cron_job = api, _cron_job(api, release)
        self._template: Object = self._cron_job["spec"]["jobTemplate"]
        container = container_of(self._template["spec"]["template"]["spec"])
        variables = {each["name"]: each.get("value") for each in container["env"]}
        self._settings = settings_of(scenario, variables.get(CHART_VARIABLE))
        self.name = f"{self._cron_job['metadata']['name']}-{secrets.token_hex(3)}"
        self.client_timeout = float(variables[TIMEOUT_VARIABLE])
        release = self._cron_job["metadata"]["labels"].get(_INSTANCE, "")
        self.origin = Origin(server=api.server, namespace=api.namespace, release=release)

    def _manifest(self) -> Object:
        job: Object = deepcopy(self._template) | {"apiVersion": "batch/v1", "kind": "Job"}
        owner = {key: self._cron_job["metadata"][key] for key in ("name", "uid")}
        job["metadata"] |= {
            "name": self.name,
            "ownerReferences": [{"apiVersion": "batch/v1", "kind": "CronJob", **owner}],
        }
        container_of(job["spec"]["template"]["spec"]).pop("args", None)
        # If the client dies before the pod runs, nothing else would end the Job.
        job["spec"]["activeDeadlineSeconds"] = int(self._settings.start_timeout) + _MARGIN_SECONDS
        return job

    @contextmanager
    def running(self, say: Callable[[str], None], stopped: Callable[[], bool]) -> Iterator[str]:
        """Gives the name of the Job's pod once that runs, and leaves no pod behind."""
        self._watch = PodWatch(self.api, f"job-name={self.name}", job_of)
        with closing(self._watch):
            self.api.create_job(self._manifest())
            try:
                say(f"Starting the Job {self.name} in the namespace {self.api.namespace}.")
                try:
                    pod = self._watch.until_running(self.name, self.name, self._settings, stopped)
                except Unavailable as error:
                    raise Unavailable(
                        error.code, f"The controller did not start: {error}"
                    ) from None
                self.api.patch_job(self.name, {"spec": {"activeDeadlineSeconds": None}})
                yield pod["metadata"]["name"]
            finally:
                if trouble := self._remove():
                    say(f"{trouble}. Kubernetes removes the Job {self.name} once it has ended.")

    def why_ended(self) -> str | None:
        """It follows the words "its pod". None while that runs."""
        pod = self._watch.get(self.name)
        trouble = trouble_of(pod) if pod else None
        return trouble.reason if trouble else None

    def _remove(self) -> str | None:
        deadline = time.monotonic() + _LEAVING_SECONDS
        selectors = f"{JOB_LABEL}={self.name}", f"job-name={self.name}"
        try:
            self.api.delete_job(self.name)
            while any(map(self.api.pods, selectors)):
                if time.monotonic() > deadline:
                    return "Some pods are still terminating"
                time.sleep(0.2)
        except ApiError as error:
            return str(error)
        return None
