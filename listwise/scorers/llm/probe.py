"""Asks an OpenAI-compatible server what it is, and how large its context really is."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple

from listwise.scorers.llm.profile import Facts, Server


class _Found(NamedTuple):
    server: Server
    context_tokens: object
    concurrency: int


def _llama_cpp(props: Any, model: str) -> _Found:
    # Its slots may share one pool of context, and nothing it reports says whether they do.
    return _Found("llama.cpp", props["default_generation_settings"]["n_ctx"], 1)


def _model_list(listing: Any, model: str) -> _Found:
    entries = listing["data"]
    entry = next((each for each in entries if each.get("id") == model), entries[0])
    if entry.get("owned_by") == "llamacpp":
        return _Found("llama.cpp", entry.get("meta", {}).get("n_ctx"), 1)
    # A LoRA adapter gives no length of its own.
    parent = next((each for each in entries if each.get("id") == entry.get("parent")), entry)
    return _Found("vllm", entry.get("max_model_len") or parent["max_model_len"], 16)


def _ollama(running: Any, model: str) -> _Found:
    lengths = {each["name"]: each.get("context_length") for each in running["models"]}
    return _Found("ollama", lengths.get(model) or lengths.get(f"{model}:latest"), 1)


def _lm_studio(listing: Any, model: str) -> _Found:
    lengths = [
        instance["config"].get("context_length")
        for entry in listing["models"]
        for instance in entry["loaded_instances"]
        if model in (entry.get("key"), instance.get("id"))
    ]
    return _Found("lm_studio", lengths[0] if lengths else None, 1)


_ROUTES: dict[str, Callable[[Any, str], _Found]] = {
    "{root}/props": _llama_cpp,
    "{base}/models": _model_list,
    "{root}/api/ps": _ollama,
    "{root}/api/v1/models": _lm_studio,
}


async def probe(
    get_json: Callable[[str], Awaitable[Any]], base_url: str, model: str
) -> Facts | None:
    """Recognise the server by the first of its own routes that answers as expected."""
    unavailable = False
    for route, read in _ROUTES.items():
        try:
            body = await get_json(route.format(base=base_url, root=base_url.removesuffix("/v1")))
        except ConnectionError:  # perhaps only a gateway's way of saying that it has no such route
            unavailable = True
            continue
        with suppress(LookupError, TypeError, AttributeError):
            found = read(body, model)
            facts = Facts(server=found.server, concurrency=found.concurrency)
            if type(found.context_tokens) is int and found.context_tokens > 0:
                known = {"context_tokens": found.context_tokens, "context_source": "server"}
                return facts.model_copy(update=known)
            return facts
    if unavailable:
        raise ConnectionError
    return None
