"""What a node's agent does for each of the controller's requests."""

import contextlib
import importlib
import json
import logging
import os
import queue
import select
import shlex
import socket
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from orchestrator.cluster import ports
from orchestrator.cluster.logs import read_tails
from orchestrator.cluster.protocol import Message, last_lines, reply
from orchestrator.cluster.ray import settings
from orchestrator.cluster.workspace import PYTHON_SCRIPT, VARIABLE, remove_leftovers
from orchestrator.errors import Unavailable

DISCOVERY_TIME = 90.0
RAY_TIME = 90.0

log = logging.getLogger(__name__)


class Child:
    """One of this package's programs, which answers with a line of JSON."""

    def __init__(
        self, folder: Path, module: str, *arguments: str, env: dict[str, str] | None = None
    ) -> None:
        self._log = folder / f"{module}.log"
        with self._log.open("wb") as errors:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"orchestrator.cluster.{module}", *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=env,
            )

    def tell(self, request: Message) -> None:
        assert self._process.stdin
        self._process.stdin.write(json.dumps(request).encode() + b"\n")
        self._process.stdin.flush()

    def answer(self, timeout: float, what: str, hung: str, failed: str) -> Message:
        assert self._process.stdout
        if not select.select([self._process.stdout], [], [], timeout)[0]:
            self._process.kill()
            raise Unavailable(hung, f"{what} did not finish within {timeout:g} s")
        if not (line := self._process.stdout.readline()):
            cause = last_lines(self._log.read_bytes(), 1) or f"status {self._process.wait()}"
            raise Unavailable(failed, f"{what} failed: {cause}")
        log.info("%s gave %.200s", what, line.decode())
        answer: Message = json.loads(line)
        return answer


class Handlers:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._listeners: list[socket.socket] = []
        self._image_parts: queue.Queue[bytes] = queue.Queue(maxsize=4)
        self._image_loaded: Future[object] | None = None
        self.may_have_containers = False

    def begin(self, discover: str | None, ray: bool) -> None:
        if discover is not None:
            self._discovery = Child(self._folder, "discovery", discover)
        if ray:
            self._ray = Child(self._folder, "ray.node", env=settings.node_environment(self._folder))

    def handle(self, request: Message, payload: bytes) -> Message:
        match request["request"]:
            case "discover":
                return self._discover()
            case "listen":
                return self._listen(request["head"], request["head_ports"], request["ports"])
            case "ray":
                return self._start_ray(request, token=payload)
            case "python-script":
                return self._write_python_script()
            case "has-image":
                return self._has_image(request["image"])
            case "image":
                return self._take_image(payload)
            case "clean":
                return remove_leftovers()
            case "containers":
                from orchestrator.cluster.container_handlers import handle

                return handle(self._folder, request, payload)
        raise ValueError(f"unknown request {request['request']}")

    def send_logs(self) -> None:
        reply(logs=read_tails(self._folder))

    def _discover(self) -> Message:
        node = self._discovery.answer(DISCOVERY_TIME, "discovery", "survey-hung", "survey-failed")
        runtimes = filter(None, [node["engine"], *node["runtimes"].values()])
        self.may_have_containers = any(not each["problem"] for each in runtimes)
        return node

    def _listen(self, head: str, head_ports: list[int], own: list[int]) -> Message:
        """Tries the head's ports, and holds this node's open for the controller to try."""
        try:
            address = ports.own_address_towards(head)
        except OSError as error:
            raise Unavailable(
                "port-blocked", f"it has no route to the controller at {head}: {error.strerror}"
            ) from error
        self._listeners = [ports.listen(address, port) for port in own or [0]]
        return {
            "address": address,
            "ports": [listener.getsockname()[1] for listener in self._listeners],
            "blocked": ports.blocked(head, head_ports),
        }

    def _start_ray(self, request: Message, token: bytes) -> Message:
        while self._listeners:
            self._listeners.pop().close()
        path = settings.token_file(self._folder)
        path.touch(mode=0o600)
        path.write_bytes(token)
        with contextlib.suppress(BrokenPipeError):  # Its log says why.
            self._ray.tell(request)
        started = self._ray.answer(RAY_TIME, "Ray's start", "ray-failed", "ray-failed")
        if self.may_have_containers:  # So that the end of the run need not wait for the import.
            module = "orchestrator.runtime.docker.leftovers"
            threading.Thread(target=importlib.import_module, args=(module,), daemon=True).start()
        return started

    def _write_python_script(self) -> Message:
        variables = [f"PYTHONPATH={os.environ['PYTHONPATH']}", f"{VARIABLE}={self._folder}"]
        command = shlex.join(["env", *variables, sys.executable])
        (self._folder / PYTHON_SCRIPT).write_text(f'exec {command} "$@"\n')
        return {}

    def _has_image(self, image: str) -> Message:
        from docker.errors import ImageNotFound

        from orchestrator.runtime.docker.engine import client

        try:
            client().images.get(image)
        except ImageNotFound:
            return {"present": False}
        return {"present": True}

    def _take_image(self, part: bytes) -> Message:
        """Streams one more part of a saved image into the engine. An empty one is the last."""
        from orchestrator.runtime.docker.engine import client

        if self._image_loaded is None:
            parts: Any = iter(self._image_parts.get, b"")
            self._image_loaded = ThreadPoolExecutor(1).submit(lambda: client().images.load(parts))
        while not self._image_loaded.done():
            try:
                self._image_parts.put(part, timeout=0.5)
                break
            except queue.Full:
                pass
        if not part or self._image_loaded.done():
            self._image_loaded.result()
        return {}
