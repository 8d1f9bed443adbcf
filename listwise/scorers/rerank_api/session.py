"""A `RerankAPI` at work on one request: it cuts the passages once, and asks about each batch."""

import json
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from listwise.errors import ScorerFailure
from listwise.runtime.loops import computed
from listwise.runtime.threads import Stop
from listwise.scorers.base import VisibleRequest
from listwise.scorers.remote import RemoteScorer, RemoteSession
from listwise.scorers.rerank_api.documents import Documents
from listwise.scorers.rerank_api.profile import ServiceProfile
from listwise.scorers.rerank_api.settings import RerankAPISettings
from listwise.scorers.validation import check_ids
from listwise.text.tokens import DEFAULT_ENCODING, ESTIMATE_MARGIN, TokenCounter, load_tokenizer
from listwise.transport.attempts import CallFailed, Question, Reply
from listwise.transport.ledger import Account
from listwise.types.budget import Spend
from listwise.types.result import ContextSource, Revisions
from listwise.types.values import Value
from listwise.types.verdict import Passage, ScoreRange, Verdict, are_light

_CONTROL_TOKENS = 8
_LEAST_ROOM = 32
# An English model's tokenizer can need four times our count for another script.
_MOST_PACKINGS = 4
# A search is 100 documents, and a longer document counts as several.
_DOCUMENTS_A_SEARCH, _TOKENS_A_DOCUMENT = 100, 500


class _LearnedLimits(Value):
    context_tokens: int | None = None
    gives_logits: bool = False


class _Overflow(ScorerFailure):
    def __init__(self, failure: CallFailed, longest: int) -> None:
        super().__init__(failure.cause, failure.detail)
        self.context, read = failure.fault.context_tokens, failure.fault.prompt_tokens
        share = self.context / read if self.context and read and self.context < read else 0.6
        self.room = int(0.85 * share * longest)


class RerankSession(RemoteSession):
    profile: ServiceProfile
    documents: Documents

    def __init__(
        self, scorer: RemoteScorer, request: VisibleRequest, settings: RerankAPISettings
    ) -> None:
        super().__init__(scorer, request)
        self.settings, self._learned, self._packed_times = settings, _LearnedLimits(), 0
        self._margin = 1.0 if settings.tokenizer else ESTIMATE_MARGIN

    def tokenizer(self) -> TokenCounter:
        return load_tokenizer(self.settings.tokenizer or DEFAULT_ENCODING)

    @property
    def instruction_field(self) -> str | None:
        return self.settings.instruction_field or self.profile.instruction_field

    @property
    def reads_instruction(self) -> bool:
        return bool(self.instruction_field)

    @property
    def scale(self) -> ScoreRange | None:
        return self.settings.scale or self.profile.service.scale

    def scale_of(self, declared: ScoreRange, scores: Collection[float]) -> ScoreRange:
        """Where nobody has said, they run from 0 to 1 until the model shows otherwise."""
        if self.scale or not scores:
            return declared
        if not all(0 <= each <= 1 for each in scores):
            self.scorer.memory.learn(gives_logits=True)
            return "logit"
        return "logit" if self._learned.gives_logits else "unit"

    def _context(self) -> tuple[int, ContextSource]:
        known: tuple[int, ContextSource] = self.profile.context_tokens, self.profile.context_source
        if (chosen := self.settings.context_tokens) and (known[1] != "server" or chosen < known[0]):
            known = chosen, "user"
        learned = self._learned.context_tokens
        return (learned, "learned") if learned and learned < known[0] else known

    async def prepare(self, window: int) -> None:
        self._learned, self._packed_times = self.recalled(_LearnedLimits), 0
        await self._pack(int((self._context()[0] - _CONTROL_TOKENS) / self._margin))

    def can_shrink(self, failure: ScorerFailure) -> bool:
        has_room = isinstance(failure, _Overflow) and failure.room >= _LEAST_ROOM
        return has_room and self._packed_times < _MOST_PACKINGS

    async def shrink(self, failure: ScorerFailure) -> None:
        assert isinstance(failure, _Overflow)
        if failure.context:
            self.scorer.memory.learn(context_tokens=failure.context)
        await self._pack(failure.room)

    async def _pack(self, room: int) -> None:
        passages, settings, stop = list(self.passages.values()), self.settings, Stop()

        def pack() -> Documents:
            keep = settings.keep or self.defaults.keep
            documents = Documents(self.query, self.instruction, self.tokenizer(), room, keep)
            documents.add(passages, settings.max_passage_tokens, stop)
            return documents

        try:
            is_light = are_light(passages) and len(self.query) < 10_000
            self.documents = await computed(pack, is_light=is_light)
        finally:
            stop.set()
        self._packed_times += 1
        self._longest_first = sorted(self.documents.tokens.values(), reverse=True)
        by_tokens = (
            self.profile.service.max_call_tokens / self._margin / max(1, self._longest_first[0])
        )
        most = min(settings.max_documents or self.profile.max_documents, max(1, int(by_tokens)))
        self.batch_size = self.call_size = most

    def revisions(self) -> Revisions:
        revisions = self.scorer.revisions()
        if not self._packed_times:
            return revisions
        context, source = self._context()
        known = {
            "model_answered": self.observed.model,
            "tokenizer": self.settings.tokenizer or f"{DEFAULT_ENCODING} (estimate)",
            "settings": revisions.settings | ({"scale": self.scale} if self.scale else {}),
            "context_tokens": context,
            "context_source": "repacked" if self._packed_times > 1 else source,
        }
        return revisions.model_copy(update=known)

    def estimate(self, window_size: int) -> Spend:
        sizes = [math.ceil(each * self._margin) for each in self._longest_first[:window_size]]
        documents = sum(math.ceil(each / _TOKENS_A_DOCUMENT) for each in sizes)
        searches = math.ceil(documents / _DOCUMENTS_A_SEARCH)
        return Spend(1, sum(sizes), 0, self.price_of(searches, sum(sizes)))

    def price_of(self, searches: float | None, tokens: int | None) -> float | None:
        given = {self.settings.price_per_search, self.settings.price_per_million_tokens} - {None}
        if given == {0}:
            return 0.0
        prices = self.settings if given else self.profile
        if searches and prices.price_per_search:
            return searches * prices.price_per_search
        if tokens and prices.price_per_million_tokens:
            return tokens * prices.price_per_million_tokens / 1e6
        return None

    def question(self, window: Sequence[Passage]) -> "_BatchQuestion":
        return _BatchQuestion(self, [each.id for each in window])

    async def ask(self, window: Sequence[Passage], account: Account) -> Verdict:
        documents = self.documents
        try:
            verdict = await super().ask(window, account)
        except CallFailed as failure:
            if failure.cause != "context_overflow":
                raise
            raise _Overflow(failure, max(documents.tokens[each.id] for each in window)) from None
        cuts = {each.id: documents.cuts[each.id] for each in window if each.id in documents.cuts}
        return replace(verdict, cuts=cuts, query_truncated=documents.query_truncated)


@dataclass
class _BatchQuestion(Question[Verdict]):
    session: RerankSession
    ids: Sequence[str]
    is_repeat: bool = False

    def __post_init__(self) -> None:
        session, documents = self.session, self.session.documents
        self.most_spent = session.estimate(len(self.ids))
        self.request = {
            "model": session.settings.model,
            "options": session.settings.options,
            "query": documents.query,
            "documents": [documents.texts[each] for each in self.ids],
        }
        if documents.instruction and session.instruction_field == "query":
            self.request["query"] = f"{documents.instruction}\n{documents.query}"
        elif documents.instruction and session.instruction_field:
            told = {session.instruction_field: documents.instruction}
            self.request["options"] = session.settings.options | told

    def body(self, adaptations: Collection[str]) -> dict[str, Any]:
        service = self.session.profile.service
        body = {
            "model": self.session.settings.served_name,
            "query": self.request["query"],
            service.documents_key: self.request["documents"],
            **({service.count_key: len(self.ids)} if service.count_key else {}),
            **service.parameters,
            **self.request["options"],
        }
        return {name: value for name, value in body.items() if value is not None}

    def cost(self, reply: Reply) -> float | None:
        said = json.loads(reply.text)
        cost, searches = (
            each if type(each) in (int, float) and 0 <= each < 1e6 else None
            for each in (said["cost"], said["searches"])
        )
        if cost is not None:
            return float(cost)
        at_least = math.ceil(len(self.ids) / _DOCUMENTS_A_SEARCH)
        return self.session.price_of(searches or at_least, reply.input_tokens)

    def read(self, reply: Reply) -> Verdict:
        self.session.observed.note_model(reply.model)
        said = json.loads(reply.text)
        if not all(type(index) is int for index, _ in said["results"]):
            raise ScorerFailure("schema", "an index is not an integer")
        check_ids(
            [str(index) for index, _ in said["results"]], list(map(str, range(len(self.ids))))
        )
        scores = {self.ids[index]: score for index, score in said["results"]}
        if said["is_order"]:  # our own server, in front of a model that gives no scores
            return Verdict(order=list(scores))
        return Verdict(scores=scores, scale=self.session.scale or "logit")

    def again(self, failure: ScorerFailure, reply: Reply) -> "_BatchQuestion | None":
        is_hopeless = self.is_repeat or isinstance(failure, CallFailed)
        return None if is_hopeless else replace(self, is_repeat=True)
