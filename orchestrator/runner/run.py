"""One whole run, top to bottom: bring up, plan, execute, analyse and retest, write."""

import errno
import logging
import shlex
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from orchestrator.analysis.baseline import load_baseline
from orchestrator.analysis.examine import examine
from orchestrator.analysis.hardware import hardware_findings
from orchestrator.analysis.retest import Measure
from orchestrator.analysis.unjudged_bounds import unjudged_bounds
from orchestrator.analysis.verdict import INTERMITTENT, attempts_of, judge
from orchestrator.analysis.wording import finding
from orchestrator.cluster.bring_up import bring_up, hosts_of, known_hosts, resolved
from orchestrator.cluster.records import Cluster
from orchestrator.engine.dispatcher import Dispatcher
from orchestrator.engine.executor import Update, Work
from orchestrator.errors import BadInput, Unavailable
from orchestrator.inventory.records import Node, Problem
from orchestrator.plan.build import build_plan
from orchestrator.plan.case_result import result_of
from orchestrator.plan.records import Batch, Case
from orchestrator.plan.topology import resolve_topology
from orchestrator.plan.uplinks import ExclusiveUplinks
from orchestrator.report.write import write_reports
from orchestrator.results.attempt import NODE_LOST
from orchestrator.results.coverage import expected_gpus, find_untested
from orchestrator.results.folder import LOG, LOGS, RESULTS, Damaged, load_results, save_results
from orchestrator.results.history import History
from orchestrator.results.records import CaseResult, Results
from orchestrator.runner.log import logging_to
from orchestrator.runner.manifest import Manifest
from orchestrator.runner.recorder import Progress, Recorder
from orchestrator.runner.retests import Retester
from orchestrator.runner.run_folder import RunFolder
from orchestrator.runner.selection import accepting_new_host_keys, partly_tested
from orchestrator.runner.stopping import Stopper

_STOPPED = {"interrupted": "the run was interrupted", "deadline": "the run's deadline came"}

log = logging.getLogger(__name__)


@dataclass
class Runner:
    folder: RunFolder
    progress: Progress
    stopper: Stopper
    history: History
    ray_address: str | None = None
    accept_new_host_keys: bool = False
    record: bool = True
    """Whether the run is added to the history, which it consults either way."""

    def __post_init__(self) -> None:
        request = self.folder.request
        self._scenario = request.selection.of_tests(self.folder.scenario)
        if self.accept_new_host_keys:
            self._scenario = accepting_new_host_keys(self._scenario)
        self._baseline = load_baseline(Path(request.baseline)) if request.baseline else None

    def run(self) -> Results:
        path = self.folder.path
        try:
            file = logging.FileHandler(path / LOG, encoding="utf-8", errors="backslashreplace")
            with logging_to(file, logging.INFO):
                return self._finished_earlier() or self._run()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            reason = f"the disk that holds {error.filename or path} is full. Make room, and finish"
            resume = f"orchestrate run --resume {shlex.quote(str(path))}"
            raise Unavailable("disk-full", f"{reason} the run with: {resume}") from error

    def _say(self, text: str) -> None:
        log.info("%s", text)
        self.progress.say(text)

    def _finished_earlier(self) -> Results | None:
        if not (self.folder.path / RESULTS).exists():
            return None
        try:
            earlier = load_results(self.folder.path)
        except Damaged:
            self._say(f"{RESULTS} is damaged, and is made again from the journal.")
            return None
        if earlier.run.ending != "complete":
            return None
        self._say("This run was finished already.")
        return self._publish(earlier)

    def _run(self) -> Results:
        """All is written before the nodes are taken down, which a frozen Ray would delay."""
        self._scenario = resolved(self._scenario, self.ray_address, self._say)
        path, everyone = self.folder.path, hosts_of(self._scenario, self.ray_address)
        asked = self.folder.request.selection
        known = known_hosts(self._scenario, self.ray_address) if asked.exclude else ()
        hosts = asked.of_hosts(self._scenario, everyone, known)
        manifest = Manifest.read(path)
        manifest.check_hosts(hosts)
        log.info("Run %s, on %d nodes.", self.folder.request.run.id, len(hosts))
        with ExitStack() as stack:
            recorder = stack.enter_context(closing(Recorder(path, self.progress)))
            cluster = self._bring_up(stack, hosts)
            batches = self._plan(cluster.nodes, everyone, hosts, manifest, recorder)
            with self._dispatcher(cluster) as dispatcher:
                for updates in dispatcher.run(self._left(batches, recorder.earlier), self.stopper):
                    recorder.record(updates)
                gathered = self._gather(cluster.nodes, batches, _explained(recorder, cluster))
                nodes, scenario = {node.name: node for node in cluster.nodes}, self._scenario
                how = recorder, self.stopper, self._say, gathered.topology
                measure = Retester(dispatcher, scenario, nodes, batches, *how)
                results = self._examine(gathered, measure)
            if results.run.ending == "complete":
                recorder.revise(gathered.cases, results.cases)
            save_results(path, results)
            results = self._publish(results)
            cluster.collect_logs(_with_errors(results), path / LOGS)
        log.info("The nodes are down, and the run has ended as %s.", results.run.ending)
        return results

    def _bring_up(self, stack: ExitStack, hosts: Sequence[str]) -> Cluster:
        up = bring_up(self._scenario, hosts, ray_address=self.ray_address, say=self._say)
        try:
            with self.stopper.abruptly():
                return stack.enter_context(up)
        except KeyboardInterrupt:
            if not (code := self.stopper.reason):
                raise
            problem = Problem(code=code, reason=f"{_STOPPED[code]} during bring-up")
            return Cluster(tuple(Node(name=host, problem=problem) for host in hosts), {})

    def _plan(
        self,
        nodes: Sequence[Node],
        everyone: Sequence[str],
        hosts: Sequence[str],
        manifest: Manifest,
        recorder: Recorder,
    ) -> list[Batch]:
        """What can run. The cases that cannot are recorded."""
        plan = build_plan(self._scenario, nodes, set(everyone) - set(hosts))
        batches, unplaced = self.folder.request.selection.of_plan(plan)
        ids = {case.id for batch in batches for case in batch.cases} | {c.id for c in unplaced}
        uplinks = ExclusiveUplinks(self._scenario, plan.topology)
        batches += map(uplinks.held_by, manifest.still_possible(self._scenario, nodes, ids))
        planned = [case for batch in batches for case in batch.cases]
        ids.update(case.id for case in planned)
        unplaced += manifest.missing(self._scenario, ids.union(recorder.earlier))
        manifest.with_cases(planned, hosts).write(self.folder.path)
        ids.update(case.id for case in unplaced)
        log.info("Planned %d cases, of which %d cannot run.", len(ids), len(unplaced))
        self.progress.planned(len(ids), len(ids.intersection(recorder.earlier)))
        new = (case for case in unplaced if case.id not in recorder.earlier)
        recorder.record([Update.of(case, {}, final=True) for case in new])
        return batches

    def _dispatcher(self, cluster: Cluster) -> AbstractContextManager[Dispatcher]:
        clients = {}
        if cluster.placements:
            from orchestrator.engine.actors import node_actors  # Bring-up imports Ray, its own way.

            clients = node_actors(cluster, self._scenario.container)
        return closing(Dispatcher(clients, self._scenario.container))

    def _left(self, batches: Sequence[Batch], earlier: dict[str, CaseResult]) -> Work:
        """What a resumed run still has to do."""
        retries = self._scenario.retries

        def is_open(case: Case) -> bool:
            known = earlier.get(case.id)
            if known is None or known.started is None or known.code == INTERMITTENT:
                return known is None
            return judge(case, attempts_of(known), retries).retry

        left = [batch for batch in batches if any(map(is_open, batch.cases))]
        begun = (case.id for batch in left for case in batch.cases if case.id in earlier)
        return Work(left, retries, earlier={id: [*attempts_of(earlier[id])] for id in begun})

    def _gather(
        self, nodes: tuple[Node, ...], batches: Sequence[Batch], done: dict[str, CaseResult]
    ) -> Results:
        code = self.stopper.reason or "interrupted"
        why = f"{_STOPPED[code]} before this case was done"
        planned = {
            case.id: done.get(case.id) or result_of(case, "error", code, why)
            for batch in batches
            for case in batch.cases
        }
        order = {test.name: number for number, test in enumerate(self._scenario.tests)}
        cases = sorted((planned | done).values(), key=lambda c: order.get(c.test, len(order)))
        findings = hardware_findings(self._scenario, nodes, cases)
        findings += unjudged_bounds(self._scenario, nodes, cases)
        run = self.folder.request.run.model_copy(
            update={"ending": self.stopper.reason or "complete"}
        )
        topology = resolve_topology(self._scenario, nodes)
        return Results(
            run=run, nodes=nodes, cases=tuple(cases), findings=tuple(findings), topology=topology
        )

    def _examine(self, results: Results, measure: Measure) -> Results:
        log.info("Analysing %d cases.", len(results.cases))
        past = None
        try:
            past = self.history.past(results)
        except BadInput as error:
            said = f"Earlier runs could not be consulted: {error}"
            results = self._with_finding(results, "history-unreadable", said)
        all_tests = self.folder.scenario.tests
        results = examine(results, self._scenario, past, self._baseline, measure, all_tests)
        ending = {"ending": self.stopper.reason or "complete", "finished": datetime.now(UTC)}
        run = results.run.model_copy(update=ending)
        ended, asked = results.model_copy(update={"run": run}), self.folder.request.selection
        run = run.model_copy(update={"partly_tested": partly_tested(ended, self._scenario, asked)})
        untested = find_untested(results, expected_gpus(self._scenario, results.nodes))
        return results.model_copy(update={"run": run, "untested": untested})

    def _with_finding(self, results: Results, code: str, summary: str) -> Results:
        self._say(summary)
        found = finding(code, "warn", "run", summary)
        return results.model_copy(update={"findings": (*results.findings, found)})

    def _publish(self, saved: Results) -> Results:
        """The reports come first, since the history may be locked for a long time."""
        path = self.folder.path
        write_reports(path, saved)
        log.info("The reports are written.")
        if not self.record:
            return saved
        others = tuple(found for found in saved.findings if found.code != "history-unwritable")
        results = saved.model_copy(update={"findings": others})
        try:
            self.history.record(path, results)
        except BadInput as error:
            said = f"This run could not be recorded: {error}"
            if any(found.code == "history-unreadable" for found in others):
                self._say(said)
            else:
                results = self._with_finding(results, "history-unwritable", said)
        if results.findings != saved.findings:
            save_results(path, results)
            write_reports(path, results)
        return results


def _explained(recorder: Recorder, cluster: Cluster) -> dict[str, CaseResult]:
    """The journal's cases. A heartbeat shows only that a node was lost, and its launcher why."""
    cases = recorder.cases()
    for case in [case for case in cases.values() if case.code == NODE_LOST]:
        causes = "; ".join(filter(None, map(cluster.why_lost, case.nodes)))
        if causes not in (case.reason or ""):
            cases[case.id] = case.model_copy(update={"reason": f"{case.reason}: {causes}"})
    return cases


def _with_errors(results: Results) -> list[str]:
    """The nodes that did not come up, or on which an attempt could not be judged."""
    attempts = (each for case in results.cases for each in (case, *case.attempts))
    errors = (each for each in attempts if each.status == "error" and each.code not in _STOPPED)
    down = (node.name for node in results.nodes if node.problem)
    return list(dict.fromkeys([*(end.node for each in errors for end in each.ends), *down]))
