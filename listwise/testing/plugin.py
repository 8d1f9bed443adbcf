"""A pytest plugin, loaded by pytest itself once the package is installed."""

from collections.abc import Callable, Iterator
from typing import Any

import pytest

from listwise.scorers.llm import LLM


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--listwise-record",
        action="store_true",
        help="Let listwise_llm call the model for whatever its fixtures lack.",
    )


@pytest.fixture
def listwise_llm(request: pytest.FixtureRequest) -> Iterator[Callable[..., LLM]]:
    """Makes an `LLM` that replays from listwise_fixtures/MODULE beside the test's file."""
    folder = request.path.parent / "listwise_fixtures" / request.path.stem
    mode = "record" if request.config.getoption("--listwise-record") else "replay"
    made: list[LLM] = []

    def make(model: str, **settings: Any) -> LLM:
        settings[mode] = settings.pop("folder", folder)
        made.append(LLM(model, **settings))
        return made[-1]

    yield make
    for llm in made:
        llm.close()
