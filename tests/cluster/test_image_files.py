import io
import os
import random
import tarfile
from types import SimpleNamespace
from uuid import uuid4

import pytest

from orchestrator.cluster import container_handlers
from orchestrator.cluster.images import send_image
from orchestrator.errors import Unavailable
from orchestrator.runtime import export, images
from orchestrator.runtime.docker import engine, stack
from orchestrator.runtime.launch import Launch
from tests.support.tools import require_docker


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


def test_docker_finds_an_image_that_came_from_podman_under_another_name(tmp_path, monkeypatch):
    require_docker()
    api, name, nothing = engine.client().api, f"orchestrate-test-{uuid4().hex}:1", io.BytesIO()
    tarfile.open(fileobj=nothing, mode="w").close()
    api.import_image_from_data(nothing.getvalue(), repository=f"localhost/{name}")
    wanted, parts = api.inspect_image(f"localhost/{name}")["Id"], []
    try:
        parts += export.saved("docker", f"localhost/{name}")
        monkeypatch.setattr(export, "store_with", lambda _: "podman")
        monkeypatch.setattr(export, "saved", lambda *_: parts)

        def ask(request, _timeout, payload=b"", **fields):
            if request == "has-image":
                return {"present": False}
            return container_handlers.handle(tmp_path, fields, payload)

        send_image("n1", SimpleNamespace(connection=SimpleNamespace(ask=ask)), name, print)
        found = stack.stack_for(Launch("pod", tmp_path, image=name), with_driver=False)
        assert found.image == api.inspect_image(name)["Id"] == wanted
    finally:
        api.remove_image(wanted, force=True)
