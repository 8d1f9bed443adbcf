"""Rerank inside a LangChain chain. Needs the `langchain` extra, and no key."""

from langchain_core.documents import Document
from langchain_core.runnables import RunnableLambda, RunnablePassthrough

from listwise import Identity
from listwise.integrations import request_scope
from listwise.integrations.langchain import ListwiseRerank

DOCUMENTS = [
    Document("Compare plans by seats, storage and support.", id="plans"),
    Document("Trial plans are never refunded.", id="rival", metadata={"tenant": "globex"}),
    Document("Invoices are sent on the first of each month.", id="invoices"),
    Document("Lifetime plans are never refunded.", id="lifetime", metadata={"tenant": "acme"}),
]

retriever = RunnableLambda(lambda query: DOCUMENTS)  # stands in for yours
rerank = ListwiseRerank(top_n=2)
chain = {"documents": retriever, "query": RunnablePassthrough()} | RunnableLambda(
    lambda found: rerank.compress_documents(**found)
)

with request_scope(identity=Identity(tenant="acme")) as results:
    documents = chain.invoke("Which plans are never refunded?")

print(results[0].status)
for document in documents:
    print(document.id, f"{document.metadata['relevance_score']:.3f}")
