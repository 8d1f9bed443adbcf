"""What happened in a test run, gathered from all of its processes."""

import os
from collections import defaultdict
from pathlib import Path

from listwise.testing.records import SHARED, Ranking, Record, Records, module_of
from listwise.transport.supervision import Supervision


class Journal:
    def __init__(self, supervisor: Supervision, root: Path) -> None:
        self.root, self.drafts = root, supervisor.drafts()
        self.files: dict[str, set[Path]] = defaultdict(set)
        """What each test looked for. A draft's files are named by the folder they are for."""
        self.rankings: dict[str, list[Ranking]] = defaultdict(list)
        tests: dict[str, set[str]] = defaultdict(set)
        for kind, test, what in supervisor.journal():
            if kind == "file":
                path = Path(what)
                folder = self.drafts.get(path.parent) or path.parent.resolve()
                self.files[test].add(folder / path.name)
            elif kind == "ranking":
                if (ranking := Ranking.model_validate(what)) not in self.rankings[test]:
                    self.rankings[test].append(ranking)
            else:
                tests[kind].add(test)
        self.collected, self.skipped = tests["collected"], tests["skipped"]
        self.not_run = self.collected - tests["passed"] - tests["failed"] - self.skipped
        self.passed = tests["passed"] - tests["failed"] - self.skipped
        self.used = set[Path]().union(*self.files.values())

    def is_complete(self, test: str) -> bool:
        """Whether all that it needs was seen in this run."""
        return test in self.passed or (module_of(test) == SHARED and test in self.files)

    def updated(self, before: Records) -> Records:
        """A test that stopped early keeps what it had, besides what it used this time."""
        after = {test: each for test, each in before.items() if not self.is_complete(test)}
        for test, paths in self.files.items():
            old = after.get(test, Record())
            # A folder elsewhere may be a temporary one, whose name would change with every run.
            ours = (each for each in paths if each.is_relative_to(self.root) and each.is_file())
            files = {Path(os.path.relpath(each, self.root)).as_posix() for each in ours}
            asked = {each.query for each in self.rankings[test]}
            rankings = [*self.rankings[test], *(e for e in old.rankings if e.query not in asked)]
            if files or rankings:
                rankings.sort(key=lambda each: each.query)  # concurrent ones end in any order
                after[test] = Record(rankings=rankings, files=sorted({*files, *old.files}))
        return after
