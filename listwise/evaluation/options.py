"""How to measure, and what counts as a difference."""

from pydantic import Field

from listwise.types.values import Count, Value


class Gate(Value):
    """Fails a variant that is worse than the baseline, or that cannot be judged for fallbacks."""

    max_drop: float = Field(0.05, ge=0)
    """A mean loss beyond this fails too, so that a small sample cannot wave a large one through."""
    variants: tuple[str, ...] = ()
    """By default, all but the baseline and the first stage."""
    strict: bool = False
    """Whether it also fails when there are too few queries to rule such a loss out."""


class Options(Value):
    cutoff: Count = 10
    relevance_level: Count = 1
    """The lowest grade that counts as a positive. nDCG uses the grades themselves."""
    measures: tuple[str, ...] = ()
    """Reported besides nDCG, MRR and precision. The first one decides verdicts in nDCG's place."""
    slices: tuple[str, ...] = ()
    """The tags to slice by. By default, each tag that has few values."""
    baseline: str | None = None
    """By default the first stage."""
    alpha: float = Field(0.05, gt=0, lt=0.5)
    """The chance, over all comparisons together, of calling equal variants different."""
    margin: float = Field(0.02, gt=0)
    """A difference under this is too small to matter."""
    max_fallback_rate: float = Field(0.1, ge=0, le=1)
    """Beyond this, the figures describe the fallback more than the variant."""
    max_cost: float | None = Field(None, ge=0)
    """US dollars for a query, on average. Nothing dearer is recommended."""
    max_latency: float | None = Field(None, gt=0)
    """Seconds, at the 95th percentile. Nothing slower is recommended."""
    order_sensitivity: bool = False
    seed: int = 0
    concurrency: Count | None = None
    """Queries at once for each variant. By default what its scorers can bear."""
    gate: Gate | None = None
