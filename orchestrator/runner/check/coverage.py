"""What a check did and did not look at, in words."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import comb

from orchestrator.analysis.wording import count
from orchestrator.inventory import vendors
from orchestrator.inventory.like_nodes import answering
from orchestrator.inventory.records import Device, Node
from orchestrator.results.coverage import NO_PEER_PATH
from orchestrator.results.records import CaseResult


def why_left_alone(node: Node, gpu: Device) -> str | None:
    """None if bytes can be moved through it."""
    vendor = vendors.find(gpu.kind)
    if gpu.state != "ready":
        return gpu.state_reason or gpu.state
    if gpu.compute_mode == "prohibited":
        return "in prohibited compute mode"
    if gpu.mps:
        return "held by an MPS server"
    if blocking := next((symptom for symptom in gpu.symptoms if symptom.blocks), None):
        return f"it {blocking.words}"
    if not vendor.copier:
        return f"the vendor {vendor.name} has no copier"
    return node.lacks.get(vendor.software or vendor.name)


class Coverage:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._all = [gpu for gpu in node.devices if gpu.discrete]
        self.ours = [gpu for gpu in self._all if gpu.state != "not-ours" or gpu.in_mig_mode]
        self._left: dict[str, list[str]] = defaultdict(list)
        """GPUs and pairs, by why they were not checked."""
        self.gaps: list[str] = []
        """What else keeps the node from being called healthy."""
        self._moved = "no bytes moved"

    @property
    def whole(self) -> bool:
        return bool(self.ours) and not (self._left or self.gaps)

    def leave(self, gpu: Device, why: str) -> None:
        self._left[why.rstrip(".")].append(self._node.name_of(gpu))

    def move_nothing(self, why: str) -> None:
        self._moved = f"no bytes moved ({why})"
        if error := next(filter(None, (gpu.counters.get("cuda_init") for gpu in self.ours)), None):
            self.gaps.append(f"CUDA does not start (cuInit gives {error})")

    def add(
        self,
        gpus: Sequence[Device],
        cases: Sequence[CaseResult],
        excused: Mapping[str, str],
        why: str,
    ) -> None:
        """`why` is for those of `gpus` and their pairs that no case got to."""
        passed = {_ends(case) for case in cases if case.status == "pass" and case.check != "open"}
        names = {gpu.id: self._node.name_of(gpu) for gpu in gpus}
        unjudged = {
            _ends(case): ", but ".join(filter(None, (case.reason, excused.get(case.id))))
            for case in cases
            if case.id in excused or (case.status == "error" and case.code != NO_PEER_PATH)
        }
        tried = {_ends(case) for case in cases if case.status == "fail"} | passed
        for gpu in (gpu for gpu in gpus if (gpu.id, gpu.id) not in tried):
            unjudged.setdefault((gpu.id, gpu.id), why)
        for (source, target), reason in unjudged.items():
            name = names[source] + (f"->{names[target]}" if source != target else "")
            self._left[reason.replace("., ", ", ").rstrip(".")].append(name)
        if sound := [gpu for gpu in gpus if (gpu.id, gpu.id) in passed]:
            self._moved = f"bytes checked through {self._gpus(sound)}"
        if len(sound) > 1:
            pairs = {
                frozenset(ends) for ends in passed if len(set(ends)) > 1 and ends[::-1] in passed
            }
            of_all = f"{len(pairs)} of their {count(comb(len(sound), 2), 'pair')}"
            self._moved += f" and {of_all}" if pairs else " and none between them"

    def _gpus(self, gpus: Sequence[Device]) -> str:
        if len(gpus) == len(self._all):
            return count(len(gpus), "GPU")
        return _named(map(self._node.name_of, gpus))

    def _state(self) -> str:
        if self.ours:
            return f"no fault in the state of {self._gpus(self.ours)}"
        if self._all:
            why = (self._all[0].state_reason or "").rstrip(".")
            return f"none of its {count(len(self._all), 'GPU')} is ours ({why})"
        return "it has no GPU"

    def _unread(self) -> list[str]:
        gpus = answering(self._node)
        unread = [what for gpu in gpus for what in gpu.unread]
        bare = (vendors.find(gpu.kind) for gpu in gpus if not gpu.counters)
        return [*unread, *(f"the error counters of {v.article} {v.noun}" for v in bare)]

    def words(self, fault: str | None, unchecked: Sequence[str]) -> str:
        left = [f"{_named(names)} ({why})" for why, names in self._left.items()]
        left = list(dict.fromkeys([*left, *unchecked, *self._unread()]))
        said = [fault or self._state(), self._moved, *self.gaps]
        return "; ".join(said + [f"not checked: {', '.join(left)}"] * bool(left))


def _ends(case: CaseResult) -> tuple[str, str]:
    return case.producer.device or "", case.consumer.device or ""


def _named(names: Iterable[str]) -> str:
    names = list(names)
    return f"GPU{'s' * (len(names) > 1)} {','.join(names)}"
