"""`listwise download`."""

from collections.abc import Sequence

from listwise.cli.console import out
from listwise.cli.options import with_some_settings
from listwise.scorers.base import Scorer
from listwise.scorers.keys import SCORER_KEYS
from listwise.settings import Settings
from listwise.text.safety import for_terminal


@with_some_settings(*SCORER_KEYS, "backup", "shortlist", "shortlist_scorer")
def download(settings: Settings) -> None:
    """Fetch every model and tokenizer that these settings can need, for use with no network.

    They go into the Hugging Face cache, which HF_HOME can move. It needs no provider's key.
    """
    chosen = settings.build().settings
    names = [name for scorer in dict.fromkeys(chosen.scorers) for name in _fetched(scorer)]
    if chosen.evidence:
        chosen.evidence.load()
    for name in dict.fromkeys(names):
        out.print(f"Ready: {for_terminal(name)}", soft_wrap=True)
    if not names:
        out.print("These settings need no local model.")


def _fetched(scorer: Scorer) -> Sequence[str]:
    try:
        return scorer.download()
    finally:
        scorer.close()  # so that only one model is in memory at a time
