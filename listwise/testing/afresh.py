"""Puts the drafts of a fresh recording in the place of the old fixtures."""

from pathlib import Path

from listwise.errors import REPLY_CAUSES
from listwise.scorers.fixtures import EndpointFixture, StageFixture
from listwise.storage import read_text, write_atomically
from listwise.testing.journal import Journal
from listwise.transport.recording import CallsFixture, read_fixture


def trouble_in_drafts(journal: Journal) -> str | None:
    """Tests can pass on a fallback, so an outage is looked for in what was recorded."""
    for draft, folder in journal.drafts.items():
        for new in sorted(draft.glob("*.json")):
            if cause := _new_trouble(new, folder / new.name):
                return f"the model of {folder.name} gave no answer ({cause})"
    return None


def _new_trouble(new: Path, old: Path) -> str | None:
    """A failure that the old fixtures hold too is one that a test means to have."""
    kind, _, rest = new.name.partition("-")
    if kind == "endpoint" and old.is_file():
        was, now = (read_fixture(EndpointFixture, e).profile.get("confirmed") for e in (old, new))
        return "its server could not be asked" if was and not now else None
    if kind == "stage":
        cause = read_fixture(StageFixture, new).cause
        return None if old.is_file() and read_fixture(StageFixture, old).cause else cause
    if kind == "failed":
        was_answered = old.with_name(f"call-{rest}").is_file()
        attempts = read_fixture(CallsFixture, new).attempts
        outcome = attempts[-1].outcome if attempts else "cancelled"
        is_expected = old.is_file() or outcome in (*REPLY_CAUSES, "context_overflow")
        return outcome if was_answered or not is_expected else None
    return None


def adopt_drafts(journal: Journal) -> None:
    """A file that the run looked for and did not write would contradict those that it wrote."""
    drafts = {folder: draft for draft, folder in journal.drafts.items()}
    new = {old: drafts[old.parent] / old.name for old in journal.used if old.parent in drafts}
    for old in sorted(new, key=lambda each: not new[each].is_file()):  # deletions come last
        if new[old].is_file():
            write_atomically(old, read_text(new[old]))
        elif not old.name.startswith("endpoint-"):  # a skipped test's calls may depend on it
            old.unlink(missing_ok=True)
