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

_ORDERERS = ("first_stage", "shortlist", "backup", "model")
_RERANKED = len(_ORDERERS)


def worth_of(result: Result) -> int:
    return _RERANKED if result.status == "reranked" else _ORDERERS.index(result.ordered_by)


class RetryJournal:
    """Only for a run that holds the lock on `results`."""

    def __init__(self, results: ResultFile) -> None:
        self._results, self._target = results, results.path.resolve()
        self._path = self._target.with_name(f"{self._target.name}.retries")
        self._file: ResultFile | None = None
        self._offsets: dict[str | None, int] = {}
        self._worths: dict[str | None, int] = {}

    def read_earlier(self) -> None:
        if self._path.exists():
            self._file = ResultFile(self._path)
            start = 0
            for _, result, line in self._file.finished():
                self._offsets[result.resume_key], start = start, start + len(line)
                self._worths[result.resume_key] = worth_of(result)

    def has_reranked(self, resume_key: str | None) -> bool:
        return self._worths.get(resume_key) == _RERANKED

    def offer(self, result: Result, earlier_worth: int) -> None:
        key = result.resume_key  # equal lines share one, and so get the best that any of them got
        if worth_of(result) > max(earlier_worth, self._worths.get(key, 0)):
            self._file = self._file or ResultFile(self._path)
            self._file.write(result)
            self._offsets[key] = self._path.stat().st_size - len(result_line(result))
            self._worths[key] = worth_of(result)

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
                if worth_of(result) < self._worths.get(result.resume_key, 0):
                    journal.seek(self._offsets[result.resume_key])
                    line = journal.readline()
                merged.write(line)
            merged.flush()
            os.fsync(merged.fileno())
