"""What the runs before one run say about its paths and nodes."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from sqlite3 import Connection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orchestrator.collector import collector_paused
from orchestrator.inventory.records import Node
from orchestrator.results.bisections import load_figures
from orchestrator.results.former_names import former_signatures
from orchestrator.results.index import moment
from orchestrator.results.medians import FLEET, Series
from orchestrator.results.node_entries import runs_on_other_machines, with_counters
from orchestrator.results.paths import Paths, bandwidth, quantities, quantity_id
from orchestrator.results.ports import series_of
from orchestrator.results.records import Results
from orchestrator.results.switches import Switches

RECENT = 14
"""A path's norm is this many of its latest good figures."""
EARLIEST = 7
"""Drift is measured from this many of its first."""
TREND = 30
"""The most earlier points that a trend has."""

Figures = NDArray[np.float64]


class Seen(NamedTuple):
    """A node as an earlier run found it."""

    node: Node
    when: datetime


class Named(NamedTuple):
    """A finding of an earlier run, on one part."""

    when: datetime
    code: str
    severity: str
    device: str | None
    """The `identity` of the GPU or port that the part's name then stood for."""


@dataclass(frozen=True)
class Past:
    rows: dict[int, int]
    """For each series, its row in the arrays below. They hold NaN where none is known."""
    recent: Figures
    earliest: Figures
    """Empty for a path whose whole history is still among the recent figures."""
    nights: tuple[tuple[datetime, Figures], ...]
    """Every path's figure in the latest runs, good or not, the oldest run first."""
    medians: dict[Series, list[tuple[datetime, float]]]

    last_run: datetime | None
    """When the same scenario last ran. The four fields below are of that scenario only."""
    statuses: dict[str, str]
    """For a case's id, whether it passed or failed when it was last judged."""
    images: dict[str, str]
    last_seen: dict[str, Seen]
    last_good: dict[str, Seen]
    last_verified: dict[str, datetime]
    missed: dict[int, float]
    """For the signature of a path that was slow when it was last timed, what would have passed.
    Only a narrowed run needs it, for that may hold nothing but the slow paths."""
    new_method: frozenset[str] = frozenset()
    """The cases that are measured by a new method for the first time, which ends their history."""
    inventories: dict[str, list[Seen]] = field(default_factory=dict)
    """Each state that a node was ever found in, under any scenario, the latest first."""
    last_read: dict[str, Seen] = field(default_factory=dict)
    """Each node as the latest run of any scenario found it. Only these have `counters`."""
    named: dict[str, list[Named]] = field(default_factory=dict)
    """By a part's name, its warnings and failures, the latest first. They are those of the last
    `RECENT` runs, of as many of this scenario, and of as many on each of this run's nodes."""


class _Run(NamedTuple):
    key: int
    name: str
    started: float
    whole: bool
    cases: int
    images: str


class _Walk:
    """Goes through runs, asking each only for the paths that still lack figures."""

    def __init__(self, db: Connection, results: Results, earlier: dict[str, list[Seen]]) -> None:
        paths = Paths(results.nodes)
        cases = {paths.signature(case): case for case in results.cases if case.metrics}
        query = "SELECT id, first FROM paths WHERE id IN (SELECT value FROM json_each(?))"
        nodes = {name: [seen.node for seen in each] for name, each in earlier.items()}
        former = dict(former_signatures(cases, paths, nodes))
        self._first_of_path: dict[int, float] = {}
        heirs: dict[int, int] = {}
        for stored, since in db.execute(query, (json.dumps([*cases, *former]),)):
            id = former.get(stored, stored)
            self._first_of_path[id] = min(since, self._first_of_path.get(id, since))
            if id != stored and not cases[id].drawn:
                heirs |= {stored ^ q: id ^ q for q in map(quantity_id, quantities(cases[id]))}
        series = {
            id ^ quantity_id(quantity): first
            for id, first in self._first_of_path.items()
            if not cases[id].drawn
            for quantity in quantities(cases[id])
        }
        query = "SELECT min(started) FROM runs WHERE EXISTS (SELECT 1 FROM ports WHERE run = key)"
        if (first := db.execute(query).fetchone()[0]) is not None:
            switches = Switches(results)
            series |= {
                id: first
                for case in cases.values()
                if case.drawn
                for quantity in quantities(case)
                for id in series_of(case, paths, switches, quantity)
            }
            series |= {id: first for id, _, _ in load_figures(results)}
        known = sorted(series.items())
        self.db, self._paths, self._cases = db, paths, cases
        self.ids = np.array([id for id, _ in known], np.int64)
        self.first = np.array([first for _, first in known], np.float64)
        # The keys that a row's figures are stored under: its own, and those of its former names.
        keys = np.append(self.ids, np.fromiter(heirs, np.int64))
        rows = np.searchsorted(self.ids, np.append(self.ids, np.fromiter(heirs.values(), np.int64)))
        order = np.argsort(keys)
        self._keys, self._rows = keys[order], rows[order]

    def new_method(self, started: float) -> frozenset[str]:
        known = {id for id, first in self._first_of_path.items() if first < started}
        new = {c.id: c for id, c in self._cases.items() if id not in known and bandwidth(c)}
        if not new:
            return frozenset()
        earlier = self.db.execute(
            "SELECT id, case_id, coalesce(key, method) FROM paths LEFT JOIN method_keys USING (id) "
            "WHERE first < ? AND coalesce(key, method) != '' "
            "AND case_id IN (SELECT value FROM json_each(?))",
            (started, json.dumps(list(new))),
        )
        signature = self._paths.signature_by
        return frozenset(case for id, case, method in earlier if id == signature(new[case], method))

    def _read(self, run: _Run, wanted: NDArray[np.bool_]) -> tuple[Figures, NDArray[np.bool_]]:
        query = "SELECT series, value, norm FROM judged WHERE run = ?"
        if 2 * wanted.sum() > run.cases:
            cursor = self.db.execute(query, (run.key,))
        else:
            query += " AND series IN (SELECT value FROM json_each(?))"
            keys = self._keys[wanted[self._rows]]
            cursor = self.db.execute(query, (run.key, json.dumps(keys.tolist())))
        found = np.fromiter(cursor, [("path", "i8"), ("value", "f8"), ("norm", "?")])
        at = np.searchsorted(self._keys, found["path"]).clip(max=len(self._keys) - 1)
        rows = self._rows[at]
        ours = (self._keys[at] == found["path"]) & wanted[rows]
        values, norm = np.full(len(self.ids), np.nan), np.zeros(len(self.ids), bool)
        values[rows[ours]], norm[rows[ours]] = found["value"][ours], found["norm"][ours]
        return values, norm

    def fill(
        self, figures: Figures, runs: Sequence[_Run], only: NDArray[np.bool_]
    ) -> Iterator[tuple[datetime, Figures]]:
        count = np.zeros(len(self.ids), np.intp)
        for run in runs:
            if not (lacking := only & (count < figures.shape[1])).any():
                return
            if (wanted := lacking & (self.first <= run.started)).any():
                values, norm = self._read(run, wanted)
                figures[norm, count[norm]] = values[norm]
                count += norm
                if not np.isnan(values).all():
                    yield moment(run.started), values


def _statuses(db: Connection, runs: Sequence[_Run]) -> dict[str, str]:
    """A narrowed run says little, so this goes back to the last run of the whole scenario."""
    statuses: dict[str, str] = {}
    for run in runs:
        judged = db.execute(
            "SELECT case_id, status FROM cases JOIN paths ON paths.id = path "
            "WHERE run = ? AND status IN ('pass', 'fail')",
            (run.key,),
        )
        earlier = dict(judged)
        statuses = earlier | statuses
        if run.whole and earlier:
            break
    return statuses


def _missed(db: Connection, runs: Sequence[_Run]) -> dict[int, float]:
    missed: dict[int, float] = {}
    for run in reversed(runs):
        recovered = db.execute(
            "SELECT series FROM judged WHERE run = ? AND norm "
            "AND series IN (SELECT value FROM json_each(?))",
            (run.key, json.dumps(list(missed))),
        )
        for (path,) in recovered.fetchall():
            del missed[path]
        query = "SELECT series, missed FROM judged WHERE run = ? AND missed NOT NULL"
        missed.update(db.execute(query, (run.key,)))
    return missed


def _medians(db: Connection, runs: Sequence[_Run]) -> dict[Series, list[tuple[datetime, float]]]:
    points = defaultdict(list)
    query = "SELECT test, kind, subject, bandwidth FROM medians WHERE run = ?"
    for run in reversed(runs):
        for test, kind, subject, value in db.execute(query, (run.key,)):
            if run.whole or subject != FLEET:
                points[Series(test, kind, subject)].append((moment(run.started), value))
    return {series: its[-TREND:] for series, its in points.items()}


_EARLIER = (
    "started < :started AND runs.id != :id AND NOT injected"
    " AND runs.key NOT IN (SELECT value FROM json_each(:elsewhere))"
)
_OURS = "nodes.name IN (SELECT value FROM json_each(:nodes))"


def _concerned(results: Results) -> str:
    """A narrowed run misses no node, so it need not read the others."""
    return _OURS if results.run.narrowed else "TRUE"


def _nodes_by_run(db: Connection, results: Results) -> dict[int, list[str]]:
    """Which of this run's nodes each earlier run had. A run with none of them is left out."""
    by_run = defaultdict(list)
    for name, key in db.execute(f"SELECT name, run FROM nodes WHERE {_OURS}", _about(db, results)):
        by_run[key].append(name)
    return dict(by_run)


def _latest(runs: Sequence[_Run], nodes: dict[int, list[str]], most: int) -> list[_Run]:
    """The latest runs, and as many for each node: a sweep's other jobs must not crowd those out."""
    taken, kept = Counter[str](), []
    for number, run in enumerate(runs):
        short = [name for name in nodes.get(run.key, ()) if taken[name] < most]
        taken.update(short)
        if short or number < most:
            kept.append(run)
    return kept


def _seen(db: Connection, results: Results, *, good: bool) -> dict[str, Seen]:
    # With max(), SQLite takes the other columns from the row that holds the maximum.
    rows = db.execute(
        "SELECT node, started FROM inventories JOIN ("
        "  SELECT inventory, max(started) AS started FROM nodes JOIN runs ON key = run"
        f" WHERE {_EARLIER} AND {_concerned(results)} AND runs.name = :name AND good >= :good"
        "  GROUP BY nodes.name"
        ") ON id = inventory",
        _about(db, results) | {"good": good},
    )
    seen = (Seen(Node.model_validate_json(node), moment(started)) for node, started in rows)
    return {each.node.name: each for each in seen}


def _inventories(db: Connection, results: Results) -> dict[str, list[Seen]]:
    rows = db.execute(
        "SELECT name, node, started FROM inventories JOIN ("
        "  SELECT nodes.name, inventory, max(started) AS started FROM nodes JOIN runs ON key = run"
        f" WHERE {_EARLIER} AND {_OURS} GROUP BY inventory"
        ") ON id = inventory ORDER BY started DESC",
        _about(db, results),
    )
    seen = defaultdict(list)
    for name, node, started in rows:
        seen[name].append(Seen(Node.model_validate_json(node), moment(started)))
    return dict(seen)


def _last_read(db: Connection, results: Results) -> dict[str, Seen]:
    rows = db.execute(
        "SELECT name, node, readings, started FROM ("
        "  SELECT nodes.name, run, inventory, max(started) AS started"
        f" FROM nodes JOIN runs ON key = run WHERE {_EARLIER} AND {_OURS} GROUP BY nodes.name"
        ") JOIN inventories ON inventories.id = inventory"
        " LEFT JOIN node_counters USING (name, run) LEFT JOIN counters ON counters.id = counters",
        _about(db, results),
    )
    return {name: Seen(with_counters(*stored), moment(started)) for name, *stored, started in rows}


def _named(db: Connection, runs: Sequence[_Run]) -> dict[str, list[Named]]:
    named = defaultdict(list)
    query = "SELECT part, code, severity, device FROM findings WHERE run = ?"
    for run in runs:
        for part, *found in db.execute(query, (run.key,)):
            named[part].append(Named(moment(run.started), *found))
    return dict(named)


def _about(db: Connection, results: Results) -> dict[str, object]:
    run, elsewhere = results.run, json.dumps(runs_on_other_machines(db, results.nodes))
    about = {"started": run.started.timestamp(), "id": run.id, "name": run.name}
    nodes = json.dumps([node.name for node in results.nodes])
    return about | {"elsewhere": elsewhere, "nodes": nodes}


@collector_paused()
def read_past(db: Connection, results: Results) -> Past:
    query = f"SELECT key, name, started, whole, cases, images FROM runs WHERE {_EARLIER}"
    runs = [_Run(*row) for row in db.execute(f"{query} ORDER BY started DESC", _about(db, results))]
    same = [run for run in runs if run.name == results.run.name]
    nodes = _nodes_by_run(db, results)
    lately = _latest(same, nodes, TREND)
    with_findings = {*_latest(runs, nodes, RECENT), *_latest(same, nodes, RECENT)}
    # A path's and a port's history is in the runs that had its node.
    with_figures = [run for run in runs if run.key in nodes or not results.run.narrowed]

    inventories = _inventories(db, results)
    walk = _Walk(db, results if runs else results.model_copy(update={"cases": ()}), inventories)
    recent, earliest = (np.full((len(walk.ids), most), np.nan) for most in (RECENT, EARLIEST))
    nights: list[tuple[datetime, Figures]] = []
    for night in walk.fill(recent, with_figures, np.ones(len(walk.ids), bool)):
        if len(nights) < TREND:
            nights.append(night)
    for _ in walk.fill(earliest, with_figures[::-1], ~np.isnan(recent[:, -1])):
        pass

    verified = db.execute(
        "SELECT nodes.name, max(started) FROM nodes JOIN runs ON key = run "
        f"WHERE {_EARLIER} AND {_concerned(results)} AND verified GROUP BY nodes.name",
        _about(db, results),
    )
    return Past(
        rows={signature: row for row, signature in enumerate(walk.ids.tolist())},
        recent=recent,
        earliest=earliest,
        nights=tuple(reversed(nights)),
        medians=_medians(db, lately),
        last_run=moment(same[0].started) if same else None,
        statuses=_statuses(db, lately),
        images={t: i for run in same[:TREND][::-1] for t, i in json.loads(run.images).items()},
        last_seen=_seen(db, results, good=False),
        last_good=_seen(db, results, good=True),
        inventories=inventories,
        last_read=_last_read(db, results),
        named=_named(db, sorted(with_findings, key=lambda run: -run.started)),
        last_verified={name: moment(started) for name, started in verified},
        missed=_missed(db, lately) if results.run.narrowed else {},
        new_method=walk.new_method(results.run.started.timestamp()),
    )
