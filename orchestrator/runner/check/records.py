"""What a check is asked, and what it answers."""

from pathlib import Path
from typing import Literal, NamedTuple

State = Literal["ok", "healthy", "degraded", "drain", "not-judged"]
"""A node's states in a run, and `ok` for one of which only the standing state was judged."""

_LONGEST = 900


class Request(NamedTuple):
    name: str
    scenario: Path | None = None
    passive: bool = False
    all_gpus: bool = False
    timeout: float = 30.0


class Answer(NamedTuple):
    state: State
    words: str

    def line(self, name: str) -> str:
        text = f"{self.state.upper()} {name}: {self.words}"
        line = " ".join("".join(c if c.isprintable() else " " for c in text).split())
        return line if len(line) <= _LONGEST else f"{line[: _LONGEST - 3]}..."


def own_fault(error: object) -> Answer:
    return Answer("not-judged", f"a fault of orchestrate itself ended the check: {error}")
