"""Rerank inside a LlamaIndex query engine. Needs the `llamaindex` extra, and no key."""

from llama_index.core import MockEmbedding, VectorStoreIndex
from llama_index.core.llms import MockLLM
from llama_index.core.schema import TextNode

from listwise import Identity
from listwise.integrations import request_scope
from listwise.integrations.llamaindex import ListwiseRerank

NODES = [
    TextNode(text="Compare plans by seats, storage and support.", id_="plans"),
    TextNode(text="Trial plans are never refunded.", id_="rival", metadata={"tenant": "globex"}),
    TextNode(text="Invoices are sent on the first of each month.", id_="invoices"),
    TextNode(
        text="Lifetime plans are never refunded.", id_="lifetime", metadata={"tenant": "acme"}
    ),
]

# The two mocks stand in for your embedding model and your LLM.
index = VectorStoreIndex(NODES, embed_model=MockEmbedding(embed_dim=8))
engine = index.as_query_engine(
    llm=MockLLM(), similarity_top_k=4, node_postprocessors=[ListwiseRerank(top_n=2)]
)

with request_scope(identity=Identity(tenant="acme")) as results:
    response = engine.query("Which plans are never refunded?")

print(results[0].status)
for source in response.source_nodes:
    print(source.node_id, f"{source.score:.3f}")
