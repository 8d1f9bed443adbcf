"""Rerank a retriever's candidates with an LLM, a rerank service or a local model."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from listwise.exports import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """Loads the public names at first use, since building their models takes a moment."""
        if name == "__all__":
            return [each for each in vars(_exports()) if each[0].isupper()]
        if name[:1].isupper():
            return getattr(_exports(), name)
        raise AttributeError(f"module 'listwise' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __getattr__("__all__")

    def _exports() -> object:
        return importlib.import_module("listwise.exports")
