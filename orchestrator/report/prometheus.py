"""`metrics.prom`, for node_exporter's textfile collector. It grows with nodes, not with cases."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from statistics import median
from typing import get_args

from orchestrator.report import wording
from orchestrator.report.speed import Measurements, measurements
from orchestrator.report.triage import Triage
from orchestrator.results.node_verdicts import STATES
from orchestrator.results.records import Results, Status

Sample = tuple[dict[str, str], float]
Gauge = tuple[str, str, Iterable[Sample]]


@lru_cache(maxsize=4096)
def _quoted(value: str) -> str:
    text = wording.printable(value).replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
    return f'"{text}"'


def _run(results: Results, triage: Triage) -> Iterator[Gauge]:
    run, verdict = results.run, triage.verdict
    yield "exit_code", "0 passed, 1 failed, 3 not judged, 130 interrupted.", [({}, verdict.exit)]
    yield "started_timestamp_seconds", "When the run began.", [({}, run.started.timestamp())]
    if run.finished:
        seconds = (run.finished - run.started).total_seconds()
        yield "duration_seconds", "How long the run took.", [({}, seconds)]
    yield "coverage_ratio", "The share of required cases judged.", [({}, verdict.coverage)]
    yield "caveats", "How many caveats the verdict has.", [({}, len(verdict.caveats))]
    yield "injected", "1 if faults were injected on purpose.", [({}, run.injected)]

    cases = Counter((case.test, case.status) for case in results.cases)
    tests = dict.fromkeys(test for test, _ in cases)
    samples = [({"test": t, "status": s}, cases[t, s]) for t in tests for s in get_args(Status)]
    yield "cases", "Cases by test and status.", samples
    found = Counter(f.severity for f in results.findings if not f.acknowledged)
    samples = [({"severity": severity}, found[severity]) for severity in ("fail", "warn", "info")]
    yield "findings", "Findings that are not acknowledged.", samples
    codes = Counter((f.code, f.severity) for f in results.findings if not f.acknowledged)
    samples = [({"code": code, "severity": s}, number) for (code, s), number in codes.items()]
    yield "findings_by_code", "The same, for each code that the run has.", samples


def _nodes(results: Results, triage: Triage) -> Iterator[Gauge]:
    names, state = sorted(triage.nodes), {name: own.state for name, own in triage.nodes.items()}
    yield "nodes", "Nodes by verdict.", [({"state": s}, triage.verdict.nodes[s]) for s in STATES]
    states = [({"node": n, "state": s}, state[n] == s) for n in names for s in STATES]
    yield "node_verdict", "1 for the state that the node is in.", states
    drained = [({"node": name}, state[name] == "drain") for name in names]
    yield "node_drain", "1 if the node should be drained.", drained
    warned = Counter(node for case in results.cases if case.warnings for node in case.nodes)
    samples = [({"node": name}, warned[name]) for name in names]
    yield "node_cases_warned", "Cases with an end on the node that have a warning.", samples
    cases = Counter((node, case.status) for case in results.cases for node in case.nodes)
    samples = [({"node": n, "status": s}, cases[n, s]) for n in names for s in get_args(Status)]
    yield "node_cases", "Cases with an end on the node, by status.", samples
    times = [({"node": n}, when.timestamp()) for n, when in results.run.last_verified.items()]
    yield "node_last_verified_timestamp_seconds", "When the node was last verified.", times
    samples = [
        ({"node": node, "part": part}, len(left))
        for entry in triage.untested
        for part, left in (("gpu", entry.gpus), ("pair", entry.pairs), ("port", entry.ports))
        for node in (entry.nodes if left else ())
    ]
    yield "node_untested", "The node's parts that no case went through, if there are any.", samples


def _figures(tests: list[Measurements]) -> Iterator[Gauge]:
    speeds: list[Sample] = []
    others: list[Sample] = []
    for test, figures in ((t.cases[0].test, each) for t in tests for each in t.figures.values()):
        name, unit, better, _ = figures.metric
        about = {"name": name, "unit": unit, "better": better}
        for (node, link), values in figures.by_node.items():
            where = {"test": test, "node": node, "link": link}
            worst, usual = figures.worst(values), median(values)
            if name == "bandwidth":
                speeds.append((where | {"statistic": "lowest"}, round(worst * 1e9)))
                speeds.append((where | {"statistic": "median"}, round(usual * 1e9)))
            else:
                others.append((where | {"statistic": "worst"} | about, worst))
                others.append((where | {"statistic": "median"} | about, usual))
    yield "bandwidth_bytes_per_second", "By node, at the test's largest size.", speeds
    yield "metric", "A metric that the workload declares, in its own unit.", others


def exposition(scenario_name: str, gauges: Iterable[Gauge]) -> str:
    scenario, lines = f"scenario={_quoted(scenario_name)}", []
    for name, meaning, samples in gauges:
        lines += [f"# HELP orchestrate_{name} {meaning}", f"# TYPE orchestrate_{name} gauge"]
        for labels, value in samples:
            pairs = "".join(f",{label}={_quoted(text)}" for label, text in labels.items())
            lines.append(f"orchestrate_{name}{{{scenario}{pairs}}} {float(value):.15g}")
    return "\n".join(lines) + "\n"


def prometheus(results: Results, triage: Triage, tests: list[Measurements] | None = None) -> str:
    figures = _figures(tests or measurements(results))
    gauges = (*_run(results, triage), *_nodes(results, triage), *figures)
    return exposition(results.run.name, gauges)
