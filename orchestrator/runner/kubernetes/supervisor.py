"""The first program in the controller's pod. It runs one `orchestrate` command as its child.

The command is the CronJob's, or a client's, which calls `Session` through a forwarded port. However
the child ends, the supervisor deletes its node pods, and the client can still fetch its folder.
"""

import argparse
import io
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from socketserver import ThreadingMixIn
from xmlrpc.server import SimpleXMLRPCRequestHandler, SimpleXMLRPCServer, resolve_dotted_attribute
from zipfile import ZipFile

from orchestrator import __version__
from orchestrator.errors import Exit, OrchestrateError

PORT = 6381
"""On loopback, so it takes Kubernetes' permission to forward ports."""
TIMEOUT_VARIABLE = "ORCHESTRATE_CLIENT_TIMEOUT"
RUNS = Path("/data/runs")
INPUTS = Path("/tmp/inputs")
FOLDER = "folder"
"""Among a client's inputs: what the command's folder begins with."""
PART = 1 << 20
POLL_SECONDS = 1.0
_FORWARDER_SECONDS = 30.0
_FIRST_CALL_SECONDS = 30.0


def _delete_node_pods() -> None:
    from orchestrator.cluster.launchers.kubernetes import pod_spec
    from orchestrator.cluster.launchers.kubernetes.api import Api

    try:
        api = Api()
        api.delete_pods(f"{pod_spec.JOB_LABEL}={pod_spec.job_of(api.own_pod())}")
    except OrchestrateError as error:  # They also go with this pod.
        print(error, flush=True)


class Command:
    """Its output goes to the pod's log, and is kept for a client."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self.lines: list[bytes] = []
        self.exit: int | None = None
        self._stopped = False
        self.changed = threading.Condition()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "orchestrator", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _add(self, line: bytes) -> None:
        os.write(1, line)
        with self.changed:
            self.lines.append(line)
            self.changed.notify_all()

    def _read(self) -> None:
        for line in self._process.stdout or ():
            self._add(line)

    def stop(self) -> None:
        self._stopped = True
        self._process.terminate()

    def finish(self, seconds: float | None = None) -> bool:
        """Whether it has ended, after waiting that long."""
        try:
            status = self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            return False
        self._reader.join(_FORWARDER_SECONDS)  # Forwarders hold the pipe until their pods are gone.
        if self._stopped and status == -signal.SIGTERM:  # It had no handler yet.
            status = int(Exit.INTERRUPTED)
        elif status < 0:
            self._add(f"The controller was killed by {signal.Signals(-status).name}.\n".encode())
            _delete_node_pods()
        with self.changed:
            self.exit = status if status in tuple(Exit) else int(Exit.NOT_JUDGED)
            self.changed.notify_all()
        return True


class Session:
    """What a client can call. A call whose answer was lost may be made again."""

    def __init__(self) -> None:
        self.heard = time.monotonic() + _FIRST_CALL_SECONDS
        self.command: Command | None = None
        self.over = threading.Event()
        self._lock = threading.Lock()
        self._archive: Path | None = None

    def version(self) -> str:
        return __version__

    def start(self, name: str, arguments: list[str], inputs: bytes) -> bool:
        with self._lock:
            if self.command is None:
                self._folder = RUNS / name
                ZipFile(io.BytesIO(inputs)).extractall(INPUTS)
                # The volume's copy of a run that is resumed may know more than the client's.
                if (INPUTS / FOLDER).exists() and not self._folder.exists():
                    shutil.copytree(INPUTS / FOLDER, self._folder)
                self.command = Command(arguments)
        return True

    def news(self, seen: int) -> tuple[list[bytes], int | None]:
        """The output after so many lines, and the exit code once there is one."""
        command = self.command
        assert command
        with command.changed:
            command.changed.wait_for(
                lambda: len(command.lines) > seen or command.exit is not None, POLL_SECONDS
            )
            return command.lines[seen:], command.exit

    def stop(self) -> bool:
        if self.command:
            self.command.stop()
        return True

    def part(self, number: int) -> bytes:
        """Of the folder as a zip file. It is empty past the end, and if there is no folder."""
        with self._lock:
            if not self._folder.is_dir():
                return b""
            if self._archive is None:
                self._archive = Path(shutil.make_archive(f"{INPUTS}-out", "zip", self._folder))
        with self._archive.open("rb") as file:
            file.seek(number * PART)
            return file.read(PART)

    def end(self) -> bool:
        self.over.set()
        return True

    def _dispatch(self, method: str, arguments: Sequence[object]) -> object:
        self.heard = float("inf")  # Packing a large folder is no silence.
        try:
            return resolve_dotted_attribute(self, method, False)(*arguments)
        finally:
            self.heard = time.monotonic()


class _Handler(SimpleXMLRPCRequestHandler):
    protocol_version = "HTTP/1.1"  # One forwarded connection serves all calls.


class _Server(ThreadingMixIn, SimpleXMLRPCServer):
    daemon_threads = True


def _for_client(timeout: float) -> int:
    session = Session()
    signal.signal(signal.SIGTERM, lambda *_: session.stop() if session.command else session.end())
    server = _Server(("127.0.0.1", PORT), _Handler, False, True, use_builtin_types=True)
    server.register_instance(session)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    while not session.over.wait(0.1) and time.monotonic() - session.heard < timeout:
        if session.command and session.command.exit is None:
            session.command.finish(0)
    if not session.over.is_set():
        print(f"The client has been silent for {timeout:g} s.", flush=True)
    if (command := session.command) is None:
        return Exit.NOT_JUDGED
    if command.exit is None:
        command.stop()
        command.finish()
    return Exit.NOT_JUDGED if command.exit is None else command.exit


def _to_its_end(arguments: Sequence[str]) -> int:
    command = Command(arguments)
    signal.signal(signal.SIGTERM, lambda *_: command.stop())
    command.finish()
    return Exit.NOT_JUDGED if command.exit is None else command.exit


def _nightly(arguments: Sequence[str], max_share: str | None) -> int:
    folder = RUNS / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-nightly"
    exit = _to_its_end([*arguments, "--kubernetes", f"--out={folder}"])
    if max_share is None or exit in (Exit.BAD_INPUT, Exit.INTERRUPTED):
        return exit
    drain = ["drain", str(folder), "--kubernetes", "--apply", f"--max-share={max_share}"]
    drained = _to_its_end(drain)
    return exit or drained


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--drain", metavar="MAX_SHARE", help="after the command")
    parser.add_argument("command", nargs="*", help="without one, a client gives it")
    asked = parser.parse_args()
    if asked.command:
        sys.exit(_nightly(asked.command, asked.drain))
    sys.exit(_for_client(float(os.environ[TIMEOUT_VARIABLE])))


if __name__ == "__main__":
    main()
