"""An `LLM` at work on one request."""

import asyncio
import math
import time
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from listwise.errors import ScorerFailure, UsageError
from listwise.runtime.loops import SHARED_LOOP, Background, run_on
from listwise.scorers.base import Interrupted, Judge, StartOver
from listwise.scorers.llm.dialect import build_body
from listwise.scorers.llm.packing import Packing, Room
from listwise.scorers.llm.profile import Facts
from listwise.scorers.llm.truncation import was_truncated
from listwise.text.tokens import DEFAULT_ENCODING, load_tokenizer
from listwise.transport.attempts import Attempt, CallFailed, ChatRequest, Fault, Reply
from listwise.transport.exchange import Conversation
from listwise.transport.ledger import Job, Place
from listwise.transport.recording import Ending
from listwise.types.budget import Spend
from listwise.types.result import Call, Revisions
from listwise.types.verdict import Passage, Verdict

if TYPE_CHECKING:
    from listwise.scorers.llm.scorer import LLM

# Other tokenizers need about this many more tokens than ours for the same prose.
ESTIMATE_MARGIN = 1.25
_THINKING_TOKENS = 8192


class LLMJudge(Judge):
    def __init__(self, llm: "LLM", job: Job, facts: Facts, turns: int | None) -> None:
        super().__init__(llm, job)
        self._llm, self._turns = llm, turns
        self.facts, self.settings, self.prompt = facts, llm.settings, llm.prompt
        self.provider, self.endpoint = llm.target.provider, llm.endpoint
        self.gives_scores = llm.prompt.reply == "scores"
        self._price = self.settings.price or facts.price
        self._tokenizer = load_tokenizer(
            self.settings.tokenizer or facts.encoding or DEFAULT_ENCODING
        )
        self._counts_exactly = bool(self.settings.tokenizer or facts.encoding)
        self._model_answered: str | None = None
        self._adaptations: set[str] = set()
        self._repacked = False
        if job.budget.max_cost and not self._price:
            raise UsageError(f"max_cost needs a price for {self.settings.model!r}; pass price=.")

    async def pack(self, room: Room | None = None) -> None:
        keep = self.settings.keep or self.facts.defaults.keep
        packing = Packing(self.job, self.prompt, self._tokenizer, room or self._room(), keep)
        # Tokenisers let go of the interpreter's lock at every passage. On the caller's loop, each
        # would then wait for the busy shared loop to hand it back, and deadlines would wait too.
        await run_on(SHARED_LOOP, packing.pack())
        self.packing = packing
        self.max_window = (
            self.job.window if packing.window == len(self.job.passages) else packing.window
        )
        self.job.cuts, self.job.query_truncated = dict(packing.cuts), packing.query_truncated

    def _room(self) -> Room:
        facts, settings = self.facts, self.settings
        context = settings.context_tokens or facts.context_tokens
        if facts.context_source == "server":  # wishing for more does not make it so
            context = min(context, facts.context_tokens)
        thinking = settings.thinking_tokens
        if thinking is None:
            wanted = facts.thinks or settings.options.get("reasoning_effort", "none") != "none"
            most = min(_THINKING_TOKENS, context // 4, (facts.max_output_tokens or context) // 2)
            thinking = most if wanted else 0
        margin = 1.0 if self._counts_exactly else ESTIMATE_MARGIN
        return Room(context, margin, thinking, settings.max_passage_tokens)

    def revisions(self) -> Revisions:
        context = self.packing.room.context
        source = "user" if context == self.settings.context_tokens else self.facts.context_source
        return self._llm.revisions().model_copy(
            update={
                "settings": self.settings.that_shape_scores(self.facts.defaults),
                "model_answered": self._model_answered,
                "tokenizer": self._tokenizer.name + ("" if self._counts_exactly else " (estimate)"),
                "context_tokens": context,
                "context_source": "repacked" if self._repacked else source,
                "adaptations": tuple(sorted(self._adaptations)),
            }
        )

    def estimate(self, window_size: int) -> Spend:
        tokens = self.packing.most_prompt_tokens(window_size)
        return self.most_spent(tokens, window_size, self.packing.output_tokens(window_size))

    def most_spent(self, prompt_tokens: int, window_size: int, output_tokens: int) -> Spend:
        inputs = self.packing.in_models_tokens(prompt_tokens)
        if self.provider:  # hosted models are shown the schema, and bill for it
            inputs += 200 + window_size * (30 if self.gives_scores else 3)
        cost = self._price.of(inputs, output_tokens) if self._price else None
        return Spend(1, inputs, output_tokens, cost)

    def spent_on(self, attempt: Attempt) -> Spend:
        reply = attempt.reply or Reply()
        inputs, outputs = reply.input_tokens or 0, reply.output_tokens or 0
        cached, written = reply.cached_tokens, reply.cache_write_tokens
        cost = self._price.of(inputs, outputs, cached, written) if self._price and inputs else None
        return Spend(1, inputs, outputs, cost)

    def has_time_for(self, calls_per_round: Sequence[int]) -> bool:
        at_once = self.settings.max_concurrency or self.facts.concurrency
        turns = sum(math.ceil(calls / at_once) for calls in calls_per_round)
        return self._turns is None or turns <= self._turns

    def check_reply(self, reply: Reply, request: ChatRequest, prompt_tokens: int) -> None:
        """Catch the faults that a server does not report."""
        chars = len(request.system + request.user)
        # Where the context is known to be enforced or respected, a round number is a coincidence.
        may_cut = self.facts.server == "ollama" or self.facts.context_source == "assumed"
        if was_truncated(prompt_tokens, chars, reply.input_tokens, may_cut):
            detail = (
                f"we sent about {prompt_tokens} tokens and the server read {reply.input_tokens}"
            )
            raise CallFailed(Fault(cause="prompt_truncated", detail=detail))
        self._model_answered = self._model_answered or reply.model
        if reply.model not in (None, self._model_answered):
            detail = f"from {self._model_answered} to {reply.model}"
            raise CallFailed(Fault(cause="model_changed", detail=detail))

    def preview(self, window: Sequence[Passage]) -> dict[str, Any]:
        request, _ = self._request([passage.id for passage in window])
        return {
            "model": self._llm.target.model,
            **build_body(request, self.facts, self.provider, ()),
        }

    async def judge(self, window: Sequence[Passage], place: Place) -> Verdict:
        ids = [passage.id for passage in window]
        request, tokens = self._request(ids)
        try:
            if tokens > (limit := self.packing.prompt_limit(len(ids))):
                detail = f"the template made {tokens} tokens of a window that has room for {limit}"
                raise CallFailed(Fault(cause="context_overflow", detail=detail))
            return await self._converse(request, ids, tokens, place)
        except CallFailed as failure:
            if failure.cause != "context_overflow" or self._repacked:
                raise
            raise StartOver(partial(self._repack, failure.fault, tokens)) from None

    async def _repack(self, fault: Fault, tokens: int) -> None:
        self._repacked = True
        try:
            await self.pack(self.packing.room.after_overflow(fault, tokens))
        except UsageError:
            raise CallFailed(fault) from None

    def _request(self, ids: list[str]) -> tuple[ChatRequest, int]:
        system, user, tokens = self.packing.render(ids)
        request = ChatRequest(
            model=self.settings.model,
            server=self.facts.server,
            options=self.settings.options,
            reply=self.prompt.reply,
            count=len(ids),
            max_output_tokens=self.packing.output_tokens(len(ids)),
            thinking=self.packing.room.thinking > 0,
            system=system,
            user=user,
        )
        return request, tokens

    async def _converse(
        self, request: ChatRequest, ids: list[str], tokens: int, place: Place
    ) -> Verdict:
        recording = self._llm.recording
        tape = recording.tape_for(request) if recording else None
        conversation = Conversation(self, request, ids, tokens, tape, place)
        live = None if tape else Background(conversation.run())
        verdict: Verdict | None = None
        ending: Ending = "failed"
        try:
            verdict = await (live.aresult() if live else conversation.run())
            ending = "answered"
            return verdict
        except (asyncio.CancelledError, Interrupted):
            ending = "cancelled"
            raise
        except ScorerFailure:
            if tape and tape.ending == "cancelled":  # the failure came too late to count
                raise Interrupted from None
            raise
        finally:
            # Settled before waiting for any clean-up, so that the deadline cannot cut it short.
            attempts = _snapshot(conversation, ending == "cancelled")
            self._account(attempts, ids, verdict, place)
            try:
                if recording and live:
                    recording.save(request, attempts, ending)
            finally:
                if live:
                    await live.acancel()

    def _account(
        self, attempts: list[Attempt], ids: list[str], verdict: Verdict | None, place: Place
    ) -> None:
        for number, attempt in enumerate((each for each in attempts if each.sent), 1):
            fault, answered = attempt.fault, attempt.reply is not None
            if answered:
                self._adaptations.update(attempt.adaptations)
            self.job.calls.append(
                Call(
                    round=place.round,
                    window=place.window,
                    attempt=number,
                    ids=ids,
                    order=verdict.order if verdict and not fault else None,
                    input_digest=attempt.request.digest,
                    input_tokens=attempt.reply and attempt.reply.input_tokens,
                    output_tokens=attempt.reply and attempt.reply.output_tokens,
                    cost=self.spent_on(attempt).cost,
                    seconds=attempt.seconds,
                    outcome=fault.cause if fault else "ok" if answered else "cancelled",
                    detail=fault.detail if fault else "",
                )
            )


def _snapshot(conversation: Conversation, cancelled: bool) -> list[Attempt]:
    """Copies, because a cancelled conversation may still be winding down on another thread."""
    attempts = [attempt.model_copy() for attempt in conversation.attempts]
    if cancelled and attempts and attempts[-1].fault is None:
        last = attempts[-1]
        last.reply = None  # it came too late to count
        if last.sent and not last.seconds:
            last.seconds = time.monotonic() - conversation.sent_at
    return attempts
