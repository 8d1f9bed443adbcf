"""OpenAI, and any server that speaks its protocol."""

import json
from typing import Any

import httpx2
import openai

from listwise.scorers.llm.bodies import UNCOMPRESSED, BodyTooLarge, LimitedBody
from listwise.scorers.llm.responses import call_failure, read_completion, transient
from listwise.transport.attempts import Reply
from listwise.transport.target import Target

# The SDK adds an organisation, a project and custom headers from the environment.
_HEADERS_FOR_ANY_SERVER = {"host", "accept", "content-type", "content-length", "user-agent"}


class _Stream(LimitedBody, httpx2.AsyncByteStream):
    pass


class OpenAIClient:
    def __init__(self, target: Target) -> None:
        self._model = target.model
        self.key = key = target.key()

        async def before_request(request: httpx2.Request) -> None:
            if target.is_users_server:
                for name in request.headers.keys() - _HEADERS_FOR_ANY_SERVER:
                    del request.headers[name]
                request.headers["authorization"] = f"Bearer {key}"
            request.headers.update(UNCOMPRESSED)

        async def before_reading(response: httpx2.Response) -> None:
            response.stream = _Stream(response)

        self._http = openai.DefaultAsyncHttpxClient(
            follow_redirects=False,  # passages go only where the user sent them
            trust_env=not target.is_loopback,  # a proxy variable would capture loopback too
            event_hooks={"request": [before_request], "response": [before_reading]},
        )
        # Retries and time limits are ours: the SDK's time-out starts anew at every read.
        self._sdk = openai.AsyncOpenAI(
            api_key=key,
            base_url=target.base_url,
            max_retries=0,
            timeout=httpx2.Timeout(None, connect=10),
            http_client=self._http,
        )

    async def complete(self, body: dict[str, Any]) -> Reply:
        try:
            response = await self._sdk.post(
                "/chat/completions", body={"model": self._model, **body}, cast_to=httpx2.Response
            )
        except openai.APIStatusError as error:
            raise call_failure(
                error.status_code, error.response.text, error.response.headers
            ) from None
        except (openai.APIConnectionError, httpx2.HTTPError, BodyTooLarge) as error:
            origin = error.__cause__ if isinstance(error, openai.APIConnectionError) else error
            if isinstance(origin, BodyTooLarge):
                raise origin.failure() from None
            raise transient("connection", type(origin).__name__) from None
        return read_completion(_json_or_none(response))

    async def get_json(self, url: str) -> Any:
        """The JSON at `url`, or None. Raises `ConnectionError` if asking later might help."""
        try:
            response = await self._http.get(url)
        except BodyTooLarge:
            return None
        except httpx2.HTTPError:
            raise ConnectionError from None
        if response.status_code in (429, 502, 503, 504):
            raise ConnectionError
        return _json_or_none(response) if response.is_success else None

    async def close(self) -> None:
        await self._sdk.close()


def _json_or_none(response: httpx2.Response) -> Any:
    try:
        return json.loads(response.content)
    except (ValueError, RecursionError):
        return None
