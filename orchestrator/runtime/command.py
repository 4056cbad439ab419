"""What the runtimes share whose containers are started by a command, and need no root."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from orchestrator.errors import Unavailable
from orchestrator.inventory.records import Engine
from orchestrator.role import WORKSPACE_VARIABLE
from orchestrator.runtime import refusals
from orchestrator.runtime.holder import holder_for
from orchestrator.runtime.launch import Launch
from orchestrator.runtime.stack import CODE, SOCKET, Stack

_ENTRY = f"{CODE}/orchestrator/runtime/entry.py"
_ROLE_FILE = "/run/orchestrate/role.json"
_NAMESPACES = (sys.executable, "-I", "-S", str(Path(__file__).with_name("namespaces.py")))
_PIDS_FOR_THE_RUNTIME = 400
"""Apptainer's threads and Enroot's scripts use up PIDs in the role's namespace before it starts."""
TIMEOUT = 60.0
UNPACK_TIME = 1800.0


def found(*names: str) -> Engine | None:
    """Quick, since every run asks. Whether it works is for a trial to say."""
    return Engine() if any(map(shutil.which, names)) else None


def program(*names: str) -> str:
    if path := next(filter(None, map(shutil.which, names)), None):
        return str(Path(path).absolute())
    raise Unavailable("engine-unavailable", f"{names[0]} is not on the PATH")


def environment_for(workspace: Path, *without: str) -> dict[str, str]:
    """Ours, less Ray's token and the variables that begin with any of `without`."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("RAY_", *without))}
    return kept | {WORKSPACE_VARIABLE: str(workspace)}


def ask(
    what: str,
    command: Sequence[str | Path],
    environment: Mapping[str, str] | None = None,
    timeout: float = TIMEOUT,
) -> str:
    """What the command prints. Files take its output, since what it starts may outlive it."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        try:
            status = subprocess.call(
                command,
                env=environment,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                timeout=timeout,
                start_new_session=True,
            )
        except subprocess.TimeoutExpired:
            raise refusals.refusal(what, f"no answer within {timeout:g} s") from None
        (file := errors if status else output).seek(0)
        said = file.read().decode(errors="replace")
    if status:
        raise refusals.refusal(what, refusals.last_words(said) or f"status {status}")
    return said.strip()


def version(*command: str) -> str:
    return ask(f"{Path(command[0]).name} could not tell its version", command).rpartition(" ")[2]


def csv_mount(target: str, source: str, writable: bool) -> str:
    """Apptainer and Podman read `--mount` as CSV, so that a path may hold commas and colons."""
    fields = ["type=bind", f"source={source}", f"destination={target}", *["ro"] * (not writable)]
    return "--mount=" + ",".join('"' + field.replace('"', '""') + '"' for field in fields)


def shared_memory(launch: Launch) -> Path:
    """In the holder's namespaces this is a tmpfs, which its roles get as /dev/shm."""
    return launch.workspace / "shm"


def _start_holder(launch: Launch, lock: Path) -> str:
    shared_memory(launch).mkdir(exist_ok=True)
    command = [*_NAMESPACES, "hold", str(lock), str(shared_memory(launch))]
    try:
        return ask("it needs user namespaces", command, environment_for(launch.workspace))
    except Unavailable as error:
        reason = f"{launch.runtime} cannot give the isolation {launch.isolation}: {error}"
        raise Unavailable("isolation-unavailable", reason) from None


def in_namespaces(launch: Launch, new: Sequence[str] = ()) -> list[str]:
    """Goes before a command, which then has what the isolation shares, and the rest of `new`."""

    def is_running(holder: str) -> bool:
        with suppress(OSError):
            return bytes(shared_memory(launch)) in Path(f"/proc/{holder}/cmdline").read_bytes()
        return False

    joined = {"pod": ["ipc", "pid"], "shared-ipc": ["ipc"]}.get(launch.isolation, [])
    own = [kind for kind in new if kind not in joined]
    holder = holder_for(launch, is_running, partial(_start_holder, launch)) if joined else ""
    return [*_NAMESPACES, "run", holder, ",".join(joined), ",".join(own)] if holder or own else []


@dataclass(frozen=True)
class Request:
    """A role's container, in no runtime's words."""

    folder: Path
    """For the files of this container alone. It goes when the container ends."""
    binds: dict[str, tuple[str, bool]]
    devices: tuple[str, ...]
    library_path: str
    """What the node's own Python may need in order to start."""
    command: list[str]
    description: str | None


def request_for(launch: Launch, stack: Stack, socket: Path, pid: int) -> Request:
    if absent := [mount.source for mount in launch.mounts if not Path(mount.source).exists()]:
        raise Unavailable("role-not-started", f"{absent[0]} is to be mounted, and is not there")
    folder = Path(tempfile.mkdtemp(prefix="role-", dir=launch.workspace))
    devices = launch.gpu_files + launch.nic_files
    pid = 0 if launch.isolation == "pod" else pid + _PIDS_FOR_THE_RUNTIME
    role = {
        "arguments": launch.arguments(SOCKET, pid),
        "environment": stack.environment(launch),
        "paths": list(stack.paths),
        "devices": [file for file in devices if os.access(file, os.R_OK | os.W_OK)],
        "pid": pid,
    }
    (folder / "role.json").write_text(json.dumps(role))
    binds = stack.binds(launch, {SOCKET: socket, _ROLE_FILE: folder / "role.json"})
    library_path = "" if launch.image else os.pathsep.join(stack.paths["LD_LIBRARY_PATH"])
    command = [stack.python, "-I", "-S", _ENTRY, _ROLE_FILE]
    return Request(folder, binds, devices, library_path, command, stack.description)


class RoleCommand:
    """A container that lasts for as long as the command that started it."""

    def __init__(
        self,
        request: Request,
        command: Sequence[str],
        environment: Mapping[str, str],
        log: Path,
        kill: Callable[[], object] = lambda: None,
    ) -> None:
        """`kill` is for a container that would outlive the command's processes."""
        self.image = request.description
        self.sources = [source for source, _ in request.binds.values()]
        self._folder, self._kill = request.folder, kill
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                command,
                env=environment,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        threading.Thread(target=self._wait, daemon=True).start()

    def _wait(self) -> None:
        self._process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)

    def ended(self) -> bool:
        return self._process.returncode is not None

    def remove(self) -> None:
        if not self.ended():
            with suppress(Unavailable):
                self._kill()
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
