"""The whole command, over the test drivers."""

import os
import shutil
import subprocess
from collections import Counter
from datetime import date, timedelta

import pytest

from orchestrator.engine.device_lock import DeviceLock
from tests.support.check import check, finish, recipe, start
from tests.support.command import write_scenario
from tests.support.fake_cuda import fake_cuda
from tests.support.fake_level_zero import fake_level_zero
from tests.support.gpu import require_gpu
from tests.support.tools import ROOT

PROLOG = {"SLURM_SCRIPT_CONTEXT": "prolog_slurmd", "SLURM_JOB_ID": 7}


def opened(fake):
    return sorted({use.device for use in fake.uses("context")})


def copies(fake):
    """Those of a whole buffer, by source and target."""
    counted = Counter()
    for use in fake.uses("copy"):
        counted[use.source, use.target] += use.count * (use.bytes == 8 << 20)
    return +counted


@pytest.mark.parametrize(("gpus", "between"), [(1, 0), (4, 8), (8, 16)])
def test_a_healthy_node_passes_with_work_that_grows_only_as_its_gpus(tmp_path, gpus, between):
    fake = fake_cuda(tmp_path, gpus)
    done = check("-v", env=fake.env)
    assert done.verdict == (0, "HEALTHY")
    assert done.line.startswith(f"HEALTHY gpu07: no fault in the state of {gpus} GPU")
    made = copies(fake)
    assert all(made[None, n] == made[n, n] == made[n, None] == 1 for n in range(gpus))
    assert made.total() == 3 * gpus + between
    contexts = fake.uses("context")
    assert (len(contexts), len({use.process for use in contexts})) == (gpus, 1)
    assert all(f" s: {phase}" in done.log for phase in ("load the rules", "start", "open", "alone"))


def test_passive_opens_no_context_and_claims_no_bytes(tmp_path):
    fake = fake_cuda(tmp_path, 2, corrupt=[1])
    done = check("--passive", env=fake.env)
    assert done.exit == 0
    assert done.line.startswith("OK gpu07: no fault in the state of 2 GPUs; no bytes moved")
    assert fake.uses() == []


@pytest.mark.parametrize(
    ("machine", "starts_cuda"),
    [
        ({"nvlink": None, "model": "NVIDIA H100 80GB HBM3"}, False),
        ({"nvlink": None, "every_gpu": {"fabric_state": 2}}, True),
        ({"nvlink": None, "model": "NVIDIA A100-SXM4-80GB", "architecture": "ampere"}, True),
    ],
)
def test_passive_starts_cuda_only_where_a_fabric_may_be_down(tmp_path, machine, starts_cuda):
    done = check("--passive", env=fake_cuda(tmp_path, 1, init_error=802, **machine).env)
    assert done.verdict == ((1, "DRAIN") if starts_cuda else (0, "OK"))


@pytest.mark.parametrize(
    ("machine", "says"),
    [({"init_error": 999}, "cuInit gives 999"), ({"driver": "525.60.13"}, "535 or newer")],
)
def test_passive_does_not_clear_a_node_on_which_cuda_cannot_work(tmp_path, machine, says):
    done = check("--passive", env=fake_cuda(tmp_path, 2, **machine).env)
    assert done.verdict == (0, "NOT-JUDGED")
    assert says in done.line


def test_an_xid_in_the_kernels_log_comes_with_what_clears_it(tmp_path):
    logged = """
from orchestrator.inventory import kernel_log as log
xid = "NVRM: Xid (PCI:0000:a0:00): 119, Timeout waiting for RPC from GSP"
log.read = lambda root: [log.Message(log.uptime(root), xid)]
"""
    done = check("--passive", env=fake_cuda(tmp_path, 1, nvlink=None).env, setup=logged)
    assert done.exit == 1
    assert done.line.endswith("(GSP timeout) just now. After a reset, run dmesg --clear")


@pytest.mark.parametrize(
    ("fault", "verdict", "says"),
    [
        ({"corrupt": [1]}, "DRAIN", "gpu07: GPU 1 (serial TEST13903e9b) corrupts data"),
        ({"corrupt": [(2, 1)]}, "DRAIN", "gpu07: the link gpu07/1<->gpu07/2 corrupts data"),
        ({"corrupt_once": [1]}, "DEGRADED", "corrupts data, though only once"),
        ({"ecc_during": [2]}, "DRAIN", "GPU 2 (serial TEST90470f21) counted uncorrectable"),
        ({"lost_during": [0]}, "DRAIN", "GPU 0 (serial TEST6d5b7a3e) no longer answers"),
        ({"xid_during": {0: 31}}, "NOT-JUDGED", "GPU 0 raised Xid 31"),
        ({"nvlink": None, "init_error": 802}, "DRAIN", "cuInit gives 802"),
        ({"init_error": 999}, "NOT-JUDGED", "no bytes moved; not checked: GPUs 0,1,2 (CUDA does"),
    ],
)
def test_what_only_moving_bytes_shows(tmp_path, fault, verdict, says):
    done = check(env=fake_cuda(tmp_path, 3, **fault).env)
    assert done.verdict == (verdict == "DRAIN", verdict)
    assert says in done.line


def test_gpus_that_cannot_be_had_are_named_and_drain_nothing(tmp_path):
    settings = {0: {"compute_mode": 3}, 3: {"compute_mode": 2}, 4: {"memory": 4 << 20}}
    fake = fake_cuda(tmp_path, 7, mig=[2], corrupt=[1, 5, 6], settings=settings)
    fake.set(2, mig_instances=1)
    lock = DeviceLock(fake.uuids[5])
    lock.acquire()
    # The lock of a run on GPU 6 is in a /tmp of its own.
    with fake.occupied(1), fake.occupied(6, ORCHESTRATE_WORKSPACE="/tmp/a-run"):
        done = check(env=fake.env)
    lock.release()
    assert done.verdict == (0, "NOT-JUDGED")
    checked, left = done.line.split("; not checked: ")
    assert checked.endswith("bytes checked through GPU 0")
    for gpu, why in enumerate(
        ("in use by py", "in MIG", "in prohibited", "cuMem", "in use by a"), 1
    ):
        assert f"GPU {gpu} ({why}" in left
    assert "GPU 6 (in use by py" in left
    assert set(copies(fake)) == {(None, 0), (0, 0), (0, None)}


def test_no_peer_access_by_design_is_no_fault(tmp_path):
    done = check(env=fake_cuda(tmp_path, 2, nvlink=None, no_peer_access=[(0, 1)]).env)
    assert done.verdict == (0, "HEALTHY")
    assert "through 2 GPUs and none between them" in done.line


def test_checks_at_once_accuse_neither_each_other_nor_the_node(tmp_path):
    fake = fake_cuda(tmp_path, 2, every_gpu={"compute_mode": 3})
    both = [start("--timeout", "5m", env=fake.env) for _ in range(2)]
    done = list(map(finish, both))
    assert {each.verdict for each in done} <= {(0, "HEALTHY"), (0, "NOT-JUDGED")}
    assert opened(fake) == [0, 1]
    assert not any("compute mode" in each.line for each in done)


@pytest.mark.parametrize(
    ("given", "used", "verdict"),
    [
        ({"CUDA_VISIBLE_DEVICES": "0,2", "SLURM_JOB_GPUS": "0,2"}, [0, 2], "HEALTHY"),
        ({"SLURM_JOB_GPUS": "2"}, [2], "HEALTHY"),
        ({}, [], "OK"),
    ],
)
def test_a_prolog_touches_only_the_jobs_gpus(tmp_path, given, used, verdict):
    fake = fake_cuda(tmp_path, 4, corrupt=[1, 3])
    assert check(env=fake.env | PROLOG | given).verdict == (0, verdict)
    assert opened(fake) == used


def test_a_prolog_within_the_jobs_cgroup_checks_what_it_may_open(tmp_path):
    fake = fake_cuda(tmp_path, 2, forbidden=[0])
    (tmp_path / "nvidia0").symlink_to("closed-even-to-root")
    dev = f"from orchestrator.runner.check import job; job._DEV = job.Path({str(tmp_path)!r})"
    done = check(env=fake.env | PROLOG | {"CUDA_VISIBLE_DEVICES": 1}, setup=dev)
    assert (done.verdict, opened(fake)) == ((0, "HEALTHY"), [1])


MINORS_REVERSED = """
import pynvml
minor = pynvml.nvmlDeviceGetMinorNumber
pynvml.nvmlDeviceGetMinorNumber = lambda handle: 401 - minor(handle)
"""


def test_a_prolog_does_not_guess_which_gpu_slurms_number_means(tmp_path):
    fake = fake_cuda(tmp_path, 2, corrupt=[1])
    how = {"env": fake.env | PROLOG | {"CUDA_VISIBLE_DEVICES": 0}, "setup": MINORS_REVERSED}
    unsure = check(**how)
    assert (unsure.verdict, opened(fake)) == ((0, "NOT-JUDGED"), [])
    assert "give --gpu-order" in unsure.line
    assert check("--gpu-order=minor", **how).line.startswith("DRAIN gpu07: GPU 1 (serial")
    assert opened(fake) == [1]


def test_a_job_with_mig_instances_has_the_state_of_their_gpu_judged(tmp_path):
    fake = fake_cuda(tmp_path, 1, nvlink=None, mig=[0], settings={0: {"remap_failed": 1}})
    assert check(env=fake.env | PROLOG | {"CUDA_VISIBLE_DEVICES": "MIG-5c89"}).exit == 1


def test_all_gpus_goes_beyond_the_jobs(tmp_path):
    env = fake_cuda(tmp_path, 2, corrupt=[1]).env | PROLOG | {"CUDA_VISIBLE_DEVICES": 0}
    assert check("--all-gpus", env=env).verdict == (1, "DRAIN")


def test_in_a_prolog_a_lost_gpu_counts_whoever_has_it(tmp_path):
    env = fake_cuda(tmp_path, 2, lost=[0]).env | PROLOG | {"CUDA_VISIBLE_DEVICES": 1}
    assert check("--passive", env=env).verdict == (1, "DRAIN")


def test_a_scenario_gives_expect_and_acknowledgements_under_its_own_name_for_the_node(tmp_path):
    fake, until = fake_cuda(tmp_path, 3, corrupt=[1]), date.today() + timedelta(days=2)
    groups = [{"hosts": "a", "expect": {"gpus": 4}}, {"hosts": "GPU07.example.org"}]
    note = {"part": "gpu07.example.org/1", "note": "ticket 12", "until": str(until)}
    path = write_scenario(
        tmp_path, {"name": "site", "nodes": groups, "tests": ["tcp"], "acknowledged": [note]}
    )
    known = check(path, env=fake.env)
    assert known.verdict == (0, "DEGRADED"), known.line
    assert "a known fault: ticket 12" in known.line
    assert (
        check(path, "--name", "a", env=fake.env).line == "DRAIN a: a has 3 of the 4 GPUs expected"
    )


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["--pasive"], "--pasive"),
        (["--timeout"], "--timeout"),
        (["--timeout", "soon"], "expected a time"),
        (["--timeout", "0"], "from 1s to 1h"),
        (["/no/such\nfile.yaml"], "/no/such file.yaml: No such file"),
    ],
)
def test_a_wrong_command_line_drains_nothing_and_says_so(arguments, says):
    done = check(*arguments)
    assert done.verdict == (0, "NOT-JUDGED")
    assert done.line.startswith("NOT-JUDGED gpu07: nothing was checked")
    assert says in done.line


@pytest.mark.parametrize(
    "setup",
    [
        "import sys; sys.modules['orchestrator.analysis.hardware'] = None",
        "import os, orchestrator.inventory.survey as s; s.survey = lambda *_, **k: os._exit(1)",
        "import os, orchestrator.runner.check.start as s; s.check_node = lambda *_: os._exit(1)",
        "import sys; sys.executable = '/no/python'",
    ],
)
def test_a_fault_of_the_product_neither_drains_nor_passes(tmp_path, setup):
    done = check(env=fake_cuda(tmp_path, 1, nvlink=None).env, setup=setup)
    assert done.verdict == (0, "NOT-JUDGED")
    assert "bytes checked" not in done.line


def test_intel_cards_are_numbered_as_slurm_does(tmp_path):
    env = fake_level_zero(tmp_path, 2, tiles=2).env | PROLOG | {"ZE_AFFINITY_MASK": 1}
    done = check(env=env)
    assert done.verdict == (0, "HEALTHY")
    assert "through GPUs 2,3 and 1 of their 1 pair; not checked: the error counters" in done.line


@pytest.mark.parametrize(
    ("machine", "verdict"),
    [
        ({"fault": "drop"}, "DRAIN"),
        ({"fault": "refuse-import"}, "NOT-JUDGED"),
        ({"peer_access": False}, "HEALTHY"),
        ({"peer_access": False, "xe_link": 26}, "NOT-JUDGED"),
    ],
)
def test_intel_gpus_are_judged_alike(tmp_path, machine, verdict):
    done = check(env=fake_level_zero(tmp_path, 2, **machine).env)
    assert done.verdict == (verdict == "DRAIN", verdict)


def test_a_vendor_with_no_copier_is_said_to_be_unchecked(tmp_path):
    (info := tmp_path / "lab-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: lab\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[orchestrate.vendors]\nacme = lab_vendor:VENDOR\n")
    shutil.copy(ROOT / "tests/support/outside/lab_vendor.py", tmp_path)
    (tmp_path / "acme0.parity").write_text("0")
    done = check(env={"PYTHONPATH": f"{ROOT}:{tmp_path}", "ORCHESTRATE_LAB": tmp_path})
    assert done.verdict == (0, "NOT-JUDGED")
    assert "no bytes moved; not checked: GPU 0 (the vendor acme has no copier)" in done.line


def test_the_recipe_for_nhc_gives_it_the_reason(tmp_path):
    fake = fake_cuda(tmp_path, 1, nvlink=None, settings={0: {"remap_failed": 1}})
    script = f'die() {{ echo "$2"; }}\n{recipe("function")}\ncheck_orchestrate'
    warning = fake.environ(PYTHONWARNINGS="no-such-action")
    done = subprocess.run(["bash", "-c", script], env=warning, capture_output=True, text=True)
    assert "no-such-action" in done.stderr
    assert done.returncode == 1
    assert done.stdout.startswith("check_orchestrate: GPU 0 (serial TEST6d5b7a3e) has a bad row")


def test_a_passive_check_loads_nothing_heavy(tmp_path):
    heavy = ("numpy", "cuda.bindings", "ray", "docker", "jinja2", "kubernetes")
    setup = f"import sys; sys.modules.update(dict.fromkeys({heavy}))"
    done = check("--passive", env=fake_cuda(tmp_path, 2).env, setup=setup)
    assert done.verdict == (0, "OK"), done.line


@pytest.mark.gpu
def test_a_real_gpu_passes_with_no_path_and_no_home():
    require_gpu()
    env = {
        name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONPATH") if name in os.environ
    }
    assert check("--passive", env=env).verdict == (0, "OK")
    done = check("-v", env=env | PROLOG | {"CUDA_VISIBLE_DEVICES": 0})
    assert done.verdict == (0, "HEALTHY"), done.line + done.log
    assert "bytes checked through" in done.line
