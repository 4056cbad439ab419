"""An emulated aarch64 node beside an x86_64 one. It takes minutes, root and Linux 6.7 or later.

EMULATED=1 ./dev pytest -m slow tests/cluster/test_emulated_node.py
"""

import itertools
import os
from pathlib import Path

import pytest

from tests.support.cluster import CONTROLLER
from tests.support.command import orchestrate, write_scenario
from tests.support.other_systems import MixedSite, arm_system
from tests.support.tools import require_docker, require_programs

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(1800),
    pytest.mark.skipif(not os.environ.get("EMULATED"), reason="runs only with EMULATED=1"),
]

HOSTS = ["arm", "x86"]
SCENARIO = {
    "name": "mixed",
    "nodes": HOSTS,
    "container": {"startup_timeout": "5m"},
    "tests": [
        {"workload": "host-shm", "sizes": 4103},
        {"workload": "tcp", "pairs": "cross-node", "sizes": "64KiB", "isolation": "none"},
    ],
}


def test_both_architectures_share_a_run_and_a_home_and_neither_has_a_python(tmp_path):
    require_docker()
    require_programs("sshd", "ssh", "micromamba")
    bundles, scenario = tmp_path / "bundles", write_scenario(tmp_path, SCENARIO)
    made = orchestrate("bundle", "x86_64", "aarch64", "--scenario", scenario, "--out", bundles)
    assert made.returncode == 0, made.stderr
    registered = sorted(Path("/proc/sys/fs/binfmt_misc").glob("*"))
    site, home = MixedSite(tmp_path), {"XDG_CACHE_HOME": "/shared/cache"}
    try:
        site.start(shared=[tmp_path])
        site.add_other("arm", *arm_system(tmp_path), env=home)
        site.add("x86", python="", env=home)
        for night in ("first", "second"):
            run = site.run(night, SCENARIO | {"environment": {"bundles": str(bundles)}})
            assert run.exit == 0
            assert {case["status"] for case in run.cases()} == {"pass"}
            ends = [(case["producer"]["node"], case["consumer"]["node"]) for case in run.cases()]
            assert sorted(ends) == list(itertools.product(HOSTS, repeat=2))
            assert ("from aarch64-glibc2.28" in run.output) == (night == "first")
            assert ("sending" in run.output) == (night == "first")
            assert not site.leftovers_after([CONTROLLER, *HOSTS], 10)
        machines = "for python in /shared/cache/orchestrate/environments/*/bin/python; do "
        machines += 'od -An -j18 -N1 -tx1 "$python"; done'  # In the ELF header.
        assert sorted(site.shell("x86", machines).split()) == ["3e", "b7"]
    finally:
        site.stop()
    assert sorted(Path("/proc/sys/fs/binfmt_misc").glob("*")) == registered
