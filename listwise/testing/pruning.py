"""Finds the fixtures that no test needs any more. In doubt, a file stays."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from listwise.errors import UsageError
from listwise.storage import read_json
from listwise.testing.journal import Journal
from listwise.testing.records import BY_SCORER, FIXTURES, SHARED, Records, module_of

_NAME = re.compile(r"(call|failed|endpoint|request|learned|stage)-[0-9a-f]{32}\.json")
_CALLS = ("call", "failed")


def kind_of_fixture(path: Path) -> str | None:
    """None unless both the name and the content are those of a fixture."""
    if not (named := _NAME.fullmatch(path.name)) or path.is_symlink():
        return None
    try:
        stored = read_json(path)
    except UsageError:
        return None
    kind = "calls" if named[1] in _CALLS else named[1]
    is_ours = isinstance(stored, dict) and stored.get("kind") == kind
    return named[1] if is_ours and stored.get("format") in (1, 2) else None


@dataclass
class Pruning:
    """After a whole, passing run."""

    journal: Journal
    covers_scorers: bool
    """Whether every remote scorer was supervised. If not, the run says nothing of their files."""
    test_files: Sequence[str]
    closed_folders: Sequence[str]

    def __post_init__(self) -> None:
        root = self.journal.root
        self._ran = {root / module_of(each) for each in self.journal.collected}
        self._with_skips = {root / module_of(each) for each in self.journal.skipped}

    def _is_in_doubt(self, module: Path) -> bool:
        """Whether some of its tests did not run to their end."""
        return module in self._with_skips or (module not in self._ran and module.is_file())

    def _may_be_needed(self, name: str) -> bool:
        """Whether a module in doubt may be a user of this record."""
        root = self.journal.root
        if module_of(name) != SHARED:
            return self._is_in_doubt(root / module_of(name))
        if self.journal.is_complete(name) or not (owner := name.partition(" of ")[2]):
            return False
        place = root if owner == "the session" else root / module_of(owner)
        # What a folder or the session shares may serve a module that has no record of its own.
        inside = (folder / each for folder, _, files in self._walk(place) for each in files)
        return any(map(self._is_in_doubt, [place, *filter(self._is_named_for_tests, inside)]))

    def live_records(self, records: Records) -> Records:
        """Those of tests that still exist, or may."""
        journal = self.journal
        skipped_names = {each.partition("::")[2] for each in journal.skipped}  # perhaps moved
        unsure = {
            test
            for test in records
            if self._may_be_needed(test) or test.partition("::")[2] in skipped_names
        }
        keeps_shared = bool(unsure or journal.skipped)
        return {
            test: record
            for test, record in records.items()
            if journal.is_complete(test)
            or test in unsure
            or (keeps_shared and module_of(test) == SHARED)
        }

    def unused(self, live: Records) -> list[Path]:
        journal = self.journal
        unseen = (record for test, record in live.items() if not journal.is_complete(test))
        reserved = {journal.root / file for record in unseen for file in record.files}
        # A test that a cache answered never read the notes that go with its calls.
        with_notes = {each.parent for each in reserved}
        needed = {each.resolve() for each in journal.used | reserved}
        return sorted(
            path
            for folder in set(self._folders())
            for path in folder.rglob("*.json")
            if path.resolve() not in needed
            and (kind := kind_of_fixture(path))
            and (kind in _CALLS or path.parent not in with_notes)
        )

    def _folders(self) -> Iterator[Path]:
        """Those of which this run knows every user."""
        root = self.journal.root
        if self.covers_scorers:
            yield root / FIXTURES / BY_SCORER
        for here, children, _ in self._walk(root):
            if here.name == FIXTURES:
                yield from filter(self._is_settled, (here / each for each in children))

    def _walk(self, top: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
        """As `os.walk`, through the folders in which pytest looks for tests."""
        for parent, children, files in os.walk(top):
            yield (here := Path(parent)), children, files
            children[:] = [
                each
                for each in children
                if here.name != FIXTURES
                and not any(fnmatch(each, pattern) for pattern in self.closed_folders)
                and not (here / each / "pyvenv.cfg").exists()
            ]

    def _is_settled(self, folder: Path) -> bool:
        module = folder.parent.parent / f"{folder.name}.py"
        is_ours = self._is_named_for_tests(module) and not folder.is_symlink()
        return is_ours and not self._is_in_doubt(module)

    def _is_named_for_tests(self, module: Path) -> bool:
        return any(module.match(pattern) for pattern in self.test_files)
