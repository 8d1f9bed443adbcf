"""For an application's tests: stand-in scorers, and a check for scorers of your own.

The pytest plugin is `listwise.testing.plugin`.
"""

import importlib
from typing import TYPE_CHECKING

__all__ = ["FailingScorer", "ScriptedScorer", "check_scorer"]

if TYPE_CHECKING:
    from listwise.testing.conformance import check_scorer
    from listwise.testing.scorers import FailingScorer, ScriptedScorer
else:

    def __getattr__(name: str) -> object:
        """Loads them at first use, since every pytest run imports this package for the plugin."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = "conformance" if name == "check_scorer" else "scorers"
        return getattr(importlib.import_module(f"{__name__}.{module}"), name)
