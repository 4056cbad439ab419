"""Strict host key checking. Left to itself, Fabric accepts any key, even one that has changed."""

import os
import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import paramiko

from orchestrator.cluster.launchers.ssh.config import Hop, append_lines
from orchestrator.errors import Unavailable

_adding = threading.Lock()


def _entries(hop: Hop) -> Iterator[tuple[str, str, str, Path]]:
    """Marker, type, key and file. ssh-keygen reads hashed names and wildcards as ssh does."""
    for path in filter(Path.is_file, hop.known_hosts):
        found = subprocess.run(
            ["ssh-keygen", "-q", "-F", hop.known_as, "-f", path],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            start_new_session=True,
            check=False,
        )
        for fields in map(str.split, os.fsdecode(found.stdout).splitlines()):
            marker = fields.pop(0) if fields and fields[0].startswith("@") else ""
            if len(fields) >= 3 and not fields[0].startswith("#"):
                yield marker, fields[1], fields[2], path


class KnownHost(paramiko.MissingHostKeyPolicy):
    """Paramiko is given no keys, so that it asks this about every one."""

    def __init__(self, hop: Hop) -> None:
        self._hop = hop
        self._entries = list(_entries(hop))

    def transport(self, sock: Any, **options: Any) -> paramiko.Transport:
        """One that asks the server for a kind of key that is on file."""
        transport = paramiko.Transport(sock, **options)
        kinds = {kind for marker, kind, _, _ in self._entries if not marker}
        if "ssh-rsa" in kinds:
            kinds |= {"rsa-sha2-512", "rsa-sha2-256"}
        security = transport.get_security_options()
        security.key_types = sorted(security.key_types, key=lambda kind: kind not in kinds)
        return transport

    def missing_host_key(
        self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey
    ) -> None:
        shown = f"the host key of {self._hop.known_as} ({key.get_name()} {key.fingerprint})"
        same = {mark: path for mark, _, text, path in self._entries if text == key.get_base64()}
        others = {marker: path for marker, _, _, path in self._entries}
        if "@revoked" in same:
            raise Unavailable("host-key-changed", f"{shown} is revoked in {same['@revoked']}")
        if "" in same:
            return
        if "" in others:
            raise Unavailable("host-key-changed", f"{shown} is not the one in {others['']}")
        if "@cert-authority" in others:
            raise Unavailable(
                "host-key-unknown",
                f"{shown} is known only through a certificate authority, which the built-in "
                "client cannot check; set ssh.client to openssh",
            )
        if not self._hop.accept_new:
            raise Unavailable(
                "host-key-unknown",
                f"{shown} is not in {self._hop.known_hosts[0]}; add it, or set "
                "ssh.accept_new_host_keys",
            )
        self._add(key)

    def _add(self, key: paramiko.PKey) -> None:
        name, path = self._hop.known_as, self._hop.known_hosts[0]
        if self._hop.hash_names:
            name = paramiko.HostKeys.hash_host(name)
        with _adding:
            append_lines(path, f"{name} {key.get_name()} {key.get_base64()}\n")
