"""What a test's roles must be given."""

from orchestrator.role.workload import Needs
from orchestrator.scenario.model import Test
from orchestrator.workloads import registry


def needs_of_test(test: Test) -> tuple[Needs, Needs]:
    """The producer's and the consumer's."""
    workload = registry.load(test.workload)
    options = workload.options(**test.options)
    return workload.needs(options, "producer"), workload.needs(options, "consumer")
