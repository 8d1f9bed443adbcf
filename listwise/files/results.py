"""The output file of a batch: appended a line at a time, so that a killed run can resume."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from listwise.errors import UsageError, checking
from listwise.files.requests import json_records
from listwise.storage import FilePath, parse_json
from listwise.types.result import Result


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
    """One run has it at a time. What it holds stays as it is until there is a result to write."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._kept_bytes = 0
        self._is_trimmed = False
        if path.suffix == ".gz":
            raise UsageError(f"Results are written uncompressed; pipe them to gzip for {path}.")
        self._is_new = not os.path.lexists(path)
        try:
            self._file = path.open("a", encoding="ascii", newline="\n")
        except OSError as error:
            raise self._cannot_write(error) from None
        if path.is_file():
            self._lock()

    def _lock(self) -> None:
        """The system holds the lock, so a killed run leaves none behind."""
        import portalocker

        try:
            portalocker.lock(self._file, portalocker.LOCK_EX | portalocker.LOCK_NB)
        except portalocker.AlreadyLocked:
            self._file.close()
            raise UsageError(f"Another run is writing to {self.path}.") from None
        except portalocker.LockException:
            pass  # some network file systems have no locks

    @property
    def holds_work(self) -> bool:
        return self.path.is_file() and self.path.stat().st_size > 0

    def finished(self) -> Iterator[tuple[str, Result, bytes]]:
        """Yield the whole lines already there, which new results will then follow."""
        self._kept_bytes = 0
        with self.path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n") and _START.startswith(line[: len(_START)]):
                    return  # cut short by a kill
                if line.strip():
                    place = f"{self.path}:{number}"
                    record = parse_json(line.decode("utf-8-sig", "replace"), self.path, number)
                    yield place, _as_result(record, place), line
                self._kept_bytes += len(line)

    def release_for_replacing(self) -> None:
        if os.name == "nt":  # it cannot replace a file that is open; elsewhere the lock stays on
            self._file.close()

    def trim(self) -> None:
        """Drop whatever the file holds beyond the results that `finished` has yielded."""
        if not self._is_trimmed and self.holds_work:
            self._file.truncate(self._kept_bytes)
        self._is_trimmed = True

    def write(self, result: Result) -> None:
        try:
            self.trim()
            self._file.write(result_line(result))
            self._file.flush()
        except OSError as error:
            raise self._cannot_write(error) from None

    def close(self) -> None:
        with suppress(OSError):
            if self._is_new and not self.holds_work:
                self.path.unlink()
        with suppress(OSError):  # every line was flushed, so `write` has reported it
            self._file.close()

    def _cannot_write(self, error: OSError) -> UsageError:
        return UsageError(f"Cannot write to {self.path}: {error.strerror}.")


_START = b'{"format":'
