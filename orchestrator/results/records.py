"""What a run found: the form of `results.json`, and of each line of the journal."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from orchestrator.inventory.records import Device, Health, Link, Nic, Node, Record, gpu_name
from orchestrator.results.topology import Bisection, Topology
from orchestrator.role.workload import TRANSFER, Better, role_names
from orchestrator.scenario.hosts import compress

FORMAT = 1
_MOST_PLACES = 4
_LONGEST_HOSTS = 120

Status = Literal["pass", "fail", "error", "skip"]
NodeState = Literal["healthy", "degraded", "drain", "not-judged"]
Load = Literal["alone", "bidirectional", "concurrent"]


class End(Record):
    node: str
    device: str | None = None
    """A GPU's UUID or `cpu`. None where a test could not be placed."""
    index: int | None = None
    nic: str | None = None
    vendor: str | None = None
    """Only where the index alone would name another vendor's GPU on the node."""

    @classmethod
    def on(cls, node: Node, device: Device, nic: str | None = None) -> "End":
        vendor = node.qualifier(device)
        return cls(node=node.name, device=device.id, index=device.index, nic=nic, vendor=vendor)

    @property
    def place(self) -> str:
        """As a scenario names it: `gpu07/3`, or `gpu07` for the host itself."""
        if self.device in (None, "cpu"):
            return self.node
        return f"{self.node}/{gpu_name(self.index, self.vendor)}"


def path_of(ends: Sequence[End]) -> str:
    """`gpu07/3 -> gpu07/5` for a pair, and otherwise a list of the places."""
    if len(ends) == 2:
        return f"{ends[0].place} -> {ends[1].place}"
    return ", ".join(dict.fromkeys(end.place for end in ends))


def places_of(ends: Sequence[End]) -> str:
    """A list of the places, or for many of them `64 GPUs of gpu[01-08]`."""
    places = dict.fromkeys(end.place for end in ends)
    if len(places) <= _MOST_PLACES:
        return ", ".join(places)
    hosts = compress(end.node for end in ends)
    if len(hosts) > _LONGEST_HOSTS:
        hosts = f"{len({end.node for end in ends}):,} nodes from {ends[0].node} to {ends[-1].node}"
    return hosts if ends[0].device == "cpu" else f"{len(places):,} GPUs of {hosts}"


class Metric(Record):
    """The median of some samples. `bandwidth` is always in GB/s and `latency` in us."""

    value: float
    unit: str
    method: str = ""
    """How it was measured, in words."""
    samples: int = 1
    low: float | None = None
    high: float | None = None
    p99: float | None = None
    better: Better | None = None
    """Its direction, for a metric that its workload declares."""
    method_id: str | None = None

    @property
    def method_key(self) -> str:
        """Figures are compared only if they have this in common."""
        return self.method_id or self.method


class Damage(Record):
    """What was wrong with the bytes. Offsets count from the start of the payload."""

    kind: Literal["bit-flip", "unwritten", "stale", "misplaced", "overrun", "unknown"]
    wrong_bytes: int
    first: int
    last: int
    iteration: int
    bits: tuple[int, ...] = ()
    """Which bits of a 64-bit word were flipped."""
    shift: int | None = None
    age: int | None = None
    transient: bool = False
    """The bytes were right when read again."""


class HostTime(Record):
    """Whether the hosts had time for an attempt, as the device workers measured it meanwhile."""

    timeout: float
    duration: float = 0.0
    """The attempt was given these two together, in seconds."""
    starved: str | None = None
    """What a host was short of, if any was."""


class CaseResult(Record):
    id: str
    test: str
    workload: str
    size: int | None = None
    isolation: str | None = None
    runtime: str | None = None
    """The runtime that started its roles."""
    producer: End
    consumer: End
    status: Status
    code: str | None = None
    reason: str | None = None
    verified_bytes: int = 0
    """How many bytes of each transfer were checked."""
    verified_transfers: int = 0
    """How many checks found them right. One check takes all the transfers of a burst."""
    metrics: dict[str, Metric] = {}

    options: dict[str, Any] = {}
    check: str = TRANSFER
    load: Load = "alone"
    same_pid: bool = False
    inject: str | None = None
    link: Link | None = None
    image: str | None = None
    """The named image and its id."""
    retest: bool = False
    """The run added it, to tell suspects apart."""

    started: datetime | None = None
    """On the controller's clock."""
    seconds: float | None = None
    failed_end: str | None = None
    """The role at fault, as `roles` names it."""
    refusal: str | None = None
    """The driver's name for its error. A case that expected it has passed, with no bytes moved."""
    refused_call: str | None = None
    damage: Damage | None = None
    provoked: bool = False
    """The check made the GPU fault on purpose."""
    notes: dict[str, str] = {}
    """How it was done, where the workload had a choice."""
    warnings: tuple[str, ...] = ()
    missed: float | None = None
    """For a case that failed as slow, the figure that would have passed."""
    soak: tuple[tuple[float, float], ...] = ()
    """Bandwidth over time, as seconds from the start and GB/s."""
    health: dict[str, Health] = {}
    logs: dict[str, str] = {}
    """The end of each role's output, for a case that did not pass."""
    attempts: tuple["CaseResult", ...] = ()
    """The other attempts, in order. Each had fresh roles, or was measured alone."""
    ranks: tuple[End, ...] = ()
    """Empty for a pair. Otherwise `producer` repeats the first of these and `consumer` the last."""
    blocked_on: str | None = None
    """For a case that could not be placed, the node whose lack is the reason."""
    slow: str | None = None
    """The metric that is worse than its reference. It is why the case failed, or else what its last
    warning is about."""
    looked_slow: int | None = None
    """Which of `attempts` looked slow. The case's own figures are then those of its last repeat."""
    moved_bytes: int = 0
    checked_bytes: int = 0
    """Of all transfers together, warm-ups included. Both are 0 in the first release's files."""
    load_shape: str = ""
    """How its load is made up. Empty if that is just the case and its reverse, if it ran alone,
    and in the first release's files."""
    load_errors: int = 0
    """How many cases of its load could not run, which left more of the links to the others."""
    host_time: HostTime | None = None
    """For a case that did not pass, and for one whose host was short of time."""
    failed_as: str | None = None
    """For an `intermittent` case, the code of the attempt that failed."""
    faulted: tuple[str, ...] = ()
    """The roles whose own device reported a fault, such as an uncorrectable error."""
    turn: int = 0
    """From 1 up, for figures that were measured again to judge a speed."""
    among_others: bool = False
    """Other cases could run on its nodes in that turn."""
    drawn: bool = False
    """Its partners were drawn for this run, so its ports have a history and its path has none."""
    collective: bool = False
    """Its ranks are those of one of its test's `groups`. Even two of them are then no pair."""
    absent: tuple[int, ...] = ()
    """The ranks of a collective that the others were waiting for when time ran out."""
    accused: tuple[int, ...] = ()
    """The ranks of a collective whose share a check found missing or damaged."""
    witnesses: tuple[int, ...] = ()
    """The ranks of a collective that found wrong bytes."""
    held: tuple[End, ...] = ()
    """The GPUs that its ranks on `cpu` were given. In `roles` and `health` each has its place."""
    route_round: int = 0
    """From 1 up, the round of a retest that looked for a slow route."""

    def model_post_init(self, _: object) -> None:
        """Files written before `slow` and `looked_slow` say the same in these fixed sentences."""
        if (self.code or self.warnings or self.attempts) and "slow" not in self.model_fields_set:
            failed = self.code in ("slow-path", "slow-drift", "below-baseline")
            if failed or (self.warnings and self.warnings[-1].startswith("Slow: ")):
                vars(self)["slow"] = "bandwidth"
            for at, attempt in enumerate(self.attempts):
                if attempt.notes.get("measured") == "among other cases, and it looked slow":
                    vars(self)["looked_slow"] = at

    @property
    def ends(self) -> tuple[End, ...]:
        """Where each rank ran."""
        return self.ranks or (self.producer, self.consumer)

    @property
    def role_names(self) -> tuple[str, ...]:
        return role_names(len(self.ends), self.collective)

    @property
    def roles(self) -> dict[str, End]:
        """The ranks in their order, and then the GPUs that it `held`."""
        ranks = dict(zip(self.role_names, self.ends, strict=True))
        return ranks | {end.place: end for end in self.held} if self.held else ranks

    @property
    def nodes(self) -> tuple[str, ...]:
        """Each once, in the order of the ranks."""
        if self.ranks:
            return tuple(dict.fromkeys(end.node for end in self.ranks))
        first, second = self.producer.node, self.consumer.node
        return (first,) if first == second else (first, second)

    @property
    def path(self) -> str:
        return places_of(self.ends) if self.collective else path_of(self.ends)


class Part(Record):
    kind: Literal[
        "gpu",
        "nic",
        "link",
        "direction",
        "node",
        "label",
        "switch",
        "uplink",
        "pcie-switch",
        "nvlink-domain",
    ]
    name: str
    """`gpu07/3`, `gpu07/mlx5_0:1`, `gpu07/3<->gpu07/5`, `gpu07/3->gpu07/5`, `gpu07`, `rack=a`,
    `switch:leaf3`, `switch:leaf3<->switch:spine1`, `gpu07/pcie:POSITION`, `nvlink:DOMAIN`."""
    nodes: tuple[str, ...] = ()


class Finding(Record):
    """A conclusion about hardware or the run. One of severity `fail` makes the exit code 1."""

    code: str
    severity: Literal["fail", "warn", "info"]
    topic: Literal["suspect", "hardware", "speed", "change", "run"]
    summary: str
    next_step: str = ""
    parts: tuple[Part, ...] = ()
    """In a suspect, more than one means that the evidence cannot tell them apart."""
    evidence: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()
    """The ids of the cases that it explains."""
    drain: tuple[str, ...] = ()
    acknowledged: str | None = None
    """The note, while it holds. Neither the finding nor its cases then fail the run."""
    gone: Device | Nic | None = None
    """The part that has vanished, as it was last seen. Another may have its name now."""


class NodeVerdict(Record):
    state: NodeState
    reason: str
    """One line that names the part and what it does."""
    code: str | None = None
    """That of the finding or the case that decided it."""
    parts: tuple[Part, ...] = ()


class Trend(Record):
    """One figure over the nights, this run included."""

    test: str
    subject: str
    """`fleet`, a node's name, or a case's id. A node that is named `fleet` is `node:fleet`."""
    unit: str
    points: tuple[tuple[datetime, float], ...]


class Untested(Record):
    """What no case went through, on each of these nodes."""

    nodes: tuple[str, ...]
    gpus: tuple[str, ...] = ()
    """As they follow a node's name in a place: `3`."""
    pairs: tuple[str, ...] = ()
    """`3<->5`, or `3->5` where the other direction was tested."""
    ports: tuple[str, ...] = ()
    """Active compute ports."""
    down: bool = False
    """The nodes were not reached. Their GPUs are those expected, and their ports are unknown."""


class Run(Record):
    id: str
    name: str
    version: str
    started: datetime
    finished: datetime | None = None
    ending: Literal["complete", "interrupted", "deadline"] = "complete"
    scenario: str = "scenario.yaml"
    """The path of the scenario as run, for commands that repeat a case."""
    injected: bool = False
    narrowed: bool = False
    """Only some of the scenario's nodes, tests or cases were asked for."""
    min_coverage: float = 1.0
    last_verified: dict[str, datetime] = {}
    """When each node was last verified, this run included."""
    switch_labels: tuple[str, ...] = ("switch", "leaf", "rack")
    """The scenario's."""
    seed: int | None = None
    """It chose the partners of `fabric` and `bisection`. None if no test has those."""
    partly_tested: tuple[str, ...] | None = None
    """The nodes that had only a part of the scenario or of their GPUs. None if not recorded."""

    @property
    def folder(self) -> Path:
        """Where it was written."""
        return Path(self.scenario).parent


class Results(Record):
    format: int = FORMAT
    run: Run
    nodes: tuple[Node, ...]
    cases: tuple[CaseResult, ...]
    findings: tuple[Finding, ...] = ()
    trends: tuple[Trend, ...] = ()
    untested: tuple[Untested, ...] | None = None
    """Empty if cases went through all the hardware. None in a run that did not record it."""
    verdicts: dict[str, NodeVerdict] = {}
    """By node. Empty in the first release's files."""
    topology: Topology | None = None
    bisections: tuple[Bisection, ...] = ()
