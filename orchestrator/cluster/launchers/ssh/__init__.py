"""Starts a program on a node over SSH. Only a forwarder imports Fabric, which is slow."""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

from orchestrator.cluster.launchers.launcher import Launcher, Pipe
from orchestrator.cluster.launchers.ssh.config import jump_hop, node_hop
from orchestrator.cluster.launchers.ssh.openssh import OpenSsh

if TYPE_CHECKING:
    from orchestrator.cluster.launchers.ssh.logins import Logins


class SshLauncher(Launcher):
    name = "ssh"
    hung_code = "ssh-hung"
    _lock = threading.Lock()
    _client: "Logins | OpenSsh | None" = None

    @staticmethod
    def is_default(ray_address: str | None) -> bool:
        return True

    def start(self, host: str, command: Sequence[str]) -> Pipe:
        with self._lock:
            self._client = self._client or self._new_client()
        return self._client.start(host, command)

    def _new_client(self) -> "Logins | OpenSsh":
        if self.scenario.ssh.client == "openssh":
            return OpenSsh(self.scenario.ssh)
        from orchestrator.cluster.launchers.ssh.logins import Logins

        return Logins(self.scenario.ssh)

    def close(self) -> None:
        if self._client:
            self._client.close()

    def controller_address(self, host: str) -> str | None:
        """A name that only the jump host can resolve is taken to lie the same way as it."""
        hop = node_hop(self.scenario.ssh, host)
        if (address := super().controller_address(hop.hostname)) or not hop.jumps:
            return address
        return super().controller_address(jump_hop(self.scenario.ssh, hop.jumps[0]).hostname)
