"""The flags that describe a reranker, declared once for every command that needs one."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from listwise.settings import Settings

_MODEL, _REQUEST = "Model", "Reranking"
_FLAGS: dict[str, tuple[type, str, str]] = {
    "model": (str, _MODEL, "An LLM, such as openai/NAME. Without it, the local cross-encoder."),
    "base_url": (str, _MODEL, "A server that speaks OpenAI's protocol."),
    "provider": (str, _MODEL, "The litellm provider whose protocol the server speaks."),
    "api_key_env": (str, _MODEL, "The environment variable that holds the key."),
    "prompt": (str, _MODEL, "NAME@VERSION, or a file. By default rank@1."),
    "context_tokens": (int, _MODEL, "By default from the server or litellm's table."),
    "tokenizer": (str, _MODEL, "The model's Hugging Face tokenizer, for exact counts."),
    "max_concurrency": (int, _MODEL, "Calls at once. By default what the server can bear."),
    "record": (str, _MODEL, "Store calls in this folder, and reuse the answers it holds."),
    "replay": (str, _MODEL, "Answer from this folder, with no network."),
    "schedule": (str, _REQUEST, "sliding (the default), dealt or consensus."),
    "window": (int, _REQUEST, "Passages in one call. By default 20."),
    "step": (int, _REQUEST, "How far a sliding window moves. By default half a window."),
    "depth": (int, _REQUEST, "How many candidates are reranked. For an LLM, 100 by default."),
    "shortlist": (int, _REQUEST, "Let the cross-encoder pick this many for the LLM."),
    "deadline": (float, _REQUEST, "Seconds for each query. By default 60."),
    "on_failure": (str, _REQUEST, "first_stage (the default), partial, empty or raise."),
    "top_n": (int, _REQUEST, "How many to return. By default all."),
}


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `settings` parameter with --settings FILE and the flags that amend it."""

    def parameter(name: str, kind: type, *flags: str, **details: Any) -> inspect.Parameter:
        annotation = Annotated[kind | None, typer.Option(*flags, **details)]  # type: ignore[valid-type]
        return inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
        )

    @functools.wraps(command)
    def run(settings: Path | None, **arguments: Any) -> None:
        flags = {name: arguments.pop(name) for name in _FLAGS}
        base = Settings.from_file(settings) if settings else Settings()
        command(settings=base.overridden(**flags), **arguments)

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "settings"]
    parameters = [
        *own,
        parameter(
            "settings", Path, "--settings", help="A TOML file of settings; flags override it."
        ),
        *(
            parameter(n, kind, help=text, rich_help_panel=p)
            for n, (kind, p, text) in _FLAGS.items()
        ),
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run
