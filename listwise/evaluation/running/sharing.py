"""What variants have in common: their settings, their endpoint or their recording."""

from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from listwise.errors import UsageError
from listwise.evaluation.running.transcript import recording_of
from listwise.reranker import Reranker
from listwise.scorers.base import Scorer
from listwise.scorers.llm import LLM
from listwise.scorers.local import CrossEncoder


def resource_of(scorer: Scorer) -> str:
    """What a scorer keeps busy. A user's own class is assumed to use this machine."""
    if not isinstance(scorer, LLM):
        return "this machine"
    target = scorer.target
    if not target.is_users_server:
        return f"provider {target.provider}"
    address = urlsplit(target.base_url or "")
    port = address.port or (443 if address.scheme == "https" else 80)
    return f"{'localhost' if target.is_loopback else address.hostname}:{port}"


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
    pipeline, shortlist = reranker.pipeline, reranker.pipeline.shortlist
    return vars(pipeline) | {
        "scorer": _describe_scorer(pipeline.scorer),
        "shortlist": shortlist and (shortlist.size, shortlist.fuse),
        "picker": shortlist and _describe_scorer(shortlist.scorer),
        "view": pipeline.view.names,
    }


def _describe_scorer(scorer: Scorer) -> object:
    if type(scorer) is LLM:
        recording = scorer.recording and (scorer.recording.folder, scorer.replaying)
        return scorer.settings, scorer.target, scorer.prompt.digest, recording
    return (scorer.settings, scorer.chooses_model) if type(scorer) is CrossEncoder else id(scorer)


def check_recordings(rerankers: Mapping[str, Reranker]) -> None:
    """Fixtures are keyed by the model's name, so one endpoint would answer for another."""
    owners: dict[tuple[Path, str], tuple[str, object]] = {}
    for name, reranker in rerankers.items():
        for scorer in reranker.pipeline.scorers:
            if isinstance(scorer, LLM) and (recording := recording_of(scorer)):
                endpoint = scorer.target.provider, scorer.target.base_url
                key = recording.folder.resolve(), scorer.settings.model
                first, theirs = owners.setdefault(key, (name, endpoint))
                if theirs != endpoint:
                    raise UsageError(
                        f"{first} and {name} reach {key[1]!r} at different endpoints, and would "
                        f"read each other's answers in {key[0]}. Give each its own folder."
                    )
