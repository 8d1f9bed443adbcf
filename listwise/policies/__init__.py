"""Rules that run before the model (filters, fusion) and after it (the policies)."""

from typing import Annotated

from pydantic import Field

from listwise.policies.base import Context, Decision, Policy
from listwise.policies.diversity import MMR, FacetCoverage, SourceCap
from listwise.policies.evidence import EvidenceBudget
from listwise.policies.filters import Filters
from listwise.policies.fusion import fuse
from listwise.policies.preferences import Authority, Freshness
from listwise.policies.threshold import Scale, Threshold

__all__ = [
    "MMR",
    "Authority",
    "Context",
    "Decision",
    "EvidenceBudget",
    "FacetCoverage",
    "Filters",
    "Freshness",
    "Policy",
    "Scale",
    "SourceCap",
    "Threshold",
    "fuse",
]

BuiltInPolicy = Annotated[
    MMR | SourceCap | FacetCoverage | Freshness | Authority | Threshold, Field(discriminator="kind")
]
