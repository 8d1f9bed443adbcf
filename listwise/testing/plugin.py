"""A pytest plugin. Every pytest run loads it, so it imports and does nothing until it is asked."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from listwise.scorers.llm import LLM

_FLAGS = {
    "replay": "Make every remote scorer replay from listwise_fixtures/, with no network.",
    "record": "Call the model for whatever the fixtures lack, and store its answers.",
    "record-afresh": "Ask the model everything again. The answers are kept if the run passes.",
    "prune": "After a whole, passing run, delete the fixtures that it did not use.",
}
_RUN = "listwise-run"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("listwise")
    for name, meaning in _FLAGS.items():
        group.addoption(f"--listwise-{name}", action="store_true", help=meaning)
    parser.addini("listwise_replay", _FLAGS["replay"], type="bool", default=False)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Before any conftest.py, which may import the application."""
    _start(early_config, early_config.known_args_namespace)


def pytest_configure(config: pytest.Config) -> None:
    """For when a conftest.py loads this plugin, too late for the hook above."""
    _start(config, config.option)


def _start(config: pytest.Config, options: Any) -> None:
    asked = {each for each in _FLAGS if getattr(options, f"listwise_{each.replace('-', '_')}", 0)}
    if config.getini("listwise_replay"):
        asked.add("replay")
    if asked and not config.pluginmanager.has_plugin(_RUN):
        from listwise.testing.supervised_run import SupervisedRun

        config.pluginmanager.register(SupervisedRun(config, options, asked), _RUN)


@pytest.fixture
def listwise_llm(request: pytest.FixtureRequest) -> Iterator[Callable[..., "LLM"]]:
    """Makes an `LLM` that replays from listwise_fixtures/MODULE beside the test's file."""
    from listwise.testing.module_llms import ModuleLLMs

    run = request.config.pluginmanager.get_plugin(_RUN)
    llms = ModuleLLMs(request.path, run.supervisor if run else None)
    yield llms.make
    llms.close()
