"""How long `fleet`, a sweep's choice and one job's look at its past take, after a year of sweeps.

    python -m benchmarks.fleet [--nodes 1024] [--days 365] [--out DIR]

The history is made up: each node is in one job of four a day. One day's jobs are recorded as runs
are, and their rows are copied to the other days. Times are of the CPU.
"""

import argparse
import random
import sqlite3
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from orchestrator.report.fleet_view import FleetView, fleet_metrics, fleet_page
from orchestrator.results.history import History
from orchestrator.results.node_verdicts import with_verdicts
from orchestrator.results.records import Results
from orchestrator.runner.sweep.choice import Candidate, choose
from tests.support import planted

_COPIED = {
    "runs": "key + :by, id || '-' || :by, name, started - :ago, folder, injected, whole, exit,"
    " headline, nodes, cases, images FROM runs WHERE key",
    "nodes": "name, run + :by, inventory, verified, good FROM nodes WHERE run",
    "verdicts": "name, run + :by, state, reason FROM verdicts WHERE run",
    "whole_nodes": "name, run + :by FROM whole_nodes WHERE run",
    "cases": "run + :by, path, status, code, bandwidth, latency, norm, missed FROM cases WHERE run",
}


def _job(first: int, started: datetime) -> Results:
    site = planted.Site([planted.node(number, gpus=2) for number in range(first, first + 4)])
    run = {"id": f"{first} {started}", "started": started, "narrowed": True, "partly_tested": ()}
    return with_verdicts(planted.Night(site).results(**run))


def _fill(history: History, nodes: int, days: int) -> None:
    rng, now = random.Random(0), datetime.now(UTC)
    for first in range(0, nodes, 4):
        history.record(Path("job"), _job(first, now - timedelta(hours=rng.uniform(1, 24))))
    with closing(sqlite3.connect(history.path)) as db, db:
        (jobs,) = db.execute("SELECT max(key) FROM runs").fetchone()
        for table, select in _COPIED.items():
            db.execute(f"CREATE TEMP TABLE {table} AS SELECT * FROM main.{table}")
            for day in range(1, days):
                shift = {"by": day * jobs, "ago": day * 86400}
                db.execute(f"INSERT INTO main.{table} SELECT {select} <= {jobs}", shift)
        db.execute("UPDATE paths SET first = first - ?", (days * 86400,))


def _timed(what: str, step: Callable[[], object]) -> None:
    start = time.process_time()
    step()
    print(f"{what:34} {time.process_time() - start:6.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1024)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--out", type=Path, help="keep the history in this folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        history, now = History(Path(arguments.out or folder, "history.sqlite")), datetime.now(UTC)
        if not history.path.exists():
            _fill(history, arguments.nodes, arguments.days)

        def show() -> object:
            view = FleetView.of(history.standings(), None, None, now, 7 * 86400)
            return fleet_page(view), fleet_metrics(view)

        def choose_all() -> object:
            tries = history.tries("nightly", map(planted.host, range(arguments.nodes)))
            return choose((Candidate(name, None, 4, its) for name, its in tries.items()), 10**6)

        job = _job(0, now)
        _timed("fleet, with its page and metrics", show)
        _timed("choosing, with every node idle", choose_all)
        _timed("the past of one job", lambda: history.past(job))


if __name__ == "__main__":
    main()
