"""A LlamaIndex node postprocessor."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from listwise.errors import UsageError, needs_extra
from listwise.integrations.adapter import ADDED_KEYS, ModelAdapter, Retrieved, annotated
from listwise.reranker import Reranker
from listwise.types.result import Result

with needs_extra("llamaindex"):
    from llama_index.core.postprocessor.types import BaseNodePostprocessor
    from llama_index.core.schema import MetadataMode, NodeWithScore, QueryBundle


class ListwiseRerank(ModelAdapter, BaseNodePostprocessor):
    """Returns copies of the nodes, best first. The keys it adds stay out of their text."""

    def __init__(self, reranker: Reranker | Mapping[str, Any] | None = None, **fields: Any) -> None:
        fields.pop("class_name", None)  # LlamaIndex adds it to every dump
        super().__init__(reranker, **fields)

    @classmethod
    def class_name(cls) -> str:
        return "ListwiseRerank"

    def to_dict(self, **kwargs: Any) -> dict[str, Any]:
        """Refuses a reranker that holds a key, or a part that is only code."""
        data: dict[str, Any] = super().to_dict(**kwargs)
        # Not by way of mode="json", where pydantic would wrap the refusal in an error of its own.
        if "reranker" in data:
            data["reranker"] = self._as_settings(self.reranker)
        return data

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        result = self._rerank(self._request(_text(query_bundle), map(_retrieved, nodes)))
        return _ranked(nodes, result)

    async def _apostprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        result = await self._arerank(self._request(_text(query_bundle), map(_retrieved, nodes)))
        return _ranked(nodes, result)

    def __getstate__(self) -> dict[str, Any]:
        # LlamaIndex drops what cannot be pickled, which would swap in a reranker with no filters.
        return BaseModel.__getstate__(self)


def _text(query: QueryBundle | None) -> str:
    if query is None:
        raise UsageError("Reranking needs the query; pass query_str or query_bundle.")
    return query.query_str


def _retrieved(scored: NodeWithScore) -> Retrieved:
    text = scored.node.get_content(MetadataMode.NONE)  # every other mode puts metadata in it
    # The file comes first, because readers make a document of each of its pages.
    source = scored.metadata.get("file_path") or scored.node.ref_doc_id
    return Retrieved(scored.node_id, text, scored.score, scored.metadata, source)


def _ranked(nodes: list[NodeWithScore], result: Result) -> list[NodeWithScore]:
    ranked = []
    for item in result.items:
        node = nodes[item.index].node
        changes = {
            "metadata": annotated(node.metadata, item, result),
            "excluded_llm_metadata_keys": _with_added_keys(node.excluded_llm_metadata_keys),
            "excluded_embed_metadata_keys": _with_added_keys(node.excluded_embed_metadata_keys),
        }
        ranked.append(NodeWithScore(node=node.model_copy(update=changes), score=item.score))
    return ranked


def _with_added_keys(keys: list[str]) -> list[str]:
    return list(dict.fromkeys([*keys, *ADDED_KEYS]))
