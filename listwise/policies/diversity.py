"""Policies against saying one thing ten times."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Literal

from pydantic import Field

from listwise.errors import UsageError
from listwise.policies.base import Context, Decision, FieldName, Policy
from listwise.text.cutting import terms
from listwise.text.fields import read_field
from listwise.types.declaring import Importable
from listwise.types.request import Candidate
from listwise.types.result import Item
from listwise.types.values import Count

Similarity = Callable[[Candidate, Candidate], float]

_LEXICAL_CHARS = 4000


class MMR(Policy):
    """Maximal marginal relevance (Carbonell and Goldstein, 1998). It picks the first `top_n`."""

    kind: Literal["mmr"] = "mmr"
    weight: float = Field(0.75, ge=0, le=1)
    """On relevance. The rest is on being unlike what is already picked."""
    similarity: Importable[Similarity] | None = None
    embedding: FieldName | None = None
    """A field that holds vectors. With neither this nor `similarity`, shared words are counted."""
    pool: Count = 100
    """How far down to look."""

    def apply(self, items: Sequence[Item], context: Context) -> Decision:
        pool = next(iter(context.comparable_runs(items[: self.pool])), [])
        similarity = self._similarity([item.candidate for item in pool])
        left = {item.id: item for item in pool}
        likeness: dict[str, float] = {}
        picked: list[Item] = []
        why = {}

        def gain(item: Item) -> float:
            return self.weight * item.score - (1 - self.weight) * likeness.get(item.id, 0.0)

        while left and len(picked) < context.top_n:
            picked.append(left.pop(max(left.values(), key=gain).id))
            for item in left.values():
                alike = _finite(similarity, item.candidate, picked[-1].candidate)
                likeness[item.id] = max(likeness.get(item.id, alike), alike)
                why[item.id] = (
                    f"relevance {item.score:.2f}, similarity {likeness[item.id]:.2f} to one above"
                )
        chosen = {item.id for item in picked}
        return Decision([*picked, *(item for item in items if item.id not in chosen)], why)

    def _similarity(self, pool: list[Candidate]) -> Similarity:
        if self.similarity:
            return self.similarity
        if self.embedding:
            vectors = _unit_vectors(pool, self.embedding)
            return lambda one, other: float(vectors[one.id] @ vectors[other.id])
        words = {each.id: terms(each.text[:_LEXICAL_CHARS]) for each in pool}

        def cosine(one: Candidate, other: Candidate) -> float:
            ours, theirs = words[one.id], words[other.id]
            return len(ours & theirs) / (math.sqrt(len(ours) * len(theirs)) or 1)

        return cosine


def _finite(similarity: Similarity, one: Candidate, other: Candidate) -> float:
    try:
        alike = float(similarity(one, other))
    except Exception as error:
        raise UsageError(f"MMR's similarity raised {type(error).__name__}.") from error
    if not math.isfinite(alike):
        raise UsageError("MMR's similarity must be a finite number.")
    return alike


def _unit_vectors(pool: list[Candidate], field: str) -> dict[str, Any]:
    import numpy as np

    problem = UsageError(f"MMR needs a vector of one length in {field} of every candidate.")
    try:
        matrix = np.array([read_field(each, field) for each in pool], dtype=float)
    except (TypeError, ValueError):
        raise problem from None
    if pool and matrix.ndim != 2:
        raise problem
    return {c.id: row / (np.linalg.norm(row) or 1) for c, row in zip(pool, matrix, strict=True)}


class SourceCap(Policy):
    """Drops all but the best few of each source. A candidate with no source is its own."""

    kind: Literal["source_cap"] = "source_cap"
    limit: Count = 2
    field: FieldName = "source_id"

    def apply(self, items: Sequence[Item], context: Context) -> Decision:
        taken: Counter[str] = Counter()
        why = {}
        for item in items:
            if (source := read_field(item.candidate, self.field)) is not None:
                taken[str(source)] += 1
                if taken[str(source)] > self.limit:
                    why[item.id] = f"its source already has {self.limit} above it"
        return Decision([item for item in items if item.id not in why], why)


class FacetCoverage(Policy):
    """Brings the best candidate for each of the query's `facets` into the first `top_n`."""

    kind: Literal["facet_coverage"] = "facet_coverage"
    field: FieldName = "metadata.facets"
    """Holds a candidate's facet, or a list of them."""

    def apply(self, items: Sequence[Item], context: Context) -> Decision:
        why: dict[str, str] = {}
        for number, facet in enumerate(context.query.facets, 1):
            best = next((item for item in items if facet in self._facets(item)), None)
            if best and len(why) < context.top_n:
                why.setdefault(best.id, f"the best for facet {number} of the query")
        others = [item.id for item in items if item.id not in why]
        head = {*why, *others[: context.top_n - len(why)]}
        return Decision(sorted(items, key=lambda item: item.id not in head), why)

    def _facets(self, item: Item) -> list[str]:
        value = read_field(item.candidate, self.field)
        values = value if isinstance(value, list | tuple | set | frozenset) else [value]
        return [str(each) for each in values if each is not None]
