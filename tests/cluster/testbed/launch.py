"""Runs in a Slurm job: `launch.py SSH-KEYS`. It starts a shell on each of the job's nodes.

Each line of input is a script for all the shells. Each line of output has what they answered, or
the problems of the nodes that have none.
"""

import json
import sys

from orchestrator.cluster.connections import Connections
from orchestrator.cluster.launchers.slurm import SlurmLauncher
from orchestrator.cluster.parallel import begin_each, gather
from orchestrator.scenario.model import Scenario, Ssh

SHELL = r"""
while read -r request; do
    [ -n "$request" ] || continue
    script=${request#*'"script": "'}
    printf '@orchestrate {"said": "%s"}\n' "$(sh -c "${script%'"}'}")"
done
"""


def main():
    ssh = Ssh(**json.loads(sys.argv[1]))
    launcher = SlurmLauncher(Scenario(name="n", tests=(), ssh=ssh))
    with Connections() as connections:
        connections.start_forwarders(launcher, launcher.hosts())

        def connect(host):
            connection = connections.open(host, ["sh", "-c", SHELL])
            connection.receive(900)
            return connection

        shells, problems = gather(begin_each(launcher.hosts(), connect, ssh.parallel))
        for line in sys.stdin:

            def ask(host, script=line.strip()):  # noqa: B008
                return shells[host].ask("run", 60, script=script)["said"]

            said, lost = gather(begin_each(shells, ask, ssh.parallel))
            failed = {host: [each.code, each.reason] for host, each in (problems | lost).items()}
            print(json.dumps(said | failed), flush=True)


main()
