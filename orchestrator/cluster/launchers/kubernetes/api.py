"""All that the product asks of Kubernetes' API. Objects are dictionaries, as in a manifest."""

import json
import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from orchestrator.errors import BadInput, OrchestrateError

Object = dict[str, Any]

POD_VARIABLE = "ORCHESTRATE_POD"
"""The chart sets it in the controller's pod, to that pod's name."""
FIELD_MANAGER = "orchestrate"
TIMEOUT = 10, 60
"""To connect, and to be answered."""
_AT_ONCE = 16
_WATCH_SECONDS = 45
_PAGE = 500
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class ApiError(OrchestrateError):
    def __init__(self, what: str, said: str, status: int = 0) -> None:
        super().__init__(f"Kubernetes could not {what}: {said}")
        self.said, self.status = said, status
        """The status is HTTP's, and 0 if there was no answer."""


def in_controller_pod() -> bool:
    return bool(os.environ.get(POD_VARIABLE))


def in_a_pod() -> bool:
    """With a service account's token."""
    return "KUBERNETES_SERVICE_HOST" in os.environ and _OWN_NAMESPACE.exists()


def _configure(configuration: Any, context: str | None, own: bool) -> str:
    """Returns the default namespace."""
    from kubernetes import config

    files = os.environ.get("KUBECONFIG") or "~/.kube/config"
    has_file = any(Path(file).expanduser().is_file() for file in files.split(os.pathsep))
    if own or in_controller_pod() or (in_a_pod() and not (has_file or context)):
        config.load_incluster_config(configuration)
        return _OWN_NAMESPACE.read_text().strip()
    if not has_file:
        raise BadInput(f"there is no kubeconfig at {files}. Set KUBECONFIG to the cluster's.")
    try:
        loader = config.kube_config._get_kube_config_loader(files, active_context=context)
        loader.load_and_set(configuration)
    except Exception as error:  # The loader has no one kind for a file that is wrong.
        said = " ".join(str(error).split())
        raise BadInput(f"the kubeconfig {files} cannot be used: {said}") from None
    return str(loader.current_context["context"].get("namespace") or "default")


@contextmanager
def _trying(what: str) -> Iterator[None]:
    from kubernetes.client import ApiException
    from urllib3.exceptions import HTTPError

    try:
        yield
    except ApiException as error:
        said = error.reason
        with suppress(ValueError, TypeError, KeyError):
            said = json.loads(error.body)["message"]
        raise ApiError(what, str(said), error.status or 0) from None
    except (HTTPError, OSError) as error:
        raise ApiError(what, str(getattr(error, "reason", None) or error)) from None


class Api:
    """Several threads may use it. Each method raises `ApiError`."""

    def __init__(
        self, namespace: str | None = None, context: str | None = None, *, own: bool = False
    ) -> None:
        """`own` is the cluster that this pod is in, whatever kubeconfig there is."""
        from kubernetes import client  # It takes most of a second.
        from urllib3 import Retry

        logging.getLogger("urllib3").setLevel(logging.ERROR)  # It would print each retry.
        self._configuration = configuration = client.Configuration()
        default = _configure(configuration, context, own)
        self.namespace, self.server = namespace or default, str(configuration.host)
        configuration.connection_pool_maxsize = _AT_ONCE + 1
        # Each request may be repeated: what is created has its name beforehand.
        configuration.retries = Retry(
            total=4, read=1, backoff_factor=0.25, allowed_methods=None, raise_on_status=False
        )
        shared = client.ApiClient(configuration)
        self._core, self._batch = client.CoreV1Api(shared), client.BatchV1Api(shared)
        self._turn = threading.Semaphore(_AT_ONCE)

    def _call(self, what: str, method: Callable[..., Any], *arguments: Any, **more: Any) -> Object:
        with self._turn, _trying(what):
            answer = method(*arguments, _preload_content=False, _request_timeout=TIMEOUT, **more)
            body = answer.data
        try:
            found: Object = json.loads(body)
        except ValueError:
            raise ApiError(what, f"{self.server} does not answer in JSON") from None
        return found

    def _list(
        self, what: str, method: Callable[..., Any], *arguments: Any, **more: Any
    ) -> Iterator[Object]:
        rest = None
        while True:
            page = self._call(what, method, *arguments, limit=_PAGE, _continue=rest, **more)
            yield from page["items"]
            if not (rest := page["metadata"].get("continue")):
                return

    def _but_for(self, status: int, *call: Any, **more: Any) -> None:
        """An answer with that status means that it is done already."""
        try:
            self._call(*call, **more)
        except ApiError as error:
            if error.status != status:
                raise

    def nodes(self, selector: str | None = None) -> dict[str, Object]:
        found = self._list("list the nodes", self._core.list_node, label_selector=selector)
        return {node["metadata"]["name"]: node for node in found}

    def patch_node(self, name: str, patch: Object) -> None:
        method = self._core.patch_node
        self._call(f"change the node {name}", method, name, patch, field_manager=FIELD_MANAGER)

    def own_pod(self) -> Object:
        method, name = self._core.read_namespaced_pod, os.environ[POD_VARIABLE]
        return self._call("read the controller's pod", method, name, self.namespace)

    def pods(self, selector: str | None = None) -> list[Object]:
        method, what = self._core.list_namespaced_pod, f"list the pods in {self.namespace}"
        return list(self._list(what, method, self.namespace, label_selector=selector))

    def placed_pods(self) -> Iterator[Object]:
        """In all namespaces, those that have a node and have not ended."""
        fields = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
        method = self._core.list_pod_for_all_namespaces
        return self._list("list all namespaces' pods", method, field_selector=fields)

    def pod_changes(self, selector: str) -> Iterator[tuple[str, Any]]:
        """`LISTED` with all the pods, and then the watch's events for as long as it lasts."""
        method, what = self._core.list_namespaced_pod, "watch the pods"
        listed = self._call(what, method, self.namespace, label_selector=selector)
        yield "LISTED", listed["items"]
        with _trying(what):
            for line in method(
                self.namespace,
                label_selector=selector,
                watch=True,
                resource_version=listed["metadata"]["resourceVersion"],
                timeout_seconds=_WATCH_SECONDS,
                _preload_content=False,
                _request_timeout=TIMEOUT,
            ):
                try:
                    event = json.loads(line)
                except ValueError:  # A proxy may end it in the middle of a line.
                    return
                yield event["type"], event["object"]

    def create_pod(self, pod: Object) -> None:
        self._but_for(409, "create the pod", self._core.create_namespaced_pod, self.namespace, pod)

    def delete_pods(self, selector: str) -> None:
        """At once, since a lost node would keep a pod terminating for ever."""
        method = self._core.delete_collection_namespaced_pod
        how = {"label_selector": selector, "grace_period_seconds": 0}
        self._call("delete the pods", method, self.namespace, **how)

    def last_warning(self, name: str) -> str | None:
        """Of the events about an object. Only they tell why a network or a volume is not set up."""
        method = self._core.list_namespaced_event
        fields = f"involvedObject.name={name},type=Warning"
        with suppress(ApiError):
            events = self._list("list events", method, self.namespace, field_selector=fields)
            if last := max(events, key=lambda each: each.get("lastTimestamp") or "", default=None):
                return f"{last.get('reason')}: {last.get('message')}"
        return None

    def cron_jobs(self, selector: str) -> list[Object]:
        method, what = self._batch.list_namespaced_cron_job, "list the CronJobs"
        return list(self._list(what, method, self.namespace, label_selector=selector))

    def create_job(self, job: Object) -> None:
        self._but_for(409, "create the Job", self._batch.create_namespaced_job, self.namespace, job)

    def patch_job(self, name: str, patch: Object) -> None:
        self._call("change the Job", self._batch.patch_namespaced_job, name, self.namespace, patch)

    def delete_job(self, name: str) -> None:
        call = "delete the Job", self._batch.delete_namespaced_job, name, self.namespace
        self._but_for(404, *call, propagation_policy="Background")

    def forward(self, pod: str, port: int) -> socket.socket:
        """A connection to a port on the pod's loopback, by way of the API server."""
        from kubernetes import client, stream

        # The call takes over its client for a while, so it gets one of its own.
        core = client.CoreV1Api(client.ApiClient(self._configuration))
        method = core.connect_get_namespaced_pod_portforward
        with _trying(f"forward a port of the pod {pod}"):
            forwarded = stream.portforward(method, pod, self.namespace, ports=str(port))
        end: socket.socket = forwarded.socket(port)
        return end
