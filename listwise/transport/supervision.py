"""Lets a test run decide where every remote scorer records or replays, and see what they use.

It is one value for the whole process, so it holds on every thread and for scorers that exist
already. Child processes take it from the environment, and write to the same journal.
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from listwise.storage import read_text, write_atomically
from listwise.types.values import Value, digest

_VARIABLE = "LISTWISE_SUPERVISION"


class Supervision(Value):
    scratch: Path
    """A temporary folder, for the journal and for drafts."""
    mode: Literal["replay", "record", "afresh"]
    scorers: Path | None = None
    """If set, every remote scorer has a folder in this one."""
    keeps_endpoints: bool = False
    """Whether a draft starts from the endpoint files of the folder that it stands in for."""
    test: str = ""
    """What the journal's entries are put down to."""
    run: str = ""

    def place(self, folder: Path) -> Path:
        """The folder itself or, when recording afresh, a draft that stands in for it."""
        if self.mode != "afresh":
            return folder
        draft = self.scratch / digest(str(folder.resolve()))
        if not (draft / "origin").is_file():
            for each in folder.glob("endpoint-*.json") if self.keeps_endpoints else ():
                write_atomically(draft / each.name, read_text(each))
            write_atomically(draft / "origin", str(folder.resolve()))
        return draft

    def drafts(self) -> dict[Path, Path]:
        """Each draft, and the folder that it stands in for."""
        return {each.parent: Path(read_text(each)) for each in self.scratch.glob("*/origin")}

    def note(self, kind: str, what: Any, test: str | None = None) -> None:
        line = json.dumps([kind, test or self.test, what]) + "\n"
        path = self.scratch / f"{os.getpid()}.jsonl"
        # A child process can outlive the run, and so the folder.
        with suppress(FileNotFoundError), path.open("ab", buffering=0) as file:
            file.write(line.encode())

    def journal(self) -> Iterator[tuple[str, str, Any]]:
        for path in sorted(self.scratch.glob("*.jsonl")):
            yield from map(json.loads, read_text(path).splitlines())


_current = Supervision.model_validate_json(given) if (given := os.environ.get(_VARIABLE)) else None


def supervision() -> Supervision | None:
    return _current


def supervise(by: Supervision | None) -> None:
    global _current
    _current = by
    if by:
        os.environ[_VARIABLE] = by.model_dump_json()
    else:
        os.environ.pop(_VARIABLE, None)
