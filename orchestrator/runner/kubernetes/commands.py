"""`run` and `sweep` from outside the cluster: what each sends to its Job."""

import secrets
import shlex
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path

from orchestrator.analysis.baseline import load_baseline
from orchestrator.cluster.launchers.kubernetes.origin import ORIGIN
from orchestrator.errors import BadInput, Exit
from orchestrator.results.folder import RESULTS, SCENARIO
from orchestrator.runner.kubernetes.client import ControllerLost, Remote, run_in_job
from orchestrator.runner.kubernetes.job import ControllerJob
from orchestrator.runner.kubernetes.supervisor import FOLDER, INPUTS, RUNS
from orchestrator.runner.run_folder import REQUEST, TOPOLOGY, RunFolder, file_name
from orchestrator.runner.stopping import Stopper
from orchestrator.runner.sweep.folder import SWEEP, free_folder
from orchestrator.scenario.load import dump_scenario
from orchestrator.scenario.model import Scenario
from orchestrator.scenario.topology.stored import topology_text, with_topology_file

Say = Callable[[str], None]

_BASELINE = "baseline.yaml"


def _baseline(path: Path | str | None) -> dict[str, bytes]:
    if path is None:
        return {}
    load_baseline(Path(path))
    return {_BASELINE: Path(path).read_bytes()}


def run_there(
    job: ControllerJob,
    folder: RunFolder,
    options: Sequence[str],
    deadline: float | None,
    stopper: Stopper,
    say: Say,
) -> Exit:
    """The folder is begun here and resumed there, so each way to start a run is the same there."""
    request, path = folder.request, folder.path
    files = (each for each in path.rglob("*") if each.is_file() and each != path / ORIGIN)
    inputs = {f"{FOLDER}/{each.relative_to(path)}": each.read_bytes() for each in files}
    if request.baseline:
        moved = request.model_copy(update={"baseline": str(INPUTS / _BASELINE)})
        inputs[f"{FOLDER}/{REQUEST}"] = moved.model_dump_json().encode()
    name = file_name(f"{request.run.id}-{request.run.name}")
    arguments = ["run", f"--resume={RUNS / name}", *options]
    remote = Remote(name, arguments, inputs | _baseline(request.baseline), deadline)
    resume = f"Finish the run with: orchestrate run --resume {shlex.quote(str(path))}"
    if first := not (path / ORIGIN).exists():
        job.origin.write(path)
    try:
        exit = run_in_job(job, remote, path, stopper, say, kept=[REQUEST])
        if exit == Exit.BAD_INPUT:
            raise BadInput("The controller refused the run, and nothing was tested.")
    except ControllerLost as error:
        raise ControllerLost(f"{error} {resume}") from None
    except BadInput:
        if first:
            (path / ORIGIN).unlink()
        raise
    if not (path / RESULTS).exists():
        say(resume)
        return Exit.INTERRUPTED if exit == Exit.INTERRUPTED else Exit.NOT_JUDGED
    return exit


def sweep_there(
    job: ControllerJob,
    scenario: Scenario,
    options: Sequence[str],
    baseline: Path | None,
    out: Path | None,
    stopper: Stopper,
    say: Say,
) -> Exit:
    folder = free_folder(out, f"{datetime.now():%Y%m%d-%H%M%S}-{file_name(scenario.name)}-sweep")
    inputs = {SCENARIO: dump_scenario(with_topology_file(scenario, TOPOLOGY)).encode()}
    inputs |= {TOPOLOGY: topology_text(scenario).encode()} | _baseline(baseline)
    name = f"{file_name(folder.name)}-{secrets.token_hex(3)}"
    arguments = ["sweep", str(INPUTS / SCENARIO), f"--out={RUNS / name}", *options]
    arguments += [f"--baseline={INPUTS / _BASELINE}"] if baseline else []
    exit = run_in_job(job, Remote(name, arguments, inputs), folder, stopper, say)
    if (folder / SWEEP).exists():
        job.origin.write(folder)
    return exit
