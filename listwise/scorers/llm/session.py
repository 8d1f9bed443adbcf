"""An `LLM` at work on one request: it packs the passages once, and asks about each window."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from listwise.errors import ScorerFailure, UsageError
from listwise.runtime.loops import computed
from listwise.runtime.threads import Stop
from listwise.scorers.base import Defaults
from listwise.scorers.llm.constraints import reply_tokens
from listwise.scorers.llm.dialect import ChatRequest, adaptation_for, build_body
from listwise.scorers.llm.packing import Packing, TokenBudget
from listwise.scorers.llm.profile import ModelProfile, Price
from listwise.scorers.llm.prompts import Prompt
from listwise.scorers.llm.replies import read_reply, reply_schema
from listwise.scorers.llm.settings import LLMSettings
from listwise.scorers.llm.truncation import was_truncated
from listwise.scorers.remote import RemoteScorer, RemoteSession
from listwise.text.tokens import DEFAULT_ENCODING, TokenCounter, load_tokenizer
from listwise.transport.attempts import CallFailed, Question, Reply
from listwise.transport.ledger import Account
from listwise.types.budget import Spend
from listwise.types.result import Revisions
from listwise.types.verdict import Passage, Verdict, are_light

# Other tokenizers need about this many more tokens than ours for the same prose.
ESTIMATE_MARGIN = 1.25
_THINKING_TOKENS = 8192
_EXTRA_OUTPUT_TOKENS = 4096

# No schema can say "each label once" of an array. Of an object's keys, it can.
_BAD_PERMUTATIONS = ("unknown_id", "duplicate_id", "omitted_id")
_KEYED_NOTE = (
    "Your last reply was rejected. Do not give a ranking this time. Score every label from 0 "
    '(irrelevant) to 1 (best), and reply with only {"scores": {"1": 0.5, ...}}.'
)
_KEYED_NOTE_TOKENS = 64


def revisions_of(settings: LLMSettings, prompt: Prompt, defaults: Defaults) -> Revisions:
    return Revisions(
        model=settings.model,
        prompt=prompt.name,
        prompt_version=prompt.version,
        prompt_digest=prompt.digest,
        reply_schema=reply_schema(prompt.reply)["title"],
        settings=settings.that_shape_scores(defaults),
    )


class _Overflow(ScorerFailure):
    def __init__(self, detail: str, smaller: TokenBudget) -> None:
        super().__init__("context_overflow", detail)
        self.smaller = smaller


class LLMSession(RemoteSession):
    profile: ModelProfile
    packing: Packing

    def __init__(
        self, llm: RemoteScorer, query: str, settings: LLMSettings, prompt: Prompt
    ) -> None:
        super().__init__(llm, query)
        self.settings, self.prompt = settings, prompt
        self._packed_times = 0

    def tokenizer(self) -> TokenCounter:
        return load_tokenizer(self._own_tokenizer or DEFAULT_ENCODING)

    @property
    def _own_tokenizer(self) -> str | None:
        return self.settings.tokenizer or self.profile.encoding

    @property
    def price(self) -> Price | None:
        given = self.settings.price
        return Price(input=given[0], output=given[1]) if given else self.profile.price

    async def prepare(self, window: int) -> None:
        self._wanted_window, self._packed_times = window, 0
        await self._pack(self._token_budget())

    def can_shrink(self, failure: ScorerFailure) -> bool:
        return isinstance(failure, _Overflow) and self._packed_times == 1

    async def shrink(self, failure: ScorerFailure) -> None:
        assert isinstance(failure, _Overflow)
        try:
            await self._pack(failure.smaller)
        except UsageError:
            raise failure from None

    async def _pack(self, budget: TokenBudget) -> None:
        passages, window, stop = list(self.passages.values()), self._wanted_window, Stop()
        keep = self.settings.keep or self.defaults.keep

        def pack() -> Packing:
            packing = Packing(self.query, self.prompt, self.tokenizer(), budget, keep)
            return packing.add(passages, window, stop)

        try:
            self.packing = await computed(
                pack, is_light=are_light(passages) and len(self.query) < 10_000
            )
        finally:
            stop.set()
        self._packed_times += 1
        self.max_window = window if self.packing.window == len(passages) else self.packing.window

    def _token_budget(self) -> TokenBudget:
        profile, settings = self.profile, self.settings
        context = settings.context_tokens or profile.context_tokens
        if profile.context_source == "server":  # wishing for more does not make it so
            context = min(context, profile.context_tokens)
        thinking = settings.thinking_tokens
        if thinking is None:
            wanted = profile.thinks or settings.options.get("reasoning_effort", "none") != "none"
            most = min(_THINKING_TOKENS, context // 4, (profile.max_output_tokens or context) // 2)
            thinking = most if wanted else 0
        margin = 1.0 if self._own_tokenizer else ESTIMATE_MARGIN
        return TokenBudget(context, margin, thinking, settings.max_passage_tokens)

    def revisions(self) -> Revisions:
        revisions = revisions_of(self.settings, self.prompt, self.defaults)
        if not self._packed_times:
            return revisions
        context = self.packing.budget.context
        source = "user" if context == self.settings.context_tokens else self.profile.context_source
        return revisions.model_copy(
            update={
                "model_answered": self.observed.model,
                "tokenizer": self._own_tokenizer or f"{DEFAULT_ENCODING} (estimate)",
                "context_tokens": context,
                "context_source": "repacked" if self._packed_times > 1 else source,
                "adaptations": tuple(sorted(self.observed.adaptations)),
            }
        )

    def estimate(self, window_size: int) -> Spend:
        tokens = self.packing.most_prompt_tokens(window_size)
        return self.most_spent(tokens, window_size, self.packing.output_tokens(window_size))

    def most_spent(self, prompt_tokens: int, window_size: int, output_tokens: int) -> Spend:
        inputs = self.packing.in_models_tokens(prompt_tokens)
        if self.settings.service:  # hosted models are shown the schema, and bill for it
            inputs += 200 + window_size * (30 if self.scorer.gives_scores else 3)
        price = self.price
        return Spend(1, inputs, output_tokens, price.of(inputs, output_tokens) if price else None)

    def question(self, window: Sequence[Passage]) -> "_WindowQuestion":
        ids = [passage.id for passage in window]
        system, user, tokens = self.packing.render(ids)
        if tokens > (limit := self.packing.prompt_limit(len(ids))):
            detail = f"the template made {tokens} tokens of a window that has room for {limit}"
            raise _Overflow(detail, self.packing.budget.after_overflow(tokens))
        chat = ChatRequest(
            model=self.settings.model,
            server=self.profile.server,
            options=self.settings.options,
            reply=self.prompt.reply,
            count=len(ids),
            max_output_tokens=self.packing.output_tokens(len(ids)),
            thinking=self.packing.budget.thinking > 0,
            system=system,
            user=user,
        )
        return _WindowQuestion(self, chat, ids, tokens)

    async def ask(self, window: Sequence[Passage], account: Account) -> Verdict:
        try:
            verdict = await super().ask(window, account)
        except CallFailed as failure:
            if failure.cause != "context_overflow":
                raise
            fault, ours = failure.fault, self.question(window).tokens
            budget = self.packing.budget
            smaller = budget.after_overflow(ours, fault.prompt_tokens, fault.context_tokens)
            raise _Overflow(failure.detail, smaller) from None
        cuts = {p.id: self.packing.cuts[p.id] for p in window if p.id in self.packing.cuts}
        return replace(verdict, cuts=cuts, query_truncated=self.packing.query_truncated)


@dataclass
class _WindowQuestion(Question[Verdict]):
    session: LLMSession
    chat: ChatRequest
    ids: Sequence[str]
    tokens: int
    """The prompt's, by our count."""
    first: ChatRequest | None = None
    """What was asked at first, if this is a later try."""
    earlier_failure: ScorerFailure | None = None

    def __post_init__(self) -> None:
        self.request = self.chat.model_dump(mode="json")
        outputs = self.chat.max_output_tokens
        self.most_spent = self.session.most_spent(self.tokens, len(self.ids), outputs)

    def body(self, adaptations: Collection[str]) -> dict[str, Any]:
        target = self.session.settings
        body = build_body(self.chat, self.session.profile, target.service, adaptations)
        return {"model": target.served_name, **body}

    def adaptation_for(self, failure: CallFailed, tried: Collection[str]) -> str | None:
        provider = self.session.settings.service
        return adaptation_for(failure, self.body(tried), self.chat, provider, tried)

    def cost(self, reply: Reply) -> float | None:
        if not (reply.input_tokens and (price := self.session.price)):
            return None
        outputs = reply.output_tokens or 0
        return price.of(reply.input_tokens, outputs, reply.cached_tokens, reply.cache_write_tokens)

    def read(self, reply: Reply) -> Verdict:
        self._catch_unreported_faults(reply)
        if reply.refused:
            raise ScorerFailure("refusal", "the model declined to answer")
        if reply.finish == "length":
            raise ScorerFailure("cut_off", "the reply ran into the output limit")
        if reply.finish is None:
            detail = "the server gave up before the reply was finished"
            raise CallFailed("server_error", detail, retryable=True)
        verdict = read_reply(reply.text, self.chat.reply, self.ids)
        # Scores from a last try stand for an order: the other windows have none to go with them.
        return verdict if self.session.scorer.gives_scores else Verdict(order=verdict.order)

    def _catch_unreported_faults(self, reply: Reply) -> None:
        session, chars = self.session, len(self.chat.system + self.chat.user)
        # Where the context is known to be enforced or respected, a round number is a coincidence.
        may_cut = session.profile.server == "ollama" or session.profile.context_source == "assumed"
        if was_truncated(self.tokens, chars, reply.input_tokens, may_cut):
            detail = f"we sent about {self.tokens} tokens and the server read {reply.input_tokens}"
            raise CallFailed("prompt_truncated", detail)
        session.observed.model = session.observed.model or reply.model
        if reply.model not in (None, session.observed.model):
            raise CallFailed("model_changed", f"from {session.observed.model} to {reply.model}")

    def again(self, failure: ScorerFailure, reply: Reply) -> "_WindowQuestion | None":
        """The bad reply is not quoted: it can be any length, and a model would only repeat it."""
        session, packing, first = self.session, self.session.packing, self.first or self.chat
        spare = packing.budget.context - packing.in_models_tokens(self.tokens)
        form, limit = first.reply, first.max_output_tokens
        if not self.first:
            note = session.prompt.render_reask(f"{failure.detail} ({failure.cause})")
            # After a cut-off, it is probably a model that thinks without our knowing.
            wanted = limit + _EXTRA_OUTPUT_TOKENS * (failure.cause == "cut_off")
        elif self.earlier_failure and self.chat.reply != first.reply:
            raise self.earlier_failure from None  # it says more than a fault in this other form
        elif (
            failure.cause in _BAD_PERMUTATIONS
            and form != "scores"
            and session.defaults.keyed_last_try
        ):
            form, note = "scores", _KEYED_NOTE
            wanted = reply_tokens(form, len(self.ids)) + packing.budget.thinking
            if reply.input_tokens:  # the server's own count frees our margin
                spare = max(spare, packing.budget.context - reply.input_tokens - _KEYED_NOTE_TOKENS)
        else:
            return None
        limit = max(limit, min(wanted, spare, session.profile.max_output_tokens or spare))
        changes = {"user": f"{first.user}\n\n{note}", "reply": form, "max_output_tokens": limit}
        return replace(
            self, chat=first.model_copy(update=changes), first=first, earlier_failure=failure
        )
