"""A Haystack ranker."""

import asyncio
from dataclasses import replace
from typing import Any, Self

from listwise.errors import UsageError, needs_extra
from listwise.integrations.adapter import Adapter, MetadataKeys, Retrieved, annotated
from listwise.reranker import Reranker
from listwise.settings import Settings
from listwise.types.request import Identity
from listwise.types.result import Result
from listwise.types.values import as_count

with needs_extra("haystack"):
    from haystack import Document, component, default_from_dict, default_to_dict
    from haystack.utils import deserialize_callable

_OUTPUTS: dict[str, Any] = {
    "documents": list[Document],
    "status": str,
    "reason": str | None,
    "insufficient_evidence": bool | None,
}


@component
class ListwiseRerank(Adapter):
    """Outputs copies of the documents, best first, and beside them how the request went."""

    _is_warm = False

    def __init__(
        self,
        reranker: Reranker | None = None,
        *,
        top_k: int | None = None,
        top_n: int | None = None,
        metadata_keys: MetadataKeys | None = None,
    ) -> None:
        if top_k is not None and top_n not in (None, top_k):
            raise UsageError("top_k and top_n are two names for one setting; give only one.")
        # @component makes the class anew, so a bare super() would fail.
        Adapter.__init__(self, reranker, top_n=top_n, metadata_keys=metadata_keys)
        if top_k is not None:
            self.top_k = top_k

    @property
    def top_k(self) -> int | None:
        """Haystack's name for `top_n`."""
        return self.top_n

    @top_k.setter
    def top_k(self, count: int | None) -> None:
        self.top_n = None if count is None else as_count("top_k", count)

    @component.output_types(**_OUTPUTS)
    def run(
        self,
        query: str,
        documents: list[Document],
        top_k: int | None = None,
        identity: Identity | dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        request = self._request(query, map(_retrieved, documents), top_k, identity)
        return _outputs(documents, self._rerank(request))

    @component.output_types(**_OUTPUTS)
    async def run_async(
        self,
        query: str,
        documents: list[Document],
        top_k: int | None = None,
        identity: Identity | dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        request = self._request(query, map(_retrieved, documents), top_k, identity)
        return _outputs(documents, await self._arerank(request))

    def warm_up(self) -> None:
        # A pipeline calls this before every run, where no deadline would bound a repeated probe.
        if not self._is_warm:
            self.reranker.warm_up()
            self._is_warm = True

    async def warm_up_async(self) -> None:
        if not self._is_warm:
            await asyncio.to_thread(self.warm_up)

    def close(self) -> None:
        self._is_warm = False
        self.reranker.close()

    def to_dict(self) -> dict[str, Any]:
        """Refuses a reranker that holds a key, or a part that is only code."""
        return default_to_dict(
            self,
            reranker=Settings.of(self.reranker).as_table(),
            top_n=self.top_n,
            metadata_keys=dict(self.metadata_keys),
        )

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        arguments = data.get("init_parameters", {})
        table = arguments.get("reranker") or {}
        # Haystack holds each name that is imported to the caller's allowed_modules.
        settings = Settings.from_table(table, check_import=deserialize_callable)
        arguments = arguments | {"reranker": settings.build()}
        return default_from_dict(cls, data | {"init_parameters": arguments})


def _retrieved(document: Document) -> Retrieved:
    # A splitter leaves source_id, which every adapter reads, and a converter one of these.
    source = document.meta.get("file_path") or document.meta.get("url")
    return Retrieved(document.id, document.content, document.score, document.meta, source)


def _outputs(documents: list[Document], result: Result) -> dict[str, Any]:
    ranked = []
    for item in result.items:
        document = documents[item.index]
        meta = annotated(document.meta, item, result)
        ranked.append(replace(document, score=item.score, meta=meta))
    return {
        "documents": ranked,
        "status": result.status,
        "reason": result.reason,
        "insufficient_evidence": result.insufficient_evidence,
    }
