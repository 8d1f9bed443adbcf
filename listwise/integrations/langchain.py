"""A LangChain document compressor."""

from collections.abc import Sequence

from listwise.errors import needs_extra
from listwise.integrations.adapter import ModelAdapter, Retrieved, annotated
from listwise.types.result import Result

with needs_extra("langchain"):
    from langchain_core.callbacks import Callbacks
    from langchain_core.documents import BaseDocumentCompressor, Document


class ListwiseRerank(ModelAdapter, BaseDocumentCompressor):
    """Returns copies of the documents, best first, scored in `metadata["relevance_score"]`."""

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks | None = None
    ) -> list[Document]:
        result = self._rerank(self._request(query, map(_retrieved, documents)))
        return _ranked(documents, result)

    async def acompress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks | None = None
    ) -> list[Document]:
        result = await self._arerank(self._request(query, map(_retrieved, documents)))
        return _ranked(documents, result)


def _retrieved(document: Document) -> Retrieved:
    # A document has no score of its own, and retrievers leave theirs under either key.
    score = document.metadata.get("relevance_score", document.metadata.get("score"))
    source = document.metadata.get("source")
    return Retrieved(document.id, document.page_content, score, document.metadata, source)


def _ranked(documents: Sequence[Document], result: Result) -> list[Document]:
    ranked = []
    for item in result.items:
        document = documents[item.index]
        metadata = annotated(document.metadata, item, result) | {"relevance_score": item.score}
        ranked.append(document.model_copy(update={"metadata": metadata}))
    return ranked
