"""Made-up clusters: their nodes, cables and routing, and the scenario that tests them."""

import random
from dataclasses import dataclass
from functools import cached_property

from orchestrator.inventory.records import Device, Engine, Link, Nic, Node, PeerLink
from orchestrator.scenario.load import parse_scenario

SIZES = {16: 30, 24: 14, 33: 18, 48: 12, 64: 12, 100: 5, 128: 5, 256: 2.4, 512: 0.8, 1024: 0.8}
"""How many nodes, and how often. Large clusters are rare only because they take long."""


@dataclass(frozen=True)
class Cluster:
    """Each rail has a leaf for each group of adjacent nodes, and every leaf joins every spine."""

    size: int
    rails: int
    per_leaf: int
    spines: int
    routing: str
    """`static`: a pair always takes one spine. `ecmp`: each connection takes one by chance.
    `adaptive`: every connection is spread over all of them."""
    oversubscribed: int
    rate: int
    described: bool
    """Whether the scenario has a `topology`."""
    pattern: str
    bisection: bool
    noise: str
    skipped: int = 0
    """The first leaf's nodes that are not in the run, as in a job on a part of a cluster."""
    per_domain: int = 0
    """How many adjacent nodes share their NVLink switches, if any do."""
    spreads_sends: bool = False
    """Whether adaptive routing applies to RDMA sends too. It does not on ConnectX, where only a
    queue pair with MLX5DV_QP_CREATE_OOO_DP may deliver them out of order: mlx5dv_create_qp(3)."""

    @classmethod
    def draw(cls, seed, size=None):
        rng = random.Random(f"cluster {seed}")
        drawn = rng.choices(list(SIZES), list(SIZES.values()))[0]
        size = size or drawn
        fitting = [n for n in (4, 8, 16, 32, 64) if size / 32 <= n <= size / 2]
        per_leaf, uneven = rng.choice(fitting), random.Random(f"uneven {seed}")
        if uneven.random() < 0.5:
            per_leaf = uneven.randint(fitting[0], min(size // 2, 64))
        routing = rng.choice(("static", "ecmp", "adaptive"))
        return cls(
            size=size,
            rails=rng.choice((4, 8)) if size < 512 else 8,
            per_leaf=per_leaf,
            spines=rng.choice([n for n in (2, 4, 8) if n <= per_leaf / 2]),
            routing=routing,
            oversubscribed=rng.choice((1, 1, 2)),
            rate=rng.choice((200, 400)),
            described=rng.random() < 0.6,
            pattern=rng.choice(("fabric",) * 5 + ("rail",)),
            bisection=routing == "adaptive" or rng.random() < 0.25,
            noise=rng.choice(("gaussian", "heavy-tailed", "correlated")),
            skipped=uneven.randrange(per_leaf) * (uneven.random() < 0.3),
            per_domain=uneven.choice([n for n in (2, 4, 9, 18) if n <= size / 4])
            * (uneven.random() < 0.3),
        )

    @property
    def routing_of_sends(self):
        return "static" if self.routing == "adaptive" and not self.spreads_sends else self.routing

    @property
    def cables(self):
        """Between one leaf and one spine."""
        return self.per_leaf // self.spines // self.oversubscribed

    @staticmethod
    def host(number):
        return f"n{number:04}"

    @staticmethod
    def port(rail):
        return f"mlx5_{rail}:1"

    @staticmethod
    def pcie_switch(rail):
        """Two GPUs and their two ports are under each."""
        return f"0000:{0x10 + 0x20 * (rail // 2):02x}-01.0-00.0"

    def leaf(self, number, rail):
        return f"leaf{(number + self.skipped) // self.per_leaf + 1}-rail{rail}"

    def on_leaf(self, leaf):
        """Its ports, each as a node and a rail."""
        rail = int(leaf.partition("-rail")[2])
        return [(number, rail) for number in range(self.size) if self.leaf(number, rail) == leaf]

    def domain(self, number):
        return f"domain{number // self.per_domain}" if self.per_domain else None

    def _node(self, number):
        def under(rail, device):
            switch, slot = self.pcie_switch(rail), 2 * (rail % 2) + device
            bus = 0x13 + 0x20 * (rail // 2) + slot
            position = f"{switch}-{slot:02}.0-00.0"
            return {"pci": f"0000:{bus:02x}:00.0", "position": position, "pcie_switch": switch}

        port = {"link_layer": "infiniband", "active": True, "model": "NIC", "rate": self.rate}
        gpus = [
            Device(
                id=f"GPU-{number:04}-{rail}",
                index=rail,
                kind="nvidia",
                model="GPU",
                nearest_nic=self.port(rail),
                nvlink_domain=self.domain(number),
                **under(rail, 0),
            )
            for rail in range(self.rails)
        ]
        nvlink = PeerLink(devices=[gpu.id for gpu in gpus], link=Link(kind="nvlink", nominal=300))
        return Node(
            name=self.host(number),
            devices=(*gpus, Device(id="cpu", index=0, kind="cpu", model="CPU")),
            nics=[Nic(name=self.port(r), **port, **under(r, 1)) for r in range(self.rails)],
            links=[nvlink],
            engine=Engine(version="28.1"),
        )

    @cached_property
    def nodes(self):
        return tuple(map(self._node, range(self.size)))

    @cached_property
    def scenario(self):
        rdma = "workload: rdma, options: {memory: gpu}, sizes: 64MiB"
        lines = [
            "name: trial",
            f"nodes: [{{hosts: 'n[0000-{self.size - 1:04}]'}}]",
            "tests:",
            "- {name: ipc, workload: cuda-ipc, sizes: 64MiB}",
            f"- {{name: network, {rdma}, pairs: {self.pattern}}}",
        ]
        if self.bisection:
            lines.append(f"- {{name: bisection, {rdma}, pairs: bisection}}")
        if self.described:
            starts = range(-self.skipped, self.size, self.per_leaf)
            ranges = ((max(n, 0), min(n + self.per_leaf, self.size) - 1) for n in starts)
            groups = [f"n[{first:04}-{last:04}]" for first, last in ranges]
            leaves = f"groups: {groups}" if self.skipped else f"nodes_per_leaf: {self.per_leaf}"
            lines.append(
                f"topology: {{{leaves}, spines: {self.spines}, "
                f"cables: {self.cables}, rate: {self.rate}}}"
            )
        return parse_scenario("\n".join(lines))


SMALL = Cluster(
    size=16,
    rails=4,
    per_leaf=4,
    spines=2,
    routing="static",
    oversubscribed=1,
    rate=400,
    described=True,
    pattern="fabric",
    bisection=False,
    noise="gaussian",
)
"""For tests that plant faults of their own."""
