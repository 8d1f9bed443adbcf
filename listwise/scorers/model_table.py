"""litellm's table of models' limits and prices, read without importing litellm."""

import json
from functools import lru_cache
from typing import Any

from listwise.text.tokens import litellm_folder


@lru_cache(maxsize=64)
def table_entry(provider: str, model: str) -> dict[str, Any]:
    """Empty if the provider is not known to have this model."""
    path = litellm_folder() / "model_prices_and_context_window_backup.json"
    table = json.loads(path.read_bytes())
    entry: dict[str, Any] = table.get(f"{provider}/{model}") or table.get(model) or {}
    return entry if entry.get("litellm_provider", "").startswith(provider) else {}
