"""JSON over HTTP, to one address. Retries and time limits are not its business."""

import json
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from listwise.errors import UsageError
from listwise.transport.attempts import CallFailed, Reply
from listwise.transport.connection import Client
from listwise.transport.rejections import call_failure
from listwise.transport.target import is_loopback

MAX_BODY_BYTES = 8_000_000
# litellm searches the whole of an error for secrets, at seconds a megabyte.
_MAX_ERROR_BYTES = 4_000
# So that the limit on a body is also a limit on memory.
UNCOMPRESSED = {"accept-encoding": "identity"}

_JSON = {"content-type": "application/json", "accept": "application/json"}
_MAX_HEADER_BYTES = 100_000
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10)
_IDLE_SECONDS = 4  # uvicorn and llama-server hang up after 5


class HttpClient(Client):
    """Posts each body to `url`. The reply's text is the response's, unless `read` is overridden."""

    def __init__(self, url: str, key: str | None, headers: Mapping[str, str] | None = None) -> None:
        self.key, self._url = key, url
        own = _JSON | {"authorization": f"Bearer {key}" if key else ""}
        self._headers = {k.lower(): v for k, v in (own | dict(headers or {})).items() if v}
        self._proxy = _proxy_for(url)
        self._tls: Any = True
        if url.startswith("https:"):
            from httpx2 import create_ssl_context

            self._tls = create_ssl_context()  # SSL_CERT_FILE, or else the system's own store
        self._pool: _Connector | None = None

    async def send(self, body: dict[str, Any]) -> Reply:
        return self.read(await self.fetch(self._url, body))

    def read(self, content: bytes) -> Reply:
        return Reply(text=content.decode(errors="replace"))

    async def fetch(self, url: str, body: dict[str, Any] | None = None) -> bytes:
        """POST `body`, or without one GET. Whatever is not a success raises `CallFailed`."""
        self._pool = self._pool or _Connector(
            limit=0, ssl=self._tls, keepalive_timeout=_IDLE_SECONDS
        )
        try:
            async with (
                aiohttp.ClientSession(
                    connector=self._pool,
                    connector_owner=False,
                    cookie_jar=aiohttp.DummyCookieJar(),
                    max_field_size=_MAX_HEADER_BYTES,
                ) as session,
                session.request(
                    "GET" if body is None else "POST",
                    url,
                    data=json.dumps(body).encode() if body else b"",
                    headers=self._headers | UNCOMPRESSED,
                    proxy=self._proxy,
                    timeout=_TIMEOUT,
                    allow_redirects=False,  # passages go only where the user sent them
                ) as response,
            ):
                chunks = limited(response.content.iter_any(), response.status, response.headers)
                content = b"".join([chunk async for chunk in chunks])
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise CallFailed("connection", type(error).__name__, retryable=True) from None
        if response.status >= 300:
            raise call_failure(response.status, content.decode(errors="replace"), response.headers)
        return content

    async def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            await pool.close()


class _Connector(aiohttp.TCPConnector):
    def __del__(self, *_: object) -> None:
        """aiohttp's own complains at exit, and in a forked child disturbs the parent's sockets."""


async def limited(
    chunks: AsyncIterable[bytes], status: int, headers: Mapping[str, str]
) -> AsyncIterator[bytes]:
    """A response's body, up to the limit. Of an error or a web page, only the start is read."""
    is_error, size = status >= 300 or "html" in headers.get("content-type", ""), 0
    async for chunk in chunks:
        if is_error and size + len(chunk) > _MAX_ERROR_BYTES:
            yield chunk[: _MAX_ERROR_BYTES - size]
            return
        if (size := size + len(chunk)) > MAX_BODY_BYTES:
            raise CallFailed("server_error", f"the response is over {MAX_BODY_BYTES:,} bytes")
        yield chunk


def json_or_none(content: bytes) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        return None


def _proxy_for(url: str) -> str | None:
    """By the usual variables. They would capture loopback too, so that is left alone."""
    address, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(address.scheme) or proxies.get("all")
    if not proxy or is_loopback(address.hostname) or proxy_bypass(address.netloc):
        return None
    if proxy.startswith("socks"):
        raise UsageError("A SOCKS proxy cannot be used. Name an HTTP proxy in HTTPS_PROXY.")
    return proxy if "://" in proxy else f"http://{proxy}"
