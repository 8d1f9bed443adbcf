"""Where commands write. Markup is off, so that users' text stays text."""

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from listwise.text.safety import plain

BAD_USAGE = 2
FELL_BACK = 3

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


def complain(error: Exception) -> None:
    err.print(f"error: {plain(str(error))}", style="red", soft_wrap=True)


def progress() -> Progress:
    """A bar on standard error that shows only on a terminal, and leaves nothing behind."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=err,
        transient=True,
        disable=not err.is_terminal,
        redirect_stdout=False,
    )
