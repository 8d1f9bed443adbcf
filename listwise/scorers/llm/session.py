"""An `LLM` at work on one request: it packs the passages once, and asks about each window."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pydantic import Field

from listwise.errors import Cause, ScorerFailure, UsageError
from listwise.runtime.loops import computed
from listwise.runtime.threads import Stop
from listwise.scorers.base import Defaults, VisibleRequest
from listwise.scorers.llm.dialect import ChatRequest, asks_to_think
from listwise.scorers.llm.packing import Packing, TokenBudget
from listwise.scorers.llm.profile import ModelProfile, Price
from listwise.scorers.llm.prompts import Prompt
from listwise.scorers.llm.question import WindowQuestion
from listwise.scorers.llm.replies import reply_schema
from listwise.scorers.llm.settings import LLMSettings
from listwise.scorers.llm.truncation import CountHistory
from listwise.scorers.remote import RemoteScorer, RemoteSession
from listwise.text.tokens import DEFAULT_ENCODING, ESTIMATE_MARGIN, TokenCounter, load_tokenizer
from listwise.transport.attempts import CallFailed
from listwise.transport.ledger import Account
from listwise.types.budget import Spend
from listwise.types.result import ContextSource, Revisions
from listwise.types.values import Value
from listwise.types.verdict import Passage, Verdict, are_light

_THINKING_TOKENS = 8192
_LEAST_THINKING_BUDGET = 1024  # what litellm asks of Claude and Gemini for a low effort


def revisions_of(settings: LLMSettings, prompt: Prompt, defaults: Defaults) -> Revisions:
    return Revisions(
        model=settings.model,
        prompt=prompt.name,
        prompt_version=prompt.version,
        prompt_digest=prompt.digest,
        reply_schema=reply_schema(prompt.reply)["title"],
        settings=settings.that_shape_scores(defaults),
    )


class _LearnedLimits(Value):
    context_tokens: int | None = Field(None, description="As the server stated it in an overflow.")
    max_prompt: float | None = Field(None, description="What fitted, where it stated nothing.")
    thinks: bool = Field(False, description="It ran out of output room while thinking.")

    def limit(self, budget: TokenBudget) -> TokenBudget:
        context = min(budget.context, self.context_tokens or budget.context)
        return replace(budget, context=context, max_prompt=self.max_prompt or budget.max_prompt)


class _NeedsRepacking(ScorerFailure):
    """A failure that packing the request under another budget may cure."""

    def __init__(self, cause: Cause, detail: str, budget: TokenBudget, **learned: object) -> None:
        super().__init__(cause, detail)
        self.budget, self.learned = budget, learned


class LLMSession(RemoteSession):
    profile: ModelProfile
    packing: Packing

    def __init__(
        self,
        llm: RemoteScorer,
        request: VisibleRequest,
        settings: LLMSettings,
        prompt: Prompt,
        counts: CountHistory,
    ) -> None:
        super().__init__(llm, request)
        self.settings, self.prompt = settings, prompt
        self.counts, self._learned = counts, _LearnedLimits()
        self._learned_on_trial: Mapping[str, object] = {}
        self._packed_times = 0
        self.ran_out_thinking = False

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
        self._learned = self.recalled(_LearnedLimits)
        try:
            await self._pack(self._token_budget())
        except UsageError:
            if self._learned == _LearnedLimits():
                raise
            self._learned = _LearnedLimits()  # another request's trouble must not refuse this one
            await self._pack(self._token_budget())

    def can_shrink(self, failure: ScorerFailure) -> bool:
        return isinstance(failure, _NeedsRepacking) and self._packed_times == 1

    async def shrink(self, failure: ScorerFailure) -> None:
        assert isinstance(failure, _NeedsRepacking)
        try:
            await self._pack(failure.budget)
        except UsageError:
            raise failure from None
        self._learned_on_trial = failure.learned

    async def _pack(self, budget: TokenBudget) -> None:
        passages, window, stop = list(self.passages.values()), self._wanted_window, Stop()
        keep = self.settings.keep or self.defaults.keep

        def pack() -> Packing:
            packing = Packing(
                self.query, self.prompt, self.tokenizer(), budget, keep, self.instruction
            )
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
        margin = 1.0 if self._own_tokenizer else ESTIMATE_MARGIN
        budget = self._learned.limit(TokenBudget(context, margin, 0, settings.max_passage_tokens))
        is_asked = settings.options.get("reasoning_effort", "none") != "none" or (
            self.defaults.repacks_to_think and asks_to_think(settings.options)
        )
        if profile.thinks or self._learned.thinks or is_asked or settings.thinking_tokens:
            return self._with_room_to_think(budget)
        return budget

    def _with_room_to_think(self, budget: TokenBudget) -> TokenBudget:
        longest_reply = self.profile.max_output_tokens or budget.context
        usual = min(_THINKING_TOKENS, budget.context // 4, longest_reply // 2)
        chosen = self.settings.thinking_tokens
        room = usual if chosen is None else chosen
        if self._effort and self.profile.server == "litellm":
            room = max(room, _LEAST_THINKING_BUDGET)
        return replace(budget, thinking=room)

    @property
    def _effort(self) -> str | None:
        """The most that is likely to fit the room which the user gave for thinking."""
        if not ((room := self.settings.thinking_tokens) and self.profile.can_start_thinking):
            return None
        return "low" if room < 4096 else "medium" if room < 16384 else "high"

    def revisions(self) -> Revisions:
        revisions = revisions_of(self.settings, self.prompt, self.defaults)
        if not self._packed_times:
            return revisions
        context = self.packing.budget.context
        source: ContextSource
        source = "user" if context == self.settings.context_tokens else self.profile.context_source
        if context == self._learned.context_tokens or self._learned.max_prompt:
            source = "learned"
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

    def question(self, window: Sequence[Passage]) -> WindowQuestion:
        ids = [passage.id for passage in window]
        system, user, tokens = self.packing.render(ids)
        if tokens > (limit := self.packing.prompt_limit(len(ids))):
            detail = f"the template made {tokens} tokens of a window that has room for {limit}"
            raise _NeedsRepacking(
                "context_overflow", detail, self.packing.budget.after_overflow(tokens)
            )
        chat = ChatRequest(
            model=self.settings.model,
            server=self.profile.server,
            options=self.settings.options,
            reply=self.prompt.reply,
            count=len(ids),
            max_output_tokens=self.packing.output_tokens(len(ids)),
            thinking=self.packing.budget.thinking > 0,
            effort=self._effort,
            system=system,
            user=user,
        )
        return WindowQuestion(self, chat, ids, tokens)

    async def ask(self, window: Sequence[Passage], account: Account) -> Verdict:
        try:
            verdict = await super().ask(window, account)
        except ScorerFailure as failure:
            raise self._with_remedy(failure, window) from None
        if self._learned_on_trial:  # only now that they have led to an answer
            self.scorer.memory.learn(**self._learned_on_trial)
        cuts = {p.id: self.packing.cuts[p.id] for p in window if p.id in self.packing.cuts}
        return replace(verdict, cuts=cuts, query_truncated=self.packing.query_truncated)

    def _with_remedy(self, failure: ScorerFailure, window: Sequence[Passage]) -> ScorerFailure:
        budget, cause, detail = self.packing.budget, failure.cause, failure.detail
        if cause == "context_overflow" and isinstance(failure, CallFailed):
            stated, ours = failure.fault.context_tokens, self.question(window).tokens
            smaller = budget.after_overflow(ours, failure.fault.prompt_tokens, stated)
            learned: dict[str, float] = {"context_tokens": stated} if stated else {}
            # Where the context is known, the cause was this text or a busy moment.
            if not stated and self.profile.context_source == "assumed":
                learned = {"max_prompt": max(smaller.max_prompt, self.counts.longest_read)}
            return _NeedsRepacking(cause, detail, smaller, **learned)
        if cause == "cut_off" and self.ran_out_thinking and self.defaults.repacks_to_think:
            roomier = self._with_room_to_think(budget)
            if roomier.thinking > budget.thinking:
                return _NeedsRepacking(cause, detail, roomier, thinks=True)
        return failure
