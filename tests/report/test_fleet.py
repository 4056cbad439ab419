"""`orchestrate fleet`: the terminal, the metrics and the page."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from orchestrator.cli.main import app
from orchestrator.errors import BadInput
from orchestrator.results.history import History
from orchestrator.results.records import NodeVerdict
from tests.support import fleet

MARKUP = fleet.HOSTILE.encode(errors="replace").decode()
RUNS = [
    (30 * 24, {"gpu1": "healthy", "gpu2": "healthy", "retired": "drain"}),
    (72, {"gpu2": "drain"}),
    (5, {"gpu1": "not-judged", "gpu2": "not-judged", "gpu3": "healthy", "gpu4": "not-judged"}),
]


def invoke(*arguments):
    return CliRunner().invoke(app, ["fleet", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def scenario(tmp_path):
    for hours, states in RUNS:
        said = {"drain": MARKUP, "healthy": "2 cases verified it", "not-judged": "no GPU"}
        verdicts = {name: NodeVerdict(state=its, reason=said[its]) for name, its in states.items()}
        started = datetime.now(UTC) - timedelta(hours=hours)
        results = fleet.results(
            [fleet.node(n, 1) for n in states], [], id=str(hours), started=started
        )
        History().record(tmp_path, results.model_copy(update={"verdicts": verdicts}))
    path = tmp_path / "a.yaml"
    path.write_text("name: nightly\nnodes: [{hosts: 'gpu[1-5]', labels: {rack: a}}]\ntests: [tcp]")
    return path


def test_the_terminal_has_each_of_the_scenarios_nodes_worst_first(scenario):
    _, *rows, _, drain, headline = invoke(scenario).stdout.splitlines()
    assert [re.split(r"  +", row)[:3] for row in rows] == [
        ["gpu2", "drain", "3 d"],
        ["gpu4", "not-judged", "5 h"],
        ["gpu5", "never-tested", "-"],
        ["gpu1", "healthy", "30 d"],
        ["gpu3", "healthy", "5 h"],
    ]
    assert rows[3].endswith("2 cases verified it. Then not judged, 5 h ago: no GPU")
    assert all(row.isprintable() for row in rows)
    assert drain == "Drain: gpu2"
    assert headline == (
        "5 nodes: 1 to drain, 1 not judged, 1 never tested, 2 healthy (1 of them over 7 d ago)"
    )
    assert "Drain: gpu2,retired" in invoke().stdout


def test_the_metrics_have_times_and_a_zero_for_never(scenario, tmp_path):
    invoke(scenario, "--metrics", tmp_path / "fleet.prom")
    lines = (tmp_path / "fleet.prom").read_text().splitlines()
    samples = dict(line.split() for line in lines if not line.startswith("#"))

    def of(name, node, more=""):
        return float(
            samples[f'orchestrate_fleet_node_{name}{{scenario="nightly",node="{node}"{more}}}']
        )

    assert (
        of("verdict", "gpu2", ',state="drain"')
        == of("verdict", "gpu5", ',state="never-tested"')
        == 1
    )
    assert of("verdict", "gpu2", ',state="not-judged"') == 0
    assert of("verified_timestamp_seconds", "gpu5") == 0
    times = (of(f"{name}_timestamp_seconds", "gpu2") for name in ("verified", "verdict", "tried"))
    assert [round((datetime.now(UTC).timestamp() - t) / 3600) for t in times] == [720, 72, 5]


def test_the_page_shows_text_as_text_and_can_be_searched(scenario, tmp_path, visit):
    invoke(scenario, "--html", tmp_path / "fleet.html")
    page = visit(tmp_path / "fleet.html", viewport={"width": 390, "height": 800})
    expect(page.locator("h1")).to_contain_text("1 of 5 nodes healthy")
    expect(page.locator("#node-gpu1 .badge")).to_have_text("healthy, stale")
    expect(page.locator("#node-gpu2")).to_contain_text("</script><img src=x")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.fill("#nodes input", "NEVER tested")
    expect(page.locator("#nodes tbody th:visible")).to_have_text(["gpu5"])
    page.click("#map .aged.drain")
    expect(page.locator("#node-gpu2")).to_be_in_viewport()


def test_what_cannot_be_shown_is_said_in_words(scenario, tmp_path):
    with pytest.raises(BadInput, match="there is no history at"):
        invoke("--history", tmp_path / "none")
    with pytest.raises(BadInput, match="no runs of Nightly"):
        invoke("--name", "Nightly")
    with pytest.raises(BadInput, match="cannot write"):
        invoke("--html", tmp_path / "none/fleet.html")
    assert "5 never tested" in invoke(scenario, "--history", tmp_path / "none").stdout
    assert not (tmp_path / "none").exists()
