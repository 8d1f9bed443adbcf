"""A passage's vectors as they are kept, and how they score against a query's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from listwise.scorers.local.onnx.weights import Array
from listwise.types.result import Cut

_TINY = 1e-12


@dataclass(frozen=True)
class PassageVectors:
    """One byte a dimension. Only a vector's direction counts, so it needs no scale.

    Fresh vectors are rounded in the same way, so that a score never depends on the store.
    """

    levels: bytes
    chunks: Sequence[int]
    """How many vectors each chunk of the passage has."""
    cut: Cut | None

    @classmethod
    def of(cls, chunks: Sequence[Array], cut: Cut | None) -> Self:
        vectors = np.concatenate(chunks)
        peaks = np.maximum(np.abs(vectors).max(axis=1, keepdims=True), _TINY)
        levels = np.rint(vectors * (127 / peaks)).astype(np.int8)
        return cls(levels.tobytes(), [len(chunk) for chunk in chunks], cut)

    def score(self, query: Array) -> float:
        """The MaxSim of the best chunk, given the query's unit vectors."""
        levels = np.frombuffer(self.levels, np.int8).reshape(-1, query.shape[1])
        # Not `@`, which would wake the BLAS library's threads and leave them spinning.
        similarities = np.einsum("pd,qd->pq", unit(levels.astype(np.float32)), query)
        best = np.maximum.reduceat(similarities, np.cumsum([0, *self.chunks[:-1]]))
        return float(best.sum(axis=1, dtype=np.float64).max())


def unit(vectors: Array) -> Array:
    lengths = np.sqrt(np.einsum("vd,vd->v", vectors, vectors))
    return np.asarray(vectors / np.maximum(lengths, _TINY)[:, np.newaxis])
