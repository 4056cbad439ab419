"""`orchestrate check`. From a prolog any exit code but 0 drains, so only a verdict gives one."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from orchestrator.cli.arguments import Verbose
from orchestrator.errors import BadInput, Exit
from orchestrator.runner.check.job import node_name
from orchestrator.runner.check.records import Answer, Request, own_fault

_SHORTEST, _LONGEST = 1, 3600


def _end(answer: Answer, name: str | None = None) -> typer.Exit:
    with suppress(OSError):
        sys.stdout.write(f"{answer.line(name or node_name(os.environ))}\n")
    return typer.Exit(Exit.FAILED if answer.state == "drain" else Exit.PASSED)


def _wrong(words: object) -> Answer:
    return Answer("not-judged", f"nothing was checked, as the command line is wrong: {words}")


class CheckCommand(TyperCommand):
    """A mistyped option in a prolog would otherwise drain every node that starts a job."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except typer.Exit:
            raise
        except Exception as error:  # Typer does not export the class of its usage errors.
            raise _end(_wrong(getattr(error, "format_message", error.__str__)())) from None


def _seconds(text: str | None) -> float:
    if text is None:
        return Request("").timeout
    from orchestrator.scenario.units import parse_duration

    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise BadInput(f"--timeout: {error}") from None
    if not _SHORTEST <= seconds <= _LONGEST:
        raise BadInput(f"--timeout: expected a time from 1s to 1h, found {text}")
    return seconds


def check(
    scenario: Annotated[
        Path | None,
        typer.Argument(
            metavar="SCENARIO",
            help="Only its `expect` and its acknowledgements are used.",
            show_default=False,
        ),
    ] = None,
    passive: Annotated[
        bool, typer.Option("--passive", help="Judge the standing state, and move no bytes.")
    ] = False,
    all_gpus: Annotated[
        bool, typer.Option("--all-gpus", help="Check all the node's GPUs, and not only the job's.")
    ] = False,
    timeout: Annotated[
        str | None, typer.Option(metavar="TIME", help="The hard limit. 30s unless given.")
    ] = None,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NODE", help="The node's name, if it cannot be found."),
    ] = None,
    verbose: Verbose = False,
) -> None:
    """Check this node, as before a job. Exits 1 if it should be drained, and otherwise always 0."""
    name = name or node_name(os.environ)
    try:
        from orchestrator.runner.check.limit import check_in_time

        answer = check_in_time(Request(name, scenario, passive, all_gpus, _seconds(timeout)))
    except BadInput as error:
        answer = _wrong(error)
    except Exception as error:
        answer = own_fault(repr(error))
    raise _end(answer, name)
