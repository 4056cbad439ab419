"""Gets a task onto each node, whatever the other nodes of its step do.

srun gives up a whole step if one node's slurmd does not answer, or its prolog outlasts
MessageTimeout plus BatchStartTimeout. So no task gets its command until all of the step's have
connected, and until then the step is launched anew, without the nodes that have failed. A prolog
runs once for a job, so each new attempt waits for the same one.
"""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future

from orchestrator.cluster.launchers.slurm.job import Job, failed_prologs
from orchestrator.cluster.launchers.slurm.srun import END_TIME, Srun
from orchestrator.cluster.launchers.slurm.tasks import Listener, Task
from orchestrator.errors import Unavailable
from orchestrator.scenario.hosts import compress
from orchestrator.scenario.ssh import Ssh

Wanted = dict[str, Future[Task]]


class Steps:
    def __init__(self, job: Job, settings: Ssh) -> None:
        self._job, self._settings = job, settings
        self._listener = Listener(job.ports, settings.timeout)
        self._unclaimed: Wanted = {}
        self._sruns: list[Srun] = []
        self._lock = threading.Lock()
        self._closed = False

    def begin(self, hosts: Sequence[str]) -> None:
        for group in self._job.groups(hosts):
            self._unclaimed |= self._begin(group)

    def task_on(self, host: str) -> Task:
        """A host that was not begun, or whose task is taken, gets a step of its own."""
        return (self._unclaimed.pop(host, None) or self._begin([host])[host]).result()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._listener.close()
        for srun in self._sruns:
            srun.hang_up()
        deadline = time.monotonic() + END_TIME
        for srun in self._sruns:
            srun.end(deadline)

    def _begin(self, hosts: Sequence[str]) -> Wanted:
        wanted: Wanted = {host: Future() for host in hosts}
        self._in_background(dict(wanted), time.monotonic() + self._settings.prolog_timeout)
        return wanted

    def _in_background(self, wanted: Wanted, deadline: float) -> None:
        def launch() -> None:
            try:
                self._launch(wanted, deadline)
            except Exception as error:
                for future in wanted.values():
                    future.set_exception(error)

        threading.Thread(target=launch, daemon=True).start()

    def _launch(self, wanted: Wanted, deadline: float) -> None:
        """Takes each host out of `wanted` as it settles it."""
        slow: set[str] = set()
        while wanted:
            srun = self._start_srun(list(wanted))
            if srun.wait(max(deadline, time.monotonic() + self._settings.timeout)):
                self._hand_over(wanted, srun.tasks)
                return
            slow |= srun.slow
            failed = dict(srun.failed)
            if time.monotonic() >= deadline:
                silent = wanted.keys() - srun.tasks.keys()
                late = silent if srun.tasks and not srun.given_up else silent & slow
                failed = dict.fromkeys(late, self._too_late(srun)) | failed
            if not failed and not srun.slow and not (failed := self._ended_by_prolog(wanted)):
                self._split(wanted, srun, deadline)
            for host in failed.keys() & wanted.keys():
                wanted.pop(host).set_exception(failed[host])

    def _start_srun(self, hosts: list[str]) -> Srun:
        with self._lock:
            if self._closed:
                raise Unavailable("node-lost", "the run is over")
            self._sruns.append(Srun(self._job, hosts, self._listener, self._settings.timeout))
            return self._sruns[-1]

    def _split(self, wanted: Wanted, srun: Srun, deadline: float) -> None:
        """Slurm refuses a step that has a node which is down, and does not say which."""
        if len(wanted) > 1:
            half = list(wanted)[len(wanted) // 2 :]
            self._in_background({host: wanted.pop(host) for host in half}, deadline)
        elif srun.given_up:
            raise Unavailable("step-failed", srun.last_output)
        else:
            raise self._too_late(srun)

    def _too_late(self, srun: Srun) -> Unavailable:
        return Unavailable(
            "prolog-hung",
            f"Slurm started no task within {self._settings.prolog_timeout:g} s "
            f"(ssh.prolog_timeout): {srun.last_output}",
        )

    def _hand_over(self, wanted: Wanted, tasks: dict[str, Task]) -> None:
        for host, task in tasks.items():
            if task.gpus >= (has := self._job.gpus.get(host, 0)):
                wanted.pop(host).set_result(task)
            else:
                task.connection.close()
                reason = f"Slurm gave the step {task.gpus} of the job's {has} GPUs on it"
                wanted.pop(host).set_exception(Unavailable("step-failed", reason))

    def _ended_by_prolog(self, wanted: Wanted) -> dict[str, Unavailable]:
        if not (culprits := failed_prologs(self._job)):
            return {}
        reason = f"Slurm has ended the job, since the prolog failed on {compress(culprits)}"
        return {
            host: Unavailable("prolog-failed" if host in culprits else "step-failed", reason)
            for host in wanted
        }
