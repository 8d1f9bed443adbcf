"""Runs the application under uvicorn."""

import math
import socket

import uvicorn

from listwise.errors import UsageError
from listwise.integrations.server.access_log import show_access_log
from listwise.integrations.server.app import create_app
from listwise.reranker import Reranker
from listwise.transport.ledger import NO_LIMIT
from listwise.transport.target import is_loopback


def run(
    reranker: Reranker,
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    api_key: str | None = None,
    allow_anyone: bool = False,
    **limits: int,
) -> None:
    """Serve until a signal comes, then finish the requests in flight."""
    if api_key is None and not allow_anyone and not is_loopback(host):
        raise UsageError(
            f"Other machines can reach {host!r}. Put a key in LISTWISE_API_KEY, or pass "
            "--allow-anyone if something in front of this server does the checking."
        )
    app = create_app(reranker, api_key=api_key, **limits)
    reranker.warm_up()  # here, a bad setting is a message and not a traceback in uvicorn's log
    if not reranker.settings.scorer.replaying:  # a context too small would fail every request
        reranker.plan({"query": "query", "candidates": ["passage " * 100] * 2})
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except (OSError, OverflowError) as error:
        raise UsageError(f"Cannot listen on {host!r}, port {port}: {error}.") from None
    drain = math.ceil(min(reranker.settings.deadline, NO_LIMIT)) + 5
    show_access_log()
    uvicorn.run(app, host=host, port=port, access_log=False, timeout_graceful_shutdown=drain)
