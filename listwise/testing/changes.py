"""Which rankings changed, by test, as lines that are safe for a terminal."""

from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest

from listwise.testing.records import Ranking, Record, Records
from listwise.text.safety import for_terminal

_MOST_ROWS, _ROWS_OF_NEW, _COLUMN = 10, 3, 44


def describe_changes(before: Records, after: Records) -> list[str]:
    lines, counts = [], Counter[str]()
    for test in sorted(before | after):
        old, new = (_by_query(each.get(test, Record())) for each in (before, after))
        changed = [key for key in old | new if old.get(key) != new.get(key)]
        lines += [for_terminal(test)] if changed else []
        for key in changed:
            what = "new" if key not in old else "gone" if key not in new else "changed"
            counts[what] += 1
            lines.append(f"  {what}: {for_terminal(key[0])}")
            is_changed = what == "changed"
            rows = _compared(old[key], new[key]) if is_changed else _top((old | new)[key])
            lines += [f"    {row}".rstrip() for row in rows]
    totals = ", ".join(f"{counts[what]} {what}" for what in ("changed", "new", "gone"))
    return [*lines, f"Rankings: {totals}." if counts else "No ranking changed."]


def _by_query(record: Record) -> dict[tuple[str, int], Ranking]:
    """A test may ask one query several times."""
    seen, found = Counter[str](), {}
    for each in record.rankings:
        seen[each.query] += 1
        found[each.query, seen[each.query]] = each
    return found


def _top(ranking: Ranking) -> Iterator[str]:
    if ranking.status != "reranked":
        yield f"status: {for_terminal(ranking.status)}"
    for rank, item in enumerate(ranking.items[:_ROWS_OF_NEW], 1):
        yield f"{rank:>4}  {for_terminal(item, 2 * _COLUMN)}"


def _compared(old: Ranking, new: Ranking) -> Iterator[str]:
    for name in ("model", "status"):
        if (was := getattr(old, name)) != (now := getattr(new, name)):
            yield f"{name}: {for_terminal(was)} -> {for_terminal(now)}"
    pairs = enumerate(zip_longest(old.items, new.items, fillvalue=""), 1)
    moved = [(rank, was, now) for rank, (was, now) in pairs if was != now]
    for rank, was, now in [("rank", "before", "after"), *moved[:_MOST_ROWS]] if moved else ():
        yield f"{rank:>4}  {for_terminal(was, _COLUMN):<{_COLUMN}}  {for_terminal(now, _COLUMN)}"
    if len(moved) > _MOST_ROWS:
        yield f"      and {len(moved) - _MOST_ROWS} more"
