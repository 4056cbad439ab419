"""How `ssh` would reach a host. It is asked, so `Include`, `Match` and the rest all count."""

import getpass
import os
import re
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

from orchestrator.cluster.protocol import last_lines
from orchestrator.errors import Unavailable
from orchestrator.scenario.model import Ssh

PAUSES = (0.5, 2.0)
"""Before further attempts. A busy sshd drops new connections at random (MaxStartups)."""


@dataclass(frozen=True)
class Hop:
    """One login: to a node, or to a jump host on the way there."""

    alias: str
    hostname: str
    port: int
    user: str
    identities: tuple[Path, ...]
    certificates: tuple[Path, ...]
    identities_only: bool
    agent: str | None
    known_as: str
    """Its name in the files of known hosts."""
    known_hosts: tuple[Path, ...]
    """A new key goes to the first."""
    accept_new: bool
    hash_names: bool
    jumps: tuple[str, ...]
    proxy_command: str | None
    control_path: str | None
    keywords: frozenset[str]
    """Those that this `ssh` printed, and so knows."""


def append_lines(known_hosts: Path, text: str) -> None:
    """The file's folder may be missing, and so may the end of its last line."""
    known_hosts.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with known_hosts.open("ab+") as file:
        file.seek(max(0, file.tell() - 1))
        gap = "" if file.read(1) in (b"", b"\n") else "\n"
        file.write(f"{gap}{text}".encode())


def _ask_ssh(ssh: Ssh, host: str, user: str | None, port: int | str | None) -> dict[str, list[str]]:
    given = {"-F": ssh.config and Path(ssh.config).expanduser(), "-l": user, "-p": port}
    options = [word for flag, value in given.items() if value for word in (flag, str(value))]
    try:
        answer = subprocess.run(
            ["ssh", "-G", "-T", *options, "--", host],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=ssh.timeout,
            start_new_session=True,
            check=True,
        )
    except FileNotFoundError:
        raise Unavailable("ssh-config", "the controller has no `ssh`; install OpenSSH") from None
    except subprocess.SubprocessError as error:
        cause = last_lines(getattr(error, "stderr", None) or str(error).encode())
        raise Unavailable("ssh-config", f"`ssh -G {host}` failed: {cause}") from error
    settings: dict[str, list[str]] = {}
    for line in os.fsdecode(answer.stdout).splitlines():
        name, _, value = line.partition(" ")
        settings.setdefault(name, []).append(value)
    return settings


def node_hop(ssh: Ssh, host: str) -> Hop:
    """The scenario's settings come first, as they would on ssh's command line."""
    return _hop(ssh, host, _ask_ssh(ssh, host, ssh.user, ssh.port))


def jump_hop(ssh: Ssh, jump: str) -> Hop:
    """`jump` is `[user@]host[:port]`. The scenario's user and port are not meant for it."""
    user, _, place = jump.removeprefix("ssh://").rpartition("@")
    host, port = place, ""
    if match := re.fullmatch(r"\[(.+)\](?::(\d+))?|([^:]+):(\d+)", place):
        host, port = match[1] or match[3], match[2] or match[4]
    return _hop(ssh, host, _ask_ssh(ssh, host, user, port))


def _hop(ssh: Ssh, alias: str, settings: dict[str, list[str]]) -> Hop:
    def one(name: str) -> str | None:
        value = settings.get(name, ["none"])[0]
        return None if value == "none" else value

    hostname, port, user = (settings[name][0] for name in ("hostname", "port", "user"))
    tokens = {"%": "%", "h": hostname, "p": port, "r": user, "n": alias, "i": str(os.getuid())}
    tokens |= {"d": str(Path.home()), "u": getpass.getuser(), "l": socket.gethostname()}
    tokens |= {"k": one("hostkeyalias") or alias, "L": tokens["l"].partition(".")[0]}

    def filled(text: str) -> str:
        return re.sub("%(.)", lambda token: tokens.get(token[1], token[0]), text)

    def paths(values: list[str]) -> tuple[Path, ...]:
        return tuple(Path(os.path.expandvars(filled(value))).expanduser() for value in values)

    own_key = (Path(ssh.key).expanduser(),) if ssh.key else ()
    known = paths((one("userknownhostsfile") or os.devnull).split())
    if ssh.known_hosts:
        known = (Path(ssh.known_hosts).expanduser(),)
    agent = settings.get("identityagent", ["SSH_AUTH_SOCK"])[0]
    if agent == "SSH_AUTH_SOCK":
        agent = os.environ.get(agent) or "none"
    return Hop(
        alias=alias,
        hostname=hostname,
        port=int(port),
        user=user,
        identities=own_key + paths(settings.get("identityfile", [])),
        certificates=paths(settings.get("certificatefile", [])),
        identities_only=one("identitiesonly") == "yes",
        agent=None if agent == "none" else str(paths([agent])[0]),
        known_as=one("hostkeyalias") or (hostname if port == "22" else f"[{hostname}]:{port}"),
        known_hosts=known + paths((one("globalknownhostsfile") or "").split()),
        accept_new=ssh.accept_new_host_keys
        or one("stricthostkeychecking") in ("accept-new", "false"),
        hash_names=one("hashknownhosts") == "yes",
        jumps=tuple(jumps.split(",")) if (jumps := one("proxyjump")) else (),
        proxy_command=filled(command) if (command := one("proxycommand")) else None,
        control_path=one("controlpath"),
        keywords=frozenset(settings),
    )
