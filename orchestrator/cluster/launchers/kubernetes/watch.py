"""Follows some pods with one watch, and waits for any of them to run."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from orchestrator.cluster.launchers.kubernetes.api import Api, ApiError, Object
from orchestrator.cluster.launchers.kubernetes.pod_state import Trouble, address_of, trouble_of
from orchestrator.errors import Unavailable
from orchestrator.scenario.kubernetes import Pods

_LOOK = 0.1

log = logging.getLogger(__name__)


def _had_ended(pod: Object) -> bool:
    trouble = trouble_of(pod)
    return bool(trouble and trouble.final and not pod["metadata"].get("deletionTimestamp"))


class PodWatch:
    """It keeps a pod's last state after the pod has gone, since only that says why it went."""

    def __init__(self, api: Api, selector: str, key: Callable[[Object], str]) -> None:
        self._api, self._selector, self._key = api, selector, key
        self._pods: dict[str, Object] = {}
        self._blind: ApiError | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._follow, name="pod-watch", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def get(self, key: str) -> Object | None:
        return self._pods.get(key)

    def _keep(self, pod: Object, *, gone: bool = False) -> None:
        if gone:
            pod["metadata"].setdefault("deletionTimestamp", "unknown")
        known, key = self._pods.get(self._key(pod)), self._key(pod)
        if known and known["metadata"]["uid"] != pod["metadata"]["uid"]:
            if gone:
                return  # An earlier pod of the same node.
        elif known and _had_ended(known):
            return  # Its deletion would hide why it had ended.
        self._pods[key] = pod

    def _take(self, kind: str, news: Any) -> None:
        if kind == "LISTED":
            there = set(map(self._key, news))
            for key in self._pods.keys() - there:
                self._keep(self._pods[key], gone=True)
            for pod in news:
                self._keep(pod)
        elif kind in ("ADDED", "MODIFIED", "DELETED"):
            self._keep(news, gone=kind == "DELETED")

    def _follow(self) -> None:
        while not self._closed.is_set():
            try:
                for change in self._api.pod_changes(self._selector):
                    self._blind = None
                    self._take(*change)
            except ApiError as error:
                log.info("%s", error)
                self._blind = error
            self._closed.wait(1.0)

    def _trouble(self, key: str, settings: Pods) -> Trouble | None:
        if pod := self.get(key):
            return trouble_of(pod, settings.gpu_resources)
        return Trouble("pod-pending", "was not created", final=False)

    def _explained(self, trouble: Trouble, about: str, seconds: float) -> Unavailable:
        reason = f"after {seconds:g} s its pod {trouble.reason}"
        if "(" not in reason and (more := self._blind or self._api.last_warning(about)):
            reason += f" ({more})"
        return Unavailable(trouble.code, reason)

    def until_running(
        self, key: str, name: str, settings: Pods, stopped: Callable[[], bool] = bool
    ) -> Object:
        """The pod, once it has an address. `name` is what has the events if there is no pod."""
        began = fine = time.monotonic()
        while not (self._closed.wait(_LOOK) or stopped()):
            pod, trouble, now = self.get(key), self._trouble(key, settings), time.monotonic()
            about = pod["metadata"]["name"] if pod else name
            if trouble is None:
                if pod and address_of(pod):
                    return pod
                fine = now
            elif trouble.final:
                raise Unavailable(trouble.code, f"its pod {trouble.reason}")
            elif now - fine > settings.wait:
                raise self._explained(trouble, about, settings.wait)
            if now - began > settings.start_timeout:
                late = trouble or Trouble("pod-pending", "has not started")
                raise self._explained(late, about, settings.start_timeout)
        raise Unavailable("interrupted", "it was stopped before its pod had started")
