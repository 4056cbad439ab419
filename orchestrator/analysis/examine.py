"""The last step of a run: judge speed, name the parts at fault, and say what changed."""

from collections import defaultdict
from collections.abc import Sequence

from orchestrator.analysis.baseline import Baseline
from orchestrator.analysis.bisection import judge_bisections
from orchestrator.analysis.blame.localisation import Localisation
from orchestrator.analysis.case_warnings import case_warnings
from orchestrator.analysis.changes.findings import changes
from orchestrator.analysis.changes.links import WorseLinks, without_link_verdict
from orchestrator.analysis.changes.losses import vanished
from orchestrator.analysis.changes.trends import trends
from orchestrator.analysis.counters import risen_counters
from orchestrator.analysis.device_faults import device_faults
from orchestrator.analysis.peer_groups import PeerGroups
from orchestrator.analysis.retest import Measure, Measured, Retest
from orchestrator.analysis.routes.findings import with_slow_routes
from orchestrator.analysis.slow_places import set_slow_places_apart
from orchestrator.analysis.speed.confirmation import measurements
from orchestrator.analysis.speed.findings import unsettled
from orchestrator.analysis.speed.floors import floors_of
from orchestrator.analysis.speed.judgement import judge_speeds
from orchestrator.analysis.speed.screening import screen
from orchestrator.analysis.unknown_ports import not_in_topology
from orchestrator.analysis.wording import is_ours
from orchestrator.collector import collector_paused
from orchestrator.results.entry import verified_nodes
from orchestrator.results.loads import with_load_errors
from orchestrator.results.node_verdicts import with_verdicts
from orchestrator.results.past import Past
from orchestrator.results.records import Finding, Results, Run
from orchestrator.results.switches import Switches
from orchestrator.results.topology import BISECTION
from orchestrator.scenario.model import Scenario, Test


def _urgency(found: Finding) -> tuple[bool, int]:
    return found.acknowledged is not None, ("fail", "warn", "info").index(found.severity)


def _with_last_verified(results: Results, past: Past | None) -> Run:
    run = results.run
    earlier = past.last_verified if past else {}
    tonight = dict.fromkeys(() if run.injected else verified_nodes(results), run.started)
    known = earlier | tonight
    last = {node.name: known[node.name] for node in results.nodes if node.name in known}
    return run.model_copy(update={"last_verified": last})


def _measured(results: Results) -> Measured:
    first, turns = {}, defaultdict(list)
    for case in map(without_link_verdict, with_load_errors(results.cases)):
        first[case.id], repeats = measurements(case)
        for repeat in repeats:
            turns[repeat.turn].append(repeat)
    in_order = tuple(tuple(turns[number + 1]) for number in range(max(turns, default=0)))
    return Measured(first, in_order, (tuple(c.id for c in results.cases if c.retest),))


class Analysis:
    """The analysis of one run. It runs nothing, and `step` depends only on what it is given."""

    @collector_paused()
    def __init__(
        self,
        results: Results,
        scenario: Scenario,
        past: Past | None,
        baseline: Baseline | None,
        all_tests: Sequence[Test] = (),
    ) -> None:
        self._results, self._scenario, self._past = results, scenario, past
        self.measured = _measured(results)
        """What the results hold, before any further retest."""
        self._peers = PeerGroups(results.nodes, scenario.switch_labels, by_tree=True)
        planned = [case for case in self.measured.first.values() if not case.retest]
        tests, narrowed = {test.name: test for test in scenario.tests}, results.run.narrowed
        self._floors = floors_of(
            baseline,
            planned,
            self._peers,
            {test.name: test for test in all_tests} | tests,
            narrowed=narrowed,
        )
        self._slow_places = set_slow_places_apart(planned, self._peers)
        one_by_one = [case for case in planned if case.load_shape != BISECTION]
        switches = Switches(results)
        self._screenings = screen(one_by_one, self._peers, switches, past, self._floors, tests)
        self._links = WorseLinks(planned, scenario, self._peers, past, self._floors.better_links)
        self._losses = list(vanished(results, scenario, past))
        self._localisation = Localisation(scenario, self._peers, results, past, self._losses)

    @collector_paused()
    def step(self, measured: Measured) -> list[Retest] | Results:
        """The retests that are wanted next, or the finished results once there are none."""
        speeds = judge_speeds(self._screenings, measured, self._peers, self._scenario.retest_time)
        if speeds.retests:
            return speeds.retests
        blamed = self._localisation.blame(speeds)
        if retests := self._localisation.retests(blamed, measured):
            return retests

        past, known = self._past, self._localisation.known
        cases, worse_links = self._links.judged(speeds.cases)
        results = self._results.model_copy(update={"cases": tuple(cases.values())})
        hardware = [found for found in results.findings if not is_ours(found)]
        stated = {(found.summary, found.parts) for found in hardware}
        hardware += (f for f in device_faults(results.cases) if (f.summary, f.parts) not in stated)
        hardware += risen_counters(results, past)
        hardware += self._losses
        findings = self._localisation.findings(hardware, blamed, speeds)
        findings += self._slow_places
        findings += [*worse_links, *unsettled(speeds, self._screenings), *self._floors.findings]
        bisections, of_bisections = judge_bisections(results, findings, past)
        results = results.model_copy(update={"bisections": bisections})
        findings += [*with_slow_routes(of_bisections, blamed.routes), *not_in_topology(results)]
        findings += list(case_warnings(results.cases, findings))
        findings += changes(results, past) if past else ()
        findings = known.applied(findings, speeds.cases)
        findings += known.expired(findings)
        results = results.model_copy(update={"findings": tuple(sorted(findings, key=_urgency))})
        results = with_verdicts(results)
        run = _with_last_verified(results, past)
        return results.model_copy(update={"run": run, "trends": trends(results, past)})


def examine(
    results: Results,
    scenario: Scenario,
    past: Past | None,
    baseline: Baseline | None,
    measure: Measure,
    all_tests: Sequence[Test] = (),
) -> Results:
    """The cases have been judged against bounds and health, and the findings are the hardware's.

    Given its own answer, it measures nothing twice and finds the same. `all_tests` are the
    scenario's tests before the run was narrowed to some of them.
    """
    analysis = Analysis(results, scenario, past, baseline, all_tests)
    measured = analysis.measured
    while isinstance(step := analysis.step(measured), list):
        measured = measured.with_answers(step, measure(step))
    return step
