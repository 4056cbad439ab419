"""Holds a bisection load to its own earlier nights, which takes no topology."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from orchestrator.analysis.speed.references import FEWEST_NIGHTS
from orchestrator.analysis.speed.robust import MEDIAN_VARIANCE, trimmed_spread, widened
from orchestrator.results.bisections import LoadSeries, rate_of
from orchestrator.results.past import Past
from orchestrator.results.records import CaseResult


class Fall(NamedTuple):
    loss: float
    """Of the total or of a port's rate, whichever fell less."""
    errors: float
    """The same in standard errors."""
    usual: float
    """The total, in GB/s."""
    against: str


def _chance(cases: Sequence[CaseResult]) -> float:
    """How far collisions and the draw of partners move the mean rate, at least.

    The cases between two nodes may all stay within a leaf, so they count as one draw.
    """
    draws = defaultdict(list)
    for case in cases:
        draws[case.nodes].append(rate_of(case))
    mean = fmean(map(rate_of, cases))
    return math.hypot(*(sum(rates) - mean * len(rates) for rates in draws.values())) / len(cases)


def _falls(
    past: Past, series: LoadSeries, total: float, cases: Sequence[CaseResult]
) -> Iterator[Fall]:
    rows = [past.rows[each] for each in series if each in past.rows]
    for against, table in (("its own history", past.recent), ("its first nights", past.earliest)):
        nights = [row[~np.isnan(row)] for row in table[rows]]
        if not rows or (count := min(map(len, nights))) < FEWEST_NIGHTS:
            continue
        usual, per_port = (float(np.median(each)) for each in nights)
        loss = 1 - max(total / usual, fmean(map(rate_of, cases)) / per_port)
        least = _chance(cases) / per_port  # A few nights may agree by luck.
        spread = max(widened(trimmed_spread(nights[1] / per_port - 1), count), least)
        yield Fall(loss, loss / spread / math.sqrt(1 + MEDIAN_VARIANCE / count), usual, against)


def fall_of(
    past: Past, series: LoadSeries, total: float, cases: Sequence[CaseResult]
) -> Fall | None:
    """`cases` are those that no sick port or leaf slows. None with too few nights."""
    return max(_falls(past, series, total, cases), default=None)
