"""Reads a model's reply into a verdict. Only wrapping is removed; nothing is repaired."""

import json
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from pydantic import Field, StrictInt, ValidationError

from listwise.errors import ScorerFailure
from listwise.scorers.llm.prompts import ReplyFormat
from listwise.scorers.validation import check_ids, check_verdict
from listwise.storage import SCHEMAS
from listwise.types.values import Value
from listwise.types.verdict import Verdict

MAX_REPLY_CHARS = 1_000_000
MAX_NESTING = 16
TOP_GRADE = 3

_FENCED = re.compile(r"```(?:[A-Za-z]*[ \t]*\r?\n|json)?(.*)```", re.DOTALL)
_NOT_WORDS = re.compile(r"[{}]|<think>")  # part of another object, or an unfinished thought
_BRACKETS = re.compile(r"\[(?:0|-?[1-9]\d{0,8})\](?:\s*>\s*\[(?:0|-?[1-9]\d{0,8})\])*+", re.ASCII)


def read_reply(
    text: str, reply_format: ReplyFormat, ids: Sequence[str], *, finds_answer: bool = True
) -> Verdict:
    """Validate the reply to a window whose labels 1..n stood for `ids`."""
    answer = _unwrap(text, finds_answer)
    if finds_answer and reply_format != "brackets":
        answer = _only_object(answer)
    data = _parse_brackets(answer) if reply_format == "brackets" else _parse_json(answer)
    if len(answer) > 4096 + 100 * len(ids):
        raise ScorerFailure("schema", "the answer is far too long")
    try:
        _MODELS.get(reply_format, _Ranking).model_validate(data)
    except ValidationError:
        raise ScorerFailure("schema", _SHAPES[reply_format]) from None
    if isinstance(data, _Object) and len(data.keys_as_written) > 1:
        raise ScorerFailure("invalid_json", "a key is repeated")

    if reply_format == "grade":
        if not 0 <= data["grade"] <= TOP_GRADE:
            raise ScorerFailure("bad_score", f"the grade is not from 0 to {TOP_GRADE}")
        return Verdict(scores={ids[0]: data["grade"] / TOP_GRADE})
    by_label = {str(label): each for label, each in enumerate(ids, 1)}
    if reply_format == "scores":
        check_ids(data["scores"].keys_as_written, list(by_label))
        scores = {by_label[label]: score for label, score in data["scores"].items()}
        return check_verdict(Verdict(scores=scores), ids)
    labels = [str(label) for label in data["ranking"]]
    check_ids(labels, list(by_label))
    return Verdict(order=tuple(by_label[label] for label in labels))


class _Ranking(Value):
    ranking: list[StrictInt] = Field(min_length=1)


class _Scores(Value):
    """Faults of single scores come after those of IDs, and from the shared validator."""

    scores: dict[str, Any] = Field(min_length=1)


class _Grade(Value):
    grade: StrictInt


_MODELS: dict[ReplyFormat, type[Value]] = {"scores": _Scores, "grade": _Grade}
_SHAPES = {
    "grade": 'it must hold only "grade", an integer',
    "ranking": 'it must hold only "ranking", an array of integer labels',
    "scores": 'it must hold only "scores", an object of labels and numbers',
    "brackets": "it must be only bracketed labels joined by >",
}


@cache
def reply_schema(reply_format: ReplyFormat) -> Any:
    name = reply_format if reply_format in _MODELS else "ranking"
    return json.loads((SCHEMAS / f"reply-{name}.schema.json").read_bytes())


def _unwrap(text: str, finds_answer: bool) -> str:
    if len(text) > MAX_REPLY_CHARS:
        raise ScorerFailure("schema", f"the reply is over {MAX_REPLY_CHARS:,} characters")
    text = text.strip()
    # Some templates open the tag in the prompt.
    if text.startswith("<think>") or (finds_answer and "</think>" in text):
        _, closed, text = text.partition("</think>")
        if not closed:
            raise ScorerFailure("cut_off", "the reply ends while the model is still thinking")
    fenced = _FENCED.fullmatch(text.strip())
    if not (answer := (fenced[1] if fenced else text).strip()):
        raise ScorerFailure("empty_reply", "the reply holds no answer")
    return answer


def _only_object(answer: str) -> str:
    """Without the words around it. Were there a second object, the span would be no JSON."""
    start, end = answer.find("{"), answer.rfind("}") + 1
    words = answer[:start] + answer[end:]
    is_nested = answer[:start].rstrip().endswith(("[", ",")) and answer[0] + answer[-1] == "[]"
    is_wrapped = 0 <= start < end and not is_nested and not _NOT_WORDS.search(words)
    return answer[start:end] if is_wrapped else answer


class _Object(dict[str, Any]):
    """A JSON object that remembers its repeated keys."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.keys_as_written = [key for key, _ in pairs]


def _parse_json(answer: str) -> Any:
    try:
        data = json.loads(answer, object_pairs_hook=_Object)
    except (ValueError, RecursionError):
        raise ScorerFailure("invalid_json", "the reply is not one JSON value") from None
    level = [data]
    for _ in range(MAX_NESTING):
        nested = (
            v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list)
        )
        level = [value for values in nested for value in values]
    if level:
        raise ScorerFailure("invalid_json", f"the reply nests more than {MAX_NESTING} deep")
    return data


def _parse_brackets(answer: str) -> Any:
    if not _BRACKETS.fullmatch(answer):
        raise ScorerFailure("schema", _SHAPES["brackets"])
    return {"ranking": [int(label) for label in re.findall(r"-?\d+", answer)]}
