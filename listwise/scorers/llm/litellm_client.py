"""Every other provider, through litellm."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import httpx

from listwise.errors import UsageError
from listwise.runtime.loops import LoopThread
from listwise.scorers.llm.litellm_import import import_litellm, in_our_call
from listwise.scorers.llm.openai_client import account_headers
from listwise.scorers.llm.profile import from_table
from listwise.scorers.llm.responses import read_completion
from listwise.transport.attempts import CallFailed, Reply
from listwise.transport.connection import Client
from listwise.transport.http import UNCOMPRESSED, limited
from listwise.transport.rejections import call_failure
from listwise.transport.target import NO_KEY, Target, is_loopback, missing_key

_OWN_PROTOCOLS = ("anthropic", "gemini", "vertex_ai", "bedrock")

# litellm imports modules and fetches credentials in the middle of a call, and blocks its loop
# meanwhile. That must not be the loop that watches deadlines.
_LOOP = LoopThread("listwise-litellm")


class LiteLLMClient(Client):
    def __init__(self, target: Target) -> None:
        self._litellm = litellm = import_litellm()
        if target.service not in litellm.provider_list:
            raise UsageError(
                f"litellm knows no provider {target.service!r}. For a server of your own, "
                "give its base_url."
            )
        model = f"{target.service}/{target.served_name}"
        self._target, self.profile = target, from_table(target.service, target.served_name)
        self.key = target.key() or self._ambient_key(model, target.service)
        self._fixed: dict[str, Any] = {
            "model": model,
            "api_base": target.url or None,
            "api_key": self.key,
            "max_retries": 0,
            "num_retries": 0,
            "drop_params": False,  # it would silently drop the schema too
            "caching": False,
            "no-log": True,  # keeps our prompts from the application's litellm callbacks
        }
        if target.service not in _OWN_PROTOCOLS and (masks := self._masks_for_openai_headers()):
            self._fixed["extra_headers"] = masks
        _LOOP.run_blocking(self._rehearse())

    def _ambient_key(self, model: str, provider: str | None) -> str | None:
        """Make sure that a provider's own key is there, as litellm may fall back on OpenAI's."""
        missing = self._litellm.validate_environment(model)["missing_keys"]
        # Bedrock, Vertex and Azure have other ways in, such as a machine's role.
        if provider != "azure" and (
            keys := [name for name in missing if name.endswith("_API_KEY")]
        ):
            raise missing_key(" or ".join(keys))
        own_key: str | None = self._litellm.get_llm_provider(model)[2]
        return own_key or (
            NO_KEY if provider in self._litellm.openai_compatible_providers else None
        )

    def _masks_for_openai_headers(self) -> dict[str, str]:
        """Many providers are reached with OpenAI's SDK, which adds headers from the environment."""
        names = [name for name, value in account_headers().items() if value]
        own = {"authorization": f"Bearer {self.key or NO_KEY}"}
        return {name: own.get(name.lower(), "") for name in names}

    async def _rehearse(self) -> None:
        """A canned call, which makes litellm do the imports that it leaves for its first one."""
        with suppress(CallFailed):
            await self._complete(
                {"messages": [{"role": "user", "content": "-"}], "mock_response": "-"}
            )

    async def send(self, body: dict[str, Any]) -> Reply:
        return await _LOOP.run(self._complete(body))

    async def _complete(self, body: dict[str, Any]) -> Reply:
        in_our_call.set(True)
        # The others take another kind of client.
        if self._target.service in _OWN_PROTOCOLS and "client" not in self._fixed:
            self._fixed["client"] = _http_handler(self._target)
        try:
            response = await self._litellm.acompletion(**body | self._fixed)
        except Exception as error:  # each provider's code raises its own kinds
            raise self._failure(error) from None
        return read_completion(response.model_dump(warnings=False))

    def _failure(self, error: Exception) -> Exception:
        origin: BaseException | None = error
        while origin is not None:
            if isinstance(origin, CallFailed):  # the body was too large
                return origin
            # litellm reports a broken connection as a 500.
            if isinstance(origin, OSError | httpx.TransportError | aiohttp.ClientError):
                return CallFailed("connection", type(origin).__name__, retryable=True)
            origin = origin.__cause__ or origin.__context__
        status = getattr(error, "status_code", None)
        headers = getattr(error, "litellm_response_headers", None) or {}
        # A 200 that it cannot read comes back under that status, or from Gemini as a 422.
        if not isinstance(status, int) or status < 400 or "to valid response block" in str(error):
            status = 502
        failure = call_failure(status, str(error), headers)
        failure.sent = not isinstance(error, self._litellm.UnsupportedParamsError)
        return failure

    async def close(self) -> None:
        if handler := self._fixed.pop("client", None):
            await _LOOP.run(handler.client.aclose())


class _LimitedStream(httpx.AsyncByteStream):
    def __init__(self, response: Any) -> None:
        self._stream = response.stream
        self._chunks = limited(response.stream, response.status_code, response.headers)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._chunks

    async def aclose(self) -> None:
        await self._stream.aclose()


def _http_handler(target: Target) -> Any:
    from litellm.llms.custom_httpx.http_handler import AsyncHTTPHandler

    async def before_request(request: httpx.Request) -> None:
        request.headers.update(UNCOMPRESSED)

    async def before_reading(response: httpx.Response) -> None:
        response.stream = _LimitedStream(response)

    hooks: Any = {"request": [before_request], "response": [before_reading]}
    # A proxy variable would capture loopback too.
    client = httpx.AsyncClient(
        event_hooks=hooks,
        trust_env=not is_loopback(urlsplit(target.url).hostname),
        limits=httpx.Limits(max_connections=None),
    )
    return AsyncHTTPHandler(client=client)
