"""`listwise fixtures`."""

import subprocess
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from listwise.errors import UsageError
from listwise.scorers.fixtures import EndpointFixture
from listwise.testing.changes import describe_changes
from listwise.testing.pruning import kind_of_fixture
from listwise.testing.records import (
    BY_TEST,
    FIXTURES,
    Records,
    is_records_file,
    parse_records,
    read_records,
)
from listwise.text.safety import for_terminal
from listwise.transport.recording import read_fixture


def fixtures(
    folder: Annotated[Path, typer.Argument(help="A folder of recordings.")] = Path(FIXTURES),
    against: Annotated[
        str | None,
        typer.Option(help="Show the rankings that changed since this folder or git revision."),
    ] = None,
) -> None:
    """List what a folder of recordings holds, or show which rankings changed, by test."""
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder. Name one that holds recordings.")
    now = read_records(folder)
    if against is None:
        lines = [*_recordings(folder), *_tests(now)] or [f"{folder} holds no fixtures."]
    else:
        is_folder = Path(against).is_dir()
        before = read_records(Path(against)) if is_folder else _committed(folder, against)
        if not (before or now):
            raise UsageError(
                f"Neither side has rankings to compare. `pytest --listwise-record` stores them in "
                f"{FIXTURES}, in pytest's root folder."
            )
        lines = describe_changes(before, now)
    typer.echo("\n".join(lines))


def _recordings(root: Path) -> Iterator[str]:
    counts: dict[Path, Counter[str]] = defaultdict(Counter)
    models: dict[Path, list[str]] = defaultdict(list)
    for path in sorted(root.rglob("*.json")):
        if kind := kind_of_fixture(path):
            counts[path.parent][kind] += 1
        if kind == "endpoint":
            models[path.parent].append(read_fixture(EndpointFixture, path).model)
    for folder, kinds in counts.items():
        yield for_terminal(str(folder), 500)
        yield f"  models: {for_terminal(', '.join(models[folder]))}"
        yield f"  files: {', '.join(f'{count} {kind}' for kind, count in kinds.items())}"


def _tests(records: Records) -> Iterator[str]:
    for test, record in records.items():
        yield from [for_terminal(test)] if record.rankings else []
        for each in record.rankings:
            first = each.items[0] if each.items else "nothing"
            yield f"  {for_terminal(each.query, 60)} -> {for_terminal(first, 60)}"


def _committed(folder: Path, revision: str) -> Records:
    def git(command: str, *arguments: str) -> str:
        try:
            ended = subprocess.run(["git", command, *arguments], cwd=folder, capture_output=True)
        except FileNotFoundError:
            raise UsageError(f"{revision} is not a folder, and git is not installed.") from None
        if ended.returncode:
            said = for_terminal(ended.stderr.decode(errors="replace"))
            raise UsageError(f"{revision} is neither a folder nor a git revision: {said}")
        return ended.stdout.decode("utf-8-sig", errors="replace")

    tree = git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{tree}}").strip()
    records: Records = {}
    for name in git("ls-tree", "-rz", "--name-only", tree, "--", BY_TEST).split("\0"):
        if is_records_file(Path(name)):
            records |= parse_records(git("show", f"{tree}:./{name}"), f"{revision}:{name}")
    return records
