"""What we know about a rerank service and its model, and how to ask a server for it."""

from typing import Any, Literal

from pydantic import Field

from listwise.scorers.model_table import table_entry
from listwise.scorers.probing import Findings, Routes, stated_context
from listwise.scorers.rerank_api.services import COHERE_LIKE, SERVICES, Service, usual_name
from listwise.transport.connection import Profile

_ASSUMED_CONTEXT_TOKENS = 4096


class ServiceProfile(Profile):
    server: str | None = None
    context_tokens: int = _ASSUMED_CONTEXT_TOKENS
    context_source: Literal["server", "table", "assumed"] = "assumed"
    max_documents: int = COHERE_LIKE.max_documents
    instruction_field: str | None = None
    price_per_search: float | None = Field(None, description="US dollars.")
    price_per_million_tokens: float | None = None

    @property
    def service(self) -> Service:
        return SERVICES.get(self.server or "", COHERE_LIKE)


def assumed_profile(server: str | None, model: str) -> ServiceProfile:
    service = SERVICES.get(server or "", COHERE_LIKE)
    entry = table_entry(service.name_in_table or server, model) if server else {}
    context = entry.get("max_input_tokens")
    return ServiceProfile(
        server=server,
        concurrency=16 if service.address else 4,
        context_tokens=context or service.context_tokens or _ASSUMED_CONTEXT_TOKENS,
        context_source="table" if context else "assumed",
        max_documents=service.max_documents,
        instruction_field="query" if model.startswith(service.instructed_models) else None,
        price_per_search=entry.get("input_cost_per_query") or None,
        price_per_million_tokens=entry.get("input_cost_per_token", 0) * 1e6 or None,
    )


def _info(info: Any, model: str) -> Findings:
    if info.get("server") == "listwise":
        field = "instruction" if info.get("reads_instruction") else None
        # It would return those beyond its depth unjudged.
        most = {"max_documents": int(info["depth"])} if info.get("depth") else {}
        return {"server": "listwise", "instruction_field": field} | most
    if type(most := info["max_client_batch_size"]) is not int or most < 1:
        raise LookupError
    return {"server": "tei", "max_documents": most} | stated_context(info.get("max_input_length"))


def _llama_cpp(props: Any, model: str) -> Findings:
    # What binds is its physical batch, which it does not report.
    return {"server": "llama.cpp"} if props["default_generation_settings"] else {}


def _model_list(listing: Any, model: str) -> Findings:
    entries = listing["data"]
    entry = next((each for each in entries if each.get("id") == model), entries[0])
    if (owner := usual_name(entry.get("owned_by"))) in SERVICES and not SERVICES[owner].address:
        return {"server": owner} | stated_context(entry.get("max_model_len"))
    return {"server": "vllm"} | stated_context(entry["max_model_len"])


ROUTES: Routes = {"{root}/info": _info, "{root}/props": _llama_cpp, "{base}/models": _model_list}
