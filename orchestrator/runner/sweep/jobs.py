"""Follows a sweep's jobs from their submission until none is left in the queue."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from orchestrator.errors import BadInput, OrchestrateError
from orchestrator.report.wording import clip, elapsed, hosts, one_line
from orchestrator.results.folder import RESULTS, load_results
from orchestrator.results.verdict import verdict
from orchestrator.runner.sweep.folder import Ending, Job, SweepRecord
from orchestrator.runner.sweep.scheduler import Scheduler, Submission

STOPPING_SECONDS = 30.0
"""For a run to write its report and take its nodes down, before its job is cancelled."""
LEAVING_SECONDS = 90.0
"""For all jobs to leave the queue. By default Slurm gives a cancelled job another 30 s."""


def _last_line(path: Path) -> str | None:
    """None if there is no such file."""
    try:
        lines = path.read_text("utf-8", "replace").strip().splitlines()
    except OSError:
        return None
    return clip(one_line(lines[-1]), 300) if lines else ""


def concluded(job: Job, folder: Path) -> Job:
    """A job that has left the queue, by what it has left in the sweep's folder."""
    if (folder / job.name / RESULTS).exists():
        try:
            answer = verdict(load_results(folder / job.name))
        except BadInput as error:
            return job.model_copy(update={"ending": "missed", "said": str(error)})
        update = {"ending": "ran", "said": answer.headline, "exit": int(answer.exit)}
        return job.model_copy(update=update)
    last = _last_line(folder / f"{job.name}.log")
    if job.ending and last is None:  # With a log, it started after all.
        return job
    if last is None:
        said = f"its job left no log: it was cancelled, or its first node cannot write to {folder}"
    else:
        said = f"its job left no results, and its log ends: {last or '(it is empty)'}"
    return job.model_copy(update={"ending": "missed", "said": said})


class Jobs:
    """Every change is written to the folder at once, for whoever comes after a killed sweep."""

    def __init__(
        self,
        scheduler: Scheduler,
        name: str,
        folder: Path,
        record: SweepRecord,
        say: Callable[[str], None],
    ) -> None:
        self._scheduler = scheduler
        self.name, self._folder, self._record, self._say = name, folder, record, say
        self._jobs: dict[str, Job] = {}
        self._queued: dict[str, str] = {}
        """By id, the names of the jobs that may still be in the queue."""

    @property
    def record(self) -> SweepRecord:
        return self._record.model_copy(update={"jobs": tuple(self._jobs.values())})

    @property
    def any_queued(self) -> bool:
        return bool(self._queued)

    @property
    def withdrawn(self) -> list[Job]:
        """Those that gave way, and have left the queue."""
        ended = (job for job in self._jobs.values() if job.id not in self._queued)
        return [job for job in ended if job.ending == "withdrawn"]

    @property
    def nodes(self) -> set[str]:
        """Those of all the other jobs."""
        withdrawn = {job.name for job in self.withdrawn}
        return {n for name, job in self._jobs.items() if name not in withdrawn for n in job.nodes}

    @property
    def next_name(self) -> str:
        return f"job-{len(self._jobs) + 1}"

    def _keep(self, job: Job, news: str | None = None) -> None:
        self._jobs[job.name] = job
        self.record.write(self._folder)
        if news:
            self._say(f"{job.name} on {hosts(job.nodes)}: {news}")

    def submit(self, submission: Submission) -> None:
        job = Job(name=self.next_name, nodes=tuple(submission.nodes), submitted=datetime.now(UTC))
        self._keep(job)
        try:
            id = self._scheduler.submit(submission)
        except OrchestrateError as error:
            said = f"its job was refused: {one_line(str(error)).replace('sbatch: error: ', '')}"
            self._keep(job.model_copy(update={"ending": "missed", "said": said}), said)
        else:
            self._queued[id] = job.name
            self._keep(
                job.model_copy(update={"id": id}), f"submitted as {self._scheduler.job_noun} {id}"
            )

    def _will_end(self, id: str, ending: Ending, said: str) -> None:
        """It holds only if the job never starts."""
        if not (job := self._jobs[self._queued[id]]).ending:
            self._keep(job.model_copy(update={"ending": ending, "said": said}))

    def _withdraw(self, pending: Collection[str], wait: float) -> None:
        """The queue is read after the nodes, so a job's own start is not taken for another's."""
        self._scheduler.look()
        queue = self._scheduler.read_queue()
        for id in (id for id in pending if id in queue and queue[id].state == "PENDING"):
            job, reason = self._jobs[self._queued[id]], queue[id].reason
            states = ((name, self._scheduler.why_not_idle(name)) for name in job.nodes)
            if taken := [f"{name} is {why}" for name, why in states if why]:
                self._will_end(id, "withdrawn", f"withdrawn, since {taken[0]} now")
            elif (datetime.now(UTC) - job.submitted).total_seconds() > wait:
                self._will_end(id, "missed", f"its job did not start in {elapsed(wait)} ({reason})")
            else:
                continue
            self._scheduler.cancel(id, only_pending=True)

    def _conclude(self, ids: Collection[str]) -> None:
        for id in ids:
            job = concluded(self._jobs[self._queued.pop(id)], self._folder)
            self._keep(job, job.said)

    def look(self, wait: float) -> None:
        """Takes back the jobs that cannot start, and reads those that have ended."""
        queue = self._scheduler.read_queue()
        if pending := [id for id in self._queued if id in queue and queue[id].state == "PENDING"]:
            self._withdraw(pending, wait)
        self._conclude([id for id in self._queued if id not in queue])

    def _empty_the_queue(self) -> str | None:
        """It goes by the jobs' name too, since an id is lost when sbatch times out."""
        began, trouble, asked = time.monotonic(), None, set[str]()
        while (waited := time.monotonic() - began) < LEAVING_SECONDS:
            try:
                queue = self._scheduler.read_queue().items()
                left = {id: its for id, its in queue if id in self._queued or its.name == self.name}
                if not left:
                    return None
                trouble = f"{self._scheduler.name} still has job {', '.join(left)}"
                for id, its in left.items():
                    if its.state == "RUNNING" and waited < STOPPING_SECONDS:
                        if id not in asked:
                            self._scheduler.ask_to_stop(id)
                        asked.add(id)
                    elif its.state != "COMPLETING":
                        self._scheduler.cancel(id)
            except OrchestrateError as error:
                trouble = str(error)
            time.sleep(1)
        return trouble

    def cancel(self, ending: Ending, said: str) -> str | None:
        """Leaves none in the queue, or returns what stood in the way."""
        trouble = self._empty_the_queue() if self._jobs else None
        with suppress(OSError):  # A full disk may be why the sweep ends.
            for id in self._queued:
                self._will_end(id, ending, said)
            self._conclude(list(self._queued))
        return trouble
