"""Drivers that never return. A test that would wait for one ends by pytest's own timeout."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest

from tests.support.check import check, finish, start
from tests.support.command import wait_until
from tests.support.fake_level_zero import fake_level_zero
from tests.support.tools import require_programs

# No test can make a process that survives SIGKILL. One that has left the process group is as far
# out of the check's reach, and holds the same descriptors.
_STUCK = """
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int nvmlInit_v2(void) {
    if (!fork()) {
        setsid();
        FILE* file = fopen(getenv("STUCK"), "w");
        fprintf(file, "%d", getpid());
        fclose(file);
        alarm(900);
    }
    for (;;) pause();
}
"""
# Only the wait for the driver is short, so that a busy machine has time for all else.
IMPATIENT = """
import time
from orchestrator.runner.check import blame, node_check
def read(self, *asked, read=node_check.NodeCheck._read):
    self._deadline = time.monotonic() + 0.6
    return read(self, *asked)
blame.LONG_HANG, node_check.NodeCheck._read = 0.5, read
"""
HAS_TIME = "from orchestrator.engine import host_time; host_time._MOST_LOST = 99"


@pytest.fixture
def stuck(tmp_path):
    """The environment of a node whose NVML hangs."""
    require_programs("gcc")
    build = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libnvidia-ml.so.1"]
    subprocess.run(build, input=_STUCK, text=True, check=True)
    yield {"LD_LIBRARY_PATH": tmp_path, "STUCK": tmp_path / "pid"}
    os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)


def test_a_hung_driver_drains_and_what_is_left_of_it_holds_up_nobody(stuck):
    reading, writing = os.pipe()
    process = start("--timeout", "5m", env=stuck, setup=IMPATIENT + HAS_TIME, pass_fds=[writing])
    os.close(writing)
    done = finish(process)
    with os.fdopen(reading) as callers_other_pipe:
        assert callers_other_pipe.read() == ""
    assert psutil.pid_exists(int(stuck["STUCK"].read_text()))
    assert done.verdict == (1, "DRAIN")
    assert "the driver did not answer" in done.line


def test_the_same_hang_on_a_loaded_host_drains_nothing(stuck):
    cpu = max(os.sched_getaffinity(0))
    pinned = f"import os; os.sched_setaffinity(0, [{cpu}])"
    with ExitStack() as stack:
        spin = [sys.executable, "-Sc", f"{pinned}\nwhile True: pass"]
        stack.callback(stack.enter_context(subprocess.Popen(spin)).kill)
        done = check(env=stuck, setup=IMPATIENT + pinned)
    assert done.verdict == (0, "NOT-JUDGED")
    assert "the host was short of time" in done.line


@pytest.mark.parametrize(
    ("number", "ending"),
    [
        (signal.SIGTERM, (0, "NOT-JUDGED gpu07: SIGTERM ended the check\n")),
        (signal.SIGINT, (130, "")),
    ],
)
def test_a_signal_ends_the_check_and_its_processes(stuck, number, ending):
    process = start("--timeout", "5m", env=stuck)
    assert wait_until(lambda: stuck["STUCK"].exists() and stuck["STUCK"].read_text())
    escaped = int(stuck["STUCK"].read_text())
    ours = [p for p in psutil.Process(process.pid).children(recursive=True) if p.pid != escaped]
    process.send_signal(number)
    output, _ = process.communicate()
    assert (process.returncode, output) == ending
    assert len(ours) == 2
    assert wait_until(lambda: not any(p.is_running() and p.status() != "zombie" for p in ours))


def test_the_limit_also_holds_for_a_file_system_that_hangs(tmp_path):
    os.mkfifo(tmp_path / "scenario.yaml")
    done = check(tmp_path / "scenario.yaml", "--timeout", "1")
    assert (done.exit, done.line) == (0, "NOT-JUDGED gpu07: the check did not finish within 1 s")


def test_a_copy_that_hangs_is_killed_and_tried_in_a_new_process(tmp_path):
    quick = """
from orchestrator.runner.check import blame, copies
take, copies._TRIES, blame.LONG_HANG = copies.Copies._take, 1, 0.5
copies.Copies._take = lambda self, step, s: take(self, step, 0.3 if step.kind == "peer" else s)
"""
    env = fake_level_zero(tmp_path, 2, fault="hang").env
    done = check("-v", env=env, setup=HAS_TIME + quick)
    assert done.line.startswith("DRAIN gpu07: the link gpu07/0<->gpu07/1 hangs: no answer for")
    assert done.log.count("load the role") == 2
