"""`listwise serve`."""

import os
from typing import Annotated

import typer

from listwise.cli.options import with_settings
from listwise.settings import Settings


@with_settings
def serve(
    settings: Settings,
    host: Annotated[str, typer.Option(help="Any but loopback needs a key.")] = "127.0.0.1",
    port: int = 8000,
    allow_anyone: Annotated[
        bool, typer.Option("--allow-anyone", help="Serve other machines with no key.")
    ] = False,
    max_body_mb: Annotated[int, typer.Option(min=1, help="A larger body gets a 413.")] = 16,
    max_in_flight: Annotated[int, typer.Option(min=1, help="More requests get a 429.")] = 2048,
) -> None:
    """Serve Cohere, Jina, vLLM and TEI clients. They must send LISTWISE_API_KEY if it is set."""
    from listwise.integrations.server import run

    key = os.environ.get("LISTWISE_API_KEY")
    run(
        settings.build(),
        host,
        port,
        api_key=key and key.strip(),
        allow_anyone=allow_anyone,
        max_body_bytes=max_body_mb * 1_000_000,
        max_in_flight=max_in_flight,
    )
