"""Stands in for the dispatcher and all below it: says how each made-up attempt ends."""

import random
from collections import Counter
from types import SimpleNamespace

from orchestrator.analysis.verdict import against_expect, judge
from orchestrator.plan.case_result import result_of
from orchestrator.results.records import Damage, Metric

SECONDS = 0.4
"""What an attempt takes."""
_FLIPPED = Damage(kind="bit-flip", wrong_bytes=1, first=4096, last=4096, iteration=0, bits=(5,))
_FAILURES = {
    "rdma": {"code": "rdma-completion-failed", "reason": "transport retry counter exceeded"},
    "cuda-ipc": {"code": "driver-refused", "reason": "it failed", "refusal": "CUDA_ERROR_UNKNOWN"},
}


def _at(end):
    """Its node's number and its rail."""
    return int(end.node[1:]), int(end.nic[5:-2]) if end.nic else end.index


def _sends(case):
    return case.test.options.get("operation") == "send"


def _crosses_nodes(batch):
    return any(case.producer.node != case.consumer.node for case in batch.cases)


def _rounds(batches):
    """Each batch goes into the first round in which its resources are free."""
    rounds = []
    for batch in batches:
        free = next((each for each in rounds if each[0].isdisjoint(batch.resources)), None)
        if free is None:
            rounds.append(free := (set(), []))
        free[0].update(batch.resources)
        free[1].append(batch)
    return [batches for _, batches in rounds]


class Hardware:
    def __init__(self, cluster, faults, noise, cluster_seed, night_seed):
        self._cluster, self._faults, self._noise = cluster, faults, noise
        self._rng, self._seed = random.Random(f"hardware {night_seed}"), cluster_seed
        own = random.Random(f"speeds {cluster_seed}")
        self._efficiency = {"nvlink": own.uniform(0.8, 0.92), "network": own.uniform(0.85, 0.96)}
        self._over_a_spine = own.uniform(0.97, 1.0)
        self._of_sends = own.uniform(0.85, 1.0)
        self._in_a_burst = set()
        self.rounds = 0
        """Those across nodes. A failure's second attempt is in the round of its first."""
        self.spoilt = {fault: set() for fault in faults}
        """The cases that each fault has changed."""
        self.seen = set()
        """The faults without which some attempt would have ended otherwise. Another fault hides
        the rest, as a dead spine hides that one of its uplinks is dead too."""

    def run(self, work, should_stop=None):
        within = [batch for batch in work.batches if not _crosses_nodes(batch)]
        across = _rounds(filter(_crosses_nodes, work.batches))
        self.rounds += len(across)
        for batches in (*_rounds(within), *across):
            self._noise.next_round()
            self._in_a_burst = {f for f in self._faults if f.bursts and self._happens(f)}
            cases = [case for batch in batches for case in batch.cases]
            counts = Counter(n for c in cases for n in {_at(c.producer)[0], _at(c.consumer)[0]})
            busy = {node for node, count in counts.items() if count > 1}
            results = [each for batch in batches for each in self._batch(batch, busy, work.retries)]
            yield [SimpleNamespace(result=result) for result in results]

    def _happens(self, fault):
        return self._rng.random() < fault.chance

    def _batch(self, batch, busy, retries):
        attempts = [[] for _ in batch.cases]
        while True:
            routes = [self._route(case) for case in batch.cases]
            flows = Counter(link for route in routes for link in route)
            for case, route, own in zip(batch.cases, routes, attempts, strict=True):
                own.append(against_expect(case.test, self._attempt(case, route, flows, busy)))
            verdicts = [judge(*pair, retries) for pair in zip(batch.cases, attempts, strict=True)]
            if len(attempts[0]) > 1 or not any(verdict.retry for verdict in verdicts):
                return [verdict.result for verdict in verdicts]

    def _leaves(self, case):
        if case.producer.node == case.consumer.node:
            return ()
        return tuple(self._cluster.leaf(*_at(end)) for end in case.ends)

    def _route(self, case):
        """Its way up from one leaf and down to the other, each with the spines that it may use."""
        leaves, cluster = self._leaves(case), self._cluster
        if len(set(leaves)) < 2:
            return ()
        spines = tuple(range(cluster.spines))
        routing = cluster.routing_of_sends if _sends(case) else cluster.routing
        if routing == "ecmp":
            spines = (self._rng.choice(spines),)
        elif routing == "static":  # Each leaf has a table by destination.
            entry = f"{self._seed} {leaves[0]} {_at(case.consumer)}"
            spines = (random.Random(entry).choice(spines),)
        return (leaves[0], spines, "up"), (leaves[1], spines, "down")

    def _showing(self, case, route, busy):
        ends, leaves = [_at(end) for end in case.ends], self._leaves(case)
        for fault in self._faults:
            if fault.kind == "gpu":  # It goes with the GPU, whichever port that is given.
                gpus = [(int(end.node[1:]), end.index) for end in case.ends]
                through = fault.on_nodes(case.test.workload, *gpus, busy)
            elif fault.nodes:
                through = fault.on_nodes(case.test.workload, *ends, busy)
            elif fault.domain:
                through = not leaves and fault.domain == self._cluster.domain(ends[0][0])
            elif fault.kind == "leaf":
                through = fault.leaf in leaves
            else:
                through = any(fault.leaf in (None, at) and fault.spine in s for at, s, _ in route)
            if through and (fault in self._in_a_burst if fault.bursts else self._happens(fault)):
                yield fault

    def _uplinks_allow(self, route, flows, faults):
        """The share of one port's rate that a flow gets. An uplink's flows share it evenly."""
        shares = [1.0]
        for leaf, spines, way in route:
            left = dict.fromkeys(spines, 1.0)
            for fault in faults:
                if fault.spine in left and fault.leaf in (None, leaf):
                    left[fault.spine] *= 1 - fault.loss
            shares.append(self._cluster.cables * sum(left.values()) / flows[leaf, spines, way])
            if len(spines) == 1:  # The flow stays on one cable.
                shares.append(left[spines[0]])
        return min(shares)

    def _share(self, route, flows, faults):
        """A path is as fast as its slowest part."""
        own = (1 - fault.loss for fault in faults if fault.spine is None)
        return min([self._uplinks_allow(route, flows, faults), *own])

    def _attempt(self, case, route, flows, busy):
        ran = {"runtime": "docker", "seconds": SECONDS}
        faults = list(self._showing(case, route, busy))
        if broken := [fault for fault in faults if fault.effect != "slows"]:
            for fault in broken:
                self.spoilt[fault].add(case.id)
            dead = [fault for fault in broken if fault.effect == "fails"]
            if len(dead or broken) == 1:
                self.seen.update(dead or broken)
            if dead:
                return result_of(case, "fail", **_FAILURES[case.test.workload], **ran)
            return result_of(case, "fail", "wrong-bytes", "a bit is wrong", damage=_FLIPPED, **ran)

        share = self._share(route, flows, faults)
        for fault in faults:
            allowed, usual = (self._uplinks_allow(route, flows, some) for some in (faults, ()))
            if fault.spine is None or allowed < usual:
                self.spoilt[fault].add(case.id)
            if self._share(route, flows, [f for f in faults if f != fault]) > share:
                self.seen.add(fault)
        share *= self._efficiency[case.link.kind] * (self._over_a_spine if route else 1)
        share *= self._of_sends if _sends(case) else 1
        devices = [_at(end) for end in case.ends]
        share *= self._noise.factor(devices, {*(node for node, _ in devices), *self._leaves(case)})
        speed = Metric(value=min(share, 0.995) * case.link.nominal, unit="GB/s", method="made up")
        verified = {"verified_bytes": case.size, "verified_transfers": 1}
        return result_of(case, "pass", metrics={"bandwidth": speed}, **verified, **ran)
