"""Recognises a server by the first of its own routes that answers as expected."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from listwise.transport.attempts import CallFailed
from listwise.transport.http import HttpClient, json_or_none

UNEXPECTED_SHAPE = (LookupError, TypeError, AttributeError)
_LATER_MAY_HELP = (429, 502, 503, 504)

Findings = dict[str, Any]
"""Fields of a profile."""
Routes = Mapping[str, Callable[[Any, str], Findings]]
"""Addresses under {base} or {root}, each with what reads its JSON for a model's name."""


async def recognise(http: HttpClient, base: str, model: str, routes: Routes) -> Findings:
    """Raises `ConnectionError` if asking later might help."""
    is_down = False
    for route, read in routes.items():
        try:
            with suppress(*UNEXPECTED_SHAPE):
                return read(await fetch_json(http, base, route), model)
        except CallFailed as failure:
            # The others are still tried: a gateway may say so of a route that it lacks.
            is_down |= failure.cause == "connection" or failure.fault.status in _LATER_MAY_HELP
    if is_down:
        raise ConnectionError
    return {}


async def fetch_json(
    http: HttpClient, base: str, route: str, body: dict[str, Any] | None = None
) -> Any:
    url = route.format(base=base, root=base.removesuffix("/v1"))
    return json_or_none(await http.fetch(url, body))


def stated_context(*stated: object) -> Findings:
    known = [each for each in stated if type(each) is int and each > 0]
    return {"context_tokens": min(known), "context_source": "server"} if known else {}
