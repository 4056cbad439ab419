import compileall
import signal
from uuid import uuid4

import pytest

from tests.support.tools import ROOT

# A shell starts a background job with SIGINT ignored, which commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_sessionstart(session):
    """Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile all anew."""
    if not hasattr(session.config, "workerinput"):
        for folder in ("orchestrator", "tests/support", "tests/gallery", "tests/trials"):
            compileall.compile_dir(ROOT / folder, quiet=2)


@pytest.fixture(autouse=True, scope="session")
def _private_state(tmp_path_factory):
    """Tests take no lock that a real run wants, and write nothing to the user's history."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ORCHESTRATE_LOCKS", str(tmp_path_factory.mktemp("locks")))
        patch.setenv("ORCHESTRATE_HISTORY", str(tmp_path_factory.mktemp("history") / "index.db"))
        yield


@pytest.fixture(autouse=True)
def _own_history(monkeypatch, tmp_path_factory):
    """Another test's GPUs would count as vanished."""
    folder = tmp_path_factory.getbasetemp() / "histories"
    monkeypatch.setenv("ORCHESTRATE_HISTORY", str(folder / f"{uuid4().hex}.db"))


def pytest_collection_modifyitems(items):
    """Files that take minutes start first. The fourth waits behind the first, so it is short."""
    longest = ("soft_roce", "test_images", "test_many_nodes", "test_ports")
    longest += ("test_real_cluster", "cluster/", "cli/")

    def rank(item):
        file = item.nodeid.partition("::")[0]
        return next((at for at, part in enumerate(longest) if part in file), len(longest))

    items.sort(key=rank)
