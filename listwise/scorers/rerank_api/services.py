"""How rerank services differ from Cohere's, which most of them imitate."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from listwise.types.verdict import ScoreRange


@dataclass(frozen=True)
class Service:
    address: str | None = None
    """None for a server that users run themselves."""
    key_variables: tuple[str, ...] = ()
    route: str = "{base}/rerank"
    documents_key: str = "documents"
    count_key: str | None = "top_n"
    """By which to ask for every document, where some servers have a default of their own."""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    scale: ScoreRange | None = None
    """None where it depends on the model."""
    max_documents: int = 1000
    max_call_tokens: int = 1_000_000
    context_tokens: int | None = None
    """For a query and a document together, unless the server or litellm's table says."""
    instructed_models: tuple[str, ...] = ()
    """How the names begin of those that follow an instruction in the query."""
    name_in_table: str | None = None


SERVICES = {
    "cohere": Service("https://api.cohere.com/v2", ("COHERE_API_KEY", "CO_API_KEY"), scale="unit"),
    "voyage": Service(
        "https://api.voyageai.com/v1",
        ("VOYAGE_API_KEY",),
        count_key="top_k",
        parameters={"truncation": False},  # so that we hear of a cut, and make it ourselves
        scale="unit",
        max_call_tokens=300_000,
        instructed_models=("rerank-2.5", "rerank-3"),
    ),
    "jina": Service(
        "https://api.jina.ai/v1",
        ("JINA_API_KEY", "JINA_AI_API_KEY"),
        parameters={"return_documents": False},
        name_in_table="jina_ai",
    ),
    "openrouter": Service("https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",)),
    "tei": Service(
        route="{root}/rerank",
        documents_key="texts",
        count_key=None,
        parameters={"truncate": False},
        scale="unit",
        max_documents=32,
        max_call_tokens=200_000,  # its body may have 2 MB
        context_tokens=512,
    ),
    "llama.cpp": Service(scale="logit", context_tokens=512),  # its default physical batch
    "vllm": Service(),
    "infinity": Service(scale="unit", max_documents=2048),
    "sglang": Service(),
    "listwise": Service(scale="unit", parameters={"return_documents": False}),
}
COHERE_LIKE = Service()
_THROUGH_LITELLM = ("azure_ai", "bedrock", "deepinfra", "nvidia_nim", "together_ai", "vertex_ai")
_ALIASES = {
    "jina_ai": "jina",
    "voyageai": "voyage",
    "hosted_vllm": "vllm",
    "llamacpp": "llama.cpp",
    "llama_cpp": "llama.cpp",
}


def usual_name(provider: str | None) -> str | None:
    return _ALIASES.get(provider or "", provider)


def is_rerank_model(provider: str, name: str) -> bool:
    """Whether a provider's model can only be a rerank service's."""
    reranks = usual_name(provider) in SERVICES or provider in _THROUGH_LITELLM
    return reranks and "rerank" in name.lower()
