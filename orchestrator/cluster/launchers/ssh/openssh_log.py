"""Reads from `ssh`'s log why a login failed. Its exit status is 255 for every cause."""

import re

from orchestrator.errors import Unavailable

LOGGED_IN = re.compile(r"^Authenticated to ", re.MULTILINE)
DROPPED = re.compile(r"_exchange_identification: |Connection (closed|reset) by ")
"""What a busy sshd does, so it is worth another attempt."""

_CAUSES = (
    ("ssh-config", r"KnownHostsCommand.*(fail|[Uu]nsafe|invalid|not absolute)|Bad .*option"),
    ("host-key-changed", r"revoked|Offending .*key|Host key for .* has changed"),
    ("host-key-unknown", r"Certificate invalid|host key is known|Host key verification failed"),
    ("ssh-refused", r"Permission denied \(|Too many authentication failures"),
    ("ssh-hung", r"timed out during banner exchange"),
)
"""The first that a line matches is the cause."""
_DETAILS = re.compile("no such identity|Load key|bad permissions")
_ADVICE = {
    "host-key-unknown": "; add it, or set ssh.accept_new_host_keys",
    "ssh-refused": "; a key with a passphrase must be in the agent, and Kerberos needs a ticket",
}


def failure(log: str) -> Unavailable:
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    for code, pattern in _CAUSES:
        if said := [line for line in lines if re.search(pattern, line)]:
            said += filter(_DETAILS.search, lines)
            return Unavailable(code, f"ssh says: {' | '.join(said[:4])}{_ADVICE.get(code, '')}")
    return Unavailable("node-unreachable", f"no SSH connection: {' | '.join(lines[-3:])}")
