"""Decides whether a request is let in, before any work is spent on it."""

import asyncio
import secrets
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from listwise.runtime.loops import stop

T = TypeVar("T")

_UPLOAD_SECONDS = 30
_CLIENT_LEFT = 499  # nginx's convention; nobody is there to read it


@dataclass
class Guard:
    api_key: str | None = field(repr=False)
    max_body_bytes: int
    max_in_flight: int
    in_flight: int = 0

    def authorise(self, request: Request) -> None:
        if self.api_key is None:
            # Otherwise any web page that the operator opens could spend the model's budget.
            if "origin" in request.headers:
                raise HTTPException(403, "Requests from web pages need a server with an API key.")
            return
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        matches = secrets.compare_digest(given.strip().encode(), self.api_key.encode())
        if scheme.lower() != "bearer" or not matches:
            raise HTTPException(
                401, "Send the API key as a bearer token.", {"www-authenticate": "Bearer"}
            )

    @contextmanager
    def admitted(self, request: Request) -> Iterator[None]:
        self.authorise(request)
        self._check_size(int(request.headers.get("content-length", 0)))
        if self.in_flight >= self.max_in_flight:
            raise HTTPException(429, "The server is at its limit; try again.", {"retry-after": "1"})
        self.in_flight += 1
        try:
            yield
        finally:
            self.in_flight -= 1

    async def read_body(self, request: Request) -> bytes:
        body = bytearray()
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    self._check_size(len(body))
        except TimeoutError:
            raise HTTPException(408, f"The body took over {_UPLOAD_SECONDS} s to arrive.") from None
        except ClientDisconnect:
            raise HTTPException(_CLIENT_LEFT, "The client hung up.") from None
        return bytes(body)

    def _check_size(self, size: int) -> None:
        if size > self.max_body_bytes:
            raise HTTPException(413, f"The body is over {self.max_body_bytes:,} bytes.")


async def while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Do `work` unless the client hangs up, which is all that can follow a body read in full."""
    working = asyncio.create_task(work)
    tasks: list[asyncio.Task[Any]] = [working, asyncio.ensure_future(request.receive())]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise HTTPException(_CLIENT_LEFT, "The client hung up.")
        return working.result()
    finally:
        await stop(tasks)
