"""The scenario format. Sizes are bytes, times seconds, bandwidths GB/s and latencies us.

Each value is checked here by itself. What needs a workload, or another value, is in `rules`.
"""

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    BeforeValidator,
    Discriminator,
    Tag,
)

from orchestrator.errors import BadInput
from orchestrator.role.workload import STANDARD_METRICS, TRANSFER, Fault, MetricSpec
from orchestrator.scenario import limits, units
from orchestrator.scenario.container import Container as Container
from orchestrator.scenario.container import Mount as Mount
from orchestrator.scenario.container import Runtime as Runtime
from orchestrator.scenario.environment import NodeEnvironment
from orchestrator.scenario.fields import (
    Count,
    Date,
    Flag,
    Gpu,
    Hosts,
    LabelName,
    Labels,
    Line,
    LocalPath,
    Name,
    PairEnd,
    PortRate,
    Scalar,
    Seconds,
    Several,
    Share,
    Size,
    Text,
    as_mapping,
    choice,
    exact,
    gpu_ranges,
    matching,
    version,
    whole,
)
from orchestrator.scenario.hosts import LOCALHOST
from orchestrator.scenario.kubernetes import Pods
from orchestrator.scenario.spelling import BadValue, shown
from orchestrator.scenario.ssh import Ssh as Ssh
from orchestrator.scenario.strict import Strict as Strict
from orchestrator.scenario.strict import described

Isolation = Literal["pod", "shared-ipc", "private", "none"]
Pattern = Literal[
    "self", "same-node", "cross-node", "ring", "rail", "fabric", "bisection", "nvlink-domain"
]
Grouping = Literal["node", "rail", "nvlink-domain", "node-pairs", "all"]
Vbios = Annotated[str, version("0-9A-Fa-f", "96.00.CF.00.01")]
Firmware = Annotated[str, version("0-9", "28.39.1002")]

SEEDED = ("fabric", "bisection")
"""The patterns whose partners change with the run's seed."""
ACROSS_NODES = ("cross-node", "ring", "rail", *SEEDED, "nvlink-domain")


class PcieExpect(Strict):
    shorthand = "gen5 x16"

    generation: Annotated[int, whole(1, 9)] | None = described(
        "The PCIe generation that each GPU must reach under load.", None
    )
    width: Annotated[int, whole(1, 32)] | None = described(
        "How many lanes each GPU must have.", None
    )

    @classmethod
    def longhand(cls, text: str) -> dict[str, Any]:
        match = re.fullmatch(r"(?:(?:gen)?(\d)(?:\.0)?)?(?:x(\d+))?", "".join(text.lower().split()))
        if not match:
            raise BadValue(f"expected a link such as {cls.shorthand}, found {shown(text)}")
        return {key: n for key, n in zip(cls.model_fields, match.groups(), strict=True) if n}


class NodeExpect(Strict):
    gpus: Count | None = described("How many GPUs each node has.", None)
    nics: Count | None = described(
        "How many active [compute ports](ports.md#expectnics) each node has.", None
    )
    model: Line | None = described("Whole words of the GPUs' model, such as `H100`.", None)
    driver: Line | None = described(
        'How the GPU driver\'s version starts, such as `580`, or a bound such as `">= 580.65"`.',
        None,
    )
    nvlinks: Count | None = described("How many active NVLinks each GPU has.", None)
    pcie: PcieExpect | None = described("Each GPU's PCIe link, as in `gen5 x16`.", None)
    port_rate: PortRate | None = described("Each RDMA port's rate, such as `400 Gb/s`.", None)
    vbios: Vbios | None = described("How each GPU's VBIOS version starts, or a bound on it.", None)
    nic_firmware: Firmware | None = described("The firmware version of each GPU's RDMA port.", None)
    one_clique: Flag = described("All GPUs of these hosts are in one NVLink clique.", False)


class NodeGroup(Strict):
    shorthand = "gpu[01-16]"

    hosts: Hosts = described(
        "Host names, or Slurm's ranges such as `gpu[01-16]`. A host may be in only one entry. "
        "`localhost` is this machine, without SSH."
    )
    labels: Labels = described(
        "Labels such as `{rack: a}`. Tests choose nodes by them, and findings group nodes by them.",
        {},
    )
    expect: NodeExpect = described(
        "What each node must have. A node that has less [fails](hardware.md#against-expect), "
        "whatever its tests say.",
        NodeExpect.model_construct(),
    )

    @classmethod
    def longhand(cls, text: str) -> dict[str, Any]:
        return {"hosts": text}


class Kubernetes(Pods):
    expect: NodeExpect = described(
        "What a node must have, if it has no `expect` under `nodes`.", NodeExpect.model_construct()
    )


class Ray(Strict):
    head: Annotated[str, matching(r"[\w:][\w.:-]*", "a host name or an address")] | None = (
        described("The controller's address as the nodes reach it.", None)
    )
    first_port: Annotated[int, whole(1024, 65_472)] | None = described(
        "The start of a fixed range of [ports](cluster.md#ports), for use behind a firewall.", None
    )


class Bound(Strict):
    comparison: Literal[">=", ">", "<=", "<"]
    value: float


class _Bounded(Scalar):
    def validate(self, value: object) -> Any:
        # A file's scalars are all text, so a mapping with a number is a Bound that was dumped.
        dumped = isinstance(value, Mapping) and isinstance(value.get("value"), int | float)
        if dumped or isinstance(value, Bound):
            return Bound.model_validate(value)
        return super().validate(value)


def _read_bound(text: str, parse: Callable[[str], float], side: str, example: str) -> Bound:
    plain = text.replace("\u2265", ">=").replace("\u2264", "<=").strip()
    figure = plain.lstrip("<>=")
    comparison: Any = plain.removesuffix(figure) or side
    if comparison not in (side, side[0]):
        raise BadValue(
            f"expected {side} or {side[0]}, found {shown(comparison)}, "
            f'which would not fail a slow path. Write "{side} {example}".'
        )
    return Bound(comparison=comparison, value=parse(figure.strip()))


@cache
def metric_bound(text: str, spec: MetricSpec) -> Bound:
    """The bound in the metric's own unit."""
    side = ">=" if spec.better == "higher" else "<="
    example = text.lstrip("<>=\u2264\u2265 ")
    return _read_bound(text, lambda figure: units.parse_figure(figure, spec.unit), side, example)


def _bound(parse: Callable[[str], float], side: Literal[">=", "<="], example: str) -> Scalar:
    def read(text: str) -> Bound:
        bound = _read_bound(text, parse, side, example)
        if not bound.value:
            raise BadValue(f"a bound of zero could never {'fail' if side == '>=' else 'be met'}")
        return bound

    def write(bound: Bound) -> str:
        return f"{bound.comparison} {exact(bound.value)} {example.split()[1]}"

    symbol = "\u2265" if side == ">=" else "\u2264"
    schema = {"type": "string", "pattern": rf"^\s*({side}?|{symbol})?\s*[0-9.].*[a-zA-Z]\s*$"}
    return _Bounded(read, f'a bound such as "{side} {example}"', schema, write)


class Expect(Strict):
    bandwidth: Annotated[Bound, _bound(units.parse_bandwidth, ">=", "335 GB/s")] | None = described(
        "The least bandwidth at the test's largest size.", None
    )
    latency: Annotated[Bound, _bound(units.parse_latency, "<=", "5 us")] | None = described(
        "The most latency at the test's smallest size.", None
    )
    refusal: (
        Annotated[
            str,
            matching(r"\w[\w-]*", "a driver's error", lambda name: name.upper().replace("-", "_")),
        ]
        | None
    ) = described(
        "A case passes only if the driver refuses it with this error, such as "
        "`CUDA_ERROR_INVALID_CONTEXT`.",
        None,
    )
    metrics: Annotated[dict[Line, Line], BeforeValidator(as_mapping)] = described(
        "Bounds on [other metrics](scenarios.md#bounds-on-other-metrics) of the workload, as "
        'in `{import: "<= 2 ms"}`.',
        {},
    )

    @classmethod
    def spelled_out(cls, typed: Any) -> Any:
        """`bandwidth` and `latency` under `metrics` mean what they mean beside it."""
        typed = super().spelled_out(typed)
        if isinstance(typed, Mapping) and isinstance(named := typed.get("metrics"), Mapping):
            moved = {n: named[n] for n in STANDARD_METRICS if n in named and n not in typed}
            return {**typed, **moved, "metrics": {n: named[n] for n in named if n not in moved}}
        return typed

    def bounds(self, declared: Mapping[str, MetricSpec]) -> dict[str, Bound]:
        own = {name: bound for name in STANDARD_METRICS if (bound := getattr(self, name))}
        return own | {name: metric_bound(t, declared[name]) for name, t in self.metrics.items()}


class Sample(Strict):
    sample: Annotated[int, whole(1, limits.CASES)] = described(
        "How many pairs to draw. There are more if it takes more to cover every node."
    )
    seed: Annotated[int, whole()] = described("The same seed gives the same pairs.", 0)


class Pair(Strict):
    shorthand = "gpu01/0 -> gpu02/3"

    producer: PairEnd = described("The end that writes the bytes.")
    consumer: PairEnd = described("The end that checks them.")

    @classmethod
    def longhand(cls, text: str) -> dict[str, Any]:
        producer, arrow, consumer = text.partition("->")
        if not arrow:
            raise BadValue(f"expected a pair such as {cls.shorthand}, found {shown(text)}")
        return {"producer": producer, "consumer": consumer}


class ByLabel(Strict):
    label: LabelName = described("The nodes that have the same value of this label form a group.")


FORMS = ("<pattern>", "<sample>", "<list>", "<hosts>", "<labels>")
"""The tags of the unions below. They turn up in an error's path, where no user typed them."""


def _form_of_pairs(typed: Any) -> str:
    if isinstance(typed, Mapping):
        keys = {str(key).lower() for key in typed}
        return "<list>" if keys & Pair.model_fields.keys() else "<sample>"
    if isinstance(typed, list | tuple | Pair) or (isinstance(typed, str) and "->" in typed):
        return "<list>"
    return "<sample>" if isinstance(typed, Sample) else "<pattern>"


def _lone_pattern(typed: Any) -> Any:
    """`[ring]` is `ring`."""
    lone = isinstance(typed, list) and len(typed) == 1 and _form_of_pairs(typed[0]) != "<list>"
    return typed[0] if lone else typed


_Pairs = Annotated[
    Annotated[Pattern, choice(get_args(Pattern), "pattern of pairs"), Tag("<pattern>")]
    | Annotated[Sample, Tag("<sample>")]
    | Annotated[tuple[Pair, ...], Several(), Tag("<list>")],
    Discriminator(_form_of_pairs),
    BeforeValidator(_lone_pattern),
]
_Groups = Annotated[
    Annotated[Grouping, choice(get_args(Grouping), "kind of group"), Tag("<pattern>")]
    | Annotated[ByLabel, Tag("<labels>")],
    Discriminator(
        lambda typed: "<labels>" if isinstance(typed, Mapping | ByLabel) else "<pattern>"
    ),
    BeforeValidator(
        lambda typed: typed[0] if isinstance(typed, list) and len(typed) == 1 else typed
    ),
]
_Nodes = Annotated[
    Annotated[Hosts, Tag("<hosts>")] | Annotated[Labels, Tag("<labels>")],
    Discriminator(lambda typed: "<labels>" if isinstance(typed, Mapping) else "<hosts>"),
]


class Test(Strict):
    """Once loaded, `name`, `pairs`, `sizes` and `options` have their workload's defaults."""

    __test__ = False  # Not one of pytest's.
    shorthand = "host-shm"

    name: Name = described("The test's name, which must be unique in the scenario.")
    workload: Line = described("The name of a built-in workload, or of a plug-in's.")
    options: dict[str, Any] = described("The workload's own settings.", {})
    pairs: _Pairs = described(
        "[How the devices are joined](scenarios.md#pairs): by a pattern, a sample, or a list."
    )
    nodes: _Nodes | None = described(
        "Test only these hosts, or only the nodes that have all these labels, as in `{rack: "
        "a}`. It cannot go with listed pairs.",
        None,
    )
    gpus: Annotated[tuple[Gpu, ...], Several(), BeforeValidator(gpu_ranges)] | None = described(
        "Test only these GPUs of each node. A range such as `0-3` works too. `gpus: 4` is the "
        "GPU with index 4.",
        None,
    )
    each_gpu: Flag = described(
        "Apply `cross-node`, `ring` or `sample` to each GPU of a node, and not only to the first.",
        False,
    )
    sizes: Annotated[tuple[Size, ...], Several()] = described("The bytes in each transfer.")
    isolation: Annotated[
        tuple[Annotated[Isolation, choice(get_args(Isolation), "isolation")], ...],
        Several(may_be_empty=True),
    ] = described(
        "[What the roles share](scenarios.md#containers). By default it is `pod`, or `none` "
        "on nodes without containers.",
        (),
    )
    same_pid: Flag = described(
        "Give both roles the same PID. It needs the isolation `private` or `shared-ipc`.", False
    )
    checks: Annotated[tuple[Line, ...], Several()] = described(
        "`transfer`, or any of the workload's [life-cycle checks](checks.md#life-cycle-checks).",
        (TRANSFER,),
    )
    expect: Expect = described(
        "The [bounds](scenarios.md#bounds) that a case must meet, or the refusal that it must get.",
        Expect.model_construct(),
    )
    timeout: Seconds = described(
        "How long a case may take once its roles are ready. `duration` and the [time for "
        "checks](checks.md#time-for-the-checks) are added to it.",
        60.0,
    )
    duration: Seconds | None = described(
        "Keep each case transferring for this long, as a [soak](checks.md#load).", None
    )
    bidirectional: Flag = described(
        "Run each case together with its reverse, which is added if the pairs lack it.", False
    )
    concurrent: Flag = described(
        "Run all pairs of a node at once. Between nodes, run all pairs of the same two nodes "
        "at once.",
        False,
    )
    repeat: Annotated[int, whole(1, limits.REPEAT)] = described(
        "Make this many copies of each case.", 1
    )
    optional: Flag = described(
        "[Skip the test](scenarios.md#what-cannot-run) on a node that does not have its hardware.",
        False,
    )
    inject: Annotated[Fault, choice(get_args(Fault), "fault")] | None = described(
        "[Break the test on purpose](checks.md#injected-faults), to see that the fault is caught.",
        None,
    )
    groups: _Groups | None = described(
        "For a collective, [which GPUs work together](scenarios.md#groups). By default they "
        "are those of one node.",
        None,
    )
    ranks_per_gpu: Annotated[int, whole(1, limits.RANKS_PER_GPU)] = described(
        "For a collective, how many ranks share each GPU, or each node if it needs no GPU.", 1
    )

    @classmethod
    def longhand(cls, text: str) -> dict[str, Any]:
        return {"workload": text}


def _part(text: str) -> str:
    return text if "=" in text else "".join(text.split())


class Acknowledgement(Strict):
    part: Annotated[str, matching(r"[^\x00-\x1f]+", "a part such as gpu07/3", _part)] = described(
        "The part as a finding names it: `gpu07`, `gpu07/3`, `gpu07/mlx5_0:1`, "
        "`gpu07/3->gpu07/5` or `rack=a`."
    )
    note: Text = described("What is known about the fault, such as a ticket's number.")
    until: Date = described("The last day on which the fault is excused.")


def _rails_per_leaf(text: str) -> int | str:
    if text.strip().lower() == "all":
        return "all"
    try:
        return int(whole(1, 64).read(text))
    except BadValue:
        raise BadValue(f"expected a number from 1 to 64, or all, found {shown(text)}") from None


_RAILS_PER_LEAF = Scalar(
    _rails_per_leaf, "a number or all", {"anyOf": [{"type": "integer"}, {"const": "all"}]}
)


class TopologySpec(Strict):
    nodes_per_leaf: Annotated[int, whole(1, limits.HOSTS)] | None = described(
        "This many nodes in a row, in the order of `nodes`, share their leaves.", None
    )
    groups: Annotated[tuple[Hosts, ...], Several(distinct=False)] = described(
        "A list of host lists. The hosts of each list share their leaves.", ()
    )
    label: LabelName | None = described(
        "Nodes that have the same value of this label share their leaves.", None
    )
    slurm: LocalPath | None = described("Slurm's `topology.conf`.", None)
    ibnetdiscover: Annotated[tuple[LocalPath, ...], Several()] = described(
        "What `ibnetdiscover` printed, in one file for each subnet.", ()
    )
    rails_per_leaf: Annotated[int | str, _RAILS_PER_LEAF] | None = described(
        "How many of a node's compute ports are on one leaf. By default it is 1, or `all` "
        "with `slurm`.",
        None,
    )
    spines: Annotated[int, whole(0, limits.SPINES)] | None = described(
        "How many switches join the leaves. By default they count as one.", None
    )
    separate_rails: Flag = described("Each rail has spines of its own.", False)
    cables: Annotated[int, whole(1, 4096)] = described(
        "How many cables join each leaf to each spine.", 1
    )
    rate: PortRate | None = described("The rate of each of those cables, in Gb/s.", None)
    exclusive_uplinks: Flag = described(
        "Only one case at a time leaves each leaf, and only one enters it. Use it where [pairs "
        "collide](topology.md#pairs-that-share-a-cable). A bisection load is not affected.",
        False,
    )

    @property
    def states_its_spines(self) -> bool:
        return self.spines is not None or bool(self.ibnetdiscover)


class Scenario(Strict):
    name: Name = described(
        "Names the run's folder. Runs of the same name share a [history](history.md). It has "
        "up to 100 bytes, and no `/`."
    )
    nodes: Annotated[tuple[NodeGroup, ...], Several(distinct=False)] = described(
        "The nodes to test. By default they are those of the Slurm job, the Kubernetes cluster or "
        "the Ray cluster, or else this machine.",
        (NodeGroup.model_construct(hosts=(LOCALHOST,)),),
    )
    ssh: Ssh = described(
        "How to [log in to the nodes](cluster.md#ssh). What is not given comes from "
        "`~/.ssh/config`.",
        Ssh.model_construct(),
    )
    ray: Ray = described("How the nodes reach the controller.", Ray.model_construct())
    container: Container = described(
        "The [containers](containers.md) that the roles run in.", Container.model_construct()
    )
    tests: Annotated[tuple[Test, ...], Several(may_be_empty=True, distinct=False)] = described(
        "What to test."
    )
    min_coverage: Share = described(
        "The share of the required cases that must be judged for [exit code "
        "0](running.md#exit-codes). It excuses a test with no judged case only if its nodes "
        "were down or busy.",
        1.0,
    )
    retries: Annotated[int, whole(0, 10)] = described(
        "How many times a case is tried again after an infrastructure error.", 1
    )
    retest_time: Seconds = described(
        "How long all of a run's [retests](blame.md#retests) may take. What is still in doubt "
        "then is reported, and drains nothing.",
        1800.0,
    )
    switch_labels: Annotated[tuple[LabelName, ...], Several(may_be_empty=True)] = described(
        "The labels that tell which switch a node is on. They decide which paths are "
        "[compared for speed](analysis.md#peer-groups).",
        ("switch", "leaf", "rack"),
    )
    topology: TopologySpec | None = described(
        "[Which switch each port is on](topology.md). Give one of `nodes_per_leaf`, `groups`, "
        "`label`, `slurm` and `ibnetdiscover`.",
        None,
    )
    seed: Annotated[int, whole(0, limits.SEED)] | None = described(
        "Chooses the partners of `fabric` and `bisection`. By default each run draws its own. "
        "`--seed` overrides it.",
        None,
    )
    acknowledged: Annotated[tuple[Acknowledgement, ...], Several(may_be_empty=True)] = described(
        "[Known faults](blame.md#known-faults), which do not fail the run.", ()
    )
    launcher: Line = described(
        "[What starts the nodes](cluster.md#launchers): `auto`, `ssh`, `slurm`, `kubernetes`, "
        "`ray`, `local`, or a plug-in's name.",
        "auto",
    )
    kubernetes: Kubernetes = described(
        "Which [Kubernetes](kubernetes.md) nodes to test, and what their pods ask for.",
        Kubernetes.model_construct(),
    )
    environment: NodeEnvironment = described(
        "Where the nodes get [their Python and its libraries](nodes.md).",
        NodeEnvironment.model_construct(),
    )

    def with_seed(self, seed: int | None) -> "Scenario":
        if seed is not None and not 0 <= seed <= limits.SEED:
            raise BadInput(f"expected a seed from 0 to {limits.SEED}, found {seed}")
        return self if seed is None else self.model_copy(update={"seed": seed})

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(host for group in self.nodes for host in group.hosts)
