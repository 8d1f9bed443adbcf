"""What each kind of server is sent, and what is learnt from it."""

import json

import pytest
from aiohttp import web

from listwise import LLM, Passage, Reranker, UsageError
from listwise.scorers.llm.truncation import was_truncated
from tests.support.helpers import ids, llm, passages, through
from tests.support.server import answer, error, perfect

LLAMA_CPP = {"/props": {"default_generation_settings": {"n_ctx": 3000}, "total_slots": 4}}
VLLM = {"/v1/models": {"data": [{"id": "stand-in", "max_model_len": 3000}]}}
LORA = {
    "/v1/models": {"data": [{"id": "b", "max_model_len": 3000}, {"id": "stand-in", "parent": "b"}]}
}
OLLAMA = {
    "/v1/models": {"data": [{"id": "stand-in:latest", "owned_by": "library"}]},
    "/api/ps": {"models": [{"name": "stand-in:latest", "context_length": 3000}]},
}
INSTANCE = {"id": "stand-in", "config": {"context_length": 3000}}
LM_STUDIO = {
    "/api/v1/models": {"models": [{"max_context_length": 9, "loaded_instances": [INSTANCE]}]}
}


@pytest.mark.parametrize(
    ("routes", "concurrency", "parameters"),
    [
        (LLAMA_CPP, 1, {"grammar", "chat_template_kwargs"}),
        (VLLM, 16, {"response_format", "chat_template_kwargs"}),
        (LORA, 16, {"response_format", "chat_template_kwargs"}),
        (OLLAMA, 1, {"response_format", "reasoning_effort"}),
        (LM_STUDIO, 1, {"response_format"}),
    ],
)
def test_a_local_server_is_recognised_once(server, routes, concurrency, parameters):
    server.routes = routes
    scorer = llm(server, context_tokens=100_000)
    revisions = Reranker(scorer).rerank("q", passages(3)).revisions
    assert (revisions.context_tokens, revisions.context_source) == (3000, "server")
    assert scorer.capacity() == concurrency
    assert server.calls[0].body.keys() == {
        "model",
        "messages",
        "max_tokens",
        "temperature",
        *parameters,
    }
    probes = len(server.gets)
    Reranker(scorer).rerank("q", passages(3))
    assert len(server.gets) == probes


def test_llama_cpp_gets_a_schema_when_the_grammar_would_be_too_large(server):
    server.routes = LLAMA_CPP
    Reranker(llm(server)).rerank("q", passages(11))
    body = server.calls[0].body
    assert "grammar" not in body
    assert body["response_format"]["json_schema"]["schema"]["properties"]["ranking"] == {
        "type": "array",
        "items": {"type": "integer", "enum": list(range(1, 12))},
        "minItems": 11,
        "maxItems": 11,
    }


def test_a_servers_model_name_goes_verbatim(server):
    Reranker(LLM("openai/gpt-oss-20b", base_url=server.url)).rerank("q", passages(2))
    assert server.calls[0].body["model"] == "openai/gpt-oss-20b"


@pytest.fixture
def hosted(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test-1234567890")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    return server


def test_openai_gets_the_tables_context_and_price_with_no_probe(hosted):
    hosted.default = answer(prompt_tokens=1000)
    result = Reranker(LLM("openai/gpt-4o-mini")).rerank("q", passages(2))
    assert (result.revisions.context_source, result.revisions.tokenizer) == ("table", "o200k_base")
    assert result.usage.cost == pytest.approx((1000 * 0.15 + 20 * 0.6) / 1e6)
    assert (hosted.calls[0].body["model"], hosted.gets) == ("gpt-4o-mini", [])


def test_a_reasoning_model_gets_no_temperature_and_room_to_think(hosted):
    Reranker(LLM("openai/gpt-5")).rerank("q", passages(2))
    body = hosted.calls[0].body
    assert not body.keys() & {"temperature", "max_tokens"}
    assert body["max_completion_tokens"] > 8000


def test_cache_writes_are_turned_off_and_counted_if_they_happen(hosted):
    async def cached(call):
        body = call.completion(call.perfect_answer(), prompt_tokens=1000)
        body["usage"]["prompt_tokens_details"] = {"cached_tokens": 100, "cache_write_tokens": 800}
        return web.json_response(body)

    hosted.default = cached
    result = Reranker(LLM("openai/gpt-6-luna")).rerank("q", passages(2))
    assert hosted.calls[0].body["prompt_cache_options"] == {"mode": "explicit"}
    assert hosted.calls[0].body["reasoning_effort"] == "none"
    assert result.usage.cost == pytest.approx(
        (100 * 0.1 + 100 * 0.01 + 800 * 0.125 + 20 * 0.5) / 1e6
    )


def test_an_unknown_price_or_usage_is_null_not_zero(server):
    invented = through("anthropic", server, model="claude-invented-9")
    assert Reranker(invented).rerank("q", passages(2)).usage.cost is None
    assert Reranker(llm(server, price=(1, 2))).rerank("q", passages(2)).usage.cost > 0
    server.script.append(answer(prompt_tokens=0))
    assert Reranker(llm(server, price=(1, 2))).rerank("q", passages(30)).usage.cost is None


@pytest.mark.parametrize("prompt", ["rank@1", "score@1"])
def test_anthropic_gets_a_schema_without_bounds(server, prompt):
    scorer = through("anthropic", server, model="claude-haiku-5-5", prompt=prompt)
    assert ids(Reranker(scorer).rerank("q", passages(3))) == ["d2", "d1", "d0"]
    sent = json.dumps(server.calls[0].body)
    assert "json_schema" in sent
    assert not any(word in sent for word in ("Items", "minimum", "temperature"))


def test_a_parameter_that_litellm_refuses_is_learnt_without_a_call(server):
    result = Reranker(through("gemini", server, model="gemini-3.5-flash-lite")).rerank(
        "q", passages(2)
    )
    assert (result.status, result.usage.calls, len(server.calls)) == ("reranked", 1, 1)
    assert "temperature" not in server.calls[0].body["generationConfig"]


def rejecting(parameter, message):
    async def behaviour(call):
        rejected = parameter in json.dumps(call.body)
        return await (error(400, message) if rejected else perfect)(call)

    return behaviour


@pytest.mark.parametrize(
    ("route", "parameter", "message", "lesson"),
    [
        ("openai", "temperature", "Unsupported value: 'temperature'", "no_temperature"),
        ("openai", "max_tokens", "Use max_completion_tokens, not max_tokens", "other_output_limit"),
        ("openai", "response_format", "response_format is not supported", "no_response_format"),
        ("openai", "minItems", "Invalid schema: 'minItems' is not permitted", "no_schema_bounds"),
        ("gemini", "minItems", "INVALID_ARGUMENT", "no_schema_bounds"),
    ],
)
def test_a_rejected_parameter_is_learnt_once_and_recorded(
    server, route, parameter, message, lesson
):
    server.default = rejecting(parameter, message)
    reranker = Reranker(through(route, server))
    first, second = (reranker.rerank("q", passages(2)) for _ in range(2))
    assert [each.outcome for each in first.calls + second.calls] == ["bad_request", "ok", "ok"]
    assert first.revisions.adaptations == second.revisions.adaptations == (lesson,)


def test_a_lesson_that_did_not_help_is_forgotten(server):
    server.script.extend([error(400, "Blocked: a passage about temperature")] * 2)
    reranker = Reranker(llm(server))
    assert reranker.rerank("q", passages(2)).reason == "bad_request"
    assert reranker.rerank("q", passages(2)).revisions.adaptations == ()
    assert server.calls[-1].body["temperature"] == 0


def test_the_users_own_option_is_never_dropped(server):
    server.default = rejecting("temperature", "Unsupported value: 'temperature'")
    result = Reranker(llm(server, options={"temperature": 0.5})).rerank("q", passages(2))
    assert (result.reason, len(server.calls)) == ("bad_request", 1)
    assert (
        Reranker(llm(server, options={"temperature": None})).rerank("q", passages(2)).usage.calls
        == 1
    )


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
def test_an_answer_in_the_reasoning_field_is_read_just_as_strictly(server, field):
    server.script.append(answer("", **{field: 'I think {"ranking": [1, 2]}'}))
    server.default = answer("", **{field: '{"ranking": [2, 1]}'})
    result = Reranker(llm(server)).rerank("q", passages(2))
    assert ([each.outcome for each in result.calls], ids(result)) == (
        ["invalid_json", "ok"],
        ["d1", "d0"],
    )


def test_unexpected_thinking_gets_more_room_on_the_reask(server):
    server.script.append(answer("<think>Well", finish="length"))
    assert Reranker(llm(server)).rerank("q", passages(2)).status == "reranked"
    first, second = (call.body["max_tokens"] for call in server.calls)
    assert first < 100 < 3000 < second < 4096


@pytest.mark.parametrize(
    ("sent", "chars", "reported", "cut"),
    [
        (10_000, 45_000, 2050, True),
        (10_000, 45_000, 3333, True),
        (3400, 4400, 2050, True),  # Chinese, cut by Ollama
        (3400, 4400, 1200, False),  # Chinese, by a far thriftier tokenizer
        (3400, 15_000, 2400, False),
        (3400, 15_000, 6000, False),
        (3400, 15_000, None, False),
        (1369, 6000, 1023, False),
        (300, 1400, 120, False),
    ],
)
def test_a_cut_prompt_is_told_from_another_tokenizer(sent, chars, reported, cut):
    assert was_truncated(sent, chars, reported, may_cut=True) == cut


async def test_an_llm_scores_one_window_like_any_scorer(server):
    window = [Passage("a", {"text": "value=1"}), Passage("b", {"text": "value=2"})]
    assert (await llm(server).score("q", window)).order == ("b", "a")


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("openai/gpt-4o-mini", {}, "set OPENAI_API_KEY"),
        ("anthropic/claude-haiku-4-5", {}, "set ANTHROPIC_API_KEY"),
        ("openai/gpt-4o-mini", {"api_key_env": "NOT_SET_ANYWHERE"}, "set NOT_SET_ANYWHERE"),
        ("gpt-4o-mini", {}, "'openai/gpt-4o-mini'"),
        ("Qwen/Qwen3-8B", {}, "give its base_url"),
        ("m", {"base_url": "localhost:8080"}, "must look like"),
        ("m", {"base_url": "http://me:secret@127.0.0.1/v1"}, "no credentials"),
        ("openai/x", {"options": {"stream": True}}, "stream cannot be set"),
        ("openai/x", {"context_tokens": 0}, "context_tokens"),
    ],
)
def test_a_bad_setting_raises_before_any_call(model, settings, message):
    with pytest.raises(UsageError, match=message):
        Reranker(LLM(model, **settings)).warm_up()


def test_an_error_that_quotes_the_request_blames_only_what_it_names(server):
    async def quoting(call):
        if "response_format" not in call.body:
            return await perfect(call)
        problem = {"loc": ["body", "response_format"], "msg": "Extra input", "input": call.body}
        return web.json_response({"detail": [problem]}, status=422)

    server.default = quoting
    result = Reranker(llm(server)).rerank("q", passages(2))
    assert (result.usage.calls, result.revisions.adaptations) == (2, ("no_response_format",))


def test_a_gateway_that_fails_one_probe_does_not_hide_the_server(server):
    server.routes = VLLM | {"/props": error(502)}
    assert Reranker(llm(server)).rerank("q", passages(2)).revisions.context_tokens == 3000


def test_a_long_header_and_an_odd_cookie_do_no_harm(server, caplog):
    async def behaviour(call):
        headers = {"x-policy": "a" * 20_000, "set-cookie": "a b{=1"}
        return web.json_response(call.completion(call.perfect_answer()), headers=headers)

    server.default = behaviour
    assert (Reranker(llm(server)).rerank("q", passages(2)).status, caplog.text) == ("reranked", "")
