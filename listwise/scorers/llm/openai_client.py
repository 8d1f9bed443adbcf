"""OpenAI, and any server that speaks its protocol. Such a server is asked what it really is."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from listwise.scorers.llm.profile import ModelProfile, Server, from_table
from listwise.scorers.llm.responses import read_completion
from listwise.transport.attempts import CallFailed, Reply
from listwise.transport.http import HttpClient, json_or_none
from listwise.transport.target import Target

_LATER_MAY_HELP = ("HTTP 429", "HTTP 502", "HTTP 503", "HTTP 504")


class OpenAIClient(HttpClient):
    profile: ModelProfile

    def __init__(self, target: Target) -> None:
        usual = os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
        self._base_url, self._model = target.url or usual.rstrip("/"), target.served_name
        headers = None if target.is_users_server else account_headers()
        url = f"{self._base_url}/chat/completions"
        super().__init__(url, target.key("OPENAI_API_KEY"), headers)
        assumed = from_table(target.service, target.served_name)
        self.profile = assumed.model_copy(update={"confirmed": not target.is_users_server})

    def read(self, content: bytes) -> Reply:
        return read_completion(json_or_none(content))

    async def probe(self) -> ModelProfile:
        """Recognise the server by the first of its own routes that answers as expected."""
        base, root, is_down = self._base_url, self._base_url.removesuffix("/v1"), False
        for route, read in _ROUTES.items():
            try:
                with suppress(LookupError, TypeError, AttributeError):
                    body = json_or_none(await self.fetch(route.format(base=base, root=root)))
                    return read(body, self._model)
            except CallFailed as failure:
                # The others are still tried: a gateway may say so of a route that it lacks.
                is_down |= failure.cause == "connection" or failure.detail in _LATER_MAY_HELP
        if is_down:
            raise ConnectionError
        return self.profile.model_copy(update={"confirmed": True})


def account_headers() -> dict[str, str]:
    """Those that OpenAI's SDK takes from the environment."""
    custom = (line.partition(":") for line in os.getenv("OPENAI_CUSTOM_HEADERS", "").split("\n"))
    return {
        "OpenAI-Organization": os.getenv("OPENAI_ORG_ID") or os.getenv("OPENAI_ORGANIZATION", ""),
        "OpenAI-Project": os.getenv("OPENAI_PROJECT_ID", ""),
    } | {name.strip(): value.strip() for name, colon, value in custom if colon}


def _found(server: Server, context: object, concurrency: int) -> ModelProfile:
    profile = ModelProfile(server=server, concurrency=concurrency)
    known = {"context_tokens": context, "context_source": "server"}
    return profile.model_copy(update=known) if type(context) is int and context > 0 else profile


def _llama_cpp(props: Any, model: str) -> ModelProfile:
    # Its slots may share one pool of context, and nothing it reports says whether they do.
    return _found("llama.cpp", props["default_generation_settings"]["n_ctx"], 1)


def _model_list(listing: Any, model: str) -> ModelProfile:
    entries = listing["data"]
    entry = next((each for each in entries if each.get("id") == model), entries[0])
    if entry.get("owned_by") == "llamacpp":
        return _found("llama.cpp", entry.get("meta", {}).get("n_ctx"), 1)
    # A LoRA adapter gives no length of its own.
    parent = next((each for each in entries if each.get("id") == entry.get("parent")), entry)
    return _found("vllm", entry.get("max_model_len") or parent["max_model_len"], 16)


def _ollama(running: Any, model: str) -> ModelProfile:
    lengths = {each["name"]: each.get("context_length") for each in running["models"]}
    return _found("ollama", lengths.get(model) or lengths.get(f"{model}:latest"), 1)


def _lm_studio(listing: Any, model: str) -> ModelProfile:
    lengths = [
        instance["config"].get("context_length")
        for entry in listing["models"]
        for instance in entry["loaded_instances"]
        if model in (entry.get("key"), instance.get("id"))
    ]
    return _found("lm_studio", lengths[0] if lengths else None, 1)


_ROUTES: dict[str, Callable[[Any, str], ModelProfile]] = {
    "{root}/props": _llama_cpp,
    "{base}/models": _model_list,
    "{root}/api/ps": _ollama,
    "{root}/api/v1/models": _lm_studio,
}
