"""JSON over HTTP. Every call of ours leaves by this door. Retries and time are not its business."""

import json
from collections.abc import Mapping
from ssl import SSLContext
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from listwise.errors import UsageError
from listwise.transport.attempts import CallFailed, Reply
from listwise.transport.connection import Client
from listwise.transport.rejections import call_failure
from listwise.transport.target import is_loopback

MAX_BODY_BYTES = 8_000_000
# litellm searches the whole of an error for secrets, at seconds a megabyte.
_MAX_ERROR_BYTES = 4_000
# So that the limit on a body is also a limit on memory.
_UNCOMPRESSED = {"accept-encoding": "identity"}
_JSON = {"content-type": "application/json", "accept": "application/json"}
_MAX_HEADER_BYTES = 100_000
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10)
_IDLE_SECONDS = 4  # uvicorn and llama-server hang up after 5


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    content: bytes

    def failure(self) -> CallFailed:
        return call_failure(self.status, self.content.decode(errors="replace"), self.headers)


class HttpPool:
    """Sockets, on the shared loop. It uses the usual proxy variables, and follows no redirect."""

    def __init__(self) -> None:
        self._tls: SSLContext | None = None
        self._proxies: dict[tuple[str, str], str | None] = {}
        self._connector: _Connector | None = None

    def prepare_for(self, url: str) -> str | None:
        """Read the certificates and find the proxy. The first time, this may block."""
        scheme, host = urlsplit(url)[:2]
        if scheme == "https" and not self._tls:
            self._tls = _certificates()
        if host and (scheme, host) not in self._proxies:
            self._proxies[scheme, host] = _proxy_for(url)
        return self._proxies.get((scheme, host))

    async def exchange(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes
    ) -> Response:
        proxy = self.prepare_for(url)
        self._connector = self._connector or _Connector(limit=0, keepalive_timeout=_IDLE_SECONDS)
        try:
            async with (
                aiohttp.ClientSession(
                    connector=self._connector,
                    connector_owner=False,
                    cookie_jar=aiohttp.DummyCookieJar(),
                    max_field_size=_MAX_HEADER_BYTES,
                ) as session,
                session.request(
                    method,
                    URL(url, encoded=url.isascii()),  # as it is, or a signature of it would break
                    data=body,
                    headers={**headers, **_UNCOMPRESSED},
                    proxy=proxy,
                    ssl=self._tls or True,
                    timeout=_TIMEOUT,
                    allow_redirects=False,  # passages go only where the user sent them
                ) as response,
            ):
                return Response(response.status, response.headers, await _body_of(response))
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            if isinstance(error, aiohttp.ClientConnectorCertificateError):
                detail = f"{type(error).__name__}; name your CA bundle in SSL_CERT_FILE"
                raise CallFailed("connection", detail) from None
            raise CallFailed("connection", type(error).__name__, retryable=True) from None

    async def close(self) -> None:
        connector, self._connector = self._connector, None
        if connector:
            await connector.close()


class HttpClient(Client):
    """Posts each body to `url`. The reply's text is the response's, unless `read` is overridden."""

    def __init__(
        self,
        url: str,
        key: str | None,
        headers: Mapping[str, str] | None = None,
        pool: HttpPool | None = None,
    ) -> None:
        self.key, self.url, self._pool = key, url, pool or HttpPool()
        own = _JSON | {"authorization": f"Bearer {key}" if key else ""}
        self._headers = {k.lower(): v for k, v in (own | dict(headers or {})).items() if v}
        self._pool.prepare_for(url)

    async def send(self, body: dict[str, Any]) -> Reply:
        return self.read(await self.fetch(self.url, body))

    def read(self, content: bytes) -> Reply:
        return Reply(text=content.decode(errors="replace"))

    async def fetch(self, url: str, body: dict[str, Any] | None = None) -> bytes:
        """POST `body`, or without one GET. Whatever is not a success raises `CallFailed`."""
        method, data = ("GET", b"") if body is None else ("POST", json.dumps(body).encode())
        response = await self._pool.exchange(method, url, self._headers, data)
        if response.status >= 300:
            raise response.failure()
        return response.content

    async def close(self) -> None:
        await self._pool.close()


class _Connector(aiohttp.TCPConnector):
    def __del__(self, *_: object) -> None:
        """aiohttp's own complains at exit, and in a forked child disturbs the parent's sockets."""


async def _body_of(response: aiohttp.ClientResponse) -> bytes:
    """Up to the limit. Of an error or a web page, only the start is read."""
    is_error = response.status >= 300 or "html" in response.headers.get("content-type", "")
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if is_error and len(body) > _MAX_ERROR_BYTES:
            return bytes(body[:_MAX_ERROR_BYTES])
        if len(body) > MAX_BODY_BYTES:
            raise CallFailed("server_error", f"the response is over {MAX_BODY_BYTES:,} bytes")
    return bytes(body)


def json_or_none(content: bytes | str) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        return None


def _certificates() -> SSLContext:
    """Those in SSL_CERT_FILE or SSL_CERT_DIR, or else the system's own."""
    from httpx2 import create_ssl_context

    try:
        return create_ssl_context()
    except OSError as error:
        raise UsageError(f"Cannot read the CA bundle in SSL_CERT_FILE: {error.strerror}.") from None


def _proxy_for(url: str) -> str | None:
    """By the usual variables. They would capture loopback too, so that is left alone."""
    address, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(address.scheme) or proxies.get("all")
    if not proxy or is_loopback(address.hostname) or proxy_bypass(address.netloc):
        return None
    if proxy.startswith("socks"):
        raise UsageError("A SOCKS proxy cannot be used. Name an HTTP proxy in HTTPS_PROXY.")
    return proxy if "://" in proxy else f"http://{proxy}"
