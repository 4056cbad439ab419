"""A fabric in which the cases of one round share cables, as they do on a real one."""

import random
from collections import Counter
from types import SimpleNamespace

from tests.trials.hardware import Hardware, _at


def slowed(case, flows):
    speed = case.metrics["bandwidth"]
    speed = speed.model_copy(update={"value": speed.value / flows})
    return case.model_copy(update={"metrics": {"bandwidth": speed}})


class Colliding(Hardware):
    """`Hardware` makes only the pairs of a bisection load share cables. Here the others do too.

    Static routes are drawn by chance, so they collide more than a subnet manager's would.
    """

    def _cables(self, case):
        """The one on its way up, and the one on its way down. None if it is spread over all."""
        cluster, sends = self._cluster, case.options.get("operation") == "send"
        routing = cluster.routing_of_sends if sends else cluster.routing
        leaves = [cluster.leaf(*_at(end)) for end in case.ends]
        alone = case.load == "alone" and case.status == "pass" and len(case.nodes) == 2
        if not alone or leaves[0] == leaves[1] or routing == "adaptive":
            return []
        entry = f"{self._seed} cable {leaves[0]} {_at(case.consumer)}"
        rng = random.Random(entry) if routing == "static" else self._rng
        spine = rng.randrange(cluster.spines)
        return [(way, at, spine, rng.randrange(cluster.cables)) for way, at in enumerate(leaves)]

    def run(self, work, should_stop=None):
        for updates in super().run(work, should_stop):
            routes = [(update.result, self._cables(update.result)) for update in updates]
            flows = Counter(cable for _, cables in routes for cable in cables)
            yield [
                SimpleNamespace(result=slowed(c, max(map(flows.get, on))) if on else c)
                for c, on in routes
            ]
