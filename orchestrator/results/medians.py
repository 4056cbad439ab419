"""One figure for each test and night, for the fleet and for each node: what trends are made of."""

from collections import defaultdict
from statistics import median
from typing import NamedTuple

from orchestrator.results.paths import Paths, bandwidth, digest
from orchestrator.results.records import Results

FLEET = "fleet"
MOST_NODES = 64
"""A larger run keeps only the fleet's figure."""


class Series(NamedTuple):
    test: str
    kind: int
    subject: str


def subject_of(node: str) -> str:
    """A node's name, unless that is the word for all nodes. No host's name has a colon."""
    return f"node:{node}" if node == FLEET else node


def medians(results: Results) -> dict[Series, tuple[float, int]]:
    """The median bandwidth at each test's largest size, and how many cases it is the median of."""
    cases = [c for c in results.cases if not (c.retest or c.inject) and bandwidth(c)]
    largest: dict[str, int] = {}
    for case in cases:
        largest[case.test] = max(largest.get(case.test, 0), case.size or 0)

    paths, by_node = Paths(results.nodes), len(results.nodes) <= MOST_NODES
    figures = defaultdict(list)
    for case in cases:
        if (case.size or 0) == largest[case.test]:
            kind, value = paths.kind(case), case.metrics["bandwidth"].value
            for subject in {FLEET, *map(subject_of, case.nodes)} if by_node else [FLEET]:
                figures[case.test, kind, subject].append(value)
    return {
        Series(test, digest(*kind), subject): (median(values), len(values))
        for (test, kind, subject), values in figures.items()
    }
