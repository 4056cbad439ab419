import pytest

from orchestrator.report.isolation import table
from tests.support import fleet

HOST = fleet.node("gpu1", gpus=1)
GPU = fleet.end(HOST, 0)


def row_of(*private, **fields):
    cases = [fleet.case(GPU, GPU, isolation="private", **one) for one in private]
    return table(fleet.results([HOST], [*cases, fleet.case(GPU, GPU, **fields)])).rows[0]


def test_one_isolation_makes_no_table():
    assert table(fleet.fleet(1, gpus=2)) is None


def test_a_mechanism_is_a_workload_with_its_options_and_same_pid():
    found = table(fleet.isolation_run())
    assert found.isolations == ("private", "shared-ipc", "pod", "none")
    assert {row.mechanism: row.cells["private"].label for row in found.rows} == {
        "cuda-ipc (event: false)": "works",
        "cuda-ipc (event: false, same PID)": "refused, as expected",
        "cuda-ipc (event: true)": "refused, as expected",
        "cuda-vmm": "works",
    }


def test_what_equal_pids_break_is_advised_only_with_a_shared_pid_namespace():
    rows = table(fleet.isolation_run()).rows
    assert [row.use.isolation for row in rows] == ["pod", "pod", "pod", "private"]
    assert "--pid=container:" in rows[0].use.docker
    assert "shareProcessNamespace: true" in rows[0].use.kubernetes


def test_less_sharing_is_advised_where_it_worked_with_equal_pids():
    run = fleet.isolation_run()
    worked = fleet.case(GPU, GPU, options={"event": False}, same_pid=True, isolation="shared-ipc")
    rows = table(fleet.results([HOST], [*run.cases, worked])).rows
    assert [row.use.isolation for row in rows] == ["shared-ipc", "shared-ipc", "pod", "private"]


@pytest.mark.parametrize(
    ("private", "outcome", "use"),
    [
        ([{}], "works", "private"),
        ([{"refusal": "NO"}], "refused", "pod"),
        ([{"status": "fail", "refusal": "NO"}], "fails", "pod"),
        ([{}, {"status": "fail"}], "mixed", "pod"),
        ([{}, {"refusal": "NO"}], "mixed", "pod"),
        ([{"status": "error"}], "not-judged", "pod"),
        ([{"status": "skip"}], "skipped", "pod"),
    ],
)
def test_only_bytes_that_arrived_count_as_working(private, outcome, use):
    row = row_of(*private)
    assert (row.cells["private"].outcome, row.use.isolation) == (outcome, use)


def test_nothing_is_advised_when_nothing_worked():
    assert row_of({"refusal": "NO"}, status="error").use is None


def test_each_isolation_has_every_runtimes_flags_and_says_whose_shared_memory_it_is():
    recipes = {each.isolation: each for each in table(fleet.isolation_run()).recipes}
    assert all(all(each.flags.values()) for each in recipes.values())
    assert [each.shm for each in recipes.values()][:2] == ["one each", "in common"]
    assert "without --contain" in recipes["shared-ipc"].flags["apptainer exec"]
