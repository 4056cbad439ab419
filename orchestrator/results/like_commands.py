"""What the cases of one kind of command say about the command itself, and not about a node."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from statistics import median

from orchestrator.results.records import CaseResult

FEWEST_STEPS = 20
"""A command's figure can show a slow path if it is this many units of its last digit."""


def _is_coarse(values: list[float]) -> bool:
    """As a count of retries is, or a time in whole seconds. Chance alone can double those."""
    last_digit = min(0, *(int(Decimal(repr(v)).normalize().as_tuple().exponent) for v in values))
    return median(values) < FEWEST_STEPS * 10.0**last_digit


@dataclass
class LikeCommands:
    cases: list[CaseResult]

    @cached_property
    def fail_everywhere(self) -> bool:
        """Whether they failed on all their nodes, with no one node to explain it.

        A command that names a GPU or a port outright passes on that one, and fails on the others.
        So of a run on one node, the same is asked of its GPUs.
        """
        cases = [c for c in self.cases if c.status in ("pass", "fail") and not c.retest]
        failed = [case for case in cases if case.status == "fail" and not case.slow]
        nodes = {node for case in cases for node in case.nodes}
        if not failed or {node for case in failed for node in case.nodes} != nodes:
            return False
        if len(nodes) > 1:
            return not nodes.intersection(*(case.nodes for case in failed))
        common = set(failed[0].ends).intersection(*(case.ends for case in failed))
        return not common and 2 * len(failed) > len(cases)

    @cached_property
    def _intermittent(self) -> set[frozenset[str]]:
        return {frozenset(case.nodes) for case in self.cases if case.code == "intermittent"}

    def are_intermittent_beyond(self, nodes: Collection[str]) -> bool:
        """Whether one failed and then passed with none of these nodes."""
        return any(others.isdisjoint(nodes) for others in self._intermittent)

    @cached_property
    def _coarse(self) -> set[str]:
        figures = defaultdict(list)
        for case in self.cases:
            for name, metric in case.metrics.items():
                figures[name].append(metric.value)
        return {name for name, values in figures.items() if _is_coarse(values)}

    def is_coarse(self, metric: str) -> bool:
        return metric in self._coarse
