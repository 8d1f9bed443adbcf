import logging
import pickle
import textwrap
import traceback

import pytest

from listwise import LLM, Reranker, RerankFailed, UsageError
from tests.support.helpers import ROOT, llm, passages, run_python, through
from tests.support.server import Server, error, raw

KEY = "sk-SECRET-0123456789"
AMBIENT = {
    "OPENAI_API_KEY": "SECRET-key",
    "OPENAI_ADMIN_KEY": "SECRET-admin",
    "OPENAI_ORG_ID": "SECRET-org",
    "OPENAI_ORGANIZATION": "SECRET-org",
    "OPENAI_PROJECT_ID": "SECRET-project",
    "OPENAI_CUSTOM_HEADERS": "X-Gateway: SECRET-header\nAuthorization: Bearer SECRET-bearer",
    "ANTHROPIC_API_KEY": "SECRET-anthropic",
}


@pytest.mark.parametrize(
    "provider", [None, "openai", "anthropic", "hosted_vllm", "together_ai", "nebius"]
)
def test_ambient_credentials_never_go_to_a_base_url(server, monkeypatch, provider):
    for name, value in AMBIENT.items():
        monkeypatch.setenv(name, value)
    result = Reranker(llm(server, provider=provider)).rerank("q", passages(2))
    assert result.status == "reranked"
    for request in [*server.gets, *(call.request for call in server.calls)]:
        assert "SECRET" not in f"{request.headers} {request.url}"


def test_a_key_that_was_given_for_the_server_is_sent(server, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY + "\n")
    Reranker(llm(server, api_key_env="MY_KEY")).rerank("q", passages(2))
    assert server.calls[0].headers["authorization"] == f"Bearer {KEY}"
    assert server.gets[0].headers["authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize("route", ["openai", "anthropic", "gemini"])
def test_passages_follow_neither_a_redirect_nor_a_proxy_from_loopback(server, monkeypatch, route):
    with Server() as elsewhere:
        monkeypatch.setenv("HTTP_PROXY", elsewhere.root)
        server.default = raw("", 307, headers={"location": f"{elsewhere.url}/chat/completions"})
        assert Reranker(through(route, server)).rerank("q", passages(2)).status == "fallback"
        assert server.calls
        assert (elsewhere.calls, elsewhere.gets) == ([], [])


@pytest.mark.parametrize("route", ["openai", "anthropic", "gemini"])
def test_a_server_that_echoes_the_key_and_the_text_leaks_neither(server, caplog, tmp_path, route):
    async def echo(call):
        return await error(400, f"Bad key {KEY} for {call.prompt}")(call)

    server.default = echo
    caplog.set_level(logging.DEBUG)
    scorer = through(route, server, api_key=KEY, record=tmp_path)
    query, candidates = "PRIVATE query", ["PRIVATE one", "PRIVATE two"]
    result = Reranker(scorer).rerank(query, candidates)
    with pytest.raises(RerankFailed) as raised:
        Reranker(scorer, on_failure="raise").rerank(query, candidates)

    shown = [caplog.text, repr(scorer), repr(vars(scorer)), result.model_dump_json()]
    for text in [*shown, *traceback.format_exception(raised.value)]:
        assert "SECRET" not in text
        assert "PRIVATE" not in text
    assert "bad_request" in caplog.text
    assert not any("SECRET" in path.read_text() for path in tmp_path.iterdir())


def test_a_pickle_names_the_variable_and_refuses_a_literal_key(server, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    reranker = Reranker(llm(server, api_key_env="MY_KEY"))
    reranker.rerank("q", passages(2))
    assert b"MY_KEY" in pickle.dumps(reranker)
    assert b"SECRET" not in pickle.dumps(reranker)
    with pytest.raises(UsageError, match="api_key_env"):
        pickle.dumps(Reranker(LLM("openai/x", api_key=KEY)))


def test_litellm_leaves_the_process_as_it_was(server, tmp_path):
    (tmp_path / ".env").write_text("FROM_DOTENV=1\n")
    program = f"""
        import logging, os, sys, warnings
        from listwise import LLM, Reranker

        def watch(event, arguments):
            if event == "socket.connect" or event == "socket.getaddrinfo":
                assert "127.0.0.1" in str(arguments), arguments
        sys.addaudithook(watch)

        def state():
            loggers = map(logging.getLogger, ("", "asyncio", "httpx", "uvicorn.error"))
            return [(each.level, [*each.handlers], [*each.filters]) for each in loggers]

        environment, logs = dict(os.environ), state()
        scorer = LLM("claude-haiku-4-5", provider="anthropic", base_url="{server.root}")
        print(Reranker(scorer).rerank("q", ["a", "b"]).status, state() == logs)
        print(*sorted(dict(os.environ.items() ^ environment.items())))
    """
    server.script.append(error(500))
    ran = run_python("-c", textwrap.dedent(program), cwd=tmp_path, env={"PYTHONPATH": str(ROOT)})
    assert ran.stderr == ""
    assert ran.stdout.split() in (
        ["reranked", "True"],
        ["reranked", "True", "LITELLM_OFFLINE_MODE"],
    )


def test_a_proxy_carries_calls_to_other_hosts(server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.root)
    monkeypatch.setenv("no_proxy", "")
    result = Reranker(LLM("m", base_url="http://model.invalid/v1")).rerank("q", passages(2))
    assert (result.status, server.calls[0].headers["host"]) == ("reranked", "model.invalid")


def test_openai_gets_the_accounts_headers(server, monkeypatch):
    for name, value in (AMBIENT | {"OPENAI_BASE_URL": server.url}).items():
        monkeypatch.setenv(name, value)
    Reranker(LLM("openai/gpt-4o-mini")).rerank("q", passages(2))
    names = ("openai-organization", "openai-project", "x-gateway", "authorization")
    assert [server.calls[0].headers[name].split("-")[-1] for name in names] == [
        "org",
        "project",
        "header",
        "bearer",
    ]
