"""`orchestrate drain`"""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.errors import BadInput, OrchestrateError

if TYPE_CHECKING:
    from orchestrator.runner.drain import Changes


def _apply(changes: Changes) -> None:
    from orchestrator.cluster import scontrol
    from orchestrator.report.wording import one_line

    commands = [scontrol.drain_command(*each) for each in changes.drain.items()]
    commands += map(scontrol.resume_command, changes.resume)
    problems = [f"Slurm has no node {name}, so it was not drained." for name in changes.unknown]
    for command in commands:
        try:
            scontrol.call(command)
            typer.echo(shlex.join(command))
        except OrchestrateError as error:
            problems.append(str(error))
    for name, why in changes.left.items():
        typer.echo(one_line(f"{name} is left as it is, since {why}"), err=True)
    if problems:
        raise OrchestrateError("\n".join(map(one_line, problems)))
    if not commands:
        typer.echo("There is no node to drain or resume.", err=True)


def drain(
    run: Annotated[
        Path,
        typer.Argument(metavar="RUN", help="A run's folder or results.json, or a sweep's folder."),
    ],
    apply: Annotated[
        bool,
        typer.Option(
            "--apply",
            help="Run the commands, and resume the nodes that were drained in this way and "
            "have since passed.",
        ),
    ] = False,
    max_share: Annotated[
        str, typer.Option(metavar="SHARE", help="The most of the fleet that --apply may drain.")
    ] = "10%",
) -> None:
    """Print the scontrol commands that drain a run's sick nodes."""
    from orchestrator.cluster import scontrol
    from orchestrator.results.folder import load_results
    from orchestrator.runner.drain import changes_for, to_drain
    from orchestrator.runner.sweep.folder import SWEEP, runs_of_sweep
    from orchestrator.scenario.units import parse_share

    try:
        share = parse_share(max_share)
    except ValueError as error:
        raise BadInput(f"--max-share: {error}") from None
    paths = runs_of_sweep(run) if (run / SWEEP).exists() else [run]
    runs = {path if path.is_dir() else path.parent: load_results(path) for path in paths}
    if apply:
        _apply(changes_for(runs, scontrol.read_nodes(), share))
    elif sick := {name: why for each in runs.values() for name, why in to_drain(each).items()}:
        for name, reason in sick.items():
            typer.echo(shlex.join(scontrol.drain_command(name, reason)))
    else:
        typer.echo("There is no node to drain.", err=True)
