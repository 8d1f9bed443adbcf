"""The output file of a batch: appended a line at a time, so that a killed run can resume."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from listwise.errors import UsageError, checking
from listwise.files.requests import json_records
from listwise.files.text import FilePath, parse_json
from listwise.result import Result


def result_line(result: Result) -> str:
    # Escaped to ASCII, so that no ID can act on a terminal or be taken for a line break.
    return json.dumps(result.model_dump(mode="json"), separators=(",", ":")) + "\n"


def read_results(path: FilePath) -> Iterator[Result]:
    for place, record in json_records(path):
        yield _as_result(record, place)


def _as_result(record: object, place: str) -> Result:
    with checking(f"{place}: not a result that this version can read"):
        return Result.model_validate(record)


class ResultFile:
    """Nothing on disk changes until there is a result to write."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._kept_bytes = 0
        self._file: TextIO | None = None
        if not os.access(path if path.exists() else path.parent, os.W_OK) or path.is_dir():
            raise UsageError(f"Cannot write to {path}.")
        if path.suffix == ".gz":
            raise UsageError(f"Results are written uncompressed; pipe them to gzip for {path}.")

    @property
    def holds_work(self) -> bool:
        return self.path.is_file() and self.path.stat().st_size > 0

    def finished(self) -> Iterator[tuple[str, Result]]:
        """Yield the whole lines already there, which new results will then follow."""
        with self.path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n") and _START.startswith(line[: len(_START)]):
                    return  # cut short by a kill
                if line.strip():
                    place = f"{self.path}:{number}"
                    record = parse_json(line.decode("utf-8-sig", "replace"), self.path, number)
                    yield place, _as_result(record, place)
                self._kept_bytes += len(line)

    def trim(self) -> None:
        """Drop whatever the file holds beyond the results that `finished` has yielded."""
        if self._file is None and self.holds_work:
            os.truncate(self.path, self._kept_bytes)

    def write(self, result: Result) -> None:
        try:
            self.trim()
            self._file = self._file or self.path.open("a", encoding="ascii", newline="\n")
            self._file.write(result_line(result))
            self._file.flush()
        except OSError as error:
            raise UsageError(f"Cannot write to {self.path}: {error.strerror}.") from None

    def close(self) -> None:
        if self._file:
            with suppress(OSError):  # every line was flushed, so `write` has reported it
                self._file.close()


_START = b'{"format":'
