"""The scorers that a settings file or a flag can name, by `kind`."""

from typing import Any

from listwise.scorers.llm import LLM
from listwise.scorers.local import CrossEncoder, LateInteraction
from listwise.scorers.rerank_api import RerankAPI

# Each takes the fields of its `settings_type` as arguments, and keeps them as `settings`.
SCORERS: dict[str, Any] = {
    "llm": LLM,
    "rerank_api": RerankAPI,
    "cross_encoder": CrossEncoder,
    "late_interaction": LateInteraction,
}
