"""What we ask a server to enforce on a reply. Each depends on the window's size alone."""

import json
from functools import lru_cache
from typing import Any

from listwise.scorers.llm.prompts import ReplyFormat

# The permutation grammar is about 100 KB at this size, and doubles with each further label.
MAX_GRAMMAR_LABELS = 10


def reply_tokens(reply_format: ReplyFormat, count: int) -> int:
    """Room for a whole reply, even if it is indented, fenced, and tokenised a digit at a time."""
    return 32 + count * (14 if reply_format == "scores" else 7)


def wire_schema(reply_format: ReplyFormat, count: int, *, bounded: bool) -> dict[str, Any]:
    """A schema in the subset that strict modes accept; none of them takes `uniqueItems`."""
    labels = range(1, count + 1)
    if reply_format == "grade":
        return _object({"grade": {"type": "integer", "enum": [0, 1, 2, 3]}})
    if reply_format == "scores":
        score = {"type": "number"} | ({"minimum": 0, "maximum": 1} if bounded else {})
        return _object({"scores": _object({str(label): score for label in labels})})
    ranking = {"type": "array", "items": {"type": "integer", "enum": list(labels)}}
    return _object(
        {"ranking": ranking | ({"minItems": count, "maxItems": count} if bounded else {})}
    )


def _object(properties: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


@lru_cache(maxsize=64)
def grammar(reply_format: ReplyFormat, count: int) -> str | None:
    """A GBNF grammar that admits only valid replies, where one is small enough."""
    if reply_format == "grade":
        return 'root ::= "{\\"grade\\": " [0-3] "}"\n'
    if reply_format == "scores":
        # llama.cpp ignores a schema's bounds on fractions, so only a grammar holds the range.
        keys = [f'{", " if label > 1 else ""}"{label}": ' for label in range(1, count + 1)]
        entries = " ".join(f"{json.dumps(key)} score" for key in keys)
        return (
            f'root ::= "{{\\"scores\\": {{" {entries} "}}}}"\n'
            'score ::= "0" ("." [0-9] [0-9]?)? | "1" ".0"?\n'
        )
    if count > MAX_GRAMMAR_LABELS:
        return None
    if reply_format == "brackets":
        return _permutations(count, "[", "] > [", "]")
    return _permutations(count, '{"ranking": [', ", ", "]}")


def _permutations(count: int, opening: str, separator: str, closing: str) -> str:
    """One rule for each set of labels still unused, named by that set's bit mask."""
    everything = 2**count - 1
    rules = [f"root ::= {json.dumps(opening)} s{everything}"]
    for unused in range(1, everything + 1):
        choices = []
        for bit in range(count):
            if unused >> bit & 1:
                rest = unused ^ 1 << bit
                choices.append(
                    f'"{bit + 1}{separator}" s{rest}' if rest else f'"{bit + 1}{closing}"'
                )
        rules.append(f"s{unused} ::= {' | '.join(choices)}")
    return "\n".join(rules) + "\n"
