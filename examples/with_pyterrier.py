"""Rerank inside a PyTerrier pipeline. Needs the `pyterrier` extra, and neither a key nor Java."""

import pandas as pd
import pyterrier as pt

from listwise.integrations.pyterrier import ListwiseRerank

TOPICS = pd.DataFrame({"qid": ["q1"], "query": ["Which plans are never refunded?"]})
QRELS = pd.DataFrame({"qid": ["q1"], "docno": ["lifetime"], "label": [1]})
RUN = pd.DataFrame(
    [
        ("q1", "plans", 9.1, 0, "Compare plans by seats, storage and support."),
        ("q1", "invoices", 7.4, 1, "Invoices are sent on the first of each month."),
        ("q1", "lifetime", 6.8, 2, "Lifetime plans are never refunded."),
    ],
    columns=["qid", "docno", "score", "rank", "text"],
)

retriever = pt.Transformer.from_df(RUN)  # stands in for yours
pipeline = retriever >> ListwiseRerank(top_n=2)

ranked = pipeline(TOPICS)
print(ranked["rerank_status"][0])
for row in ranked.itertuples():
    print(row.docno, f"{row.score:.3f}")

print(pt.Evaluate(ranked, QRELS, ["recip_rank"]))
