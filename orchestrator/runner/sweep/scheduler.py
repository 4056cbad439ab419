"""What a sweep needs of a scheduler."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from orchestrator.cluster.slurm_jobs import Queued


class Pool(NamedTuple):
    """What the nodes of one job have in common."""

    partition: str
    gpus: int
    architecture: str


class Scheduler(Protocol):
    """What it says of nodes is from its latest `look`."""

    name: str
    job_noun: str
    """The words before a job's id."""

    def look(self) -> None: ...

    def names(self) -> Collection[str]:
        """Of all its nodes."""

    def hosts(self) -> list[str]:
        """For a scenario that names none."""

    def why_not_idle(self, host: str) -> str | None:
        """In a few words, which follow "it is"."""

    def pool_of(self, host: str) -> Pool | str:
        """Or, in a few words, why the node cannot take a job now."""

    def largest_job(self, pool: Pool, asked: int) -> int: ...

    def command(self, job: "Submission") -> list[str]:
        """For a dry run to print."""

    def submit(self, job: "Submission") -> str:
        """Returns the job's id."""

    def read_queue(self) -> dict[str, Queued]:
        """The jobs that have not ended, by id."""

    def ask_to_stop(self, id: str) -> None:
        """Its run then writes its report."""

    def cancel(self, id: str, *, only_pending: bool = False) -> None: ...

    def how_to_cancel(self, ids: Collection[str] = (), name: str = "") -> str:
        """A command for the user, for these jobs or for all of that name."""


class Submission(NamedTuple):
    name: str
    """The same for all of a sweep's jobs."""
    pool: Pool
    nodes: Sequence[str]
    arguments: Sequence[str]
    """Of `orchestrate`."""
    folder: Path
    log: Path
    history: Path
