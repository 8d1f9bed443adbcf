"""`listwise index`."""

import asyncio
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from listwise.cli.console import out, progress
from listwise.errors import UsageError
from listwise.files.texts import documents
from listwise.scorers.local import LateInteraction
from listwise.settings import Settings
from listwise.text.fields import View
from listwise.text.safety import plain
from listwise.types.verdict import Passage

_AT_ONCE = 256


def index(
    corpus: Annotated[Path, typer.Argument(help="Documents, as JSON Lines or TSV.")],
    vectors: Annotated[Path | None, typer.Option(help="The folder to keep them in.")] = None,
    model: Annotated[str | None, typer.Option(help="A ColBERT model or its folder.")] = None,
    settings: Annotated[Path | None, typer.Option(help="A TOML file; flags override it.")] = None,
) -> None:
    """Compute a corpus's vectors for late interaction, so that requests need not.

    Run it again to continue after a stop, or to add new and edited documents.
    """
    given = (Settings.from_file(settings) if settings else Settings()).build().settings
    named = [dict(each.settings) for each in given.scorers if isinstance(each, LateInteraction)]
    flags = {name: value for name, value in {"model": model, "vectors": vectors}.items() if value}
    scorers = [LateInteraction(**each | flags) for each in named or [{}]]
    if not any(each.settings.vectors for each in scorers):
        raise UsageError("Name the folder to keep the vectors in, with --vectors.")
    for scorer in scorers:
        if folder := scorer.settings.vectors:
            _index_with(scorer, Path(folder).expanduser(), corpus, View(given.fields))


def _index_with(scorer: LateInteraction, folder: Path, corpus: Path, view: View) -> None:
    passages = (view.passage(document) for _, document in documents(corpus))
    # A first pass finds a bad line before hours are spent. A pipe can be read only once.
    total = sum(1 for _ in documents(corpus)) if corpus.is_file() else None
    scorer.load()
    started = time.monotonic()
    try:
        count, new = asyncio.run(_store(scorer, passages, total))
    finally:
        scorer.close()
    megabytes = sum(path.stat().st_size for path in folder.glob("*.sqlite")) / 1e6
    out.print(
        f"Read {count:,} passages and stored vectors for {new:,} new ones in "
        f"{time.monotonic() - started:,.1f} s. {plain(str(folder))} holds {megabytes:,.1f} MB.",
        soft_wrap=True,
    )


async def _store(
    scorer: LateInteraction, passages: Iterator[Passage], total: int | None
) -> tuple[int, int]:
    count = new = 0
    with progress() as bar:
        task = bar.add_task("Indexing", total=total)
        while some := list(islice(passages, _AT_ONCE)):
            new += await scorer.index(some)
            count += len(some)
            bar.update(task, completed=count)
    return count, new
