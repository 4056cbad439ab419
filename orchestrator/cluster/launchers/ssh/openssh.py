"""Logs in to nodes with the `ssh` program, through any jump hosts, and starts a program there.

`ssh` would pass none of our options on to a jump host: it could prompt there, or take a changed
key. So each jump host gets an `ssh` of ours, as a master that the next hop's ProxyCommand uses.
"""

import contextlib
import itertools
import math
import os
import shlex
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from orchestrator.cluster.launchers.launcher import Pipe
from orchestrator.cluster.launchers.ssh.config import PAUSES, Hop, append_lines, node_hop
from orchestrator.cluster.launchers.ssh.jumps import JumpHosts
from orchestrator.cluster.launchers.ssh.openssh_log import DROPPED, LOGGED_IN, failure
from orchestrator.errors import Unavailable
from orchestrator.scenario.ssh import Ssh

FIXED = {
    "BatchMode": "yes",
    "LogLevel": "VERBOSE",  # The least at which it tells of the login.
    "EscapeChar": "none",
    "RemoteCommand": "none",
    "PermitLocalCommand": "no",
    "ForwardAgent": "no",
    "ForwardX11": "no",
    "ClearAllForwardings": "yes",
    "Tunnel": "no",
    "ControlPersist": "no",
}
"""Whatever the user's configuration says."""
FIXED_IF_KNOWN = {"StdinNull": "no", "ForkAfterAuthentication": "no", "SessionType": "default"}
"""These came with OpenSSH 8.7, and an older one refuses them."""
WATCHDOG = 'trap "" HUP; read -r _; rm -rf -- "$0"; kill -s KILL 0'
"""Leads the process group of every `ssh`, and kills it when this process ends in any way.

The kernel sends SIGHUP to a group that is orphaned while one of it is stopped.
"""
FORWARDING = "master session id"
"""What `ssh -W` logs once its master has connected to the next hop."""
GRACE = 1.0
"""Lets ssh's own ConnectTimeout run out first, since it can say what it was waiting for."""


def _literal(text: object) -> str:
    return str(text).replace("%", "%%")


def _quoted(path: str) -> str:
    """As the value of an option that takes a file."""
    text = _literal(Path(path).expanduser().absolute())
    return '"{}"'.format(text.replace("\\", "\\\\").replace('"', '\\"'))


def _read(log: Path) -> str:
    with contextlib.suppress(FileNotFoundError):
        return log.read_text(errors="replace")
    return ""


class OpenSsh:
    def __init__(self, ssh: Ssh) -> None:
        self._ssh = ssh
        # Not under TMPDIR, which may be too long for a socket's path.
        self._folder = Path(tempfile.mkdtemp(prefix="orchestrate-ssh-", dir="/tmp"))
        self._watchdog = subprocess.Popen(
            ["sh", "-c", WATCHDOG, self._folder], stdin=subprocess.PIPE, process_group=0
        )
        self._numbers = itertools.count()
        self._jumps = JumpHosts(ssh, self._master)

    def start(self, host: str, command: Sequence[str]) -> Pipe:
        hop = node_hop(self._ssh, host)
        words = ["-S", "none", "--", hop.alias, f"exec {shlex.join(command)}"]
        return self._log_in(hop, self._jumps.before(hop), words, LOGGED_IN.search)

    def close(self) -> None:
        self._watchdog.communicate()

    def _master(self, hop: Hop, gateway: str | None) -> str:
        """Its socket. The user's own master comes first: it may have taken a second factor."""
        if hop.control_path and self._answers(hop.control_path):
            return hop.control_path
        path = self._folder / f"{next(self._numbers)}.socket"
        words = ["-N", "-oControlMaster=yes", "-S", str(path), "--", hop.alias]
        self._log_in(hop, gateway, words, lambda _: path.exists()).close()
        return str(path)

    def _answers(self, master: str) -> bool:
        check = ["ssh", "-F", os.devnull, "-S", _literal(master), "-O", "check", "master"]
        with contextlib.suppress(subprocess.TimeoutExpired):
            return not subprocess.run(
                check,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=self._ssh.timeout,
                process_group=self._watchdog.pid,
                check=False,
            ).returncode
        return False

    def _log_in(
        self, hop: Hop, gateway: str | None, words: list[str], is_in: Callable[[str], object]
    ) -> socket.socket:
        deadline = time.monotonic() + self._ssh.timeout
        pauses = list(PAUSES)
        while True:
            log = self._folder / f"{next(self._numbers)}.log"
            proxy_log = log.with_suffix(".proxy")
            seconds = max(1, math.ceil(deadline - time.monotonic()))
            options = self._options(hop) | {"ConnectTimeout": str(seconds)}
            if gateway:
                options["ProxyCommand"] = self._proxy(gateway, proxy_log)
            if "-N" in words:  # That is a session type too, and ssh refuses two.
                options.pop("SessionType", None)
            pipe, process = self._spawn(hop, log, options, words)
            limit = time.monotonic() + seconds + GRACE
            while True:
                ended, said = process.poll() is not None, _read(log)
                if is_in(said):
                    return pipe
                if ended or time.monotonic() > limit:
                    break
                time.sleep(0.01)
            process.send_signal(signal.SIGKILL)
            with pipe, contextlib.suppress(OSError):  # What a ProxyCommand has printed.
                said += pipe.recv(2000, socket.MSG_DONTWAIT).decode(errors="replace")
            if gateway and FORWARDING not in _read(proxy_log):
                reason = f"the jump host got no connection to {hop.hostname} on port {hop.port}"
                raise Unavailable("node-unreachable", reason)
            if not ended:
                raise Unavailable("ssh-hung", f"no login within {self._ssh.timeout:g} s")
            problem = failure(said)
            if problem.code != "node-unreachable" or not DROPPED.search(said) or not pauses:
                raise problem
            time.sleep(pauses.pop(0))

    def _options(self, hop: Hop) -> dict[str, str]:
        options = FIXED | {k: v for k, v in FIXED_IF_KNOWN.items() if k.lower() in hop.keywords}
        options["StrictHostKeyChecking"] = "accept-new" if hop.accept_new else "yes"
        if self._ssh.key:
            options["IdentityFile"] = _quoted(self._ssh.key)
        if self._ssh.known_hosts:
            options["UserKnownHostsFile"] = _quoted(self._ssh.known_hosts)
        if hop.accept_new:  # Otherwise ssh may not record the key, or may join it to the last line.
            with contextlib.suppress(OSError):
                append_lines(hop.known_hosts[0], "")
        return options

    @staticmethod
    def _proxy(master: str, log: Path) -> str:
        """If the master has gone, `false` keeps this `ssh` from connecting by itself."""
        words = ["ssh", "-F", os.devnull, "-v", "-E", str(log), "-oProxyCommand=false"]
        return _literal(shlex.join([*words, "-S", _literal(master)])) + " -W '[%h]:%p' master"

    def _spawn(
        self, hop: Hop, log: Path, options: dict[str, str], words: list[str]
    ) -> tuple[socket.socket, "subprocess.Popen[bytes]"]:
        config = ["-F", str(Path(self._ssh.config).expanduser())] if self._ssh.config else []
        command = ["ssh", "-T", "-E", str(log), *config, "-l", hop.user, "-p", str(hop.port)]
        ours, theirs = socket.socketpair()
        with theirs:
            return ours, subprocess.Popen(
                [*command, *(f"-o{name}={value}" for name, value in options.items()), *words],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.STDOUT,
                env=os.environ | {"SSH_ASKPASS_REQUIRE": "never"},  # For an ssh in a ProxyCommand.
                process_group=self._watchdog.pid,
            )
