"""The `LLM` scorer."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

from listwise.errors import ScorerFailure, UsageError, checking
from listwise.runtime.loops import SHARED_LOOP, PerProcess, run_blocking, run_on
from listwise.scorers.base import Scorer, StartOver, deadline_passed
from listwise.scorers.defaults import Defaults
from listwise.scorers.llm.profile import Facts, Price
from listwise.scorers.llm.prompts import load_prompt
from listwise.scorers.llm.replies import reply_schema, validator
from listwise.scorers.llm.session import LLMJudge
from listwise.scorers.llm.settings import LLMSettings, Retries
from listwise.text.narrowing import Keep
from listwise.text.tokens import DEFAULT_ENCODING, load_tokenizer
from listwise.transport.endpoint import PROBE_SECONDS, Endpoint
from listwise.transport.ledger import Job, Place
from listwise.transport.recording import Recording, RequestFixture
from listwise.transport.target import Target
from listwise.types.result import Revisions
from listwise.types.values import digest
from listwise.types.verdict import Passage, Verdict

# A call may take this much longer than the recent average and still be expected to fit.
_PACE_MARGIN = 1.25


class LLM(Scorer):
    """A chat model that ranks a window of passages at a time.

    Args:
        model: "PROVIDER/NAME", or with a `base_url` the server's own name for it.
        base_url: A server that speaks OpenAI's protocol, or that of `provider`.
        provider: A litellm provider, such as "anthropic".
        api_key: The key itself. Prefer `api_key_env`, which can also be pickled.
        api_key_env: The environment variable that holds the key.
        prompt: A built-in NAME@VERSION, or the path of your own file.
        context_tokens: By default from the server, or else from litellm's table.
        tokenizer: The model's own, by Hugging Face name or path, for exact counts.
        max_passage_tokens: Longer passages are cut, however large the context.
        keep: Which part of a long passage stays. By default "best_first": what bears on the query.
        thinking_tokens: Output room for reasoning. By default thinking is off where it can be.
        max_concurrency: Calls at once, over all requests. By default what the server can bear.
        attempt_timeout: Seconds for one call. By default half the deadline, and at least 30.
        retries: How often to try again, and when to stop calling a failing endpoint.
        price: US dollars for a million input and output tokens, if the table lacks them.
        options: Further parameters, sent as they are. None removes one of ours.
        record: A folder to store calls in. Answers that it already holds are reused.
        replay: A folder to answer from, with no network. A miss raises `ReplayMiss`.
    """

    max_window = 1000

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        provider: str | None = None,
        api_key: str | None = None,
        api_key_env: str | None = None,
        prompt: str | PathLike[str] = "rank@1",
        context_tokens: int | None = None,
        tokenizer: str | None = None,
        max_passage_tokens: int = 1024,
        keep: Keep | None = None,
        thinking_tokens: int | None = None,
        max_concurrency: int | None = None,
        attempt_timeout: float | None = None,
        retries: Retries | None = None,
        price: tuple[float, float] | None = None,
        options: Mapping[str, Any] | None = None,
        record: str | PathLike[str] | None = None,
        replay: str | PathLike[str] | None = None,
    ) -> None:
        if price is not None and not (len(price) == 2 and min(price) > 0):
            raise UsageError("price is (input, output), both above 0. Leave it out if it is free.")
        with checking("LLM"):
            self.settings = LLMSettings(
                model=model,
                context_tokens=context_tokens,
                tokenizer=tokenizer,
                max_passage_tokens=max_passage_tokens,
                keep=keep,
                thinking_tokens=thinking_tokens,
                max_concurrency=max_concurrency,
                attempt_timeout=attempt_timeout,
                retries=retries or Retries(),
                price=price and Price(input=price[0], output=price[1]),
                options=options or {},
            )
        if record and replay:
            raise UsageError("Give record or replay, not both.")
        self.target = Target.named(model, provider, base_url, api_key, api_key_env)
        self.prompt, self.prompt_reference = load_prompt(prompt), str(prompt)
        self.replaying = bool(replay)
        folder = replay or record
        self.recording = (
            Recording(Path(folder).absolute(), replaying=self.replaying) if folder else None
        )
        self._endpoint: PerProcess[Endpoint] = PerProcess()

    def endpoint(self) -> Endpoint:
        return self._endpoint.get(lambda: Endpoint(self.target, self.settings))

    def load(self) -> None:
        import tenacity  # noqa: F401

        facts = self._stored_facts()
        if not self.replaying:
            endpoint = self.endpoint()
            if facts is None and not endpoint.was_probed:
                run_blocking(endpoint.discover())
        encoding = (facts or endpoint.facts).encoding
        load_tokenizer(self.settings.tokenizer or encoding or DEFAULT_ENCODING)
        validator(self.prompt.reply)

    def close(self) -> None:
        if (endpoint := self._endpoint.take()) and (closing := run_blocking(endpoint.retire())):
            closing.result()

    def seconds_unavailable(self) -> float:
        return self._endpoint.value.breaker.seconds_open if self._endpoint.value else 0.0

    def capacity(self) -> int:
        facts = self._stored_facts() or self.endpoint().facts
        return self.settings.max_concurrency or facts.concurrency

    def defaults(self) -> Defaults:
        return (self._stored_facts() or Facts()).defaults

    def revisions(self) -> Revisions:
        return Revisions(
            settings=self.settings.that_shape_scores(self.defaults()),
            model=self.settings.model,
            prompt=self.prompt.name,
            prompt_version=self.prompt.version,
            prompt_digest=self.prompt.digest,
            reply_schema=reply_schema(self.prompt.reply)["title"],
        )

    async def facts(self, seconds: float = PROBE_SECONDS) -> Facts:
        """What is known about the model. A recording keeps to what its prompts were packed for."""
        if stored := self._stored_facts():
            return stored
        facts = self.endpoint().facts
        if not facts.confirmed:
            facts = await run_on(SHARED_LOOP, self.endpoint().discover(seconds))
        if self.recording:
            self.recording.save_facts(self.settings.model, facts)
        return facts

    async def start(self, job: Job) -> LLMJudge:
        if self.recording and self.replaying:
            noted = self.recording.request(self._request_key(job))
            if noted.timed_out:
                raise deadline_passed()
            return await self._judge(job, noted.facts or await self.facts(), noted.turns)

        noted = RequestFixture(timed_out=True)
        try:
            # A server that was down when we loaded is asked again, but briefly.
            facts = await self.facts(min(PROBE_SECONDS, job.deadline.left / 3))
            turns = self._turns(job) if job.budget.reduce_depth else None
            judge = await self._judge(job, facts, turns)
            noted = RequestFixture(facts=None if facts.confirmed else facts, turns=turns)
            return judge
        except UsageError:
            noted = RequestFixture()
            raise
        finally:
            if self.recording:
                self.recording.save_request(self._request_key(job), noted)

    async def _judge(self, job: Job, facts: Facts, turns: int | None) -> LLMJudge:
        judge = LLMJudge(self, job, facts, turns)
        await judge.pack()
        return judge

    async def score(self, query: str, candidates: Sequence[Passage]) -> Verdict:
        """Judge exactly this window. A `Reranker` also shrinks windows to fit the context."""
        await asyncio.to_thread(self.load)
        job = Job(query, candidates, window=len(candidates))
        judge = await self.start(job)
        try:
            if judge.packing.window == len(candidates):
                verdict = await judge.judge(candidates, Place(1, 1))
                return replace(verdict, cuts=job.cuts, query_truncated=job.query_truncated)
        except StartOver:
            pass
        raise ScorerFailure("context_overflow", f"{len(candidates)} passages do not fit at once")

    def _stored_facts(self) -> Facts | None:
        return self.recording.facts(self.settings.model) if self.recording else None

    def _turns(self, job: Job) -> int | None:
        """How many calls in a row are likely to fit before the deadline, at the recent pace."""
        pace = self.endpoint().seconds_per_call
        return int(job.deadline.left / (pace * _PACE_MARGIN)) if pace else None

    def _request_key(self, job: Job) -> str:
        openings = [(each.id, len(each.text), each.text[:200]) for each in job.passages]
        return digest([self.settings.model, self.prompt.digest, job.query[:10_000], openings])

    def __repr__(self) -> str:
        where = f", base_url={self.target.base_url!r}" if self.target.base_url else ""
        return f"LLM({self.settings.model!r}{where}, prompt='{self.prompt}')"

    def __getstate__(self) -> dict[str, Any]:
        if self.target.api_key:
            raise UsageError(
                "Pickling this LLM would copy its key. Put the key in an environment variable "
                "and name that with api_key_env."
            )
        return vars(self)

    def __deepcopy__(self, memo: object) -> Self:
        """Frameworks copy their components, and a copy must not double the concurrency limit."""
        return self
