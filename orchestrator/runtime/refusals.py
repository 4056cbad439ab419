"""Names the cause when a runtime will not start a container, where that is the site's set-up."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from orchestrator.errors import Unavailable

_ABSENT = re.compile("does not exist|doesn't exist|no such file", re.IGNORECASE)
_DENIED = re.compile("permission denied", re.IGNORECASE)
_OWN_FOLDER = "Set ORCHESTRATE_TMPDIR to a short local path that is not private to the job"
_NO_DAEMON = "use a runtime that has no daemon (`container.runtime: apptainer` or `enroot`)"


def _closed_folder(path: Path) -> Path | None:
    folders = (each for each in reversed((path, *path.parents)) if each.is_dir())
    return next((folder for folder in folders if not folder.stat().st_mode & 0o001), None)


def out_of_reach(said: str, sources: Iterable[str], workspace: Path) -> Unavailable | None:
    """If the runtime could not mount a path that we can read, it sees other files than we do."""
    quoted = (each for each in sources if re.search(rf"{re.escape(each)}(?![\w./-])", said))
    source = max(quoted, key=len, default=None)
    if source is None or not os.access(source, os.R_OK):
        return None
    ours = Path(source).is_relative_to(workspace)
    if _ABSENT.search(said):
        folder = workspace.parent if ours else source
        cause = f"the container engine does not see {folder} as we do, as with a job's private /tmp"
        remedy = _OWN_FOLDER if ours else "Move it to a path that is not private to the job"
    elif _DENIED.search(said):
        folder = workspace.parent if ours else source
        cause = f"the container engine may not read {folder}, as on NFS with root_squash"
        closed = _closed_folder(Path(source))
        remedy = f"Run `chmod o+x {closed}`" if closed else "Move it to a local disk"
        remedy = _OWN_FOLDER if ours else remedy
    else:
        return None
    return Unavailable("mount-unreachable", f"{cause}. {remedy}, or {_NO_DAEMON}.")


def refusal(what: str, said: str) -> Unavailable:
    full = re.search("no space left|disk quota exceeded", said, re.IGNORECASE)
    return Unavailable("disk-full" if full else "role-not-started", f"{what}: {said}".rstrip(": "))


def last_words(output: str) -> str:
    """From the runtime's own error line on, or else the last line."""
    lines = [" ".join(line.split()) for line in re.sub(r"\x1b\[[\d;]*m", "", output).splitlines()]
    lines = list(filter(None, lines))[-8:]
    errors = (at for at, line in enumerate(lines) if re.match(r"\[?(FATAL|ERROR|Error:)", line))
    return " ".join(lines[next(errors, -1) :])
