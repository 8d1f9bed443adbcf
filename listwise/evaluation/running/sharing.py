"""What variants have in common: their settings, their endpoint or their recording."""

from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from listwise.errors import UsageError
from listwise.reranker import Reranker
from listwise.scorers.base import Scorer
from listwise.scorers.llm import LLM
from listwise.scorers.registry import SCORERS
from listwise.scorers.remote import RemoteScorer
from listwise.transport.target import is_loopback


def resource_of(scorer: Scorer) -> str:
    """What a scorer keeps busy. A user's own class is assumed to use this machine."""
    if not isinstance(scorer, RemoteScorer):
        return "this machine"
    target = scorer.settings
    if not target.is_users_server:
        return f"provider {target.service}"
    address = urlsplit(target.url)
    port = address.port or (443 if address.scheme == "https" else 80)
    return f"{'localhost' if is_loopback(address.hostname) else address.hostname}:{port}"


def originals(rerankers: Mapping[str, Reranker]) -> dict[str, str]:
    """For each name, the first variant with the same settings.

    Twins run once. Run twice, a model that is not deterministic would now and then be found
    to differ from itself.
    """
    described = {name: _describe(reranker) for name, reranker in rerankers.items()}
    return {
        name: next(first for first, theirs in described.items() if theirs == ours)
        for name, ours in described.items()
    }


def _describe(reranker: Reranker) -> dict[str, object]:
    settings, shortlist = reranker.settings, reranker.settings.shortlist
    return dict(settings) | {
        "scorer": list(map(_describe_scorer, settings.scorers)),
        "shortlist": shortlist and (shortlist.size, shortlist.fuse),
        "backup": len(settings.backup),
        "depth": settings.max_depth,
    }


def _describe_scorer(scorer: Scorer) -> object:
    if type(scorer) is LLM:  # a prompt counts by what it says, not by where it is
        return dict(scorer.settings) | {"prompt": scorer.prompt.digest}
    return vars(scorer)["settings"] if type(scorer) in SCORERS.values() else id(scorer)


def check_recordings(rerankers: Mapping[str, Reranker]) -> None:
    """Fixtures are keyed by the model's name, so one endpoint would answer for another."""
    owners: dict[tuple[Path, str], tuple[str, object]] = {}
    for name, reranker in rerankers.items():
        for scorer in reranker.settings.scorers:
            if isinstance(scorer, RemoteScorer) and (recording := scorer.recording):
                endpoint = scorer.settings.service, scorer.settings.url
                key = recording.folder.resolve(), scorer.settings.model
                first, theirs = owners.setdefault(key, (name, endpoint))
                if theirs != endpoint:
                    raise UsageError(
                        f"{first} and {name} reach {key[1]!r} at different endpoints, and would "
                        f"read each other's answers in {key[0]}. Give each its own folder."
                    )
