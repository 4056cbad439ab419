"""A scenario's `container`: what the roles run in."""

from typing import Annotated, Any

from pydantic import (
    BeforeValidator,
)

from orchestrator.errors import BadInput
from orchestrator.scenario.fields import (
    Flag,
    LocalPath,
    Scalar,
    Seconds,
    Several,
    Text,
    as_mapping,
    matching,
)
from orchestrator.scenario.spelling import BadValue, choose, shown
from orchestrator.scenario.strict import Strict, described

Runtime = str


class Mount(Strict):
    shorthand = "/opt/stack:/stack:ro"

    source: LocalPath = described("The path on the node.")
    target: Annotated[str, matching(r"/[^\x00-\x1f]*", "an absolute path")] = described(
        "The path in the container."
    )
    writable: Flag = described("Let the roles write there.", False)

    @classmethod
    def longhand(cls, text: str) -> dict[str, Any]:
        source, *rest = text.strip().split(":")
        mode = rest.pop().lower() if rest and rest[-1].lower() in ("ro", "rw") else "ro"
        if len(rest) > 1 or not (rest or source.startswith("/")):
            raise BadValue(f"expected source:target, and then :ro or :rw, found {shown(text)}")
        return {"source": source, "target": rest[0] if rest else source, "writable": mode == "rw"}


_Variable = Annotated[str, matching(r"[A-Za-z_][A-Za-z0-9_]*", "a variable's name")]


def _runtime_name(typed: str) -> str:
    from orchestrator.runtime import RUNTIMES  # Most scenarios name none.

    try:
        return choose(typed, ["auto", *RUNTIMES.built_in], "runtime")
    except BadValue:  # Only now is the slow search for plug-ins worth it.
        name = choose(typed, ["auto", *RUNTIMES.names()], "runtime")
    try:
        return RUNTIMES.load(name).name
    except BadInput as error:
        raise BadValue(str(error)) from None


_RUNTIME_SCHEMA = {"type": "string", "examples": ["auto", "docker", "process"]}


class Container(Strict):
    runtime: Annotated[Runtime, Scalar(_runtime_name, "a runtime's name", _RUNTIME_SCHEMA)] = (
        described(
            "`auto` is Docker, and plain processes only where no engine is installed.", "auto"
        )
    )
    image: Annotated[str, matching(r"[A-Za-z0-9][\w.:/@-]*", "an image's name")] | None = described(
        "Without one, a container has the node's own Python and libraries, read-only.", None
    )
    mounts: Annotated[tuple[Mount, ...], Several(may_be_empty=True)] = described(
        "Paths of the node that each container gets. They are read-only by default.", ()
    )
    env: Annotated[dict[_Variable, Text], BeforeValidator(as_mapping)] = described(
        "Environment variables for each role.", {}
    )
    fresh: Flag = described("New roles for every case.", False)
    startup_timeout: Seconds = described("How long a role may take to become ready.", 120.0)
