"""`orchestrate doctor`"""

import typer

from orchestrator.cli.arguments import AcceptNewHostKeys, HistoryFile, NodesOf, RayAddress
from orchestrator.errors import Exit

_WORDS = {"pass": "ok", "skip": "absent", "warn": "warn"}


def doctor(
    scenario: NodesOf = None,
    ray_address: RayAddress = None,
    accept_new_host_keys: AcceptNewHostKeys = False,
    history: HistoryFile = None,
) -> None:
    """Say what each node lacks or suffers from. Exits 3 if that would keep a run from passing."""
    from orchestrator.cli.nodes import scenario_from, warn
    from orchestrator.cli.terminal import STYLES, line
    from orchestrator.cluster.bring_up import hosts_of
    from orchestrator.cluster.trials import try_nodes
    from orchestrator.results.history import History
    from orchestrator.runner.doctor import diagnose
    from orchestrator.scenario.hosts import compress

    loaded = scenario_from(scenario, accept_new_host_keys)
    wanted = hosts_of(loaded, ray_address)
    nodes, trials = try_nodes(loaded, wanted, ray_address=ray_address, say=warn)
    diagnoses = diagnose(loaded, nodes, History(history), trials)
    for remarks, hosts in diagnoses.items():
        line(compress(hosts), "bold")
        for remark in remarks:
            word = "DRAIN" if remark.drain else _WORDS.get(remark.status, "NEEDED")
            line(f"  {word:6} {remark.subject}: {remark.text}", STYLES.get(remark.status, "yellow"))
            for remedy in remark.remedies:
                line(f"         {remedy}")
    if any(remark.status in ("fail", "error") for remarks in diagnoses for remark in remarks):
        raise typer.Exit(Exit.NOT_JUDGED)
