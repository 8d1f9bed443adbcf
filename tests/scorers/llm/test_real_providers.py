"""Providers' habits, on a stand-in. The wording of errors is from their sources and bug reports."""
# ruff: noqa: E501

import json
import random

import pytest
from aiohttp import web

from listwise import LLM, Reranker
from listwise.scorers.llm.truncation import Counted, CountHistory
from listwise.transport.rejections import call_failure
from tests.support.helpers import QUICK, ids, llm, passages, through
from tests.support.server import answer, error, perfect, raw

OPENROUTER = {
    "id": "lab/thinker",
    "context_length": 131072,
    "top_provider": {"context_length": 64000, "max_completion_tokens": 32000},
    "pricing": {"prompt": "0.000002", "completion": "0.00001"},
    "supported_parameters": ["reasoning", "temperature", "response_format"],
}


def via(provider, server, model="m", **settings):
    base_url = server.root if provider.startswith("ollama") else server.url
    return LLM(model, provider=provider, base_url=base_url, retries=QUICK, **settings)


def outcomes(result):
    return [each.outcome for each in result.calls]


async def thinker(call):
    """It needs 900 tokens before its answer, whatever it is told."""
    if call.body["max_tokens"] < 1000:
        return await answer("", finish="length")(call)
    return await perfect(call)


@pytest.mark.parametrize("route", ["by name", "by address"])
def test_openrouter_is_asked_for_the_context_the_price_and_reasoning(server, monkeypatch, route):
    monkeypatch.setenv("OPENROUTER_API_BASE", server.url)
    monkeypatch.setenv("OPENROUTER_API_KEY", "sk-or-1234567890")
    server.routes, server.default = {"/v1/models": {"data": [{"id": "x"}, OPENROUTER]}}, thinker
    by_name = route == "by name"
    scorer = (
        LLM("openrouter/lab/thinker") if by_name else LLM("lab/thinker:nitro", base_url=server.url)
    )
    result = Reranker(scorer).rerank("q", passages(20, words=317))
    assert (outcomes(result), result.revisions.context_tokens) == (["ok"], 64000)
    assert not any(item.truncated for item in result.items)
    assert result.usage.cost == pytest.approx((result.usage.input_tokens * 2 + 20 * 10) / 1e6)
    assert server.calls[0].body["reasoning_effort"] == "none"


@pytest.mark.parametrize(
    ("listing", "context"),
    [
        ({"data": [{"id": "stand-in", "context_window": 32768}]}, 32768),
        ([{"id": "stand-in", "context_length": 8192, "pricing": {"input": 1}}], 8192),
        ({"data": [{"id": "another", "context_window": 32768}]}, 4096),
    ],
)
def test_a_model_list_gives_the_context_of_that_model_only(server, listing, context):
    server.routes = {"/v1/models": listing}
    assert Reranker(llm(server)).rerank("q", passages(2)).revisions.context_tokens == context


def test_llama_cpp_as_a_router_is_asked_about_the_model(server):
    async def props(call):
        context = 16384 if call.request.query.get("model") == "org/m:Q4" else 0
        return web.json_response({"default_generation_settings": {"n_ctx": context}})

    server.routes = {"/props": props}
    result = Reranker(LLM("org/m:Q4", base_url=server.url)).rerank("q", passages(2))
    assert (result.revisions.context_tokens, "grammar" in server.calls[0].body) == (16384, True)


@pytest.mark.parametrize("provider", [None, "ollama_chat"])
@pytest.mark.parametrize(("status", "context"), [(200, 32768), (404, 4096)])
def test_ollama_loads_the_model_during_warm_up(server, provider, status, context):
    async def load(call):
        if (status, call.request.path, call.body.get("model")) == (200, "/api/generate", "m"):
            server.routes["/api/ps"] = {"models": [{"name": "m:latest", "context_length": 32768}]}
        return web.json_response({}, status=status)

    server.routes, server.default = {"/api/ps": {"models": []}}, load
    scorer = via(provider, server) if provider else LLM("m", base_url=server.url)
    Reranker(scorer).warm_up()
    profile = scorer.connection().profile
    assert (profile.context_tokens, profile.confirmed) == (context, True)


SWITCHES = [
    ("azure", "gpt-5.4-mini", '"reasoning_effort": "none"', '"reasoning_effort": "low"'),
    ("openai", "gpt-5.4-mini", '"reasoning_effort": "none"', '"reasoning_effort": "low"'),
    ("gemini", "gemini-2.5-flash", '"thinkingBudget": 0', '"thinkingBudget": 1024'),
    ("anthropic", "claude-haiku-5-5", '"type": "disabled"', '"type": "adaptive"'),
    ("anthropic", "claude-haiku-4-5", '"temperature": 0', '"budget_tokens": 1024'),
    ("deepseek", "deepseek-v4-flash", '"type": "disabled"', '"type": "enabled"'),
    ("ollama_chat", "qwen3", '"think": false', '"think": true'),
    ("hosted_vllm", "qwen3", '"reasoning_effort": "none"', '"reasoning_effort": "low"'),
]


@pytest.mark.parametrize(("provider", "model", "off", "on"), SWITCHES)
def test_thinking_is_switched_off_unless_it_is_asked_for(server, provider, model, off, on):
    server.default = error(401)
    for tokens, wanted in [(None, off), (4000, on)]:
        scorer = via(provider, server, model, thinking_tokens=tokens, context_tokens=30_000)
        Reranker(scorer).rerank("q", passages(2))
        assert wanted in json.dumps(server.calls[-1].body)
    assert "temperature" not in json.dumps(server.calls[-1].body)


def test_a_model_that_cannot_stop_thinking_thinks_little_and_gets_room(server):
    scorer = through("anthropic", server, model="claude-opus-5-5")
    assert outcomes(Reranker(scorer).rerank("q", passages(2))) == ["ok"]
    body = server.calls[0].body
    assert (body["output_config"]["effort"], body["max_tokens"] > 8000) == ("low", True)


def test_a_template_is_told_to_think_when_asked(server):
    server.routes = {"/v1/models": {"data": [{"id": "stand-in", "max_model_len": 30_000}]}}
    Reranker(llm(server, thinking_tokens=4000)).rerank("q", passages(2))
    assert server.calls[0].body["chat_template_kwargs"] == {"enable_thinking": True}


@pytest.mark.parametrize(
    ("sent", "status", "message", "adaptation"),
    [
        (
            "enable_thinking",
            400,
            "chat_template is not supported for Mistral tokenizers.",
            "no_chat_template_kwargs",
        ),
        ('"system"', 400, "System role not supported", "no_system_role"),
        ('"system"', 500, "Conversation roles must alternate user/assistant/...", "no_system_role"),
    ],
)
def test_a_template_that_rejects_something_is_adapted_to(server, sent, status, message, adaptation):
    async def template(call):
        return await (error(status, message) if sent in json.dumps(call.body) else perfect)(call)

    server.routes = {"/v1/models": {"data": [{"id": "stand-in", "max_model_len": 3000}]}}
    server.default, reranker = template, Reranker(llm(server))
    first, second = (reranker.rerank("q", passages(2)) for _ in range(2))
    assert (len(first.calls), outcomes(second)) == (2, ["ok"])
    assert second.revisions.adaptations == (adaptation,)
    first_sent, last_sent = (server.calls[n].body["messages"][0]["content"] for n in (0, -1))
    assert first_sent in last_sent


def overflowing(message):
    async def behaviour(call):
        return await (error(400, message) if len(call.prompt) > 11_000 else perfect)(call)

    return behaviour


@pytest.mark.parametrize(
    "behaviour",
    [
        overflowing("This model's maximum context length is 2048 tokens."),
        overflowing("the prompt is longer than the context length"),
        thinker,
    ],
)
def test_what_one_request_learns_serves_the_next_and_replays(server, tmp_path, behaviour):
    server.default = behaviour
    requests = [(query, passages(20, words=300)) for query in ("first", "second")]
    recorded = Reranker(llm(server, record=tmp_path))
    first, second = (recorded.rerank(*each) for each in requests)
    assert (first.status, first.calls[0].outcome != "ok") == ("reranked", True)
    assert set(outcomes(second)) == {"ok"}

    calls = len(server.calls)
    for mode in ("replay", "record"):  # in another order, and with nothing learnt yet
        again = Reranker(llm(server, **{mode: tmp_path})).rerank(*requests[1])
        assert (ids(again), outcomes(again)) == (ids(second), outcomes(second))
    replayed = Reranker(llm(server, replay=tmp_path))
    assert [outcomes(replayed.rerank(*requests[0])) for _ in range(2)] == [outcomes(first)] * 2
    assert len(server.calls) == calls


def test_a_lesson_is_forgotten_in_time(server, monkeypatch):
    monkeypatch.setattr("listwise.scorers.memory._LIFETIME_SECONDS", 0)
    server.script.append(error(400, "This model's maximum context length is 2048 tokens."))
    reranker = Reranker(llm(server))
    contexts = [reranker.rerank("q", passages(20, 300)).revisions.context_tokens for _ in range(2)]
    assert contexts == [2048, 4096]


@pytest.mark.parametrize(
    "rejection",
    [
        error(
            400,
            "Could not finish the message because max_tokens or model output limit was reached.",
        ),
        error(400, code="json_validate_failed", failed_generation="max completion tokens reached"),
    ],
)
def test_an_output_limit_reported_as_a_400_gets_more_room(server, tmp_path, rejection):
    server.script.append(rejection)
    for mode in ("record", "replay"):
        result = Reranker(llm(server, **{mode: tmp_path})).rerank("q", passages(2))
        assert outcomes(result) == ["cut_off", "ok"]
    assert server.calls[1].body["max_tokens"] > 3000


@pytest.mark.parametrize(
    ("status", "said", "context", "prompt"),
    [
        (400, "the prompt is longer than the context length currently available", None, None),
        (
            400,
            "The number of tokens to keep from the initial prompt is greater than the context length",
            None,
            None,
        ),
        (
            400,
            "Trying to keep the first 6547 tokens when context the overflows. However, the model is loaded with context length of only 4096 tokens",
            4096,
            6547,
        ),
        (
            400,
            "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
            8192,
            9000,
        ),
        (
            400,
            "The decoder prompt (length 5951) is longer than the maximum model length of 4096.",
            4096,
            5951,
        ),
        (
            422,
            "`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 5000 `inputs` tokens",
            4096,
            5000,
        ),
        (500, "Context size has been exceeded.", None, None),
    ],
)
def test_an_overflow_is_known_in_every_servers_words(status, said, context, prompt):
    fault = call_failure(status, said, {}).fault
    assert (fault.cause, fault.context_tokens, fault.prompt_tokens) == (
        "context_overflow",
        context,
        prompt,
    )


@pytest.mark.parametrize("route", ["openai", "anthropic"])
@pytest.mark.parametrize(
    ("rejection", "cause", "calls"),
    [
        (error(400, "The response was filtered.", code="content_filter"), "refusal", 1),
        (error(400, "Your prompt was flagged.", code="invalid_prompt"), "refusal", 1),
        (error(403, "m requires moderation on OpenAI. Your input was flagged."), "refusal", 1),
        (error(400, "You have reached your specified API usage limits."), "rate_limited", 1),
        (
            error(500, "context deadline exceeded (Client.Timeout exceeded): context canceled"),
            "server_error",
            3,
        ),
    ],
)
def test_a_cause_is_read_rightly(server, tmp_path, route, rejection, cause, calls):
    server.default = rejection
    for mode in ("record", "replay"):
        result = Reranker(through(route, server, **{mode: tmp_path})).rerank("q", passages(2))
        assert (result.reason, len(server.calls)) == (cause, calls)


def test_geminis_wait_is_obeyed(server):
    wait = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "37s"}
    server.default = raw(json.dumps({"error": {"code": 429, "details": [wait]}}, indent=2), 429)
    result = Reranker(through("gemini", server), deadline=20).rerank("q", passages(2))
    assert (result.reason, len(server.calls)) == ("rate_limited", 1)


def test_a_cut_of_a_quarter_is_noticed_after_earlier_calls(server):
    async def cutting(call):
        return await answer(prompt_tokens=min(3000, len(call.prompt) // 4))(call)

    server.default, reranker = cutting, Reranker(llm(server, context_tokens=30_000))
    reasons = [reranker.rerank("q", passages(10, words)).reason for words in (100, 320, 330, 200)]
    assert reasons == [None, "prompt_truncated", "prompt_truncated", None]


ENGLISH = "the quick study of what makes the weather change shows that nothing is simple"
GERMAN = "die kurze Untersuchung darüber, weshalb sich das Wetter ändert, zeigt keine Gründe"
CHINESE = "天 气 为 什 么 变 化 的 研 究 表 明 没 有 简 单 答 案"
FIGURES = "17 2048 3.14 99812 rows 60 of 7305"


def counted(words, ours, theirs):
    chosen = random.Random(ours).choices(words.split(), k=ours)
    return Counted.of(" ".join(chosen), ours, theirs)


@pytest.mark.parametrize(
    ("calls", "cuts"),
    [
        ([(ENGLISH, 3000, 3900), (ENGLISH, 3000, 3000)], [False, True]),
        ([(ENGLISH, 5000, 3000), (ENGLISH, 7000, 3000)], [False, True]),
        ([(ENGLISH, 3000, 2100), (ENGLISH, 6000, 4200)], [False, False]),
        ([(ENGLISH, 200, 900), (ENGLISH, 6000, 6700)], [False, False]),  # a long chat template
        ([(ENGLISH, 3000, 3100), (CHINESE, 3000, 1900)], [False, False]),
        ([(GERMAN, 3000, 4400), (ENGLISH, 3000, 3100)], [False, False]),
        ([(FIGURES, 3000, 6000), (ENGLISH, 3000, 3000)], [False, False]),
        # One mistake does not become a habit.
        ([(ENGLISH, 900, 900), (ENGLISH, 3000, 2100), (ENGLISH, 4000, 2800)], [False, True, False]),
    ],
)
def test_earlier_counts_tell_a_cut_from_a_tokenizer(calls, cuts):
    history = CountHistory()
    assert [history.shows_cut(counted(*each)) for each in calls] == cuts


def test_a_passing_overflow_teaches_nothing_where_the_context_is_known(server):
    server.routes = {"/props": {"default_generation_settings": {"n_ctx": 32768}}}
    server.script.append(error(500, "Context size has been exceeded."))
    reranker = Reranker(llm(server))
    assert reranker.rerank("q", passages(5, 300)).status == "reranked"
    assert reranker.rerank("q", passages(20, 300)).usage.calls == 1


def test_a_lesson_does_not_refuse_another_request(server):
    server.script.append(error(400, "prompt is too long"))
    reranker = Reranker(llm(server))
    assert reranker.rerank("q", passages(4, 200)).status == "reranked"
    assert reranker.rerank("word " * 600, passages(2)).status == "reranked"


def test_one_chatty_reply_is_not_taken_for_thinking(server):
    server.script.append(answer("Sure! Here is my ranking, which", finish="length"))
    reranker = Reranker(llm(server))
    for _ in range(2):
        reranker.rerank("q", passages(2))
    assert server.calls[-1].body["max_tokens"] < 100


@pytest.mark.parametrize(
    "settings",
    [
        {"thinking_tokens": 500},
        {"options": {"thinking": {"type": "enabled", "budget_tokens": 2000}}},
    ],
)
def test_claude_always_has_room_for_its_thinking_budget(server, settings):
    Reranker(through("anthropic", server, **settings)).rerank("q", passages(2))
    body = server.calls[0].body
    assert (body["max_tokens"] > body["thinking"]["budget_tokens"], "temperature" in body) == (
        True,
        False,
    )


def test_a_later_lesson_leaves_a_recorded_request_as_it_was(server, tmp_path):
    reranker = Reranker(llm(server, record=tmp_path))
    reranker.rerank("a", passages(20, 100))
    server.default = thinker
    reranker.rerank("b", passages(2))
    assert reranker.rerank("a", passages(20, 100)).reused


def test_a_schema_that_only_some_hosts_count_is_no_cut():
    history = CountHistory()
    assert not any(history.shows_cut(counted(ENGLISH, 900, each)) for each in (1500, 910, 905))
