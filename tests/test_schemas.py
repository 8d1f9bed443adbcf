"""The stored formats' schemas come from the types. `python -m tests.test_schemas` rewrites them."""

import json

import pytest
from pydantic import TypeAdapter

from listwise import Result, Settings
from listwise.files.grades import Grade
from listwise.files.requests import RequestLine
from listwise.scorers.fixtures import EndpointFixture, LearnedFixture, RequestFixture, StageFixture
from listwise.scorers.llm.prompts import Prompt
from listwise.storage import SCHEMAS
from listwise.transport.recording import CallsFixture

TYPES = {
    "result": (Result, "serialization"),
    "fixture": (
        CallsFixture | EndpointFixture | LearnedFixture | RequestFixture | StageFixture,
        "serialization",
    ),
    "request": (RequestLine, "validation"),
    "grade": (Grade, "validation"),
    "prompt": (Prompt, "validation"),
    "settings": (Settings, "validation"),
}


def schema_of(name):
    kind, mode = TYPES[name]
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | TypeAdapter(kind).json_schema(mode=mode)


def stored(name):
    return json.loads((SCHEMAS / f"{name}.schema.json").read_text())


@pytest.mark.parametrize("name", TYPES)
def test_the_schema_on_disk_is_current(name):
    assert stored(name) == schema_of(name)


if __name__ == "__main__":
    for each in TYPES:
        (SCHEMAS / f"{each}.schema.json").write_text(json.dumps(schema_of(each), indent=2) + "\n")
