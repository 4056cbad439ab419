import pytest

from orchestrator.cluster.launchers.kubernetes.api import POD_VARIABLE


@pytest.fixture(autouse=True)
def _no_cluster_of_the_users(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.delenv(POD_VARIABLE, raising=False)
