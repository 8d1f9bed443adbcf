"""Keeps a command from writing over what it reads, or over what nobody said could go."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from listwise.errors import UsageError
from listwise.storage import STANDARD_INPUT, FilePath


def check_not_input(output: Path, inputs: Iterable[FilePath]) -> None:
    # Fixtures are read only as their requests come, so they are known by their names.
    if output.exists() and re.fullmatch(r"[a-z]+-[0-9a-f]{32}\.json", output.resolve().name):
        raise UsageError(f"{output} is part of a recording; write somewhere else.")
    for each in inputs:
        with suppress(OSError):
            read = os.fstat(0) if each == STANDARD_INPUT else Path(each).stat()
            if output.is_file() and os.path.samestat(read, output.stat()):
                raise UsageError(f"{output} is one of the inputs; write somewhere else.")


def check_writable(paths: Sequence[Path], inputs: Sequence[FilePath], overwrite: bool) -> None:
    if len({path.resolve() for path in paths}) < len(paths):
        raise UsageError("Two outputs have one path; give each its own.")
    for path in paths:
        folder = next(each for each in path.absolute().parents if each.exists())
        # Files are replaced by renaming, which a device or a pipe must not be.
        special = path.exists() and not path.is_file()
        if special or not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise UsageError(f"Cannot write a file at {path}.")
        check_not_input(path, inputs)
        if path.exists() and path.stat().st_size and not overwrite:
            raise UsageError(f"{path} exists. Name another file, or pass --overwrite.")
