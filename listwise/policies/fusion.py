"""Reciprocal rank fusion (Cormack, Clarke and Buettcher, 2009). It needs no common score scale."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

from listwise.errors import UsageError
from listwise.types.access import ACCESS_FIELDS
from listwise.types.request import Candidate, CandidateLike, ChannelHit, as_candidates
from listwise.types.retrieved import is_missing, rows_of

RANK_OFFSET = 60


def reciprocal_ranks(orders: Iterable[Iterable[str]], k: int = RANK_OFFSET) -> dict[str, float]:
    """Fused scores by ID, best first. Ties go to the earlier order."""
    shares: defaultdict[str, list[float]] = defaultdict(list)
    for order in orders:
        for rank, each in enumerate(order, 1):
            shares[each].append(1 / (k + rank))
    scores = {each: math.fsum(parts) for each, parts in shares.items()}
    return dict(sorted(scores.items(), key=lambda pair: -pair[1]))


def fuse(channels: Mapping[str, Iterable[CandidateLike]], k: int = RANK_OFFSET) -> list[Candidate]:
    """Merge first-stage lists, named by channel. Each channel's rank and score stay in `hits`."""
    if k < 0:
        raise UsageError(f"k must not be negative, and is {k}.")
    lists = {channel: _identified(channel, given) for channel, given in channels.items()}
    first: dict[str, Candidate] = {}
    hits: defaultdict[str, list[ChannelHit]] = defaultdict(list)
    for channel, candidates in lists.items():
        for rank, candidate in enumerate(candidates, 1):
            known = first.setdefault(candidate.id, candidate)
            for field in ACCESS_FIELDS:
                # Taking either copy could lose a restriction.
                if getattr(known, field) != getattr(candidate, field):
                    raise UsageError(
                        f"Candidate {rank - 1} of {channel!r} has a different {field} in "
                        f"{hits[candidate.id][0].channel!r}; bring the indexes into agreement."
                    )
            hits[candidate.id].append(ChannelHit(channel=channel, rank=rank, score=candidate.score))
    scores = reciprocal_ranks(([each.id for each in found] for found in lists.values()), k)
    return [
        first[each].model_copy(update={"score": score, "channel": "rrf", "hits": tuple(hits[each])})
        for each, score in scores.items()
    ]


def _identified(channel: str, given: Iterable[CandidateLike]) -> list[Candidate]:
    given = list(rows_of(given))
    if not all(isinstance(c, Candidate) or _has_id(c) for c in given):
        raise UsageError(f"Fusion matches candidates by ID, and one in {channel!r} has none.")
    firsts: dict[str, Candidate] = {}
    for candidate in as_candidates(given):
        firsts.setdefault(candidate.id, candidate)
    return list(firsts.values())


def _has_id(given: object) -> bool:
    return isinstance(given, Mapping) and not is_missing(given.get("id"))
