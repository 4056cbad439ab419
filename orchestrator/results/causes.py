"""Whether a failure can be the hardware's fault. Nothing else may drain a node."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from statistics import median

from orchestrator.inventory.records import CPU
from orchestrator.results.codes import hardware
from orchestrator.results.commands import is_command
from orchestrator.results.like_commands import LikeCommands
from orchestrator.results.records import CaseResult
from orchestrator.workloads.registry import BUILT_IN

TIMEOUT_MARGIN = 5
"""A timeout was long enough if it is this many times what like cases needed."""

_BOUNDS = ("bandwidth-bound", "latency-bound", "metric-bound")
DAMAGED = ("CUDA_ERROR_ECC_UNCORRECTABLE", "CUDA_ERROR_NVLINK_UNCORRECTABLE")
_SICK = frozenset(
    {
        *("CUDA_ERROR_CONTAINED", "CUDA_ERROR_HARDWARE_STACK_ERROR", "CUDA_ERROR_ILLEGAL_ADDRESS"),
        *("CUDA_ERROR_ILLEGAL_INSTRUCTION", "CUDA_ERROR_INVALID_PC", "CUDA_ERROR_LAUNCH_FAILED"),
        *("CUDA_ERROR_LAUNCH_TIMEOUT", "CUDA_ERROR_MISALIGNED_ADDRESS", "CUDA_ERROR_NO_DEVICE"),
        *("CUDA_ERROR_SYSTEM_NOT_READY", "CUDA_ERROR_UNKNOWN"),
        *("ZE_RESULT_ERROR_DEVICE_LOST", "ZE_RESULT_ERROR_DEVICE_REQUIRES_RESET"),
        *("ZE_RESULT_ERROR_UNKNOWN", "EIO", "ENODEV", "ETIMEDOUT"),
    }
)
"""The errors that a sick device can give. The others refuse arguments, settings or resources."""


def failed_as(case: CaseResult) -> str | None:
    """The code of its failure, also where another attempt passed. A slow pass is `slow-path`."""
    if case.status == "pass":
        return "slow-path" if case.slow else None
    return case.failed_as or ("wrong-bytes" if case.damage else case.code)


def _kind(case: CaseResult) -> object:
    link = case.link and case.link.kind
    what = case.workload, repr(case.options), case.check, case.size, case.load
    return what, case.isolation, case.same_pid, link, len(case.nodes) == 1


def _on_the_host(case: CaseResult) -> bool:
    return len(case.nodes) == 1 and all(end.device == CPU for end in case.ends)


def _timed_by_the_host(case: CaseResult, code: str | None) -> bool:
    """Whether it missed a figure that a busy host spoils. A GPU times its own copies."""
    if not (case.slow or code in (*_BOUNDS, "likely-fallback")):
        return False
    bandwidth = case.slow == "bandwidth" or code in ("bandwidth-bound", "likely-fallback")
    return not bandwidth or all(end.device == CPU for end in case.ends)


class Causes:
    """Judges a run's failures, with its passing cases as the controls."""

    def __init__(self, cases: Iterable[CaseResult]) -> None:
        self._cases = cases

    @cached_property
    def _passed(self) -> dict[object, dict[str, float]]:
        """For each kind of case and each test, how many seconds those that passed took."""
        seconds: dict[object, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for case in self._cases:
            if case.status == "pass" and not case.refusal and not case.inject:
                seconds[_kind(case)][case.test].append(case.seconds or 0.0)
        return {k: {test: median(s) for test, s in tests.items()} for k, tests in seconds.items()}

    @cached_property
    def _slowest_link(self) -> dict[object, float]:
        """For each kind of case and each test, the lowest nominal rate at which one passed."""
        rates: dict[object, float] = {}
        for case in (case for case in self._cases if case.status == "pass"):
            key, rate = (_kind(case), case.test), (case.link and case.link.nominal) or 0.0
            rates[key] = min(rate, rates.get(key, rate))
        return rates

    @cached_property
    def _commands(self) -> dict[object, LikeCommands]:
        kinds: dict[object, LikeCommands] = defaultdict(lambda: LikeCommands([]))
        for case in filter(is_command, self._cases):
            kinds[_kind(case)].cases.append(case)
        return kinds

    def not_hardware(self, case: CaseResult) -> str | None:
        """Why a failed or slow case must not drain a node. None if it can be the hardware's fault.

        The words follow `No node is drained:`.
        """
        if case.faulted or case.refusal in DAMAGED:
            return None
        if case.inject:
            return "the fault was injected"
        code = failed_as(case)
        can = hardware(code)
        if code == "intermittent":
            return "the run did not record how the attempt failed"
        if can == "no":
            return f"{code} is no sign of a fault in the hardware"
        if code == "driver-refused" and case.refusal and case.refusal not in _SICK:
            return f"the driver refused the test's settings or lacked a resource ({case.refusal})"
        if code == "no-peer-access" and (case.link is None or case.link.kind == "pcie"):
            return "GPUs on PCIe may have no peer access by design"
        if can == "hang":
            return self._not_a_hang(case)
        starved = case.host_time and case.host_time.starved
        if starved and _timed_by_the_host(case, code):
            return f"the host was short of time ({starved})"
        if case.slow and is_command(case) and self._commands[_kind(case)].is_coarse(case.slow):
            return f"{case.slow} has too few digits to be compared, so give it a bound instead"
        # An Xid that is not in `faulted` is one that a program's own bad access raises too.
        ours = case.workload in BUILT_IN and not is_command(case)
        if can == "possible" and (ours or case.slow or not case.runtime):
            return None
        return self._not_shown_to_pass(case, code)

    def _not_shown_to_pass(self, case: CaseResult, code: str | None) -> str | None:
        rate = case.link and case.link.nominal
        if code in _BOUNDS and rate and rate < self._slowest_link.get((_kind(case), case.test), 0):
            return "only faster links met the bound, so it may be meant for other hardware"
        commands = self._commands[_kind(case)]
        if not case.slow and code not in _BOUNDS and commands.fail_everywhere:
            return "the command failed on every node, so its arguments may be at fault"
        if not case.slow and commands.are_intermittent_beyond(case.nodes):
            return "the command failed and then passed on another node, so it may fail by chance"
        passed = self._passed.get(_kind(case), {})
        if case.test in passed if code in _BOUNDS else passed:
            return None
        return "no such case passed anywhere, so the test or its settings may be at fault"

    def _not_a_hang(self, case: CaseResult) -> str | None:
        if _on_the_host(case):
            return "the case that hung uses no GPU and no network"
        times = [each.host_time for each in (case, *case.attempts) if each.status == "fail"]
        given = next((time for time in times if time and not time.starved), None)
        if given is None:
            starved = next((time.starved for time in times if time), None)
            if starved:
                return f"the host was short of time ({starved})"
            return "nothing shows that the host had time"
        if not (passed := self._passed.get(_kind(case))):
            return "no such case passed anywhere, so the test or its timeout may be at fault"
        needed = passed.get(case.test, max(passed.values())) - given.duration
        if given.timeout < TIMEOUT_MARGIN * needed:
            return f"the timeout of {given.timeout:g} s is short for cases that need {needed:.2g} s"
        return None
