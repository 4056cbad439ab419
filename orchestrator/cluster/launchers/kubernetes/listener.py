"""The first program in a node's pod. It waits for the controller, and becomes what that asks for.

Any pod may be able to reach its port, so the controller must show that it has the chart's token.
So must the pod, since another program may have its address. The token itself is never sent.
"""

import hmac
import json
import os
import queue
import secrets
import signal
import socket
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

from orchestrator import __version__
from orchestrator.errors import Unavailable

PORT = 6380
TOKEN_VARIABLE = "ORCHESTRATE_TOKEN"
ADDRESS_VARIABLE = "ORCHESTRATE_POD_IP"
WAIT_SECONDS = 120.0
"""A pod that no controller comes to gives its GPUs back after this long."""
_ANSWER_SECONDS = 30.0
_LONGEST_LINE = 1 << 14


def _proof(token: str, side: str, *said: object) -> str:
    return hmac.new(token.encode(), json.dumps([side, *said]).encode(), "sha256").hexdigest()


def _send(connection: socket.socket, **fields: object) -> None:
    connection.sendall(json.dumps(fields).encode() + b"\n")


def _line(connection: socket.socket) -> bytes:
    """Unbuffered, since what follows it is the next program's."""
    with connection.makefile("rb", buffering=0) as stream:
        return stream.readline(_LONGEST_LINE)


def start_there(connection: socket.socket, token: str, command: Sequence[str]) -> None:
    """The controller's side. The connection is then the command's input and output."""
    try:
        greeting = json.loads(_line(connection))
        version, theirs = greeting["version"], greeting["challenge"]
    except (ValueError, KeyError, TypeError):
        raise Unavailable("port-in-use", f"no listener of ours answers on port {PORT}") from None
    if version != __version__:
        reason = f"its image has orchestrate {version}, and the controller's has {__version__}"
        raise Unavailable("pod-mismatch", reason)
    ours, proof = secrets.token_hex(16), _proof(token, "controller", theirs, command)
    _send(connection, proof=proof, command=command, challenge=ours)
    if not hmac.compare_digest(_line(connection).strip(), _proof(token, "pod", ours).encode()):
        raise Unavailable("pod-mismatch", "its pod has another token than the controller")
    connection.settimeout(None)


Admitted = queue.SimpleQueue[tuple[socket.socket, list[str], object]]
"""With the command and the challenge of each caller that has the token."""


def _examine(connection: socket.socket, token: str, admitted: Admitted) -> None:
    challenge = secrets.token_hex(16)
    with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        connection.settimeout(_ANSWER_SECONDS)
        _send(connection, version=__version__, challenge=challenge)
        asked = json.loads(_line(connection))
        proof = _proof(token, "controller", challenge, asked["command"])
        if hmac.compare_digest(asked["proof"], proof):
            admitted.put((connection, asked["command"], asked["challenge"]))
            return
    connection.close()


def _accept(server: socket.socket, token: str, admitted: Admitted) -> None:
    """A thread for each, so that a probe which says nothing does not delay the controller."""
    while True:
        arguments = server.accept()[0], token, admitted
        threading.Thread(target=_examine, args=arguments, daemon=True).start()


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("it was told to stop"))  # It is PID 1.
    token, address = os.environ.pop(TOKEN_VARIABLE), os.environ[ADDRESS_VARIABLE]
    if not token.strip():
        sys.exit("the token in the chart's Secret is empty")
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        server = socket.create_server((address, PORT), family=family)
    except OSError as error:
        sys.exit(f"TCP port {PORT} cannot be had: {error.strerror}")
    admitted = Admitted()
    threading.Thread(target=_accept, args=(server, token, admitted), daemon=True).start()
    try:
        connection, command, challenge = admitted.get(timeout=WAIT_SECONDS)
    except queue.Empty:
        sys.exit(f"no controller came within {WAIT_SECONDS:g} s")
    connection.settimeout(None)
    connection.sendall(f"{_proof(token, 'pod', challenge)}\n".encode())
    for stream in range(3):
        os.dup2(connection.fileno(), stream)
    os.execvp(command[0], command)
