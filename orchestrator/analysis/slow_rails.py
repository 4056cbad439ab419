"""Finds adjacent ports that get less in a bisection load than the other rails of their nodes.

With no topology the design is not known, but a node's rails are built alike. The load pairs the
same nodes on every rail, so as many pairs cross each leaf on one rail as on another.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

from orchestrator.analysis.uplinks import LEAST_LOSS, Shortfall
from orchestrator.results.bisections import rate_of
from orchestrator.results.past import Figures
from orchestrator.results.records import CaseResult

_SURE = 5.0
"""In standard errors."""
_PLAIN_LOSS = 0.10
"""A few healthy ports may differ by less, and so may whole rails."""
_COLLISIONS = 0.08
"""Cases that differ by more share cables by chance, and another rail then says little."""
_FEW_PAIRS = 4
_LARGEST_LEAF = 128

_Rail = Mapping[tuple[str, str], CaseResult]
"""Its cases, by their sending and their receiving node."""


class _Port(NamedTuple):
    out: CaseResult
    back: CaseResult
    expected: tuple[float, float]
    """What the same two nodes get on their other rails, in each direction."""

    @property
    def losses(self) -> tuple[float, float]:
        return 1 - rate_of(self.out) / self.expected[0], 1 - rate_of(self.back) / self.expected[1]


def _ports(rail: _Rail, others: Sequence[_Rail]) -> Iterator[_Port]:
    """A rail that lacks a port leaves more to the rest, so no fuller rail is held to it."""
    senders = {sender for sender, _ in rail}
    full = [other for other in others if senders <= {sender for sender, _ in other}]

    def like(pair: tuple[str, str]) -> list[float]:
        cases = (other[pair] for other in full if pair in other and pair in rail)
        return [rate_of(case) for case in cases if case.link == rail[pair].link]

    for (a, b), case in rail.items():
        if (out := like((a, b))) and (back := like((b, a))):
            yield _Port(case, rail[b, a], (median(out), median(back)))


def _noise(own: Figures, others: Sequence[Figures]) -> float:
    """Collisions make a pair's two directions differ, and make ports of every rail lose."""
    between_ways = np.concatenate([np.diff(losses) for losses in (own, *others)]).std() / 2**0.5
    lost = [math.sqrt(2 * np.square(losses.clip(0)).mean()) for losses in others]
    return max(float(between_ways), median(lost or [0]), 1e-9)


def _slowest_run(ports: Sequence[_Port]) -> list[_Port]:
    """The adjacent ports whose loss is least likely to be chance. A pair among them counts once."""
    at = {port.out.producer.node: number for number, port in enumerate(ports)}
    partners = np.array([at[port.out.consumer.node] for port in ports])
    losses = np.array([sum(port.losses) for port in ports])
    starts = np.arange(len(ports))[:, None]
    runs = starts + np.arange(min(len(ports), _LARGEST_LEAF))  # A row for each start.
    counted, runs = runs < len(ports), runs.clip(max=len(ports) - 1)
    counted &= (partners[runs] < starts) | (partners[runs] > runs)
    pairs = counted.cumsum(axis=1)
    odds = np.where(pairs > 1, (losses[runs] * counted).cumsum(axis=1) / np.sqrt(pairs), -np.inf)
    start, last = np.unravel_index(odds.argmax(), odds.shape)
    return [ports[number] for number in runs[start, : last + 1][counted[start, : last + 1]]]


def _losses(ports: Sequence[_Port]) -> Figures:
    return np.array([port.losses for port in ports])


def _is_short(run: Figures, rest: Figures, noise: float) -> bool:
    """In both directions, and for more than one pair."""
    milder = np.sort(run.mean(axis=1))[:-1]
    loss, error = milder.mean(), noise / math.sqrt(2 * len(milder))
    apart = len(run) >= _FEW_PAIRS and len(rest) > 0 and loss - np.median(rest) >= LEAST_LOSS
    least = max(_SURE * error, LEAST_LOSS if apart else _PLAIN_LOSS)
    return bool(loss >= least and run.mean(axis=0).min() >= loss / 2)


def _shortfall(run: Sequence[_Port], at: Mapping[str, int]) -> Shortfall:
    cases = [case for port in run for case in (port.out, port.back)]
    ends, partners = [port.out.producer for port in run], [port.out.consumer for port in run]
    places = [at[end.node] for end in partners]
    if max(places) - min(places) < 1.2 * len(places):  # Their leaf may be the slow one.
        ends += partners
    expected = np.mean([port.expected for port in run])
    rate = expected * (1 - _losses(run).mean())
    return Shortfall([], cases, ends, float(rate), float(expected), beyond_doubt=True)


def _on_one_rail(ports: list[_Port], noise: float, at: Mapping[str, int]) -> Iterator[Shortfall]:
    while ports[2:]:
        run = _slowest_run(ports)
        nodes = {node for port in run for node in port.out.nodes}
        ports = [port for port in ports if nodes.isdisjoint(port.out.nodes)]
        if len(run) < 2 or not _is_short(_losses(run), _losses(ports), noise):
            return
        yield _shortfall(run, at)


def short_of_other_rails(hosts: Sequence[str], cases: Sequence[CaseResult]) -> Iterator[Shortfall]:
    """`hosts` are in the order of the cabling."""
    at = {host: number for number, host in enumerate(hosts)}
    rails: dict[str, dict[tuple[str, str], CaseResult]] = defaultdict(dict)
    for case in sorted(cases, key=lambda case: at[case.producer.node]):
        name = min(end.nic or "" for end in case.ends)
        rails[name][case.producer.node, case.consumer.node] = case
    every = list(rails.values())
    lines = [list(_ports(rail, [each for each in every if each is not rail])) for rail in every]
    losses = {n: _losses(ports) for n, ports in enumerate(lines) if ports}
    for number, own in losses.items():
        noise = _noise(own, [each for n, each in losses.items() if n != number])
        if noise < _COLLISIONS:
            yield from _on_one_rail(lines[number], noise, at)
