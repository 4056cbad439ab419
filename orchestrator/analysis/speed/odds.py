"""Weighs a suspicion by its repeats, each against the healthy cases of the same turn.

Odds are natural logarithms of likelihood ratios. Noise alone gives odds of ln(N) in about one of
N tries, however long the measuring goes on, so it may stop as soon as they are clear.
"""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from orchestrator.analysis.speed.robust import FAR, MEDIAN_VARIANCE, Numbers, trimmed_spread
from orchestrator.analysis.speed.suspicions import (
    NEARLY_ALL,
    Expectation,
    Scatter,
    Suspicion,
    loss_of,
    shown_in,
)
from orchestrator.results.past import Figures
from orchestrator.results.paths import Quantity
from orchestrator.results.records import CaseResult

_NIGHTS = 2000
"""Noise alone may confirm a suspicion of one sort on one of so many nights."""
CLEAR = math.log(20)
_CONFIRMING = math.log(100)
"""What the repeats must say by themselves: the first figures may be of a moment that has passed."""
_BORNE_OUT = math.log(100 * _NIGHTS)
_SHARES = (NEARLY_ALL, 0.5, 0.15)
_SHARES_OF_ROUTES = (*_SHARES, 0.05)
"""Only one of many routes may take the slow cable."""
_PLAIN = 3
"""So many times the loss from which a path looks slow is no noise."""
_FEWEST_HEALTHY = 3
_FEWEST_PAIRS = 8
_MANY_REPEATS = 32

Verdict = Literal["slow", "under load", "intermittent", "in doubt", "unclear", "fine"]


class Weighed(NamedTuple):
    suspicion: Suspicion
    verdict: Verdict
    """As it would stand if nothing more were measured."""
    settled: bool
    cases: dict[str, Verdict]
    """Those of its cases that have a verdict of their own."""
    loss: float = 0.0


class _Repeat(NamedTuple):
    figure: float
    turn: int
    among_others: bool


class Odds:
    """For the suspicions of one expectation."""

    def __init__(
        self,
        of: Expectation,
        suspicions: Sequence[Suspicion],
        quantity: Quantity,
        repeats: Mapping[str, Sequence[CaseResult]],
        *,
        across: bool,
    ) -> None:
        """`across` says whether its cases cross nodes."""
        self._of, self._suspicions, self._across = of, suspicions, across
        self._repeats = {
            of.rows[id]: [
                _Repeat(math.log(quantity.score_of(c)), c.turn, c.among_others) for c in some
            ]
            for id, some in repeats.items()
            if id in of.rows and not math.isnan(of.usual[of.rows[id]])
        }
        pooled = {row for each in suspicions if each.scatter for row in each.rows.tolist()}
        lone = {int(each.rows[0]) for each in suspicions if not each.scatter} - pooled
        healthy = self._repeats.keys() - pooled - lone
        shifts = dict(self._shifts(healthy))
        for some in self._repeats.values():
            some[:] = (r._replace(figure=r.figure - shifts.get(r.turn, 0)) for r in some)
        self._lasting = self._lasting_share(healthy)

        lost = loss_of(of.figures, of.usual)
        again = {row: self._repeats[row][0].figure for row in lone if self._repeats.get(row)}
        by_chance = [
            row for row, figure in again.items() if 2 * figure > of.usual[row] + of.figures[row]
        ]
        self._outliers = np.sort(lost[by_chance])
        """The losses of the paths that looked slow, and were not at their first repeat."""
        self._held = max(1, len(again) - 2 * len(by_chance))

    def _shifts(self, healthy: Iterable[int]) -> Iterator[tuple[int, float]]:
        """How much faster than usual the healthy cases were in each turn."""
        turns = defaultdict(list)
        for row in healthy:
            for repeat in self._repeats[row]:
                turns[repeat.turn].append(repeat.figure - self._of.usual[row])
        noise = float(np.nanmedian(self._of.spread))
        for turn, faster in turns.items():
            if len(faster) >= _FEWEST_HEALTHY:
                shift, luck = np.median(faster), 2 * noise * (MEDIAN_VARIANCE / len(faster)) ** 0.5
                yield turn, float(shift if shift < 0 else max(shift - luck, 0))

    def _lasting_share(self, healthy: Iterable[int]) -> float:
        """Of a path's spread. It is all, until healthy cases are seen to vary by themselves."""
        of = self._of
        steps = [
            (repeat.figure - of.figures[row]) / of.spread[row]
            for row in sorted(healthy)
            for repeat in self._repeats[row]
        ]
        fresh = trimmed_spread(np.array(steps)) ** 2 / 2 if len(steps) >= _FEWEST_PAIRS else 0
        return math.sqrt(max(1 - fresh, 0.25))

    def _most(self, suspicion: Suspicion, fault: float, share: float) -> float:
        """No figure says more than such figures are rare tonight, whatever tails were fitted."""
        seen = len(self._outliers) - int(np.searchsorted(self._outliers, 0.75 * fault))
        if share < NEARLY_ALL and suspicion.family != "network":
            return math.log((len(self._of.ids) - len(suspicion.rows) + 1) / (seen + 0.5))
        return math.log(len(self._of.ids) / seen) if seen else math.inf

    def _odds(
        self, suspicion: Suspicion, at: Numbers, lost: Figures, fault: float, share: float
    ) -> Figures:
        """For each figure, against a path that loses nothing."""
        odds = self._of.odds(suspicion.rows[at], lost, fault, 0.0)
        return np.minimum(odds, self._most(suspicion, fault, share))

    def _total(
        self, suspicion: Suspicion, at: Numbers, lost: Figures, fault: float, share: float
    ) -> float:
        """Of the first figures and the repeats, against the likeliest of the healthy parts."""
        rows = np.concatenate([suspicion.rows, suspicion.rows[at]])
        healthy = fault * np.linspace(0, 1, 13) ** 2
        odds = self._of.odds(rows, np.concatenate([suspicion.lost, lost]), fault, healthy[:, None])
        odds = shown_in(np.minimum(odds, self._most(suspicion, fault, share)), share).sum(axis=1)
        scatter = suspicion.scatter or Scatter(self._lasting * self._of.spread[rows[0]], 100)
        return float((odds + scatter.odds_against(healthy)).min())

    def _best(self, suspicion: Suspicion, at: Numbers, lost: Figures) -> tuple[float, float, float]:
        """The odds of the fault that fits these repeats best, its loss, and its share of them."""
        both = np.concatenate([suspicion.lost, lost])
        lasting = max(suspicion.least, min(float(np.median(lost)), float(np.median(both))))
        faults = [(lasting, NEARLY_ALL if suspicion.scatter else 1.0)]
        if suspicion.scatter:
            rows = np.concatenate([suspicion.rows, suspicion.rows[at]])
            if len(low := both[both > self._of.least[rows]]):
                shares = _SHARES_OF_ROUTES if suspicion.of_switches else _SHARES
                faults += [(float(np.median(low)), share) for share in shares]
        return max(
            (float(shown_in(self._odds(suspicion, at, lost, *f), f[1]).sum()), *f) for f in faults
        )

    def _cases(
        self, suspicion: Suspicion, at: Numbers, lost: Figures, fault: float, verdict: Verdict
    ) -> dict[str, Verdict]:
        """Those that are slow themselves. A pool that is slow throughout speaks for its cases."""
        count = len(suspicion.rows)
        at = np.concatenate([np.arange(count), at])
        # A case that has lost less than the pool's fault takes may have a milder fault of its own.
        fault = min(fault, max(FAR, _PLAIN * float(np.median(self._of.least[suspicion.rows]))))
        odds = self._of.odds(suspicion.rows[at], np.concatenate([suspicion.lost, lost]), fault, 0.0)
        throughout = np.mean(odds > 0) >= 0.75
        total = np.bincount(at, odds) + CLEAR * (1 if throughout else -1)
        slow, fast = (np.bincount(at, some) > 0 for some in (odds > 2 * CLEAR, odds < -2 * CLEAR))
        looked_slow = (odds[:count] > 0)[at[count:]]
        comes_back = 2 * np.sum(odds[count:][looked_slow] > 0) >= 1.5 * looked_slow.sum()
        cases: dict[str, Verdict] = {}
        for id, own, was_slow, was_fast in zip(suspicion.ids, total, slow, fast, strict=True):
            if was_slow and was_fast:
                cases[id] = "intermittent"
            elif own > 1:
                cases[id] = verdict if comes_back or throughout else "intermittent"
            else:
                cases[id] = "fine" if own < -1 else "unclear"
        return cases

    def _weigh(self, suspicion: Suspicion) -> Weighed:
        repeats = [
            (at, repeat)
            for at, row in enumerate(suspicion.rows.tolist())
            for repeat in self._repeats.get(row, ())
        ]
        if not repeats:
            return Weighed(suspicion, "in doubt" if suspicion.plain else "unclear", False, {})
        at = np.array([at for at, _ in repeats])
        verdict: Verdict = "slow"
        figures, turns, crowded = map(np.array, zip(*(each for _, each in repeats), strict=True))
        lost = loss_of(figures, suspicion.expected[at])
        if crowded.any() and not crowded.all():
            odds, fault, share = self._best(suspicion, at[crowded], lost[crowded])
            alone = self._odds(suspicion, at[~crowded], lost[~crowded], fault, 1)
            if odds > 0 and share >= 0.5 and alone.max() < 0 and alone.sum() < -CLEAR:
                at, lost, turns, verdict = at[crowded], lost[crowded], turns[crowded], "under load"

        again, fault, share = self._best(suspicion, at, lost)
        if again < -CLEAR:
            return Weighed(suspicion, "fine", True, dict.fromkeys(suspicion.ids, "fine"))
        # Where many paths across nodes stay slow, each is that much less of a surprise.
        among = suspicion.among / (self._held if self._across and not suspicion.scatter else 1)
        lacking = math.log(among * _NIGHTS) - self._total(suspicion, at, lost, fault, share)
        grave = fault > suspicion.least and again > 0
        if suspicion.family == "network":
            # Hashed routes collide far more while all ports send than among the few repeats.
            grave = grave and bool(2 * np.mean(lost > FAR) > np.mean(suspicion.lost > FAR))
        # One path may be slow among others because of those others.
        if (
            grave
            and lacking < 0
            and again > _CONFIRMING
            and (suspicion.scatter or verdict == "slow")
        ):
            cases = self._cases(suspicion, at, lost, fault, verdict)
            return Weighed(suspicion, verdict, len(set(turns)) > 1, cases, fault)
        stays = suspicion.plain and not suspicion.scatter and lost.min() > 0.75 * suspicion.lost[0]
        # The repeats were not picked for being low, so a pool that they bear out does not pass.
        borne_out = bool(suspicion.scatter) and share >= NEARLY_ALL and again > _BORNE_OUT
        doubt = grave and (lacking < 1 or stays or borne_out)
        return Weighed(suspicion, "in doubt" if doubt else "unclear", False, {})

    def weighed(self) -> list[Weighed]:
        return [self._weigh(suspicion) for suspicion in self._suspicions]

    def scattered(self, slow: Container[str]) -> dict[str, bool]:
        """The other cases with a figure far below the rest, if even heavy tails have fewer.

        That is how a slow spine shows where routes are hashed and no topology is known. With each
        case comes whether such a figure was that of a repeat.
        """
        of = self._of
        known = np.flatnonzero(~np.isnan(of.usual)).tolist() if self._across else []
        if not (rows := [row for row in known if of.ids[row] not in slow]):
            return {}
        again = [(row, each.figure) for row in rows for each in self._repeats.get(row, ())]
        at = np.array([*rows, *(row for row, _ in again)])
        lost = loss_of(np.array([*of.figures[rows], *(f for _, f in again)]), of.usual[at])
        far = lost > np.maximum(FAR, 2 * of.least[at])
        retried = np.isin(at[len(rows) :], at[far])
        # Hashed routes collide while all ports send, and then not among the few repeats.
        if far.sum() < 2 or (retried.sum() >= _MANY_REPEATS and not far[len(rows) :].any()):
            return {}
        heavy = replace(of, degrees=3).odds(at, lost, float(np.median(lost[far])), 0.0)
        if shown_in(heavy, far.mean()).sum() < math.log(_NIGHTS):
            return {}
        in_a_repeat = {*at[len(rows) :][far[len(rows) :]].tolist()}
        return {of.ids[row]: row in in_a_repeat for row in np.unique(at[far]).tolist()}
