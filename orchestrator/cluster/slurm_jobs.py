"""Submits, watches and cancels the user's own Slurm jobs."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.cluster.scontrol import call
from orchestrator.errors import OrchestrateError


class Queued(NamedTuple):
    name: str
    state: str
    """As in `PENDING`, `RUNNING` or `COMPLETING`."""
    reason: str
    """Why it is pending."""


def submit(options: Sequence[str]) -> str:
    """Returns the job's id."""
    said = call(["sbatch", "--parsable", *options], shown="sbatch")
    # A site's wrapper may print more, and a cluster's name may follow the id.
    if found := re.search(r"^([0-9]+)(?:;\S+)?$", said, re.MULTILINE):
        return found[1]
    raise OrchestrateError(f"sbatch gave no job id, but said: {said.strip() or 'nothing'}")


def read_queue() -> dict[str, Queued]:
    """The jobs that have not ended, by id. Suspended and completing ones are among them."""
    states = "PENDING,CONFIGURING,RUNNING,SUSPENDED,STOPPED,COMPLETING"
    asked = (f"--user={os.getuid()}", f"--states={states}", "--format=%i|%T|%r|%j")
    rows = (line.split("|", 3) for line in call(["squeue", "--all", "-h", *asked]).splitlines())
    return {row[0]: Queued(row[3], row[1], row[2]) for row in rows if len(row) == 4}


def cancel(id: str, *, only_pending: bool = False) -> None:
    call(["scancel", "--quiet", *["--state=PENDING"] * only_pending, id])


def ask_to_stop(id: str) -> None:
    """Only the job's script gets SIGTERM, so its steps last until it has ended them itself."""
    call(["scancel", "--quiet", "--state=RUNNING", "--batch", "--signal=TERM", id])
