"""How much of a comparison rests on grades that models gave, and whether those can be trusted."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from listwise.evaluation.data.case import Case
from listwise.evaluation.data.provenance import Provenance
from listwise.evaluation.findings import Judge, Variant

# Under this, agreement is commonly called slight.
LEAST_KAPPA = 0.2
FEWEST_PAIRS = 20
# A poor judge's grades are taken to decide a verdict from this share of the top results.
_DECISIVE_SHARE = 0.1


def judges_of(
    cases: Sequence[Case],
    provenance: Provenance,
    variants: Sequence[Variant],
    models: Mapping[str, Sequence[str]],
    cutoff: int,
) -> list[Judge]:
    """`models` are those that each variant ranks with."""
    graders: Counter[str | None] = Counter()
    for position, case in enumerate(cases if provenance.by_model else ()):
        top = {d for each in variants for d in each.queries[position].ranking[:cutoff]}
        graders.update(provenance.model_of(case.id, d) for d in top if d in case.judgments)
    judges = []
    for model, pairs in sorted(_checks(cases, provenance).items()):
        judges.append(
            Judge(
                model=model,
                share=graders[model] / max(1, graders.total()),
                checked=len(pairs),
                kappa=kappa(pairs),
                agrees_poorly=_is_poor(pairs),
                contestants=[
                    name for name, own in models.items() if _bare(model) in map(_bare, own)
                ],
            )
        )
    return judges


def poor_judges(cases: Sequence[Case], provenance: Provenance) -> set[str]:
    return {model for model, pairs in _checks(cases, provenance).items() if _is_poor(pairs)}


def _checks(cases: Sequence[Case], provenance: Provenance) -> dict[str, list[tuple[int, int]]]:
    """For each model, the trusted grade and its own, of the pairs that have both."""
    checks: dict[str, list[tuple[int, int]]] = {}
    for case in cases:
        trusted = provenance.trusted.get(case.id, {})
        for (doc_id, model), grade in provenance.opinions.get(case.id, {}).items():
            pairs = checks.setdefault(model, [])
            if doc_id in trusted and doc_id in case.judgments:
                pairs.append((max(0, trusted[doc_id]), max(0, grade)))
    return checks


def _is_poor(pairs: Sequence[tuple[int, int]]) -> bool:
    agreement = kappa(pairs)
    return agreement is not None and agreement < LEAST_KAPPA and len(pairs) >= FEWEST_PAIRS


def kappa(pairs: Sequence[tuple[int, int]]) -> float | None:
    """Cohen's, of (trusted, model's) grades. None if the trusted ones are all the same."""
    if len({trusted for trusted, _ in pairs}) < 2:
        return None
    ours, theirs = (Counter(side) for side in zip(*pairs, strict=True))
    by_chance = sum(ours[grade] * theirs[grade] for grade in ours) / len(pairs) ** 2
    return (sum(a == b for a, b in pairs) / len(pairs) - by_chance) / (1 - by_chance)


def objection(judges: Sequence[Judge]) -> str | None:
    """Why no verdict can rest on these grades, if none can."""
    poor = [each for each in judges if each.agrees_poorly and each.share]
    if sum(each.share for each in poor) < _DECISIVE_SHARE:
        return None
    return (
        f"the grades of {poor[0].model} agree poorly with the trusted ones (kappa "
        f"{poor[0].kappa:.3f}). Grade with a stronger model, or by a sheet."
    )


def caveats(judges: Sequence[Judge]) -> Iterator[str]:
    for each in judges:
        if each.kappa is None or each.checked < FEWEST_PAIRS:
            if not each.share:  # nothing rests on it, and nothing is known of it
                continue
            agreement = (
                "Too few of its grades have been checked to know how good they are; see "
                "`listwise label --sheet FILE --check 50`."
            )
        else:
            agreement = (
                f"On {each.checked:,} pairs that also have a person's or the data's own grade, "
                f"kappa is {each.kappa:.3f}."
            )
        share = f"{each.share:.0%} of the graded top results are model-labelled"
        yield f"{share}, by {each.model}. {agreement}"
        if each.share and each.contestants:
            yield (
                f"{each.model} is also a contestant, in {', '.join(each.contestants)}. A judge "
                "favours its own rankings."
            )
    if any(each.share for each in judges):
        yield "LLM judges tend to raise every score, and to favour LLM rankers."


def _bare(model: str) -> str:
    """One model goes by several providers' prefixes."""
    return model.rpartition("/")[2].lower()
