"""What each test ranked and which fixtures it used: one file for each test module."""

import json
from pathlib import Path
from typing import Literal

from pydantic import Field

from listwise.errors import checking
from listwise.storage import parse_json, read_text, write_atomically
from listwise.types.values import Value

FIXTURES, BY_SCORER, BY_TEST = "listwise_fixtures", "by-scorer", "by-test"
SHARED = "shared"
"""Stands for the module of what ran outside any one test, at import or in a wider fixture."""


class Ranking(Value):
    query: str
    model: str
    status: str
    items: list[str] = Field(description="Best first: each one's ID, and its opening words.")


class Record(Value):
    rankings: list[Ranking] = []
    files: list[str] = Field([], description="Relative to pytest's root folder.")


class ModuleRecords(Value):
    format: Literal[1] = 1
    kind: Literal["tests"]
    tests: dict[str, Record] = Field(description="By pytest's ID.")


Records = dict[str, Record]


def module_of(test: str) -> str:
    return test.partition("::")[0]


def is_records_file(path: Path) -> bool:
    return path.name.endswith(".rankings.json")


def parse_records(text: str, name: str) -> Records:
    with checking(f"{name} is not a file of rankings that this version can read"):
        return ModuleRecords.model_validate(parse_json(text, name)).tests


def read_records(folder: Path) -> Records:
    paths = sorted(filter(is_records_file, (folder / BY_TEST).rglob("*.json")))
    return {k: v for path in paths for k, v in parse_records(read_text(path), str(path)).items()}


def write_records(folder: Path, before: Records, after: Records) -> None:
    """Only the files that change are touched."""
    changed = (test for test in before | after if before.get(test) != after.get(test))
    for module in set(map(module_of, changed)):
        inside = (each for each in module.split("/") if each not in ("", ".."))
        path = folder / BY_TEST / f"{'/'.join(inside)}.rankings.json"
        if tests := {test: after[test] for test in sorted(after) if module_of(test) == module}:
            stored = ModuleRecords(kind="tests", tests=tests).model_dump()
            write_atomically(path, json.dumps(stored, indent=2, ensure_ascii=False) + "\n")
        else:
            delete(path)


def delete(path: Path) -> None:
    """Deletes a file, and the folders of fixtures that this leaves empty."""
    path.unlink(missing_ok=True)
    for folder in path.parents:
        if FIXTURES not in folder.parts or folder.is_symlink() or not folder.is_dir():
            return
        if any(folder.iterdir()):
            return
        folder.rmdir()
