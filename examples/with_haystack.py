"""Rerank inside a Haystack pipeline. Needs the `haystack` extra, and no key."""

import os

os.environ["HAYSTACK_TELEMETRY_ENABLED"] = "False"  # read when Haystack is imported

from haystack import Document, Pipeline
from haystack.components.retrievers.in_memory import InMemoryBM25Retriever
from haystack.document_stores.in_memory import InMemoryDocumentStore

from listwise import Identity
from listwise.integrations.haystack import ListwiseRerank

DOCUMENTS = [
    Document("plans", "Compare plans by seats, storage and support."),
    Document("rival", "Trial plans are never refunded.", meta={"tenant": "globex"}),
    Document("invoices", "Invoices are sent on the first of each month."),
    Document("lifetime", "Lifetime plans are never refunded.", meta={"tenant": "acme"}),
]

store = InMemoryDocumentStore()
store.write_documents(DOCUMENTS)
pipeline = Pipeline()
pipeline.add_component("retriever", InMemoryBM25Retriever(store))
pipeline.add_component("ranker", ListwiseRerank(top_n=2))
pipeline.connect("retriever.documents", "ranker.documents")

inputs = {"query": "Which plans are never refunded?", "identity": Identity(tenant="acme")}
ranked = pipeline.run(inputs)["ranker"]

print(ranked["status"])
for document in ranked["documents"]:
    print(document.id, f"{document.score:.3f}")
