"""Writes an export's files together, so that two exports' splits are never mixed."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from listwise.errors import UsageError
from listwise.evaluation.training.manifest import Manifest
from listwise.evaluation.training.rows import Row

TRAIN, TEST, DETAILS = "train.jsonl", "test.jsonl", "details.jsonl"
HELD_OUT, HELD_OUT_GRADES = "held-out.jsonl", "held-out-grades.jsonl"
MANIFEST = "manifest.json"
FILES = (TRAIN, TEST, DETAILS, HELD_OUT, HELD_OUT_GRADES, MANIFEST)

# JSON allows these bare, but some readers end a line at them.
_LINE_ENDS = {each: f"\\u{each:04x}" for each in (0x85, 0x2028, 0x2029)}


def write_folder(folder: Path, files: Mapping[str, Iterable[Row]], manifest: Manifest) -> None:
    """Nothing is replaced until all is on disk. The manifest goes first, and comes back last."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder, prefix=".") as drafts:
            for name, rows in files.items():
                _write(
                    Path(drafts, name),
                    (json.dumps(r, ensure_ascii=False, default=str) for r in rows),
                )
            _write(Path(drafts, MANIFEST), [manifest.model_dump_json(indent=2)])
            for name in reversed(FILES):
                (folder / name).unlink(missing_ok=True)
            for name in (*files, MANIFEST):
                Path(drafts, name).replace(folder / name)
    except OSError as error:
        raise UsageError(f"Cannot write to {folder}: {error.strerror}.") from None


def _write(path: Path, lines: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8", errors="replace", newline="\n") as file:
        file.writelines(f"{each.translate(_LINE_ENDS)}\n" for each in lines)
