"""A sweep's folder: the record of its jobs, and a run's folder for each."""

from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Literal

from orchestrator.errors import BadInput
from orchestrator.inventory.records import Record
from orchestrator.results.folder import RESULTS, load_stored, write_whole
from orchestrator.results.records import FORMAT

SWEEP = "sweep.json"

Ending = Literal["ran", "withdrawn", "missed"]
"""A job left results, or gave way when a node was taken or the sweep was stopped, or left none."""


class Job(Record):
    name: str
    """That of its run's folder, and of its log."""
    nodes: tuple[str, ...]
    submitted: datetime
    id: str | None = None
    """The scheduler's. None if it refused the job."""
    ending: Ending | None = None
    said: str = ""
    """Its run's headline, or why it has none."""
    exit: int | None = None


class SweepRecord(Record):
    format: int = FORMAT
    name: str
    started: datetime
    jobs: tuple[Job, ...] = ()
    exit: int | None = None
    """None until the sweep has ended."""

    @classmethod
    def read(cls, folder: Path) -> "SweepRecord":
        return load_stored(folder / SWEEP, cls, "a sweep's record")

    def write(self, folder: Path) -> None:
        write_whole(folder / SWEEP, self.model_dump_json(indent=1) + "\n")


def runs_of_sweep(folder: Path) -> list[Path]:
    return sorted(found.parent for found in folder.glob(f"*/{RESULTS}"))


def free_folder(out: Path | None, stem: str) -> Path:
    """Its absolute path. It is not made yet."""
    if out is None:
        names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
        return next(path for name in names if not (path := Path("runs", name)).exists()).absolute()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise BadInput(f"{out} is not an empty folder. Choose another.")
    return out.absolute()
