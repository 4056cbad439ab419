"""Waiting on a test cluster's machine. Each look from outside would cost a `docker exec`."""

import shlex


def wait_on(testbed, host, condition, show="true"):
    """Until the shell's `condition` holds. `show` prints what explains it if it never does."""
    loop = shlex.quote(f"until {condition}; do sleep 0.1; done")
    testbed.shell(host, f"timeout 120 bash -c {loop} || {{ {show}; false; }}")
