"""The grades file: one line for each grade, with who gave it. Lines are only ever added."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from listwise.errors import UsageError, checking
from listwise.storage import lines, parse_json
from listwise.types.request import Candidate, Name, Query
from listwise.types.values import Value, digest

MEANINGS = ("unrelated", "on the topic", "answers in part", "answers fully")
LOWEST_ANSWERING, TOP_GRADE = 2, len(MEANINGS) - 1
_START = '{"format":'
_CLOSED = re.compile(r'(?:"(?:[^"\\]|\\.)*+"|[^"}])*+}')  # a brace outside any string


class Grade(Value):
    format: Literal[1] = 1
    query_id: Name
    doc_id: Name
    grade: int = Field(ge=0, lt=len(MEANINGS))
    by: Literal["person", "model"]
    name: Name = Field(description="The person's, or the model's.")
    prompt: str | None = None
    texts: str | None = Field(None, description="A digest. If the texts change, the grade lapses.")

    def has_lapsed(self, query: Query | None, document: Candidate | None) -> bool:
        """Whether a text has changed since. None stands for one that is not at hand."""
        if not self.texts:
            return False
        return bool(
            (query and not self.texts.startswith(_of_query(query)))
            or (document and not self.texts.endswith(_of_document(document)))
        )


def texts_digest(query: Query, document: Candidate) -> str:
    return _of_query(query) + _of_document(document)


def _of_query(query: Query) -> str:
    return digest([query.text, query.instruction])[:8]


def _of_document(document: Candidate) -> str:
    return digest([document.title, document.text])[:8]


def read_grades(path: Path) -> Iterator[Grade]:
    for number, line in lines(path):
        if line.strip() and not _was_cut_short(line):
            with checking(f"{path}:{number}: not a grade that this version can read"):
                yield Grade.model_validate(parse_json(line, path, number))


def _was_cut_short(line: str) -> bool:
    """As by a kill. A later run leaves it, and starts a new line."""
    return _START.startswith(line.strip()[: len(_START)]) and not _CLOSED.match(line)


class GradeWriter:
    """Appends whole lines, so that several runs can write at once and a kill loses nothing."""

    def __init__(self, path: Path) -> None:
        if path.suffix == ".gz":
            raise UsageError(f"Grades are written uncompressed; name another file than {path}.")
        self._path = path

    def __enter__(self) -> Self:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self._path.open("a+b", buffering=0)
        except OSError as error:
            raise UsageError(f"Cannot write to {self._path}: {error.strerror}.") from None
        if size := self._file.tell():
            self._file.seek(size - 1)
            if self._file.read(1) != b"\n":
                self._file.write(b"\n")
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, grade: Grade) -> None:
        line = json.dumps(grade.model_dump(exclude_none=True), separators=(",", ":"))
        self._file.write(f"{line}\n".encode())
