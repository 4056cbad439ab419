"""The start of a check: the devices are listed in one process while another loads the rules."""

import os
from functools import partial

from orchestrator.runner.check import job, reader
from orchestrator.runner.check.child import Child
from orchestrator.runner.check.records import Answer, Request
from orchestrator.runner.log import phase


def check_node(request: Request, deadline: float) -> Answer:
    """It changes the environment and leaves children behind, so it needs a process of its own."""
    # NumPy would start a thread for each core, and pydantic would search all installed packages.
    os.environ.update(OPENBLAS_NUM_THREADS="1", PYDANTIC_DISABLE_PLUGINS="__all__")
    has_gpus = job.choose_gpus(os.environ, all_gpus=request.all_gpus)
    listing = Child(partial(reader.serve, request=request))
    with phase("load the rules"):
        from orchestrator.runner.check.node_check import NodeCheck

        check = NodeCheck(request, listing, deadline)
    return check.run(job_has_gpus=has_gpus)
