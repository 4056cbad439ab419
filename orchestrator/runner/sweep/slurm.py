"""What a sweep asks of Slurm: which nodes can take a job now, and a job for some of them."""

import platform
import re
import shlex
import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.cluster import scontrol, slurm_jobs
from orchestrator.cluster.scontrol import SchedulerNode
from orchestrator.errors import BadInput
from orchestrator.report.wording import some
from orchestrator.runner.sweep.scheduler import Pool, Submission

_HARMLESS = {"IDLE", "CLOUD", "DYNAMIC_NORM", "DYNAMIC_FUTURE", "PLANNED"}
"""Any other state, also one of a later release, keeps a node out. A short job may still fit on a
`PLANNED` node, which waits for a larger job's other nodes."""
_WORDS = {
    "down": ("DOWN", "NOT_RESPONDING", "INVALID_REG", "ERROR", "UNKNOWN"),
    "drained": ("DRAIN", "FAIL"),
    "powered off": ("POWERED_DOWN", "POWERING_DOWN", "POWER_DOWN"),
    "rebooting": ("REBOOT_REQUESTED", "REBOOT_ISSUED"),
    "busy": ("ALLOCATED", "MIXED", "COMPLETING", "BLOCKED"),
    "reserved": ("RESERVED", "MAINTENANCE"),
}
_OURS = {
    "use the sweep's own --partition": ("--partition", "-p"),
    "use the sweep's own --time": ("--time", "-t", "--time-min", "--deadline"),
    "the sweep chooses the nodes": (
        *("--nodes", "-N", "--nodelist", "-w", "--nodefile", "-F", "--exclude", "-x"),
        *("--clusters", "--cluster", "-M", "--reservation", "--oversubscribe", "-s"),
    ),
    "the sweep must be able to start and follow its jobs": (
        *("--job-name", "-J", "--array", "-a", "--wait", "-W", "--hold", "-H", "--begin", "-b"),
        *("--dependency", "-d", "--quiet", "-Q", "--test-only", "--wrap", "--requeue"),
    ),
}


def why_not_idle(node: SchedulerNode) -> str | None:
    if "IDLE" in node.states and node.states <= _HARMLESS:
        return None
    words = (word for word, states in _WORDS.items() if node.states.intersection(states))
    return next(words, f"in the state {'+'.join(sorted(node.states - {'IDLE'})) or 'UNKNOWN'}")


def _flags(options: Sequence[str]) -> Iterator[str]:
    """`--mem` of `--mem=8G`, and `-G` of `-G8`."""
    return (found[0] for option in options if (found := re.match(r"--[\w-]+|-\w", option)))


@dataclass(frozen=True)
class JobSettings:
    minutes: int
    wait: float
    """The seconds in which a job must start."""
    partitions: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    """The user's, for sbatch."""
    program: str | None = None
    """`orchestrate` as the nodes have it. By default they run this installation."""

    def __post_init__(self) -> None:
        if self.options and not self.options[0].startswith("-"):
            raise BadInput(f"expected one scenario, and options for sbatch: {self.options[0]!r}")
        for flag in _flags(self.options):
            for why, flags in _OURS.items():
                if any(each.startswith(flag) for each in flags):  # sbatch takes abbreviations.
                    raise BadInput(f"a sweep cannot give sbatch {flag}: {why}")

    @property
    def run_seconds(self) -> int:
        """The job's last seconds are for the analysis and the reports."""
        return self.minutes * 60 - min(120, self.minutes * 15)


class Slurm:
    name = "Slurm"
    job_noun = "Slurm job"

    def __init__(self, settings: JobSettings) -> None:
        self._settings = settings
        known = scontrol.read_partitions(hidden=bool(settings.partitions))
        for name in (name for name in settings.partitions if name not in known):
            raise BadInput(f"Slurm has no partition {name!r}. It has {some(known, 20)}.")
        names = settings.partitions or sorted(known, key=lambda name: not known[name].default)
        self._partitions = {name: known[name] for name in names}
        self.look()

    def look(self) -> None:
        self._nodes = scontrol.read_nodes()

    def names(self) -> Collection[str]:
        return self._nodes.keys()

    def hosts(self) -> list[str]:
        """For a scenario that names none: the partitions' nodes with GPUs, or else all of them."""
        nodes = self._nodes
        names = [name for name, node in nodes.items() if self._partitions.keys() & node.partitions]
        return [name for name in names if nodes[name].gpus] or names

    def largest_job(self, pool: Pool, asked: int) -> int:
        return int(max(1, min(asked, self._partitions[pool.partition].most_nodes)))

    def why_not_idle(self, host: str) -> str | None:
        return why_not_idle(self._nodes[host]) if host in self._nodes else "gone"

    def pool_of(self, host: str) -> Pool | str:
        if (node := self._nodes.get(host)) is None:
            return "not known to Slurm by that name"
        own = {name: its for name, its in self._partitions.items() if name in node.partitions}
        if not own:
            return "in no partition that this sweep may use"
        if why := why_not_idle(node):
            return why
        up = [name for name, its in own.items() if its.up]
        fitting = (name for name in up if own[name].most_seconds >= self._settings.minutes * 60)
        if not (partition := next(fitting, None)):
            return "in a partition whose limit is below --time" if up else "in a closed partition"
        if node.architecture not in ("", platform.machine()) and not self._settings.program:
            return f"{node.architecture}, which needs --program"
        return Pool(partition, node.gpus, node.architecture)

    def command(self, job: Submission) -> list[str]:
        return ["sbatch", *self._sbatch_options(job)]

    def submit(self, job: Submission) -> str:
        return slurm_jobs.submit(self._sbatch_options(job))

    def read_queue(self) -> dict[str, slurm_jobs.Queued]:
        return slurm_jobs.read_queue()

    def ask_to_stop(self, id: str) -> None:
        slurm_jobs.ask_to_stop(id)

    def cancel(self, id: str, *, only_pending: bool = False) -> None:
        slurm_jobs.cancel(id, only_pending=only_pending)

    def how_to_cancel(self, ids: Collection[str] = (), name: str = "") -> str:
        return f"scancel {' '.join(ids) or f'--name={name}'}"

    def _sbatch_options(self, job: Submission) -> list[str]:
        """The user's come last, since sbatch heeds the last of two."""
        name, pool, nodes, log = job.name, job.pool, job.nodes, job.log
        script = self._script(job.arguments, job.history)
        settings, flags = self._settings, set(_flags(self._settings.options))
        own_gpus = any(flag in ("--gres", "-G") or flag.startswith("--gpus") for flag in flags)
        own_memory = flags & {"--mem", "--mem-per-cpu", "--mem-per-gpu"}
        # Slurm itself then drops a job that does not start, even if the sweep is killed.
        deadline = round(settings.minutes * 60 + settings.wait + 60)
        return [
            *(f"--job-name={name}", f"--partition={pool.partition}"),
            *(f"--nodes={len(nodes)}", f"--nodelist={','.join(nodes)}", "--exclusive"),
            *([f"--gres=gpu:{pool.gpus}"] if pool.gpus and not own_gpus else []),
            *([] if own_memory else ["--mem=0"]),
            *(f"--time={settings.minutes}", f"--deadline=now+{deadline}"),
            *("--no-kill", "--no-requeue", "--export=ALL", f"--chdir={log.parent}"),
            *(f"--output={log.name}", f"--wrap={script}", *settings.options),
        ]

    def _script(self, arguments: Sequence[str], history: Path) -> str:
        """Without its history, a run would take a vanished GPU for one that never was."""
        given = self._settings.program
        program = [given] if given else [sys.executable, "-m", "orchestrator"]
        said = f"This node cannot read the history {history}. Put it where the nodes see it."
        check = f"test -r {shlex.quote(str(history))} || {{ echo {shlex.quote(said)}; exit 3; }}"
        return f"{check}; exec {shlex.join([*program, *arguments])}"
