"""Which GPUs are the job's, and that having only some drains no node that is sound as a whole."""

from itertools import combinations

import pytest

from orchestrator.inventory.survey import survey
from orchestrator.runner.check.judge import Judge
from orchestrator.runner.check.numbering import Listed, Unknown, in_pci_order
from orchestrator.scenario.load import parse_scenario
from tests.support import fleet
from tests.support.apart import apart
from tests.support.fake_cuda import fake_cuda

SWAPPED = [Listed(minor) for minor in (2, 3, 0, 1)]
SECOND_IN_MIG_MODE = [Listed(minor, minor == 1) for minor in range(4)]


@pytest.mark.parametrize(
    ("mask", "gpus", "order", "meant"),
    [
        ("0,3", SWAPPED, "pci", "0,3"),
        ("0,3", SWAPPED, "minor", "1,2"),
        ("0,2", SWAPPED, None, "0,2"),
        ("0,1,2,3", SWAPPED, None, "0,1,2,3"),
        ("GPU-6d5b", SWAPPED, None, "GPU-6d5b"),
        ("0", SECOND_IN_MIG_MODE, None, "0"),
        ("5", [], None, "5"),
    ],
)
def test_slurms_numbers_become_places_on_the_bus(mask, gpus, order, meant):
    assert in_pci_order(mask, gpus, order) == meant


@pytest.mark.parametrize(
    ("mask", "gpus", "order", "why"),
    [
        ("0,1", SWAPPED, None, "--gpu-order"),
        ("3,4", SWAPPED, "pci", "has GPU 4, and the driver lists only 4"),
        ("2", SECOND_IN_MIG_MODE, "pci", "MIG instances shift"),
        ("0,MIG-5c89", SECOND_IN_MIG_MODE, None, "has MIG instances"),
    ],
)
def test_numbers_that_may_mean_other_gpus_are_not_taken(mask, gpus, order, why):
    with pytest.raises(Unknown, match=why):
        in_pci_order(mask, gpus, order)


def drained_jobs(count):
    drained, whole = set(), survey("n", quick=True)
    # Of a GPU that a cgroup hides, the bus shows little more than that it is there.
    masked = {"state": "not-ours"}
    hidden = masked | {"driver": None, "nvlinks": None, "pcie": None}
    for gpus in (c for size in range(1, count + 1) for c in combinations(range(count), size)):
        for how, left in ("mask", masked), ("cgroup", hidden):
            devices = tuple(
                each.model_copy(update=left) if each.discrete and each.index not in gpus else each
                for each in whole.devices
            )
            seen = whole.model_copy(update={"devices": devices})
            if (verdict := Judge("n", None).verdict(seen)[0]) and verdict.state == "drain":
                drained.add((how, gpus))
    return drained


@pytest.mark.parametrize(
    ("count", "machine"),
    [
        (5, {"nvlink": "bridges", "nvlinks": 12}),
        (4, {"nvlink": None, "pcie_width": {2: 8, 3: 8}}),
    ],
)
def test_no_choice_of_a_sound_nodes_gpus_drains_it(tmp_path, count, machine):
    assert apart(fake_cuda(tmp_path, count, **machine).environ(), drained_jobs, count) == set()


def test_a_lost_link_drains_in_each_job_that_has_its_gpu(tmp_path):
    drained = apart(fake_cuda(tmp_path, 3, nvlinks_down={1: 2}).environ(), drained_jobs, 3)
    jobs = (1,), (0, 1), (1, 2), (0, 1, 2)
    assert drained == {(how, gpus) for how in ("mask", "cgroup") for gpus in jobs}


@pytest.mark.parametrize(("hosts", "drains"), [("n", True), ("localhost", True), ("other", False)])
def test_expect_holds_only_for_the_nodes_that_it_is_meant_for(hosts, drains):
    text = f"name: a\nnodes: [{{hosts: {hosts}, expect: {{gpus: 4}}}}]\ntests: [host-shm]"
    verdict, unchecked = Judge("n", parse_scenario(text)).verdict(fleet.node("n", 3))
    assert (verdict and verdict.state, bool(unchecked)) == ("drain" if drains else None, not drains)
