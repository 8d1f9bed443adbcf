"""What a user may choose about a `RerankAPI`."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, JsonValue, NonNegativeFloat

from listwise.scorers.remote import RemoteSettings, leaving_alone
from listwise.text.narrowing import Keep
from listwise.types.declaring import HubNameOrPath
from listwise.types.values import Count

_OURS = leaving_alone("query", "documents", "texts", "top_n", "top_k")


def _free_field(name: str) -> str:
    if name != "query":
        _OURS({name: None})
    return name


class RerankAPISettings(RemoteSettings):
    kind: Literal["rerank_api"] = "rerank_api"
    context_tokens: Count | None = Field(None, description="For the query and one passage.")
    tokenizer: HubNameOrPath | None = Field(
        None, description="The model's tokenizer, to count exactly."
    )
    max_passage_tokens: Count = Field(4096, description="Longer passages are always cut.")
    keep: Keep | None = Field(None, description="Which part of a long passage stays.")
    max_documents: Count | None = Field(None, description="In one call. Longer lists are split.")
    scale: Literal["unit", "logit"] | None = Field(
        None, description="Whether scores run from 0 to 1, or are raw."
    )
    instruction_field: Annotated[str, AfterValidator(_free_field)] | None = Field(
        None, description='The field that takes an instruction. With "query", it goes before it.'
    )
    price_per_search: NonNegativeFloat | None = Field(None, description="US dollars.")
    price_per_million_tokens: NonNegativeFloat | None = Field(None, description="US dollars.")
    options: Annotated[dict[str, JsonValue], AfterValidator(_OURS)] = Field(
        {}, description="Further parameters, sent as they are. None removes one of ours."
    )
