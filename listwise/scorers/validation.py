"""The one validator. Every scorer's verdict passes through it, and nothing is repaired."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from numbers import Real

from listwise.errors import ScorerFailure
from listwise.types.result import Cut
from listwise.types.verdict import USAGE_FIELDS, Verdict

# Far beyond any real logit, and unlike a test for infinity it is safe on a 400-digit integer.
_RANGES = {"unit": (0, 1), "logit": (-1e30, 1e30), "maxsim": (-1e30, 1e30)}


def check_verdict(verdict: object, ids: Sequence[str]) -> Verdict:
    """Return a private copy of a valid verdict on the window `ids`, with its order filled in."""
    if not isinstance(verdict, Verdict):
        raise ScorerFailure("schema", f"expected a Verdict, got {type(verdict).__name__}")
    if not isinstance(verdict.cuts, Mapping) or not all(
        isinstance(each, Cut) for each in verdict.cuts.values()
    ):
        raise ScorerFailure("schema", "cuts must map IDs to Cut objects")
    for name, kind in USAGE_FIELDS.items():
        used = getattr(verdict, name)
        if used is not None and not (isinstance(used, kind) and 0 <= float(used) < 1e12):
            raise ScorerFailure("schema", f"{name} must be a number of at least 0")
    order, scores = verdict.order, verdict.scores
    if order is not None:
        if isinstance(order, str) or not isinstance(order, Sequence):
            raise ScorerFailure("schema", "the order must be a list of IDs")
        check_ids(order, ids)
    if scores is None:
        if order is None:
            raise ScorerFailure("empty_reply", "neither an order nor scores")
        return replace(verdict, order=tuple(order))

    if not isinstance(scores, Mapping) or verdict.scale not in _RANGES:
        raise ScorerFailure("schema", "scores must map IDs to numbers on a known scale")
    check_ids(list(scores), ids)
    low, high = _RANGES[verdict.scale]
    for label, each in enumerate(ids, 1):
        score: object = scores[each]
        # NaN fails the comparison too.
        if (
            isinstance(score, bool)
            or not isinstance(score, Real)
            or not low <= scores[each] <= high
        ):
            wanted = "a number from 0 to 1" if verdict.scale == "unit" else "a finite number"
            raise ScorerFailure("bad_score", f"the score of passage {label} is not {wanted}")
    floats = {each: float(scores[each]) for each in ids}
    if order is None:
        order = sorted(ids, key=lambda each: -floats[each])
    elif any(floats[above] < floats[below] for above, below in pairwise(order)):
        raise ScorerFailure("bad_score", "the order contradicts the scores")
    return replace(verdict, order=tuple(order), scores=floats)


def check_ids(named: Sequence[object], ids: Sequence[str]) -> None:
    """Require `named` to be a permutation of `ids`. Messages count passages from 1, as shown."""
    if not named:
        raise ScorerFailure("schema", "the list is empty")
    if len(named) == len(ids) and set(map(type, named)) == {str} and set(named) == set(ids):
        return
    if not all(isinstance(each, str) for each in named):
        raise ScorerFailure("schema", "an ID is not a string")
    counts = Counter(named)
    if counts.keys() - set(ids):
        raise ScorerFailure("unknown_id", f"it names a passage outside the {len(ids)} shown")
    if repeated := _labels(counts[each] > 1 for each in ids):
        raise ScorerFailure("duplicate_id", f"named more than once: {repeated}")
    if omitted := _labels(counts[each] == 0 for each in ids):
        raise ScorerFailure("omitted_id", f"left out: {omitted}")


def _labels(flags: Iterable[bool]) -> str:
    labels = [str(label) for label, flag in enumerate(flags, 1) if flag]
    return ", ".join(labels[:5]) + (" and more" if len(labels) > 5 else "")
