"""The arguments that several commands take."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.runner.log import logging_to


def _log_to_terminal(context: typer.Context, verbose: bool) -> None:
    if verbose:
        context.with_resource(logging_to(logging.StreamHandler(), logging.DEBUG))


Verbose = Annotated[
    bool, typer.Option("--verbose", "-v", help="Show the log.", callback=_log_to_terminal)
]
ScenarioFile = Annotated[
    Path, typer.Argument(metavar="SCENARIO", help="A scenario file.", show_default=False)
]
StoredRun = Annotated[
    Path, typer.Argument(metavar="RUN", help="A run's folder, or its results.json.")
]
NodesOf = Annotated[
    Path | None,
    typer.Argument(
        metavar="SCENARIO", help="Its nodes are used, or else this machine.", show_default=False
    ),
]
RayAddress = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="Use this Ray cluster, and leave it as it was found."),
]
AcceptNewHostKeys = Annotated[
    bool,
    typer.Option("--accept-new-host-keys", help="Trust a node's key the first time it is seen."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Write JSON.")]
Seed = Annotated[
    int | None,
    typer.Option(metavar="N", help="Pair the fabric as the run with this seed did."),
]
OnlyHosts = Annotated[
    list[str] | None, typer.Option(metavar="HOSTS", help="Only these, as in gpu[01-04].")
]
ExcludedHosts = Annotated[list[str] | None, typer.Option(metavar="HOSTS", help="Not these.")]
HistoryFile = Annotated[Path | None, typer.Option(metavar="FILE", help="The history's index.")]
