"""Where a run was. Clusters often have the same names for their nodes, and for their contexts."""

from pathlib import Path

from orchestrator.cluster.launchers.kubernetes.api import Api
from orchestrator.errors import BadInput
from orchestrator.inventory.records import Record
from orchestrator.results.folder import load_stored, write_whole

ORIGIN = "kubernetes.json"
"""In the client's copy of a run's or a sweep's folder."""


class Origin(Record):
    server: str
    namespace: str
    release: str

    @classmethod
    def read(cls, folder: Path | None) -> "Origin | None":
        if folder is None or not (folder / ORIGIN).exists():
            return None
        return load_stored(folder / ORIGIN, cls, "the record of a run's cluster")

    def write(self, folder: Path) -> None:
        write_whole(folder / ORIGIN, self.model_dump_json() + "\n")


def api_for(origin: Origin | None, namespace: str | None, context: str | None) -> Api:
    """What the command line gives goes before the origin, since a cluster's address may change."""
    api = Api(namespace or (origin.namespace if origin else None), context)
    if origin and not context and api.server != origin.server:
        raise BadInput(
            f"that run was in the cluster at {origin.server}, and the current one is at "
            f"{api.server}. Give the run's with --context."
        )
    return api
