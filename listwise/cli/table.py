"""The before-and-after table."""

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from listwise.text.safety import for_terminal
from listwise.types.request import Request
from listwise.types.result import Item, Result

_MAX_ROWS = 20


def before_and_after(request: Request, result: Result) -> Group:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in ("Now", "Was", "Score"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("ID", max_width=24, overflow="fold")
    table.add_column("Passage")
    for item in result.items[: result.budgets.top_n or _MAX_ROWS]:
        table.add_row(
            _moved(item),
            str(item.first_stage.rank),
            f"{item.score:.3f}",
            Text(for_terminal(item.id, 48)),
            Text(for_terminal(item.candidate.text, 160)),
        )
    title = Text(for_terminal(request.query.text), style="bold")
    style = "dim" if result.status == "reranked" else "yellow"
    return Group(title, table, Text(_summary(result, table.row_count), style=style), Text())


def _moved(item: Item) -> Text:
    if item.rank == item.first_stage.rank:
        return Text(str(item.rank))
    if item.rank < item.first_stage.rank:
        return Text(f"↑ {item.rank}", style="green")
    return Text(f"↓ {item.rank}", style="red")


def _summary(result: Result, shown: int) -> str:
    usage, cut = result.usage, sum(item.truncated for item in result.items)
    facts = [
        f"{result.status} ({result.reason})" if result.reason else result.status,
        for_terminal(result.revisions.model),
        f"{usage.calls} call{'' if usage.calls == 1 else 's'} in {usage.seconds:.2f} s",
        f"${usage.cost:.4f}" if usage.cost else "",
        "ordered by a backup" if result.ordered_by == "backup" else "",
        "reused" if result.reused else "",
        f"depth lowered to {result.budgets.depth}" if result.budgets.depth_reduced_from else "",
        f"{cut} cut" if cut else "",
        f"{sum(result.filtered.values())} filtered" if result.filtered else "",
        "instruction not read" if result.instruction_read is False else "",
        "insufficient evidence" if result.insufficient_evidence else "",
        f"{len(result.items) - shown} more not shown" if len(result.items) > shown else "",
    ]
    return " · ".join(filter(None, facts))
