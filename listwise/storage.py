"""Turns files into text and back. Whatever goes wrong is a message with the file and the line."""

import gzip
import json
import os
import tomllib
import uuid
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

from listwise.errors import UsageError

FilePath = str | PathLike[str]
STANDARD_INPUT = "-"
MAX_LINE_CHARS = 500_000_000

# Inside the package in a wheel, and beside it in a checkout.
_PACKAGE = Path(__file__).parent
_SHIPPED = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent
PROMPTS, SCHEMAS = _SHIPPED / "prompts", _SHIPPED / "schemas"

_files_read: ContextVar[set[FilePath] | None] = ContextVar("listwise_files_read", default=None)


@contextmanager
def noting_reads() -> Iterator[None]:
    """Within it `files_read` knows every input, however indirectly it was named."""
    token = _files_read.set(set())
    try:
        yield
    finally:
        _files_read.reset(token)


def files_read() -> list[FilePath]:
    return list(_files_read.get() or ())


def name_of(path: FilePath) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


def lines(path: FilePath) -> Iterator[tuple[int, str]]:
    """Numbered lines, with their ends. UTF-8, with or without a mark; gzip if it is named .gz."""
    number = 0
    try:
        with _open(path) as file:
            while line := file.readline(MAX_LINE_CHARS + 1):
                number += 1
                if len(line) > MAX_LINE_CHARS:
                    raise UsageError(
                        f"{name_of(path)}:{number}: over {MAX_LINE_CHARS:,} characters."
                    )
                line.encode()  # fails on the bytes that did not decode, and so finds their line
                yield number, line
    except UnicodeError:
        raise UsageError(
            f"{name_of(path)}:{number}: this is not UTF-8 text. Save the file as UTF-8; if it is "
            "compressed, its name must end in .gz."
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"{name_of(path)}: {getattr(error, 'strerror', None) or error}.") from None


def _open(path: FilePath) -> TextIO:
    if (noted := _files_read.get()) is not None:
        noted.add(path)
    opener: Callable[..., TextIO] = gzip.open if str(path).endswith(".gz") else open
    # Not sys.stdin itself: a thread left waiting on that would abort the interpreter's exit.
    source = os.dup(0) if path == STANDARD_INPUT else path
    return opener(source, "rt", encoding="utf-8-sig", errors="surrogateescape")


def read_text(path: FilePath) -> str:
    return "".join(line for _, line in lines(path))


def read_toml(path: FilePath) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{name_of(path)}: not valid TOML: {error}.") from None


def toml_text(table: Mapping[str, Any]) -> str:
    """TOML has no null, so a key that is None is left out."""
    import tomli_w

    return tomli_w.dumps({key: value for key, value in table.items() if value is not None})


def read_json(path: FilePath) -> Any:
    return parse_json(read_text(path), path)


def parse_json(text: str, path: FilePath, first_line: int = 1, *, nan: bool = False) -> Any:
    """With `nan` it takes NaN, which is no JSON, but is how Python writes an empty cell."""

    def constant(name: str) -> float:
        if not (nan and name == "NaN"):
            raise ValueError(f"JSON has no {name}; use null")
        return float(name)

    try:
        return json.loads(text.rstrip(), object_pairs_hook=_unique_keys, parse_constant=constant)
    except json.JSONDecodeError as error:
        line, cause = first_line + error.lineno - 1, f"{error.msg} (column {error.colno})"
    except (ValueError, RecursionError) as error:
        line, cause = first_line, str(error)
    raise UsageError(f"{name_of(path)}:{line}: not valid JSON: {cause}.")


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        [(repeated, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {repeated!r} appears twice in one object")
    return result


def write_atomically(path: Path, text: str) -> None:
    """Readers see the old file or the new one, never a part, even if this process is killed."""
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(text, encoding="utf-8", errors="replace", newline="\n")
        draft.replace(path)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        with suppress(OSError):
            draft.unlink()
