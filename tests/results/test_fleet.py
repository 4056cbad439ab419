"""What small runs add up to, and that each is still held to its own nodes' past."""

import random
import sqlite3
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest

from orchestrator.results.fleet import Dated, Tries, standing
from orchestrator.results.history import History
from orchestrator.results.past import TREND
from orchestrator.results.records import NodeVerdict
from tests.support import fleet, planted
from tests.support.planted import Night, Planted, Site

SAMPLE = Path(__file__).parent / "samples/history-1.sql"


def day(number):
    return fleet.NIGHT + timedelta(days=number)


@pytest.fixture
def history(tmp_path):
    return History(tmp_path / "history.sqlite")


def record(history, number, said, node=None, **run):
    """`said` is a state, and after it `part` for a part of the scenario, or a scenario's name."""
    state, _, more = said.partition(" ")
    node = node or fleet.node("gpu1", 1)
    run |= {"narrowed": True, "partly_tested": (node.name,) * (more == "part")}
    run |= {"id": f"{number} {node.name}", "name": more if more not in ("", "part") else "nightly"}
    verdicts = {node.name: NodeVerdict(state=state, reason=f"on day {number}")}
    results = fleet.results([node], [], started=day(number), **run)
    history.record(Path("run"), results.model_copy(update={"verdicts": verdicts}))


@pytest.mark.parametrize(
    ("days", "stands"),
    [
        (["drain", "not-judged"], 0),
        (["healthy", "not-judged", "not-judged"], 0),
        (["not-judged", "not-judged"], 1),
        (["healthy", "drain"], 1),
        (["drain", "healthy"], 1),
        (["drain", "degraded"], 1),
        (["drain", "healthy part"], 0),
        (["drain", "degraded part"], 0),
        (["degraded", "healthy part"], 0),
        (["healthy", "healthy part"], 1),
        (["healthy", "drain part", "not-judged"], 1),
        (["drain", "healthy smoke"], 0),
        (["drain smoke", "healthy", "healthy smoke"], 2),
        (["healthy", "not-judged smoke"], 0),
    ],
)
def test_which_verdict_stands(history, days, stands):
    for number, said in reversed(list(enumerate(days))):  # A run may be added late.
        record(history, number, said)
    [own] = history.standings()
    assert (own.verdict.when, own.verdict.state) == (day(stands), days[stands].split()[0])
    assert (own.later or own.verdict).when == day(len(days) - 1)


@pytest.mark.parametrize("seed", range(8))
def test_the_latest_of_each_kind_give_what_all_runs_give(history, seed):
    rng, all_runs = random.Random(seed), []
    for number in range(12):
        state = rng.choice(("healthy", "degraded", "drain", "not-judged"))
        more = rng.choice(("", "part", "part", "smoke"))
        record(history, number, f"{state} {more}")
        rest = "smoke" if more == "smoke" else "nightly", more != "part", str(Path("run").resolve())
        all_runs.append(Dated(day(number), state, f"on day {number}", *rest))
        assert history.standings() == [standing("gpu1", all_runs)]


def test_injected_faults_and_other_scenarios_can_be_left_out(history):
    record(history, 0, "healthy")
    record(history, 1, "drain", injected=True)
    record(history, 2, "drain smoke")
    [own] = history.standings("nightly")
    assert (own.verdict.state, own.later) == ("healthy", None)


def test_a_machine_is_one_node_by_whatever_name(history):
    for number, name in enumerate(("gpu1", "gpu2")):
        itself = fleet.node("localhost", 1).model_copy(update={"scheduler_name": name})
        record(history, number, "healthy", itself)
    record(history, 2, "drain", fleet.node("GPU1", 1))
    states = {own.node.lower(): own.verdict.state for own in history.standings()}
    assert states == {"gpu1": "drain", "gpu2": "healthy"}


def test_a_job_without_results_is_a_try_and_no_verdict(history):
    for number, said in enumerate(
        ("not-judged", "healthy", "degraded", "healthy part", "healthy smoke")
    ):
        record(history, number, said)
    history.record_missed("nightly", ["gpu1"], day(5), "it did not start", Path("sweep"))
    tries = history.tries("nightly", ["gpu1", "gpu2"])
    assert tries == {"gpu1": Tries(day(1), (day(5), day(3), day(2))), "gpu2": Tries()}
    [own] = history.standings("nightly")
    assert (own.verdict.state, own.later.reason) == ("degraded", "it did not start")


def test_a_history_of_the_first_release_is_read_and_not_changed(history):
    with closing(sqlite3.connect(history.path)) as db:
        db.executescript(SAMPLE.read_text())
        db.executescript("UPDATE nodes SET verified = 0, good = 0 WHERE run = 2")
    before = history.path.read_bytes()
    [own] = history.standings()
    assert (own.verdict.state, own.verified) == ("healthy", planted.FIRST_NIGHT)
    assert "--rebuild" in own.later.reason
    assert history.tries("nightly", ["gpu0000"])["gpu0000"].since == (own.later.when,)
    assert history.path.read_bytes() == before


def job(history, site, number, faults=()):
    night = Night(site, faults, day=number, noise=0)
    results = night.examined(night.results(narrowed=True), history)
    history.record(Path("run"), results)
    return results


def test_the_jobs_of_other_nodes_do_not_crowd_out_a_nodes_past(history):
    ours, theirs = (Site([planted.node(number, gpus=3)]) for number in range(2))
    job(history, ours, 0, (Planted("gpu", "gpu0000/1"),))
    for number in range(1, TREND + 3):
        job(history, theirs, number)
    night = Night(ours, day=99, noise=0)
    assert "gpu0000/1" in history.past(night.results(narrowed=True)).named
    results = job(history, ours, 99)
    assert [found.code for found in results.findings] == ["recovered"]
    assert {t.subject: len(t.points) for t in results.trends}["gpu0000"] == 2


def test_a_node_named_fleet_has_a_trend_of_its_own(history):
    site = Site([planted.node(0, gpus=2).model_copy(update={"name": "fleet"}), planted.node(1)])
    for number in range(2):
        results = job(history, site, number)
    points = {trend.subject: len(trend.points) for trend in results.trends}
    assert points == {"fleet": 1, "node:fleet": 2, "gpu0001": 2}
