"""The index of runs. The run folders stay the truth, and it can be rebuilt from them."""

import os
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from sqlite3 import Connection
from typing import Any, NamedTuple

from orchestrator.errors import BadInput
from orchestrator.results.entry import write_entry
from orchestrator.results.fleet import Standing, Tries, read_standings, read_tries, write_missed
from orchestrator.results.index import Damaged, moment, reading, writing
from orchestrator.results.part_history import Night, read_nights
from orchestrator.results.past import Past, read_past
from orchestrator.results.records import Results

__all__ = ["History", "Listed", "Past", "Reading"]

FILE = "history.sqlite"


class Listed(NamedTuple):
    started: datetime
    id: str
    name: str
    exit: int
    headline: str
    nodes: int
    cases: int
    injected: bool
    folder: str


class Reading(NamedTuple):
    """One case in one run. Bandwidth is in GB/s and latency in us."""

    started: datetime
    run: str
    case: str
    test: str
    size: int | None
    producer: str
    consumer: str
    status: str
    code: str | None
    bandwidth: float | None
    latency: float | None
    method: str
    devices: list[str]
    metrics: dict[str, dict[str, Any]] = {}
    """The `value` and `unit` of each other metric that has a direction."""


def _default_place() -> Path:
    if named := os.environ.get("ORCHESTRATE_HISTORY"):
        return Path(named)
    data = Path(os.environ.get("XDG_DATA_HOME", ""))
    return (data if data.is_absolute() else Path("~/.local/share")) / "orchestrate" / FILE


def _metrics(db: Connection, run: int, path: int) -> dict[str, dict[str, Any]]:
    query = "SELECT value FROM figures WHERE run = ? AND series = ?"
    return {
        name: {"value": value, "unit": unit}
        for id, name, unit in db.execute("SELECT * FROM metrics ORDER BY name").fetchall()
        for (value,) in db.execute(query, (run, path ^ id))
    }


class History:
    """Each method raises BadInput, with the remedy, if the index cannot be used."""

    def __init__(self, path: Path | None = None) -> None:
        # Unlike Path's methods, these two never raise, which leaves errors to the first use.
        place = os.path.expanduser(path or _default_place())  # noqa: PTH111
        self.path = Path(place, FILE) if os.path.isdir(place) else Path(place)  # noqa: PTH112

    def record(self, folder: Path, results: Results) -> None:
        """Adds a run, in place of any entry that it has already."""
        with writing(self.path) as db:
            write_entry(db, folder, results)

    def past(self, results: Results) -> Past:
        """What the runs that started before this one, with no injected fault, found."""
        with reading(self.path) as db:
            return read_past(db, results)

    def runs(self, name: str | None = None, last: int = -1) -> list[Listed]:
        """The oldest first."""
        with reading(self.path) as db:
            rows = db.execute(
                "SELECT started, id, name, exit, headline, nodes, cases, injected, folder "
                "FROM runs WHERE name = coalesce(?, name) ORDER BY started DESC LIMIT ?",
                (name, last),
            ).fetchall()
        return [Listed._make((moment(r[0]), *r[1:7], bool(r[7]), r[8])) for r in reversed(rows)]

    def readings(
        self, path: str, *, test: str | None = None, name: str | None = None, last: int = -1
    ) -> list[Reading]:
        """The `last` runs' figures for a case's id, or for a case's `path`, case by case."""
        producer, _, consumer = (end.strip() for end in path.partition("->"))
        with reading(self.path) as db:
            rows = db.execute(
                "SELECT started, runs.id, case_id, test, size, producer, consumer, status, code,"
                " bandwidth, latency, method, devices, key, path "
                "FROM paths CROSS JOIN runs CROSS JOIN cases "
                "WHERE run = key AND path = paths.id AND NOT injected"
                " AND (case_id = ? OR producer = ? COLLATE NOCASE AND consumer = ? COLLATE NOCASE)"
                " AND test = coalesce(?, test) AND name = coalesce(?, name) "
                "ORDER BY test, size, case_id, started",
                (path.strip(), producer, consumer, test, name),
            ).fetchall()
            kept = set(sorted({row[0] for row in rows})[-last if last > 0 else 0 :])
            return [
                Reading._make((moment(started), *fields, devices.split(), _metrics(db, key, id)))
                for started, *fields, devices, key, id in rows
                if started in kept
            ]

    def nights(self, part: str, *, name: str | None = None, last: int = 0) -> list[Night]:
        """The `last` runs of a node, or of a GPU or a port by its place, serial number or UUID."""
        with reading(self.path) as db:
            return read_nights(db, part, name, last)

    def standings(self, name: str | None = None) -> list[Standing]:
        """Of each node that it knows, in the runs of one scenario or of all."""
        with reading(self.path) as db:
            return read_standings(db, name)

    def tries(self, name: str, nodes: Iterable[str]) -> dict[str, Tries]:
        """When the scenario of this name last verified each node, and what was tried since."""
        with reading(self.path) as db:
            return {node: read_tries(db, name, node) for node in nodes}

    def record_missed(
        self, name: str, nodes: Iterable[str], when: datetime, reason: str, folder: Path
    ) -> None:
        """Notes that a job for these nodes left no results."""
        with writing(self.path) as db:
            write_missed(db, name, nodes, when, reason, folder)

    def create(self) -> None:
        """Makes it if it is not there, and so shows that it can be written."""
        with writing(self.path):
            pass

    def rebuild(self, runs: Iterable[tuple[Path, Results]]) -> int:
        """Replaces the index by one of these runs. The old one is kept, as NAME.old."""
        try:
            with reading(self.path):  # A newer index, or another program's, is refused.
                pass
        except Damaged:
            pass
        fresh = self.path.with_name(f".{self.path.name}.{os.getpid()}")
        try:
            with writing(fresh) as db:
                for folder, results in runs:
                    write_entry(db, folder, results)
                count: int = db.execute("SELECT count(*) FROM runs").fetchone()[0]
            if not count:
                raise BadInput(f"no run could be read, so {self.path} was left as it is")
            for suffix in ("", "-journal"):  # An old journal would be played into the new file.
                old = Path(f"{self.path}{suffix}")
                if old.exists():
                    old.replace(f"{self.path}.old{suffix}")
            fresh.replace(self.path)
        except OSError as error:
            raise BadInput(f"the history {self.path}: {error.strerror}") from error
        finally:
            if os.path.exists(fresh):  # noqa: PTH110
                fresh.unlink()
        return count
