"""How analysis asks for more evidence, without knowing how cases are run."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

from orchestrator.results.records import CaseResult, End

MEMORY = "gpu-memory"
"""The workload of a retest of memory."""


@dataclass(frozen=True)
class Retest:
    """The test, check, size and isolation of the case `like`, between these ends.

    Between `like`'s own producer and consumer it is that very case, with all of its ranks.
    """

    like: CaseResult
    producer: End
    consumer: End
    alone: bool = False
    """Nothing but the rest of its load may run on its nodes meanwhile."""
    turn: int = 0
    """From 1 up, for a case that is repeated to judge its speed."""
    ends: tuple[End, ...] = ()
    """The devices of a subgroup, which is held to no bound of the test. `producer` and `consumer`
    are then `like`'s own, so a `Measure` that knows no subgroups only repeats `like`."""
    repeat: int = 1
    """Gives the same `ends` another id."""
    memory: bool = False
    """In place of the test, `gpu-memory` on the one GPU of `ends`."""
    bounded: bool = False
    """`ends` are a whole group but for its suspects, so the test's bounds apply after all."""
    route_round: int = 0
    """From 1 up, for a retest that looks for a slow route. It is a new case even between `like`'s
    own ends, and has no load. If `like` had one, the bytes go as RDMA sends."""


Measure = Callable[[Sequence[Retest]], list[CaseResult | None]]
"""Runs each with fresh roles, and answers in order: None where it could not be placed or time ran
out. Between `like`'s own ends the result has `like`'s id. Bounds and health are judged already, and
a failure has had its second attempt."""


def load_of(case: CaseResult) -> Hashable:
    """The cases that ran together have this in common."""
    if case.load == "alone":
        return case.id
    where = frozenset(case.nodes if case.load == "concurrent" else case.ends)
    return case.test, case.size, case.isolation, case.started, where


def _seconds(cases: Iterable[CaseResult]) -> float:
    """Nodes work side by side, so this is the time of the busiest. If the cases had to wait for
    each other, as on exclusive uplinks, it is the time from the first start to the last."""
    spent: dict[str, float] = defaultdict(float)
    starts = []
    for case in {load_of(case): case for case in cases}.values():
        starts += [case.started.timestamp()] if case.started else []
        for node in case.nodes:
            spent[node] += sum(each.seconds or 0 for each in (case, *case.attempts))
    return max((*spent.values(), max(starts, default=0) - min(starts, default=0)))


@dataclass(frozen=True)
class Measured:
    """All that a run has measured so far. Its cases are by id."""

    first: dict[str, CaseResult]
    """As they were first measured."""
    turns: tuple[tuple[CaseResult, ...], ...]
    """Each turn's repeats of planned cases, which judge their speed."""
    rounds: tuple[tuple[str, ...], ...]
    """The retests between other ends: those that the results came with, and then each round's."""
    asked: tuple[Retest, ...] = ()
    in_vain: frozenset[str] = frozenset()
    """The cases that could not be repeated."""

    @cached_property
    def repeats(self) -> dict[str, list[CaseResult]]:
        by_case = defaultdict(list)
        for case in chain(*self.turns):
            by_case[case.id].append(case)
        return dict(by_case)

    @property
    def seconds_of_turns(self) -> float:
        return sum(map(_seconds, self.turns))

    @property
    def seconds(self) -> float:
        """How long all the turns and rounds took."""
        rounds = (_seconds(self.first[id] for id in ids) for ids in self.rounds)
        return self.seconds_of_turns + sum(rounds)

    def with_answers(
        self, retests: Sequence[Retest], answers: Sequence[CaseResult | None]
    ) -> "Measured":
        """The retests are either one turn or one round."""
        pairs = list(zip(retests, answers, strict=True))
        if any(retest.turn for retest in retests):
            turn = tuple(
                case.model_copy(update={"turn": retest.turn, "among_others": not retest.alone})
                for retest, case in pairs
                if case and case.status in ("pass", "fail")
            )
            in_vain = {retest.like.id for retest in retests} - {case.id for case in turn}
            return replace(self, turns=(*self.turns, turn), in_vain=self.in_vain | in_vain)
        new = {
            case.id: case.model_copy(update={"retest": True, "route_round": retest.route_round})
            for retest, case in pairs
            if case and case.id not in self.first
        }
        rounds, asked = (*self.rounds, tuple(new)), (*self.asked, *retests)
        return replace(self, first=self.first | new, rounds=rounds, asked=asked)
