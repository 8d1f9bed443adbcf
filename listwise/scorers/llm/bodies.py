"""Bounds what is read from a server, under either HTTP library."""

from collections.abc import AsyncIterator
from typing import Any

from listwise.transport.attempts import CallFailed, Fault

MAX_BODY_BYTES = 8_000_000
# litellm searches the whole of an error for secrets, at seconds a megabyte.
_MAX_ERROR_BYTES = 4_000

# So that the limit on a body is also a limit on memory.
UNCOMPRESSED = {"accept-encoding": "identity"}


class BodyTooLarge(Exception):
    def failure(self) -> CallFailed:
        detail = f"the response is over {MAX_BODY_BYTES:,} bytes"
        return CallFailed(Fault(cause="server_error", detail=detail))


class LimitedBody:
    """Stands in for a response's stream. Of an error or a web page, only the start is read."""

    def __init__(self, response: Any) -> None:
        self._stream = response.stream
        self._is_error = not response.is_success or "html" in response.headers.get(
            "content-type", ""
        )

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if self._is_error and size + len(chunk) > _MAX_ERROR_BYTES:
                yield chunk[: _MAX_ERROR_BYTES - size]
                return
            size += len(chunk)
            if size > MAX_BODY_BYTES:
                raise BodyTooLarge
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
