"""For an application's tests: stand-in scorers, and a check for scorers of your own.

The `listwise_llm` pytest fixture is in `listwise.testing.plugin`.
"""

from listwise.testing.conformance import check_scorer
from listwise.testing.scorers import FailingScorer, ScriptedScorer

__all__ = ["FailingScorer", "ScriptedScorer", "check_scorer"]
