"""Puts better results in place of a file's fallbacks, in order, and safely against a kill.

Each goes at once to a journal beside the file. At the end, or in the next run, the file is
rewritten from both and replaced in one step.
"""

import os
import shutil
from pathlib import Path

from listwise.errors import UsageError
from listwise.files.results import ResultFile, result_line
from listwise.types.result import Result


def worth_of(result: Result) -> int:
    orders = ("first_stage", "shortlist", "backup", "model")
    return orders.index(result.ordered_by) + (result.status == "reranked")


class RetryJournal:
    """Only for a run that holds the lock on `results`."""

    def __init__(self, results: ResultFile) -> None:
        self._results, self._target = results, results.path.resolve()
        self._path = self._target.with_name(f"{self._target.name}.retries")
        self._file: ResultFile | None = None
        self._offsets: dict[str | None, int] = {}
        self._statuses: dict[str | None, str] = {}

    def read_earlier(self) -> None:
        if self._path.exists():
            self._file = ResultFile(self._path)
            start = 0
            for _, result, line in self._file.finished():
                self._offsets[result.resume_key], start = start, start + len(line)
                self._statuses[result.resume_key] = result.status

    def status_of(self, resume_key: str | None) -> str | None:
        """As an earlier run left it."""
        return self._statuses.get(resume_key)

    def offer(self, result: Result, earlier_worth: int) -> None:
        if worth_of(result) > earlier_worth:
            self._file = self._file or ResultFile(self._path)
            self._file.write(result)
            self._offsets[result.resume_key] = self._path.stat().st_size - len(result_line(result))

    def merge(self) -> None:
        if self._offsets:
            draft = self._target.with_name(f".{self._target.name}.tmp")
            try:
                self._write_merged(draft)
                shutil.copymode(self._target, draft)
                self._results.release_for_replacing()
                draft.replace(self._target)
            except OSError as error:
                raise UsageError(f"Cannot write to {self._target}: {error.strerror}.") from None
            finally:
                draft.unlink(missing_ok=True)
        self.discard()

    def discard(self) -> None:
        if self._file:
            self._file.close()
        self._path.unlink(missing_ok=True)

    def _write_merged(self, draft: Path) -> None:
        with self._path.open("rb") as journal, draft.open("wb") as merged:
            for _, result, line in self._results.finished():
                if result.status != "reranked" and result.resume_key in self._offsets:
                    journal.seek(self._offsets[result.resume_key])
                    line = journal.readline()
                merged.write(line)
            merged.flush()
            os.fsync(merged.fileno())
