"""Imports litellm without the downloads, the .env file and the changes that it makes by default."""

import importlib
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from listwise.runtime.threads import environment_with

in_our_call: ContextVar[bool] = ContextVar("in_our_call", default=False)

_FOR_THE_IMPORT = {
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "TIKTOKEN_CACHE_DIR": "",  # it sets this one itself
}


def import_litellm() -> Any:
    if "litellm" not in sys.modules:  # otherwise the application has made its own choices
        os.environ.setdefault("LITELLM_OFFLINE_MODE", "true")  # stays: it is read at each use
    with environment_with(_FOR_THE_IMPORT), _other_loggers_kept():
        litellm: Any = importlib.import_module("litellm")
        # Otherwise imported during a call.
        importlib.import_module("litellm.litellm_core_utils.default_encoding")
    litellm.suppress_debug_info = True  # a banner on standard output, at every error
    logging.getLogger("LiteLLM").addFilter(_is_not_ours)
    return litellm


def _is_not_ours(record: logging.LogRecord) -> bool:
    """litellm logs whole prompts at debug level, and whole error bodies above it."""
    return not in_our_call.get()


@contextmanager
def _other_loggers_kept() -> Iterator[None]:
    """litellm hangs filters on the loggers of asyncio, httpx and uvicorn."""

    def others() -> list[logging.Logger]:
        everyone = list(logging.root.manager.loggerDict.items())
        return [
            each
            for name, each in everyone
            if isinstance(each, logging.Logger) and not name.startswith("LiteLLM")
        ]

    before = {logger: list(logger.filters) for logger in others()}
    yield
    for logger in others():
        logger.filters = [
            each
            for each in logger.filters
            if each in before.get(logger, []) or not type(each).__module__.startswith("litellm")
        ]
