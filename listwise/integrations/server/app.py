"""The routes. The server keeps nothing between requests but counters, so replicas scale it."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException

from listwise.errors import ReplayMiss, UsageError
from listwise.integrations.server.cohere import CohereRequest
from listwise.integrations.server.guard import Guard, while_connected
from listwise.integrations.server.metrics import Metrics
from listwise.reranker import Reranker
from listwise.runtime.threads import in_thread
from listwise.storage import parse_json
from listwise.types import request as listwise_request
from listwise.types.result import Result

Translation = tuple[listwise_request.Request, Callable[[Result], Any]]
"""A body as our request, and the way from our result back to the caller's protocol."""


def create_app(
    reranker: Reranker,
    *,
    api_key: str | None = None,
    max_body_bytes: int = 16_000_000,
    max_in_flight: int = 2048,
) -> FastAPI:
    """An ASGI application. It warms the reranker up when it starts, and closes it at the end."""
    if reranker.settings.on_failure == "raise":
        raise UsageError(
            "A server reports a failure as a 200 that says so, because clients retry a 5xx. "
            "Use on_failure 'empty' if no ranking is better than the first stage's."
        )
    if api_key is not None and not api_key.strip():
        raise UsageError("The server's API key is empty.")
    guard, metrics = Guard(api_key, max_body_bytes, max_in_flight), Metrics(reranker)
    metrics.in_flight.set_function(lambda: guard.in_flight)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        await asyncio.to_thread(reranker.warm_up)
        yield
        await asyncio.to_thread(reranker.close)

    app = FastAPI(title="listwise", lifespan=lifespan, openapi_url=None)

    async def serve(http: Request, translate: Callable[[Any], Translation]) -> Response:
        def read(body: bytes) -> Translation:
            return translate(parse_json(body.decode("utf-8-sig"), "body"))

        with guard.admitted(http):
            try:
                request, answer = await in_thread(read, await guard.read_body(http))
                result = await while_connected(http, reranker.arerank_request(request))
            except UnicodeDecodeError:
                raise HTTPException(400, "The body is not UTF-8.") from None
            except ReplayMiss:  # its message quotes other requests
                raise HTTPException(400, "This request is not in the recording.") from None
            except UsageError as error:
                raise HTTPException(400, str(error)) from None
        metrics.seconds.observe(result.usage.seconds)
        headers: dict[str, str] = {"x-listwise-status": result.status}
        if result.reason:
            headers["x-listwise-reason"] = result.reason
        # On a thread, as the body was read: a long list would stall every other caller.
        return await in_thread(lambda: _json(answer(result), 200, headers))

    @app.post("/v1/rerank")
    async def cohere_v1(http: Request) -> Response:
        return await serve(http, lambda body: _from_cohere(body, version=1))

    @app.post("/v2/rerank")
    async def cohere_v2(http: Request) -> Response:
        return await serve(http, lambda body: _from_cohere(body, version=2))

    @app.post("/listwise/v1/rerank")
    async def native(http: Request) -> Response:
        return await serve(http, lambda body: _from_native(body, reranker.settings.deadline))

    @app.get("/health")
    async def health() -> Response:
        return _json({"status": "ok"})

    @app.get("/metrics")
    async def scrape(http: Request) -> Response:
        guard.authorise(http)
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    @app.exception_handler(HTTPException)
    async def refuse(_: Request, error: HTTPException) -> Response:
        metrics.refused.labels(error.status_code).inc()
        return _json({"message": error.detail}, error.status_code, error.headers)

    return app


def _from_cohere(body: object, version: int) -> Translation:
    parsed = CohereRequest.parse(body)
    return parsed.request(), lambda result: parsed.response(result, version)


def _from_native(body: Any, longest: float) -> Translation:
    request = listwise_request.as_request(body)
    capped = request.model_copy(update={"deadline": min(request.deadline or longest, longest)})
    return capped, lambda result: result.model_dump(mode="json")


def _json(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    # Escaped to ASCII, because a document that is sent back may hold a lone surrogate.
    return Response(json.dumps(body), status, headers, "application/json")
