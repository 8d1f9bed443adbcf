"""A variant's settings as a file to ship."""

from collections.abc import Mapping
from typing import Any

from listwise.errors import UsageError
from listwise.reranker import Reranker
from listwise.scorers.keys import kind_in
from listwise.scorers.registry import SCORERS
from listwise.settings import Settings
from listwise.storage import toml_text


def settings_file(reranker: Reranker, as_written: Mapping[str, Any] | None) -> str | None:
    """None for a reranker with a part that only code can express."""
    try:
        table = Settings.of(reranker).as_table() if as_written is None else as_written
        return toml_text({"format": 1} | _chosen(table))
    except (UsageError, TypeError):  # TOML cannot hold a None in a nested table
        return None


def _chosen(table: Mapping[str, Any]) -> dict[str, Any]:
    """Less the defaults, and less any recording, which would not belong in production."""
    scorer, usual = SCORERS.get(kind_in(table)), Settings().as_table()
    if scorer and table.get("model"):
        own = scorer.settings_type(model="-").model_dump(mode="json", exclude={"model", "kind"})
        usual = {**usual, **own, "kind": kind_in({"model": table["model"]})}
    chosen = {k: v for k, v in table.items() if v != usual.get(k) and k not in ("record", "replay")}
    for role in chosen.keys() & {"backup", "shortlist_scorer"}:
        given = chosen[role]
        keys = [
            _chosen(e) if isinstance(e, dict) else e
            for e in (given if isinstance(given, list) else [given])
        ]
        chosen[role] = keys if isinstance(given, list) else keys[0]
    return chosen
