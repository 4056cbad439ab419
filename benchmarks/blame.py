"""How often blame names the planted faults, and how often it drains a healthy node.

    python benchmarks/blame.py                                # 1,000 nights of each kind
    python benchmarks/blame.py --only faulty --nights 50 --nodes 64
    python benchmarks/blame.py --only faulty --first 17 --nights 1 --explain
    python benchmarks/blame.py --only colliding --nights 200

The nights are made up, by tests/trials/, and are the same on every run.
"""

import argparse
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).parents[1]))

from orchestrator.results.history import History
from tests.trials import nights


def faulty(seeds: range, size: int | None) -> Iterator[tuple[int, nights.Night]]:
    return ((seed, nights.faulty(seed, size)) for seed in seeds)


def drop(seeds: range, size: int | None) -> Iterator[tuple[int, nights.Night]]:
    return ((seed, nights.with_a_small_drop(seed, size)) for seed in seeds)


def healthy(seeds: range, size: int | None) -> Iterator[tuple[int, nights.Night]]:
    """Every fourth cluster keeps a history of its nights."""
    with TemporaryDirectory() as folder:
        for seed in seeds:
            cluster = seed // nights.NIGHTS
            history = None if cluster % 4 else History(Path(folder, f"{cluster}.sqlite"))
            yield seed, nights.healthy(seed, size, history)


def colliding(seeds: range, size: int | None) -> Iterator[tuple[int, nights.Night]]:
    return ((seed, nights.with_collisions(seed, size)) for seed in seeds)


def exclusive(seeds: range, size: int | None) -> Iterator[tuple[int, nights.Night]]:
    """The nights of `colliding` that have a topology, with `exclusive_uplinks`."""
    described = (seed for seed in seeds if nights.cluster_of(seed, size).described)
    return ((seed, nights.with_collisions(seed, size, exclusive=True)) for seed in described)


def score(seed: int, night: nights.Night, explain: bool) -> Counter[str]:
    lasting = [fault for fault in night.faults if fault.lasting]
    shown = [fault for fault in lasting if night.shows(fault)]
    missed = [fault for fault in shown if not night.is_named(fault)]
    within = list(filter(night.is_within_a_named_switch, missed))
    passing = [fault for fault in night.faults if not fault.lasting and night.shows(fault)]
    alarmed = bool(night.alarms) and not night.faults
    in_one_node = [fault for fault in shown if len(fault.nodes) == 1]
    passed = [fault for fault in shown if "healthy" in night.states(fault)]
    if missed or passed or night.wrongly_drained or night.wrongly_named or alarmed or explain:
        print(f"seed {seed}: {night.cluster}, {night.hardware.rounds} rounds", file=sys.stderr)
        said = [f"{'MISSED' if f in missed else 'planted'} {f}" for f in night.faults]
        said += (f"DRAINED {name}" for name in sorted(night.wrongly_drained)[:4])
        said += (f"ACCUSED {name}" for name in sorted(night.wrongly_named)[:4])
        said += (f"PASSED a node with the {fault.kind}" for fault in passed)
        said += (f"{f.code}: {f.summary}" for f in night.alarms[: 40 if explain else 3])
        print(*(f"  {line[:220]}" for line in said), sep="\n", file=sys.stderr)
    fabric = f"{night.cluster.routing} routing, {'' if night.cluster.described else 'no '}topology"
    return Counter(
        {
            "nights": 1,
            "nights that drained a healthy node": int(bool(night.wrongly_drained)),
            "nights that named a healthy node's part": int(bool(night.wrongly_named)),
            "healthy nights with a warning or failure": int(alarmed),
            "lasting faults": len(lasting),
            "lasting faults that changed a case": len(shown),
            "lasting faults named": len(shown) - len(missed),
            "lasting faults named only by sends over adaptive routes": sum(
                map(night.is_named_only_by_sends, shown)
            ),
            "lasting faults not named, but within a named switch": len(within),
            "other lasting faults not named, and wholly hidden by another": sum(
                fault not in night.hardware.seen for fault in missed if fault not in within
            ),
            "lasting faults that left a node of theirs healthy": len(passed),
            "lasting faults in one node": len(in_one_node),
            "lasting faults in one node, drained": sum(
                night.states(fault) == {"drain"} for fault in in_one_node
            ),
            "intermittent faults that changed a case": len(passing),
            "intermittent faults named": sum(map(night.is_named, passing)),
        }
        | Counter(f"missed: {fault.kind} {fault.effect}, {fabric}" for fault in missed)
    )


def main() -> None:
    kinds = {kind.__name__: kind for kind in (faulty, healthy, drop, colliding, exclusive)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=kinds, nargs="+", default=["faulty", "healthy", "drop"])
    parser.add_argument("--nights", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--nodes", type=int, help="left out, each cluster draws its size")
    parser.add_argument("--explain", action="store_true", help="print every night's findings")
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.nights)
    for name in arguments.only:
        total, rounds, start = Counter[str](), Counter[int](), time.process_time()
        for seed, night in kinds[name](seeds, arguments.nodes):
            total.update(score(seed, night, arguments.explain))
            rounds[night.cluster.size] = max(rounds[night.cluster.size], night.hardware.rounds)
        print(f"{name}, in {time.process_time() - start:.0f} s of CPU")
        print(*(f"  {what}: {count}" for what, count in total.items()), sep="\n")
        print(f"  most rounds across nodes, by size: {dict(sorted(rounds.items()))}", flush=True)


if __name__ == "__main__":
    main()
