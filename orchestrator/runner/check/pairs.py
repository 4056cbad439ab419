"""Which GPUs copy to each other. Each has few partners, so the work grows only as the GPUs do."""

import random
from collections.abc import Iterator, Sequence

from orchestrator.inventory.links import peer_access, peer_link
from orchestrator.inventory.records import Device, Node


def may_reach(first: Device, second: Device) -> bool:
    return first.id != second.id and peer_access(first, second) is not False


def ring(node: Node, gpus: Sequence[Device], seed: str | None) -> Iterator[tuple[str, str]]:
    """Both ways between each GPU and the next that it may reach, and the next that it is linked to.

    Each seed orders the GPUs anew, so that a node's jobs together try every pair.
    """
    order = list(gpus)
    if seed:
        random.Random(seed).shuffle(order)
    seen = set()
    for at, gpu in enumerate(order):
        others = [other for other in order[at + 1 :] + order[:at] if may_reach(gpu, other)]
        linked = next((other for other in others if peer_link(node, gpu, other)), None)
        for partner in filter(None, [*others[:1], linked]):
            for pair in ((gpu.id, partner.id), (partner.id, gpu.id)):
                if pair not in seen:
                    seen.add(pair)
                    yield pair
