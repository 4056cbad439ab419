import itertools
from datetime import UTC, datetime

import pytest

from orchestrator.analysis.verdict import against_expect, attempts_of, judge
from orchestrator.inventory.records import Link
from orchestrator.plan.records import Case
from orchestrator.results.attempt import Attempt, RankResult
from orchestrator.results.records import CaseResult, End, Metric
from orchestrator.role.records import Outcome
from orchestrator.scenario.load import parse_scenario

VERIFIED = Outcome(verified_bytes=4103, verified_transfers=5)


def case_of(optional=False, ranks=()):
    text = f"name: x\ntests: {{workload: tcp, optional: {optional}}}"
    ends = End(node="a", device="cpu"), End(node="b", device="cpu")
    test, link = parse_scenario(text).tests[0], Link(kind="network")
    return Case("id", test, "transfer", *ends, 4103, "pod", link, ranks=ranks)


def attempt_of(outcomes):
    return Attempt({n: RankResult(outcome) for n, outcome in outcomes.items()}, datetime.now(UTC))


def result(optional=False, **outcomes):
    by_rank = {int(side == "consumer"): outcome for side, outcome in outcomes.items()}
    return judge(case_of(optional), [attempt_of(by_rank)], 0).result


def group(*outcomes):
    ranks = tuple(End(node=f"n{rank}", device="cpu") for rank in range(len(outcomes)))
    return judge(case_of(ranks=ranks), [attempt_of(dict(enumerate(outcomes)))], 0).result


def failed(code, status="fail"):
    return Outcome(status, code, code)


def test_two_roles_that_return_pass_only_if_the_consumer_checked_every_byte():
    assert result(producer=Outcome(), consumer=VERIFIED).status == "pass"
    for consumer in (Outcome(), Outcome(verified_bytes=4102, verified_transfers=1)):
        unchecked = result(producer=VERIFIED, consumer=consumer)
        assert (unchecked.status, unchecked.code) == ("error", "not-verified")


@pytest.mark.parametrize(
    ("first", "then", "status"),
    [
        (failed("peer-lost"), failed("role-crashed"), "fail"),
        (failed("tcp-broken"), failed("role-crashed"), "fail"),
        (failed("timed-out"), failed("role-hung"), "fail"),
        (failed("role-hung"), failed("driver-refused"), "fail"),
        (failed("tcp-broken"), failed("node-lost", "error"), "error"),
        (failed("peer-lost"), failed("out-of-memory", "error"), "error"),
        (VERIFIED, failed("driver-refused"), "fail"),
    ],
)
def test_the_cause_is_named_even_when_its_consequence_is_heard_first(first, then, status):
    case = result(consumer=first, producer=then)
    assert (case.status, case.code, case.failed_end) == (status, then.code, "producer")


def test_a_refusal_is_not_lost_to_an_error_that_came_after_it():
    refused, lost = Outcome("fail", "driver-refused", "no", "X"), failed("role-lost", "error")
    assert result(producer=refused, consumer=lost).status == "fail"
    assert result(consumer=lost, producer=refused).status == "error"
    assert result(consumer=lost, producer=failed("role-crashed")).status == "fail"


def test_wrong_bytes_stand_whatever_happens_next():
    damage = {"kind": "bit-flip", "wrong_bytes": 1, "first": 0, "last": 0, "iteration": 1}
    wrong = Outcome("fail", "wrong-bytes", "wrong", damage=damage)
    assert result(producer=failed("node-lost", "error"), consumer=wrong).code == "wrong-bytes"


def test_unsupported_is_a_skip_only_in_an_optional_test():
    unsupported = failed("unsupported", "unsupported")
    assert [result(each, producer=unsupported).status for each in (True, False)] == [
        "skip",
        "error",
    ]


def test_when_both_ends_hang_neither_is_singled_out():
    case = result(consumer=failed("role-hung"), producer=failed("role-hung"))
    assert (case.code, case.failed_end) == ("role-hung", None)
    assert "both roles" in case.reason


@pytest.mark.parametrize("code", ["wrong-bytes", "check-not-run", "write-not-refused", "leak"])
@pytest.mark.parametrize("error", ["node-lost", "role-lost", "out-of-memory"])
def test_what_a_check_found_outranks_the_peers_error_and_survives_a_retry(code, error):
    for first in itertools.permutations([(0, failed(error, "error")), (1, failed(code))]):
        attempts = [attempt_of(dict(first)), attempt_of({0: Outcome(), 1: VERIFIED})]
        assert judge(case_of(), attempts[:1], 1).result.code == code
        case = judge(case_of(), attempts, 1).result
        assert (case.status, case.code) == ("fail", "intermittent")


@pytest.mark.parametrize("ranks", [1, 3, 4])
def test_a_case_that_is_no_pair_passes_only_if_every_rank_checked(ranks):
    assert group(*[VERIFIED] * ranks).status == "pass"
    for idle in range(ranks):
        case = group(*(Outcome() if rank == idle else VERIFIED for rank in range(ranks)))
        assert (case.status, case.code) == ("error", "not-verified")
        assert f"rank-{idle}" in case.reason


def test_a_group_names_the_rank_that_was_the_cause():
    case = group(failed("peer-lost"), failed("timed-out"), failed("role-crashed"), VERIFIED)
    assert (case.code, case.failed_end) == ("role-crashed", "rank-2")
    assert "at rank-2 (n2)" in case.reason


def test_a_group_is_not_refused_as_expected_once_any_rank_has_had_bytes():
    expecting = parse_scenario("name: x\ntests: {workload: tcp, expect: {refusal: NO}}").tests[0]
    refused = Outcome("fail", "driver-refused", "no", "NO", "copy")
    assert against_expect(expecting, group(VERIFIED, VERIFIED, refused)).status == "fail"
    waited = failed("peer-lost")
    assert against_expect(expecting, group(waited, waited, refused)).status == "pass"


def test_a_failure_is_not_skipped_because_another_rank_found_no_support():
    unsupported = failed("unsupported", "unsupported")
    assert result(True, producer=unsupported, consumer=failed("peer-lost")).status == "skip"
    assert result(True, producer=unsupported, consumer=failed("mismatch")).status == "error"


def measured(**values):
    metrics = {name: {"value": value, "unit": "u"} for name, value in values.items()}
    return Outcome(verified_bytes=4103, verified_transfers=1, metrics=metrics)


def test_a_group_is_as_good_as_its_worst_rank():
    case = group(*(measured(bandwidth=b, latency=t) for b, t in ((9, 1), (2, 3), (5, 2))))
    assert (case.metrics["bandwidth"].value, case.metrics["latency"].value) == (2, 3)


def test_nothing_that_a_role_reports_can_spoil_the_journal():
    case = result(producer=Outcome(), consumer=measured(bandwidth=float("nan"), latency=1))
    assert list(CaseResult.model_validate_json(case.model_dump_json()).metrics) == ["latency"]
    case = result(producer=Outcome(notes={"count": 3}), consumer=VERIFIED)
    assert (case.status, case.code) == ("error", "not-verified")


END = End(node="a", device="cpu")


def attempt(status, number=0, **fields):
    fields.setdefault("code", None if status == "pass" else f"some-{status}")
    started = datetime.fromtimestamp(number + 1, UTC)
    place = {"id": "id", "test": "t", "workload": "host-shm", "producer": END, "consumer": END}
    return CaseResult(status=status, started=started, **place | fields)


@pytest.mark.parametrize("retries", [0, 1, 3])
def test_whatever_the_attempts_give_they_are_bounded_and_no_failure_becomes_a_pass(retries):
    for fate in itertools.product(["pass", "fail", "error"], repeat=retries + 3):
        attempts = [attempt(fate[0])]
        while judge(case_of(), attempts, retries).retry:
            attempts.append(attempt(fate[len(attempts)], len(attempts)))
        seen, case = [each.status for each in attempts], judge(case_of(), attempts, retries).result
        assert len(attempts) <= retries + 2
        assert len(case.attempts) == len(attempts) - 1
        assert case.status == next(s for s in ("fail", "pass", "error") if s in seen)
        assert (case.code == "intermittent") == ({"pass", "fail"} <= set(seen))
        assert seen != ["fail"]
        assert [each.status for each in attempts_of(case)] == seen


def test_an_error_that_would_only_come_again_is_not_retried():
    assert not judge(case_of(), [attempt("error", code="out-of-memory")], retries=3).retry


def judged(expect, status="pass", size=1024, **fields):
    text = f"name: x\ntests: {{workload: host-shm, sizes: [8, 1024], expect: {expect}}}"
    case = against_expect(parse_scenario(text).tests[0], attempt(status, size=size, **fields))
    return case.status, case.code


def test_bandwidth_is_bound_at_the_largest_size_and_latency_at_the_smallest():
    metrics = {"bandwidth": Metric(value=12.4, unit="GB/s"), "latency": Metric(value=5, unit="us")}
    assert judged("{bandwidth: '>= 100 Gb/s'}", metrics=metrics) == ("fail", "bandwidth-bound")
    assert judged("{bandwidth: '>= 99 Gb/s'}", metrics=metrics) == ("pass", None)
    assert judged("{bandwidth: '>= 100 Gb/s'}", size=8, metrics=metrics) == ("pass", None)
    assert judged("{latency: '< 5 us'}", size=8, metrics=metrics) == ("fail", "latency-bound")
    assert judged("{latency: '< 5 us'}", metrics=metrics) == ("pass", None)


def test_a_bound_without_a_figure_is_not_judged():
    assert judged("{bandwidth: '>= 1 GB/s'}") == ("error", "not-measured")


def test_only_the_very_refusal_that_is_expected_passes():
    expect = "{refusal: MAP_FAILED}"
    assert judged(expect, "fail", refusal="CUDA_ERROR_MAP_FAILED") == ("pass", None)
    assert judged(expect, "fail", refusal="CUDA_ERROR_UNMAP_FAILED") == ("fail", "some-fail")
    assert judged(expect, "fail") == ("fail", "some-fail")
    assert judged(expect, "error") == ("error", "some-error")
    assert judged(expect, "pass") == ("fail", "not-refused")


def test_the_expected_error_from_a_call_that_only_cleans_up_is_no_refusal():
    after = {"refusal": "CUDA_ERROR_INVALID_CONTEXT", "verified_transfers": 5}
    expect = "{refusal: CUDA_ERROR_INVALID_CONTEXT}"
    assert judged(expect, "fail", refused_call="cuIpcCloseMemHandle", **after)[0] == "fail"
    assert judged(expect, "fail", refused_call="cuIpcOpenEventHandle", **after)[0] == "pass"


def test_a_leak_counted_beside_a_foreign_process_is_not_judged():
    health = {"producer": {"strangers": ("python (PID 9)",)}}
    assert judged("{}", "fail", code="leak", health=health) == ("error", "device-busy")
    assert judged("{}", "fail", code="leak") == ("fail", "leak")


@pytest.mark.parametrize("other", ["timed-out", "role-crashed", "driver-refused"])
def test_corruption_in_either_attempt_is_the_cases_result(other):
    attempts = [attempt_of({0: Outcome(), 1: failed(code)}) for code in (other, "wrong-bytes")]
    for order in (attempts, attempts[::-1]):
        case = judge(case_of(), order, 0).result
        assert (case.code, [each.code for each in case.attempts]) == ("wrong-bytes", [other])


def test_ends_that_differ_in_runtime_or_image_are_both_named():
    ranks = {
        0: RankResult(Outcome(), runtime="docker", image="a (1)"),
        1: RankResult(VERIFIED, runtime="apptainer", image="a (2)"),
    }
    case = judge(case_of(), [Attempt(ranks, datetime.now(UTC))], 0).result
    assert (case.runtime, case.image) == ("apptainer + docker", "a (1) + a (2)")
