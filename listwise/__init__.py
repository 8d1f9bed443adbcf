"""Rerank a retriever's candidates with an LLM or a local cross-encoder."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from listwise.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """Loads the public names at first use, since building their models takes a moment."""
        if (name[:1].isupper() or name == "__all__") and hasattr(api := _api(), name):
            return getattr(api, name)
        raise AttributeError(f"module 'listwise' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return _api().__all__

    def _api() -> object:
        return importlib.import_module("listwise.api")
