"""The controller's side of `shell.sh`, which is all that runs on a node until it has a Python."""

import contextlib
import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from orchestrator.cluster.connection import STALL_TIME, Connection
from orchestrator.cluster.protocol import MARK, Message, last_lines
from orchestrator.errors import Unavailable

UNPACK_TIME = 300.0

_NEXT = 'until read -r line || exit; [ "$line" ]; do :; done'
"""Reads past the heartbeats and a request's first line, and not a byte further."""

_PROBE = f"""
import json, platform, signal, sys
signal.alarm(120)
lacks = None
try:
    import ctypes, ssl, venv, zlib
    ctypes.CDLL("libstdc++.so.6")
except (ImportError, OSError) as error:
    lacks = str(error)
print({MARK.decode()!r} + json.dumps(dict(
    python=sys.executable,
    kind=platform.python_implementation(),
    version="%d.%d" % sys.version_info[:2] + sys.abiflags.strip("dm"),
    lacks=lacks,
)))
"""
"""It must run on any Python 3, to say which it is."""

_RUN_NEXT_REQUEST = f"""
import json, signal, sys
signal.alarm(120)
print({MARK.decode() + "{}"!r}, flush=True)
exec(json.loads(next(filter(str.strip, sys.stdin), "{{}}")).get("program", ""))
"""


@cache
def _script() -> bytes:
    return Path(__file__).with_suffix(".sh").read_bytes()


def command(pythons: Sequence[str]) -> list[str]:
    """What a launcher starts. It is the same for every node, and a launcher may append Pythons.

    Each argument is one line with no `!` or backslash, which every login shell takes alike in
    quotes. The time limit ends it on a node whose controller is cut off.
    """
    read = f'timeout 120 sh -c "$next && head -c {len(_script())}"'
    first = 'mark=$1; next=$2; shift 2; echo "$mark{}"; '
    first += f'script=$(PATH=/usr/bin:/bin:$PATH; {read}) && eval "$script"'
    return ["sh", "-c", first, "sh", MARK.decode(), _NEXT, *pythons]


def _program(source: str) -> str:
    """As a word of one line."""
    return shlex.quote(f"exec({json.dumps(source)})")


def _path(path: str) -> str:
    """As a word in which the shell expands a leading `~` or `~user`, and nothing else."""
    home = re.match(r"~[\w.-]*(/|$)", path, re.ASCII)
    start, rest = (home[0], path[home.end() :]) if home else ("", path)
    return start + (shlex.quote(rest) if rest or not start else "")


class Shell:
    def __init__(self, connection: Connection, timeout: float, hung_code: str) -> None:
        """The connection leads to `command`. The shell and Python each have `timeout` to start."""
        self._connection, self._timeout, self._hung_code = connection, timeout, hung_code
        self._replaced = False
        with self._starting("the shell"):
            connection.receive(timeout)
            described = connection.ask("shell", timeout, _script())
        self.machine: str = described["machine"]
        self.glibc: str = described["glibc"]
        """Its version, or empty if the node does not say."""

    @contextlib.contextmanager
    def _starting(self, what: str) -> Iterator[None]:
        try:
            yield
        except Unavailable as error:
            code = self._hung_code if error.code == "node-hung" else error.code
            raise Unavailable(code, f"{what} did not start after the login: {error}") from error

    def find_python(self, paths: Sequence[str] = ()) -> Message:
        """Describes the first that starts, by default of the launcher's Pythons."""
        return self._find(" ".join(map(_path, paths)) or '"$@"')

    def find_bundled_python(self) -> Message:
        return self._find('"$target/bin/python3"')

    def _find(self, words: str) -> Message:
        with self._starting("Python"):
            found = self._run(f"find_python {_program(_PROBE)} {words}", self._timeout)
        if found.get("broken"):
            found["broken"] = last_lines(self._connection.last_output, 1) or "it gave no reason"
        return found

    def start_python(self, program: str) -> None:
        """The shell becomes the Python that was found last, which runs the program."""
        with self._starting("Python"):
            self._run(f"start_python {_program(_RUN_NEXT_REQUEST)}", self._timeout)
        self._replaced = True
        self._connection.ask("bootstrap", STALL_TIME, program=program)

    def come_back(self) -> None:
        """If the shell has become the bootstrap, that becomes the shell again."""
        if self._replaced:
            self._connection.ask("shell", self._timeout, command=command(()))
            self._connection.ask("shell", self._timeout, _script())
            self._replaced = False

    def has_interpreter(self, cache: str | None, name: str, size: int) -> bool:
        """If it has not, the shell is ready to be sent it."""
        found = self._run(f"look_for {_path(cache or '')} {name} draft-{os.urandom(6).hex()}")
        needed = size * 7 // 4  # With its archive.
        if found.get("free") is not None and found["free"] << 10 < needed:
            raise Unavailable(
                "disk-full",
                f"its cache has {found['free'] >> 10} MiB free, and the bundle's Python needs "
                f"{needed >> 20} MiB; make room, or set ssh.cache",
            )
        return bool(found["present"])

    def send_interpreter(self, parts: Iterable[bytes]) -> None:
        for part in parts:
            self._run(f"receive {len(part)}", data=part)
        self._run("unpack", UNPACK_TIME)

    def _run(self, line: str, timeout: float = STALL_TIME, data: bytes = b"") -> Message:
        answer = self._connection.ask("shell", timeout, f"{line}\n".encode() + data)
        if "stopped" in answer:
            cause = last_lines(self._connection.last_output, 2)
            raise Unavailable("bring-up-failed", f"it could not take the bundle's Python: {cause}")
        return answer
