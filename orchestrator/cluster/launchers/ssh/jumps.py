"""Logs in to each jump host once, for all the nodes behind it."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from orchestrator.cluster.launchers.ssh.config import Hop, jump_hop
from orchestrator.errors import Unavailable
from orchestrator.scenario.ssh import Ssh

MOST_JUMPS = 8

Login = TypeVar("Login")


class _JumpFailed(Unavailable):
    """The login to a jump host failed."""


class JumpHosts(Generic[Login]):
    def __init__(self, ssh: Ssh, log_in: Callable[[Hop, Login | None], Login]) -> None:
        """`log_in` is given a hop, and the login to the hop before it."""
        self._ssh, self._log_in = ssh, log_in
        self._lock = threading.Lock()
        self._logins: dict[tuple[str, ...], Future[Login]] = {}

    def before(self, hop: Hop) -> Login | None:
        """The login to the last jump host on the way there."""
        return self._through(hop.jumps, depth=1)

    def logins(self) -> list[Login]:
        ended = [each for each in list(self._logins.values()) if each.done()]
        return [each.result() for each in ended if not each.exception()]

    def _through(self, chain: tuple[str, ...], depth: int) -> Login | None:
        if not chain:
            return None
        if depth > MOST_JUMPS:
            raise Unavailable("ssh-config", f"ProxyJump through {chain[-1]} goes round in a loop")
        hop = jump_hop(self._ssh, chain[-1])
        mine = Future[Login]()
        with self._lock:  # By depth too, so that a loop cannot wait on itself.
            future = self._logins.setdefault((*chain, str(depth)), mine)
        if future is mine:
            try:
                gateway = self._through(chain[:-1] or hop.jumps, depth + 1)
                mine.set_result(self._log_in(hop, gateway))
            except _JumpFailed as error:  # An earlier hop, which is named already.
                mine.set_exception(error)
            except Unavailable as error:
                mine.set_exception(_JumpFailed(error.code, f"jump host {hop.alias}: {error}"))
            except Exception as error:
                mine.set_exception(error)
        return future.result()
