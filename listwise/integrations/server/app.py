"""The routes. The server keeps nothing between requests but counters, so replicas scale it."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException

from listwise.errors import ReplayMiss, UsageError
from listwise.integrations.server.access_log import AccessLog
from listwise.integrations.server.guard import Guard, while_connected
from listwise.integrations.server.metrics import Metrics
from listwise.integrations.server.protocols import DIALECTS, Dialect, ForeignCall, HttpReply
from listwise.reranker import Reranker
from listwise.runtime.threads import in_thread
from listwise.storage import parse_json
from listwise.types import request as listwise_request
from listwise.types.result import Result

Translation = tuple[listwise_request.Request, Callable[[Result], HttpReply]]
"""A body as our request, and the way from our result back to the caller's protocol."""

_TEI_ERROR_TYPES = {429: "Overloaded"}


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
    app.add_middleware(AccessLog)

    async def serve(http: Request, translate: Callable[[Any], Translation]) -> Response:
        def read(body: bytes) -> Translation:
            request, answer = translate(parse_json(body.decode("utf-8-sig"), "body"))
            trace_id = request.trace_id or http.state.request_id
            return request.model_copy(update={"trace_id": trace_id}), answer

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
        metrics.observe(result)
        http.state.result = result
        # On a thread, as the body was read: a long list would stall every other caller.
        return await in_thread(lambda: _ranking(answer(result), result))

    def route_for(dialect: Dialect) -> Callable[[Request], Awaitable[Response]]:
        def translate(body: Any) -> Translation:
            call = ForeignCall(body, dialect, reranker.settings.fields)
            return call.request, call.reply

        async def rerank(http: Request) -> Response:
            return await serve(http, translate)

        return rerank

    for path, dialect in DIALECTS.items():
        app.post(path)(route_for(dialect))

    @app.post("/listwise/v1/rerank")
    async def native(http: Request) -> Response:
        return await serve(http, lambda body: _from_native(body, reranker.settings.deadline))

    @app.get("/health")
    async def health() -> Response:
        return _json({"status": "ok"})

    @app.get("/info")
    async def info(http: Request) -> Response:
        """What a `RerankAPI` needs to know of this server."""
        guard.authorise(http)
        return _json(
            {
                "server": "listwise",
                "depth": reranker.settings.max_depth,
                "reads_instruction": await in_thread(reranker.reads_instruction),
            }
        )

    @app.get("/metrics")
    async def scrape(http: Request) -> Response:
        guard.authorise(http)
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    @app.exception_handler(HTTPException)
    async def refuse(http: Request, error: HTTPException) -> Response:
        metrics.refused.labels(error.status_code).inc()
        body = {"message": error.detail}
        if http.scope["path"] == "/rerank":  # where TEI's clients look
            kind = _TEI_ERROR_TYPES.get(error.status_code, "Validation")
            body |= {"error": error.detail, "error_type": kind}
        return _json(body, error.status_code, error.headers)

    return app


def _from_native(body: Any, longest: float) -> Translation:
    request = listwise_request.as_request(body)
    capped = request.model_copy(update={"deadline": min(request.deadline or longest, longest)})
    return capped, lambda result: HttpReply(result.model_dump(mode="json"))


def _ranking(reply: HttpReply, result: Result) -> Response:
    headers: dict[str, str] = {
        "x-listwise-status": result.status,
        "x-listwise-score-kind": result.score_kind,
        **reply.headers,
    }
    if result.reason:
        headers["x-listwise-reason"] = result.reason
    return _json(reply.body, 200, headers)


def _json(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    # Escaped to ASCII, because a document that is sent back may hold a lone surrogate.
    return Response(json.dumps(body), status, headers, "application/json")
