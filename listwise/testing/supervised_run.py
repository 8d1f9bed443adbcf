"""The pytest hooks that are in force once a --listwise option is given."""

import os
import shutil
import tempfile
from collections.abc import Collection, Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

from listwise.errors import UsageError
from listwise.reranker import OBSERVERS
from listwise.testing.afresh import adopt_drafts, trouble_in_drafts
from listwise.testing.changes import describe_changes
from listwise.testing.journal import Journal
from listwise.testing.pruning import Pruning
from listwise.testing.records import (
    BY_SCORER,
    FIXTURES,
    SHARED,
    Records,
    delete,
    read_records,
    write_records,
)
from listwise.testing.watching import note_ranking
from listwise.text.safety import for_terminal, without_controls
from listwise.transport.supervision import Supervision, supervise, supervision

_NARROWING = {
    "keyword": "-k", "markexpr": "-m", "lf": "--lf", "deselect": "--deselect",
    "ignore": "--ignore", "ignore_glob": "--ignore-glob", "stepwise": "--stepwise",
    "collectonly": "--collect-only", "setuponly": "--setup-only", "setupplan": "--setup-plan",
}  # fmt: skip


class SupervisedRun:
    def __init__(self, config: pytest.Config, options: Any, asked: Collection[str]) -> None:
        self._config, self._root = config, config.rootpath.resolve()
        self._prunes = "prune" in asked
        self._lines: list[str] = []
        outer, run = supervision(), os.environ.get("PYTEST_XDIST_TESTRUNUID", "")
        if outer and outer.run != run:  # a worker of pytest-xdist joins its controller
            self.supervisor = outer.model_copy(update={"run": run})
        else:
            scratch = Path(tempfile.mkdtemp(prefix="listwise-"))
            config.add_cleanup(lambda: shutil.rmtree(scratch, ignore_errors=True))
            records = "record" in asked
            self.supervisor = Supervision(
                scratch=scratch,
                mode="afresh" if "record-afresh" in asked else "record" if records else "replay",
                scorers=self._root / FIXTURES / BY_SCORER if "replay" in asked else None,
                # The calls of the tests that are left out depend on them.
                keeps_endpoints=bool(_narrowed_by(config, options)),
                test=f"{SHARED}::start-up",
                run=run,
            )
        supervise(self.supervisor)
        config.add_cleanup(lambda: supervise(outer))
        self._keeps_records = self._prunes or self.supervisor.mode != "replay"
        if self._keeps_records:
            OBSERVERS.append(note_ranking)
            config.add_cleanup(lambda: OBSERVERS.remove(note_ranking))

    @contextmanager
    def _on_behalf_of(self, test: str) -> Iterator[None]:
        before = supervision()
        supervise(self.supervisor.model_copy(update={"test": test}))
        try:
            yield
        finally:
            supervise(before)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        with self._on_behalf_of(f"{SHARED}::import of {collector.nodeid}"):
            report = yield
        if report.skipped:
            self.supervisor.note("skipped", None, collector.nodeid)
        return report

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self.supervisor.note("collected", None, _name_of(item))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        with self._on_behalf_of(_name_of(item)):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, Any]:
        if fixturedef.scope == "function":
            return (yield)
        variant = f"[{request.param_index}]" if hasattr(request, "param") else ""
        where = request.node.nodeid or "the session"
        with self._on_behalf_of(f"{SHARED}::fixture {fixturedef.argname}{variant} of {where}"):
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield  # an expected failure is "skipped" by now
        if report.when == "call" or not report.passed:
            self.supervisor.note(report.outcome, None, _name_of(item))
        return report

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if not self._keeps_records or hasattr(self._config, "workerinput"):
            return
        try:
            is_done = self._finish(Journal(self.supervisor, self._root), exitstatus)
        except (UsageError, OSError) as error:
            is_done = False
            self._lines.append(f"error: {without_controls(str(error))}")
        if not is_done and exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._lines:
            terminalreporter.section("listwise")
        for line in self._lines:
            terminalreporter.line(line)

    def _finish(self, journal: Journal, exitstatus: int) -> bool:
        """False if something that was asked for is refused."""
        folder, mode = self._root / FIXTURES, self.supervisor.mode
        before, failure = read_records(folder), _failure(exitstatus)
        if mode == "afresh":
            if trouble := trouble_in_drafts(journal) or failure:
                self._lines += describe_changes(before, journal.updated(before))
                self._lines.append(f"The old fixtures stay as they were, because {trouble}.")
                return False
            adopt_drafts(journal)
        after = journal.updated(before)
        if mode != "replay":
            self._lines += describe_changes(before, after)
            write_records(folder, before, after)
        if not self._prunes:
            return True
        if reason := _narrowed_by(self._config, self._config.option) or failure or _gap_in(journal):
            self._lines.append(f"Nothing was pruned, because {reason}.")
            return False
        self._prune(journal, after)
        return True

    def _prune(self, journal: Journal, after: Records) -> None:
        folder, ini = self._root / FIXTURES, self._config.getini
        stored, covers_scorers = read_records(folder), bool(self.supervisor.scorers)
        if not covers_scorers and (folder / BY_SCORER).is_dir():
            raise UsageError(
                f"Nothing was pruned, because {FIXTURES}/{BY_SCORER} is used only with "
                "--listwise-replay."
            )
        pruning = Pruning(journal, covers_scorers, ini("python_files"), ini("norecursedirs"))
        live = pruning.live_records(after)
        unused = pruning.unused(live)
        if stored != live:
            self._lines += describe_changes(stored, live)
        write_records(folder, stored, live)
        for path in unused:
            delete(path)
            self._lines.append(f"deleted {for_terminal(str(path.relative_to(self._root)), 500)}")
        self._lines.append(f"Unused fixtures pruned: {len(unused)}.")
        if journal.skipped:
            self._lines.append("What skipped or xfailed tests may need was kept.")


def _name_of(item: pytest.Item) -> str:
    """Its ID, without the group that pytest-xdist may add."""
    return f"{item.parent.nodeid}::{item.name}" if item.parent else item.nodeid


def _narrowed_by(config: pytest.Config, options: Any) -> str | None:
    """Why the command line asks for less than every test, if it does."""
    for name, flag in _NARROWING.items():
        if getattr(options, name, None):
            return f"{flag} leaves tests out"
    root, here = config.rootpath.resolve(), config.invocation_params.dir.resolve()
    named = [(here / each).resolve() for each in options.file_or_dir or ["."]]
    patterns = [each for each in config.getini("testpaths") if Path(each).parts]
    whole = [path for each in patterns for path in root.glob(os.path.relpath(root / each, root))]
    if all(any(path.resolve().is_relative_to(each) for each in named) for path in whole or [root]):
        return None
    return "only some files or tests were named; run pytest in its root folder, and name none"


def _failure(exitstatus: int) -> str | None:
    if exitstatus == pytest.ExitCode.INTERRUPTED:
        return "the run stopped early, or some tests could not be collected"
    return "the run did not pass" if exitstatus else None


def _gap_in(journal: Journal) -> str | None:
    if journal.not_run:
        return f"some tests did not run, such as {for_terminal(min(journal.not_run))}"
    return None if journal.passed else "no test passed on this machine"
