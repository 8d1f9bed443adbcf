"""Lets litellm translate a call, while our own HTTP client carries it.

Each of litellm's providers makes its own httpx client, and many ignore one that is passed in. So
httpx's `send` is wrapped, as tracing libraries wrap it. Outside our calls the wrapper does nothing.
"""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any
from urllib.parse import urlsplit

import httpx
import httpx2

from listwise.errors import Cause, UsageError
from listwise.runtime.loops import SHARED_LOOP, LoopThread
from listwise.transport.attempts import CallFailed
from listwise.transport.http import HttpPool, Response
from listwise.transport.litellm_import import import_litellm, in_our_call
from listwise.transport.rejections import call_failure
from listwise.transport.target import NO_KEY, Target, missing_key

# litellm imports modules and fetches credentials in the middle of a call, and blocks its loop
# meanwhile. That must not be the loop that watches deadlines.
_LOOP = LoopThread("listwise-litellm")

_CAUSES_IT_KNOWS: dict[str, Cause] = {
    "ContextWindowExceededError": "context_overflow",
    "ContentPolicyViolationError": "refusal",
}
_ABOUT_THE_WIRE = ("host", "content-length", "transfer-encoding", "content-encoding", "connection")


class LiteLLMBridge:
    """Calls one model through litellm's functions."""

    def __init__(self, target: Target) -> None:
        self.litellm = import_litellm()
        if target.service not in self.litellm.provider_list:
            raise UsageError(
                f"litellm knows no provider {target.service!r}. For a server of your own, "
                "give its base_url. For a model to run on this machine, give its kind."
            )
        _divert_httpx()
        self.model, self.pool = f"{target.service}/{target.served_name}", HttpPool()
        self.pool.prepare_for(target.url or "https://")
        self.key = target.key() or self._ambient_key(target.service)
        self._target = target
        self._fixed = {
            "model": self.model,
            "api_base": target.url or None,
            "api_key": self.key,
            "max_retries": 0,
            "num_retries": 0,
            "drop_params": False,  # it would silently drop the schema too
            "caching": False,
            "no-log": True,  # keeps our prompts from the application's litellm callbacks
        }

    def _ambient_key(self, provider: str | None) -> str | None:
        """Make sure that a provider's own key is there, as litellm may fall back on OpenAI's."""
        missing = self.litellm.validate_environment(self.model)["missing_keys"]
        # Bedrock, Vertex and Azure have other ways in, such as a machine's role.
        if provider != "azure" and (keys := [e for e in missing if e.endswith("_API_KEY")]):
            raise missing_key(" or ".join(keys))
        own_key: str | None = self.litellm.get_llm_provider(self.model)[2]
        return own_key or (NO_KEY if provider in self.litellm.openai_compatible_providers else None)

    async def call(self, function: Callable[..., Awaitable[Any]], **arguments: Any) -> Any:
        """The response as plain data, or `CallFailed`."""
        return await _LOOP.run(self._call(function, arguments))

    async def _call(
        self, function: Callable[..., Awaitable[Any]], arguments: dict[str, Any]
    ) -> Any:
        in_our_call.set(True)
        _diversion.set(diversion := _Diversion(self.pool, self._target))
        try:
            response = await function(**arguments | self._fixed)
        except Exception as error:  # each provider's code raises its own kinds
            raise _failure(error, diversion.last) from None
        finally:
            diversion.is_open = False  # litellm's background tasks inherit it
        return response.model_dump(warnings=False)


def _failure(error: Exception, last: Response | Exception | None) -> Exception:
    """What happened on the wire says more than litellm's account of it."""
    if isinstance(last, Exception):
        return last
    stated = getattr(error, "status_code", None)
    if last and last.status >= 300:
        failure = last.failure()
    elif last:  # a 200 that litellm could not read, or that held an error
        is_error = isinstance(stated, int) and 400 <= stated != 422 and stated < 600
        failure = call_failure(stated if is_error and stated else 502, str(error), {})
    else:
        failure = call_failure(stated if isinstance(stated, int) else 502, str(error), {})
        failure.sent = False
    if failure.cause == "bad_request" and (cause := _CAUSES_IT_KNOWS.get(type(error).__name__)):
        return CallFailed(cause, failure.detail, failure.server_said)
    return failure


@dataclass
class _Diversion:
    pool: HttpPool
    target: Target
    is_open: bool = True
    last: Response | Exception | None = None

    async def carry(self, library: Any, request: Any, body: bytes) -> Any:
        url, headers = str(request.url), _end_to_end(request.headers)
        if urlsplit(url)[:2] == urlsplit(self.target.url)[:2]:  # some providers drop these
            headers |= self.target.extra_headers()
        try:
            self.last = response = await self.pool.exchange(request.method, url, headers, body)
        except (CallFailed, UsageError) as error:
            self.last = error
            raise
        headers = _end_to_end(response.headers)
        return library.Response(
            response.status, headers=headers, content=response.content, request=request
        )


_diversion: ContextVar[_Diversion | None] = ContextVar("listwise_diversion", default=None)


def _end_to_end(headers: Any) -> dict[str, str]:
    return {
        k.lower(): v for k, v in headers.items() if k.lower() not in _ABOUT_THE_WIRE and v.isascii()
    }


@cache
def _divert_httpx() -> None:
    for library in (httpx, httpx2):  # OpenAI's SDK is built on the second
        _divert(library)


def _divert(library: Any) -> None:
    send, send_blocking = library.AsyncClient.send, library.Client.send

    @wraps(send)
    async def diverted(client: Any, request: Any, **options: Any) -> Any:
        if (ours := _diversion.get()) and ours.is_open:
            return await SHARED_LOOP.run(ours.carry(library, request, await request.aread()))
        return await send(client, request, **options)

    @wraps(send_blocking)
    def diverted_blocking(client: Any, request: Any, **options: Any) -> Any:
        if (ours := _diversion.get()) and ours.is_open:
            return SHARED_LOOP.run_blocking(ours.carry(library, request, request.read()))
        return send_blocking(client, request, **options)

    library.AsyncClient.send, library.Client.send = diverted, diverted_blocking
