"""One window as a question to a chat model: what is sent, what is read, and what is asked next."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from listwise.errors import ScorerFailure
from listwise.scorers.base import Defaults
from listwise.scorers.llm.constraints import reply_tokens
from listwise.scorers.llm.dialect import ChatRequest, adaptation_for, build_body
from listwise.scorers.llm.packing import Packing
from listwise.scorers.llm.profile import ModelProfile, Price
from listwise.scorers.llm.prompts import Prompt
from listwise.scorers.llm.replies import read_reply
from listwise.scorers.llm.settings import LLMSettings
from listwise.scorers.llm.truncation import Counted, CountHistory, was_truncated
from listwise.scorers.remote import Observed, RemoteScorer
from listwise.transport.attempts import CallFailed, Question, Reply
from listwise.types.budget import Spend
from listwise.types.verdict import Verdict

_EXTRA_OUTPUT_TOKENS = 4096

# No schema can say "each label once" of an array. Of an object's keys, it can.
_BAD_PERMUTATIONS = ("unknown_id", "duplicate_id", "omitted_id")
_KEYED_NOTE = (
    "Your last reply was rejected. Do not give a ranking this time. Score every label from 0 "
    '(irrelevant) to 1 (best), and reply with only {"scores": {"1": 0.5, ...}}.'
)
_KEYED_NOTE_TOKENS = 64


class Asker(Protocol):
    """What a question needs of its session."""

    scorer: RemoteScorer
    settings: LLMSettings
    prompt: Prompt
    profile: ModelProfile
    packing: Packing
    defaults: Defaults
    observed: Observed
    counts: CountHistory
    ran_out_thinking: bool

    @property
    def price(self) -> Price | None: ...

    def most_spent(self, prompt_tokens: int, window_size: int, output_tokens: int) -> Spend: ...


@dataclass
class WindowQuestion(Question[Verdict]):
    session: Asker
    chat: ChatRequest
    ids: Sequence[str]
    tokens: int
    """The prompt's, by our count."""
    first: ChatRequest | None = None
    """What was asked at first, if this is a later try."""
    earlier_failure: ScorerFailure | None = None
    was_thinking: bool = False
    """Whether the earlier reply held nothing but thoughts."""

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
        # An object in the middle of a thought may be only a draft.
        finds_answer = self.session.defaults.finds_answer and not reply.is_thought
        verdict = read_reply(reply.text, self.chat.reply, self.ids, finds_answer=finds_answer)
        if self._needed_room_to_think(reply) and not self.session.scorer.replaying:
            self.session.scorer.memory.learn(thinks=True)
        # Scores from a last try stand for an order: the other windows have none to go with them.
        return verdict if self.session.scorer.gives_scores else Verdict(order=verdict.order)

    def _needed_room_to_think(self, reply: Reply) -> bool:
        was_cut_off = self.earlier_failure and self.earlier_failure.cause == "cut_off"
        used_more = self.first and (reply.output_tokens or 0) > self.first.max_output_tokens
        return bool(was_cut_off and (used_more or self.was_thinking))

    def observe(self, reply: Reply) -> None:
        if not reply.input_tokens:
            return
        counted = Counted.of(self.chat.system + self.chat.user, self.tokens, reply.input_tokens)
        if self.session.counts.shows_cut(counted):
            raise self._truncation(reply)

    def _truncation(self, reply: Reply) -> CallFailed:
        detail = f"we sent about {self.tokens} tokens and the server read {reply.input_tokens}"
        return CallFailed("prompt_truncated", detail)

    def _catch_unreported_faults(self, reply: Reply) -> None:
        session, chars = self.session, len(self.chat.system + self.chat.user)
        # Where the context is known to be enforced or respected, a round number is a coincidence.
        may_cut = session.profile.server == "ollama" or session.profile.context_source == "assumed"
        if was_truncated(self.tokens, chars, reply.input_tokens, may_cut):
            raise self._truncation(reply)
        session.observed.note_model(reply.model)

    def again(self, failure: ScorerFailure, reply: Reply) -> "WindowQuestion | None":
        """The bad reply is not quoted: it can be any length, and a model would only repeat it."""
        session, packing, first = self.session, self.session.packing, self.first or self.chat
        spare = packing.budget.context - packing.in_models_tokens(self.tokens)
        form, limit = first.reply, first.max_output_tokens
        if failure.cause == "cut_off" and not reply.text.lstrip().startswith(("{", "[", "`")):
            session.ran_out_thinking = True  # it had not begun its answer
        if failure.cause == "refusal" and isinstance(failure, CallFailed):
            return None  # a filter would say the same again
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
            self,
            chat=first.model_copy(update=changes),
            first=first,
            earlier_failure=failure,
            was_thinking=not reply.text.strip() or "<think>" in reply.text,
        )
