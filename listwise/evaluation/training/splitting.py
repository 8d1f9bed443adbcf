"""Chooses the queries to hold out. Whole groups go to one side or the other."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from datetime import UTC, datetime
from itertools import accumulate

from listwise.errors import UsageError
from listwise.evaluation.data.case import Case
from listwise.evaluation.training.likeness import Groups
from listwise.evaluation.training.options import ExportOptions
from listwise.types.values import digest


def held_out_ids(
    cases: Sequence[Case],
    repeats: Groups,
    subjects: Callable[[Case], Iterable[Hashable]],
    options: ExportOptions,
) -> set[str]:
    """Where no tag names the topic, queries that share one of their `subjects` have the same."""
    if not options.held_out:
        return set()
    groups, tag, wanted = deepcopy(repeats), options.split_tag, options.held_out * len(cases)
    if options.split_by == "time":
        times = _times(cases, tag)
        # A repeat follows its first asking, so that every held-out query is new.
        first_asked: dict[int, float] = {}
        for own in groups.members():
            first_asked |= dict.fromkeys(own, min(times[position] for position in own))
        groups.link_by([first_asked[position]] for position in range(len(cases)))
        members = sorted(groups.members(), key=lambda own: -first_asked[own[0]])
        chosen, cause = _leading(members, wanted), "repeats it or has the same time"
    else:
        groups.link_by([_tag(c, tag).strip().casefold()] if tag else subjects(c) for c in cases)
        members = sorted(
            groups.members(), key=lambda own: digest([options.seed, min(cases[p].id for p in own)])
        )
        shared = f"its {tag!r}" if tag else "a positive"
        chosen, cause = _fitting(members, wanted), f"repeats it or shares {shared}"
    if len(members) < 2:
        raise UsageError(
            f"These queries cannot be split by {options.split_by}: they form one group, as a query "
            f"joins any that {cause}. Choose another --split-by or --split-tag, or --held-out 0."
        )
    return {cases[position].id for own in chosen for position in own}


def _leading(members: list[list[int]], wanted: float) -> list[list[int]]:
    sizes = [0, *accumulate(map(len, members))]
    return members[: min(range(1, len(members)), key=lambda n: abs(sizes[n] - wanted), default=0)]


def _fitting(members: list[list[int]], wanted: float) -> list[list[int]]:
    """Each group that brings the count nearer. The largest is always left to train on."""
    largest, chosen, count = max(members, key=len), [], 0
    others = [own for own in members if own is not largest]
    for own in others:
        if count + len(own) / 2 < wanted:
            chosen.append(own)
            count += len(own)
    return chosen or sorted(others, key=len)[:1]


def _tag(case: Case, name: str) -> str:
    if not case.tags.get(name, "").strip():
        known = ", ".join(case.tags) or "none"
        raise UsageError(f"Query {case.id!r} has no tag {name!r} to split by. Its tags: {known}.")
    return case.tags[name]


def _times(cases: Sequence[Case], tag: str | None) -> list[float]:
    if not tag:
        return [_as_of(case) for case in cases]
    with suppress(ValueError):
        if all(map(math.isfinite, numbers := [float(case.tags.get(tag, "")) for case in cases])):
            return numbers
    return [_date(case, tag) for case in cases]


def _as_of(case: Case) -> float:
    if not (moment := case.asked.query.as_of):
        raise UsageError(
            f"Query {case.id!r} has no as_of to split by. Name a tag that holds the time with "
            "--split-tag, or split by topic."
        )
    return moment.timestamp()


def _date(case: Case, tag: str) -> float:
    text = _tag(case, tag).strip()
    for whole in (text, f"{text}-01"):  # a month stands for its first day
        with suppress(ValueError):
            moment = datetime.fromisoformat(whole)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    raise UsageError(
        f"Query {case.id!r} has {text[:40]!r} as its {tag!r}. Give every query a date such as "
        "2026-03-01, or every query a number."
    )
