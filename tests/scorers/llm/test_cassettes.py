"""Pins the bytes that we send on each route.

The OpenAI cassette was recorded from a real llama-server. The other two were recorded from the
loopback stand-in, so their replies are synthetic. To record one again, delete it; the first also
needs LISTWISE_LIVE_URL.
"""

import json
from pathlib import Path

import pytest
import vcr

from listwise import LLM, Reranker

CASSETTES = Path(__file__).with_name("cassettes")
QUERY, TEXTS = (
    "Why is the sky blue?",
    ["Cats purr.", "Air scatters blue light most. value=1", "Rain is wet."],
)
ROUTES = {
    "openai-from-llama-server": ("smollm2-135m", None),
    "anthropic-synthetic": ("claude-haiku-5-5", "anthropic"),
    "gemini-synthetic": ("gemini-2.5-flash", "gemini"),
}


def without_the_machine(response):
    """/props also names the model's file on the server's disk."""
    body = json.loads(response["body"]["string"])
    if "default_generation_settings" in body:
        kept = {
            "default_generation_settings": {"n_ctx": body["default_generation_settings"]["n_ctx"]}
        }
        response["body"]["string"] = json.dumps(kept).encode()
    response["headers"] = {"Content-Type": ["application/json"]}
    return response


@pytest.mark.parametrize("route", ROUTES)
def test_our_requests_are_the_recorded_ones(request, server, route):
    model, provider = ROUTES[route]
    path = CASSETTES / f"{route}.yaml"
    recording = not path.exists()
    url = (
        server.root
        if provider
        else request.getfixturevalue("live_url")
        if recording
        else server.url
    )
    with vcr.use_cassette(
        path,
        record_mode="once",
        match_on=["method", "path", "body"],
        filter_headers=["authorization", "x-api-key", "x-goog-api-key"],
        before_record_response=without_the_machine,
    ) as cassette:
        for prompt in ("rank@1", "score@1"):
            with Reranker(LLM(model, provider=provider, base_url=url, prompt=prompt)) as reranker:
                # A miss would surface as a fallback.
                assert [call.outcome for call in reranker.rerank(QUERY, TEXTS).calls] == ["ok"]
    assert not recording, f"Recorded {path.name}; run the test again to check it."
    assert cassette.all_played
    assert not server.calls
