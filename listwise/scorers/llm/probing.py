"""Asks a server what it is, and how much its model can read."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from listwise.scorers.llm.profile import ModelProfile, Price, Server
from listwise.scorers.probing import (
    UNEXPECTED_SHAPE,
    Findings,
    Routes,
    fetch_json,
    recognise,
    stated_context,
)
from listwise.transport.attempts import CallFailed
from listwise.transport.connection import Prober
from listwise.transport.http import HttpClient

# In a model list: OpenRouter's and Together's name, Groq's, and Mistral's.
_CONTEXT_KEYS = ("context_length", "context_window", "max_context_length")


@dataclass(frozen=True)
class ModelProber(Prober):
    """With `is_hosted`, only the model list is read."""

    http: HttpClient
    base: str
    model: str
    assumed: ModelProfile
    is_hosted: bool = False

    async def probe(self) -> ModelProfile:
        routes = {_MODEL_LIST: _model_list} if self.is_hosted else _ROUTES
        return self._with(await recognise(self.http, self.base, self.model, routes))

    async def load_model(self, probed: ModelProfile) -> ModelProfile:
        """Ollama, and llama.cpp as a router, know a context only once the model is loaded."""
        with suppress(CallFailed, *UNEXPECTED_SHAPE):
            if probed.asleep_on == "ollama":
                await self._fetch("{root}/api/generate", {"model": self.model, "stream": False})
                found = _ollama(await self._fetch("{root}/api/ps"), self.model)
            else:
                route = f"{{root}}/props?model={quote(self.model, safe='')}"
                found = _llama_cpp(await self._fetch(route), self.model)
            probed = self._with(found)
        return probed.model_copy(update={"confirmed": True})

    async def _fetch(self, route: str, body: dict[str, Any] | None = None) -> Any:
        return await fetch_json(self.http, self.base, route, body)

    def _with(self, findings: Findings) -> ModelProfile:
        if self.assumed.server == "litellm":  # it speaks the server's dialect for us
            findings = findings | {"server": "litellm"}
        elif "server" in findings:  # its name for a model says nothing about the model
            findings = dict(ModelProfile()) | findings
        return self.assumed.model_copy(update={"confirmed": True} | findings)


def _own_server(server: Server, context: object, concurrency: int) -> Findings:
    found = {"server": server, "concurrency": concurrency, "can_start_thinking": True}
    return found | stated_context(context)


def _unless_asleep(found: Findings) -> Findings:
    is_asleep = "context_tokens" not in found
    return found | ({"confirmed": False, "asleep_on": found["server"]} if is_asleep else {})


def _llama_cpp(props: Any, model: str) -> Findings:
    # Its slots may share one pool of context, and nothing it reports says whether they do.
    return _unless_asleep(
        _own_server("llama.cpp", props["default_generation_settings"]["n_ctx"], 1)
    )


def _model_list(listing: Any, model: str) -> Findings:
    entries = listing if isinstance(listing, list) else listing["data"]
    by_id = {each.get("id"): each for each in entries}
    # OpenRouter does not list a routing suffix, such as ":nitro".
    named = by_id.get(model) or by_id.get(model.rpartition(":")[0]) or {}
    entry = named or entries[0]
    if entry.get("owned_by") == "llamacpp":
        return _own_server("llama.cpp", entry.get("meta", {}).get("n_ctx"), 1)
    # A LoRA adapter gives no length of its own.
    parent = by_id.get(entry.get("parent") or "", {})
    if length := entry.get("max_model_len") or parent.get("max_model_len"):
        return _own_server("vllm", length, 16)
    return _hosted_model(named)


def _hosted_model(entry: Any) -> Findings:
    usual_host = entry.get("top_provider") or {}
    found = stated_context(*map(entry.get, _CONTEXT_KEYS), usual_host.get("context_length"))
    if not found:
        raise LookupError
    if type(most := (usual_host or entry).get("max_completion_tokens")) is int and most > 0:
        found["max_output_tokens"] = most
    if parameters := entry.get("supported_parameters"):
        found["takes_temperature"] = "temperature" in parameters
        if "reasoning" in parameters:
            found |= {"thinks": True, "reasoning_effort": "none", "can_start_thinking": True}
    with suppress(ValueError, *UNEXPECTED_SHAPE):  # -1 means that it depends on the route
        dollars = entry["pricing"]
        found["price"] = Price(
            input=float(dollars["prompt"]) * 1e6,
            output=float(dollars["completion"]) * 1e6,
            cached_input=float(dollars.get("input_cache_read", 0)) * 1e6 or None,
        )
    return found


def _ollama(running: Any, model: str) -> Findings:
    lengths = {each["name"].lower(): each.get("context_length") for each in running["models"]}
    length = lengths.get(model.lower()) or lengths.get(f"{model.lower()}:latest")
    return _unless_asleep(_own_server("ollama", length, 1))


def _lm_studio(listing: Any, model: str) -> Findings:
    lengths = [
        instance["config"].get("context_length")
        for entry in listing["models"]
        for instance in entry["loaded_instances"]
        if model in (entry.get("key"), instance.get("id"))
    ]
    return _own_server("lm_studio", lengths[0] if lengths else None, 1) | {
        "can_start_thinking": False
    }


_MODEL_LIST = "{base}/models"
_ROUTES: Routes = {
    "{root}/props": _llama_cpp,
    _MODEL_LIST: _model_list,
    "{root}/api/ps": _ollama,
    "{root}/api/v1/models": _lm_studio,
}
