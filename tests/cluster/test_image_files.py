import os
import random
from types import SimpleNamespace

import pytest

from orchestrator.cluster import container_handlers
from orchestrator.cluster.images import send_image
from orchestrator.errors import Unavailable
from orchestrator.runtime import export, images


def test_a_file_that_a_node_lacks_is_sent_whole_or_is_missing(tmp_path, monkeypatch):
    (ours := tmp_path / "a.sif").write_bytes(random.Random(1).randbytes(export.PART + 7))
    (workspace := tmp_path / "workspace").mkdir()

    def on_the_node(call, *arguments):
        with monkeypatch.context() as node:
            node.setattr(os, "access", lambda *_: False)
            return call(*arguments)

    def ask(_request, _timeout, payload=b"", **fields):
        return on_the_node(container_handlers.handle, workspace, fields, payload)

    agent, said = SimpleNamespace(connection=SimpleNamespace(ask=ask)), []
    send_image("n1", agent, f"{tmp_path}/absent.sif", said.append, "apptainer")
    assert said[0].endswith("could not be sent: the controller has no copy")
    with pytest.raises(Unavailable, match="there is no image"):
        on_the_node(images.file_of, str(ours), workspace)
    send_image("n1", agent, str(ours), said.append, "apptainer")
    theirs = on_the_node(images.file_of, str(ours), workspace)
    assert (theirs.parent, theirs.read_bytes()) == (workspace, ours.read_bytes())
