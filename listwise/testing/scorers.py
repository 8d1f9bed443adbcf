"""Test doubles. They implement the real interface, and pass through the real validator."""

from collections.abc import Callable, Mapping, Sequence

from listwise.errors import Cause, ScorerFailure, UsageError
from listwise.scorers.base import Scorer
from listwise.types.verdict import Passage, Verdict


class ScriptedScorer(Scorer):
    """Answers as told. `windows` lists the IDs of each window that it was shown.

    The script is IDs, best first; or scores from 0 to 1 by ID; or a function from the query and
    a passage to its score. IDs that the script leaves out come last.
    """

    def __init__(
        self,
        script: Sequence[str] | Mapping[str, float] | Callable[[str, Passage], float] = (),
        *,
        max_window: int | None = 100,
    ) -> None:
        if isinstance(script, str):
            raise UsageError("Give the script as a list of IDs.")
        self.script, self.max_window = script, max_window
        self.windows: list[list[str]] = []

    async def score(self, query: str, candidates: Sequence[Passage]) -> Verdict:
        ids = [passage.id for passage in candidates]
        self.windows.append(ids)
        if callable(self.script):
            return Verdict(scores={each.id: self.script(query, each) for each in candidates})
        if isinstance(self.script, Mapping):
            return Verdict(scores={each: self.script.get(each, 0.0) for each in ids})
        places = {each: place for place, each in enumerate(self.script)}
        return Verdict(order=sorted(ids, key=lambda each: places.get(each, len(places))))


class FailingScorer(ScriptedScorer):
    """Fails with `cause`, at once, on every window after the first `after`."""

    def __init__(self, cause: Cause, *, after: int = 0, script: Sequence[str] = ()) -> None:
        super().__init__(script)
        self.cause, self.after = ScorerFailure(cause).cause, after

    async def score(self, query: str, candidates: Sequence[Passage]) -> Verdict:
        verdict = await super().score(query, candidates)
        if len(self.windows) > self.after:
            raise ScorerFailure(self.cause, "injected by a test")
        return verdict
