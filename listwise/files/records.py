"""What the readers of a collection's files share."""

from pathlib import PurePath
from typing import TypeVar

from listwise.errors import UsageError
from listwise.storage import FilePath

T = TypeVar("T")


def is_json(path: FilePath) -> bool:
    return bool({".json", ".jsonl", ".ndjson"} & {each.lower() for each in PurePath(path).suffixes})


def as_id(value: object, place: str) -> str:
    if type(value) not in (str, int) or value == "":
        raise UsageError(f"{place}: an ID must be a string or a whole number, and not empty.")
    return str(value)


def add(found: dict[str, T], key: str, value: T, place: str, what: str) -> None:
    if found.setdefault(key, value) != value:
        raise UsageError(f"{place}: {key!r} appears again, with another {what}.")
