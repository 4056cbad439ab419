"""What `topology` may say, given the rest of the scenario."""

from orchestrator.errors import BadInput
from orchestrator.scenario.model import TopologySpec
from orchestrator.scenario.rules import Broken, Setting
from orchestrator.scenario.spelling import advice, shown
from orchestrator.scenario.topology.ibnetdiscover import read_ibnetdiscover
from orchestrator.scenario.topology.slurm import read_slurm

_SOURCES = ("nodes_per_leaf", "groups", "label", "slurm", "ibnetdiscover")


def _groups(spec: TopologySpec, setting: Setting) -> Broken:
    seen: set[str] = set()
    for number, group in enumerate(spec.groups):
        if again := next((host for host in group if host.lower() in seen), None):
            yield ("groups", number), f"{shown(again)} is in an earlier group too"
        seen.update(map(str.lower, group))
    if spec.groups and setting.hosts and seen.isdisjoint(setting.hosts):
        yield ("groups",), "none of these hosts is among the scenario's nodes"


def _file(spec: TopologySpec, source: str) -> Broken:
    """Whether its nodes are the run's shows only once their GUIDs and other names are known."""
    stated = set[str]()
    try:
        if spec.ibnetdiscover:
            read_ibnetdiscover(spec.ibnetdiscover)
            stated = {"rails_per_leaf", "spines", "separate_rails", "cables", "rate"}
        elif spec.slurm and read_slurm(spec.slurm).levels:
            stated = {"spines", "separate_rails"}
    except BadInput as error:
        yield (source,), str(error)
    for key in sorted(stated & spec.model_fields_set):
        yield (key,), f"this does not go with {source}, whose file says how the switches join"


def broken_topology(spec: TopologySpec, setting: Setting) -> Broken:
    given = [key for key in _SOURCES if getattr(spec, key)]
    if len(given) != 1:
        found = " and ".join(given) or "none"
        yield (), f"expected one of {', '.join(_SOURCES)}, found {found}"
        return
    yield from _file(spec, given[0])
    yield from _groups(spec, setting)
    if spec.nodes_per_leaf and setting.hosts is None:
        yield (
            ("nodes_per_leaf",),
            "this counts the hosts in `nodes`, and the scenario lists none. Use groups.",
        )
    labels = {name: None for group in setting.scenario.nodes for name in group.labels}
    known = setting.hosts is not None and setting.scenario.launcher != "kubernetes"
    if spec.label and known and spec.label not in labels:
        yield ("label",), f"no node has the label {shown(spec.label)}.{advice(spec.label, labels)}"
