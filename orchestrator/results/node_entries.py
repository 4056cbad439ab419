"""What the history keeps of each node in a run: its inventory, counters, verdict and findings."""

import json
from collections.abc import Iterable, Iterator
from sqlite3 import Connection
from typing import Any

from orchestrator.inventory.like_nodes import answering
from orchestrator.inventory.records import Device, Nic, Node
from orchestrator.results.parts import VANISHED
from orchestrator.results.paths import digest
from orchestrator.results.records import Results
from orchestrator.scenario.hosts import LOCALHOST

_CHANGING = {"counters", "symptoms", "log"}
"""They are stored apart, so that a node's inventory is stored once for all its unchanged nights."""
_LISTS = ("devices", "nics")


def identity(part: Device | Nic) -> str | None:
    """What a GPU or a port is known by, wherever it sits."""
    return part.serial or part.id if isinstance(part, Device) else part.guid or part.serial


def identities(nodes: tuple[Node, ...]) -> dict[str, str | None]:
    """By a part's name."""
    gpus = ((node, gpu) for node in nodes for gpu in node.devices if gpu.kind != "cpu")
    ports = {f"{node.name}/{nic.name}": identity(nic) for node in nodes for nic in node.nics}
    return ports | {node.place(gpu): identity(gpu) for node, gpu in gpus}


def _stored(db: Connection, table: str, text: str) -> int:
    db.execute(f"INSERT OR IGNORE INTO {table} VALUES (?, ?)", (digest(text), text))
    return digest(text)


def write_inventory(db: Connection, run: int, node: Node) -> int:
    """Returns the inventory's id."""
    changing = {name: {"__all__": _CHANGING} for name in _LISTS}
    counters = _stored(
        db, "counters", node.model_dump_json(include=changing, exclude_defaults=True)
    )
    db.execute("INSERT OR REPLACE INTO node_counters VALUES (?, ?, ?)", (node.name, run, counters))
    return _stored(db, "inventories", node.model_dump_json(exclude=changing, exclude_defaults=True))


def with_counters(inventory: str, counters: str | None) -> Node:
    """`counters` is None for a run that the first release recorded."""
    node: dict[str, Any] = json.loads(inventory)
    for name, readings in json.loads(counters or "{}").items():
        for part, read in zip(node.get(name, ()), readings, strict=False):
            part.update(read)
    return Node.model_validate(node)


def _is_another_machine(before: Node, now: Node) -> bool:
    """A container has a new host name each time, and the first release recorded none."""
    old, new = ({gpu.id for gpu in answering(node)} for node in (before, now))
    known = before.scheduler_name or (old and new)
    return bool(known) and before.scheduler_name != now.scheduler_name and old.isdisjoint(new)


def runs_on_other_machines(db: Connection, nodes: Iterable[Node]) -> list[int]:
    """Machines that share a home folder share a history, and each is `localhost` to itself."""
    now = next((node for node in nodes if node.name == LOCALHOST and node.scheduler_name), None)
    if now is None:
        return []
    rows = db.execute(
        "SELECT node, json_group_array(run) FROM nodes JOIN runs ON key = run "
        "JOIN inventories ON inventories.id = inventory "
        "WHERE nodes.name = ? AND runs.nodes = 1 GROUP BY inventory",
        (LOCALHOST,),
    )
    others = (runs for old, runs in rows if _is_another_machine(Node.model_validate_json(old), now))
    return [key for runs in others for key in json.loads(runs)]


def _findings(results: Results) -> Iterator[tuple[object, ...]]:
    alarms = [found for found in results.findings if found.severity != "info" and found.parts]
    known = identities(results.nodes) if alarms else {}
    for found in alarms:
        for part in found.parts:
            known_as = known.get(part.name)
            if found.code == VANISHED:
                known_as = identity(found.gone) if found.gone else None
            yield part.name, known_as, found.code, found.severity, found.summary


def write_findings(db: Connection, run: int, results: Results) -> None:
    insert = f"INSERT OR IGNORE INTO findings VALUES ({run}, ?, ?, ?, ?, ?)"
    db.executemany(insert, _findings(results))
    db.executemany(
        f"INSERT OR REPLACE INTO verdicts VALUES (?, {run}, ?, ?)",
        ((name, each.state, each.reason) for name, each in results.verdicts.items()),
    )
    if results.run.narrowed and results.run.partly_tested is not None:
        whole = results.verdicts.keys() - set(results.run.partly_tested)
        insert = f"INSERT OR REPLACE INTO whole_nodes VALUES (?, {run})"
        db.executemany(insert, ((name,) for name in whole))
