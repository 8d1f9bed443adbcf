import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from tests.support.server import Server

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_real_credentials(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_API", "COHERE_", "CO_API")):
            monkeypatch.delenv(name)


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture(scope="session")
def data():
    """The folder of judged collections and recorded model output; see docs/benchmarks.md."""
    if not (folder := os.environ.get("LISTWISE_DATA")):
        pytest.skip("LISTWISE_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def live_url():
    """A real llama-server with a context of 2,048 tokens."""
    if not (url := os.environ.get("LISTWISE_LIVE_URL")):
        pytest.skip("LISTWISE_LIVE_URL is not set")
    return url


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `listwise ...` in this process, and returns its exit code and output."""
    from listwise.cli import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["listwise", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        captured = capsys.readouterr()
        return SimpleNamespace(code=ended.value.code or 0, out=captured.out, err=captured.err)

    return run
