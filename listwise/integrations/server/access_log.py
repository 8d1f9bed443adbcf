"""Gives each request an ID, and logs one line of JSON for it, with no query or passage in it."""

import json
import logging
import re
import time
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from listwise.types.result import Result, Usage

logger = logging.getLogger("listwise.access")

_MAX_ID_CHARS = 128
_USABLE_ID = re.compile(rf"[ -~]{{1,{_MAX_ID_CHARS}}}")
_POLLED_ROUTES = ("/health", "/metrics")


@dataclass
class AccessLog:
    """ASGI middleware. A route reads `state.request_id`, and leaves its `state.result`."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        given = Headers(scope=scope).get("x-request-id", "").strip()
        request_id = given if _USABLE_ID.fullmatch(given) else uuid.uuid4().hex
        state = scope.setdefault("state", {})
        state["request_id"] = request_id
        code, started = 500, time.monotonic()

        async def send_with_id(message: Message) -> None:
            nonlocal code
            if message["type"] == "http.response.start":
                code = message["status"]
                MutableHeaders(scope=message)["x-request-id"] = request_id
            await send(message)

        try:
            await self.app(scope, receive, send_with_id)
        finally:
            # Neither the path as it was sent nor a refusal's message: both can hold users' text.
            route = getattr(scope.get("route"), "path", None)
            if logger.isEnabledFor(logging.INFO) and not (code == 200 and route in _POLLED_ROUTES):
                line = {
                    "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
                    "request_id": request_id,
                    "route": route,
                    "code": code,
                    "seconds": round(time.monotonic() - started, 3),
                }
                logger.info(json.dumps(line | _facts(state.get("result"))))


def show_access_log() -> None:
    """Write the lines to standard error, unless the program has set up logging of its own."""
    if not logger.level:
        logger.setLevel(logging.INFO)
    if not logger.hasHandlers():
        logger.addHandler(logging.StreamHandler())


def _facts(result: Result | None) -> dict[str, object]:
    if result is None:
        return {}
    used = Usage.of(result.every_call, 0)
    return {
        "trace_id": result.trace_id[:_MAX_ID_CHARS],
        "status": result.status,
        "reason": result.reason,
        "ordered_by": result.ordered_by,
        "documents": result.budgets.received,
        **used.model_dump(include={"calls", "input_tokens", "output_tokens", "cost"}),
    }
