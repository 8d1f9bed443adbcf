"""What holds for every provider, whichever HTTP client litellm would have used for it."""

import asyncio
import pickle
import ssl

import httpx
import pytest
import trustme
from aiohttp import web

from listwise import LLM, Reranker, Retries, Settings, UsageError
from tests.support.helpers import passages
from tests.support.server import Server, error, raw

# Ours; litellm's own handler; OpenAI's SDK; Azure's; two that make their own; a blocking one.
PROVIDERS = [
    None,
    "anthropic",
    "groq",
    "deepinfra",
    "azure",
    "cohere_chat",
    "cloudflare",
    "oobabooga",
]
SECRET = "gateway-secret-123456"

every_route = pytest.mark.parametrize("provider", PROVIDERS)


def scorer(provider, url, **settings):
    return LLM("m", provider=provider, base_url=url, retries=Retries(attempts=1), **settings)


def rerank(provider, url, **settings):
    return Reranker(scorer(provider, url, **settings)).rerank("q", passages(2))


@every_route
def test_a_redirect_is_not_followed(server, provider):
    with Server() as elsewhere:
        server.default = raw("", 307, headers={"location": f"{elsewhere.url}/chat/completions"})
        result = rerank(provider, server.url)
        assert (result.detail, len(server.calls), elsewhere.calls) == ("HTTP 307", 1, [])


@every_route
def test_a_huge_body_is_refused(server, provider):
    server.default = raw(" " * 9_000_000)
    assert rerank(provider, server.url).detail == "the response is over 8,000,000 bytes"


@every_route
def test_a_header_is_sent_and_kept_secret(server, provider, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("GATEWAY_KEY", f"Bearer {SECRET}\n")
    server.default = error(401, f"Bad key {SECRET}")
    llm = scorer(provider, server.url, headers_env={"X-Key": "GATEWAY_KEY"}, record=tmp_path)
    trace = asyncio.run(Reranker(llm).atrace({"query": "q", "candidates": passages(2)}))
    assert server.calls[0].headers["x-key"] == f"Bearer {SECRET}"
    stored = [path.read_text() for path in tmp_path.iterdir()]
    shown = [trace.failure.server_said, trace.result, caplog.text, pickle.dumps(llm), *stored]
    assert SECRET not in str([*shown, Settings.of(Reranker(llm)).as_table()])


def test_a_literal_header_is_never_copied(server):
    llm = scorer(None, server.url, headers={"Authorization": f"Basic {SECRET}"})
    Reranker(llm).rerank("q", passages(2))
    assert server.calls[0].headers.getall("authorization") == [f"Basic {SECRET}"]
    assert SECRET not in repr([llm, llm.settings])
    for copy in (
        lambda: pickle.dumps(llm),
        lambda: Settings.of(Reranker(llm)),
        lambda: Settings.from_table({"backup": [{"model": "m", "headers": {"a": SECRET}}]}),
    ):
        with pytest.raises(UsageError, match="headers_env"):
            copy()


@pytest.mark.parametrize("headers", [{"a": "b\r\nx-forged: 1"}, {"a b": "c"}])
def test_a_header_cannot_forge_another(server, headers):
    with pytest.raises(UsageError, match="header"):
        rerank(None, server.url, headers=headers)


@pytest.fixture
def no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@every_route
@pytest.mark.usefixtures("no_proxies")
def test_a_proxy_is_used_except_for_loopback(server, provider, monkeypatch):
    with Server(error(401)) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.root.replace("//", "//user:word@"))
        server.default = error(401)
        rerank(provider, "http://model.invalid/v1")
        rerank(provider, server.url)
        [call] = proxy.calls
    assert (call.headers["host"], len(server.calls)) == ("model.invalid", 1)
    assert call.headers["proxy-authorization"].startswith("Basic ")


@every_route
def test_a_ca_bundle_is_used(provider, tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Server(error(401), tls=tls) as server:
        assert "SSL_CERT_FILE" in rerank(provider, server.url).detail
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert rerank(provider, server.url).reason == "auth"


def test_the_applications_own_calls_are_left_alone(server):
    async def moved(call):
        raise web.HTTPFound("/there")

    rerank("anthropic", server.root)
    server.routes = {"/here": moved, "/there": {"found": True}}
    response = httpx.get(f"{server.root}/here", follow_redirects=True, trust_env=False)
    assert response.json() == {"found": True}
