"""Loads a judged collection for the benchmarks: corpus.jsonl, queries.tsv, qrels.txt and a run."""

from dataclasses import dataclass
from pathlib import Path

import ir_measures

from listwise import Request
from listwise.files import read_corpus, read_qrels, read_queries, read_run


def first_stage_orders(requests: list[Request]) -> dict[str, list[str]]:
    return {each.id: [candidate.id for candidate in each.candidates] for each in requests}


@dataclass
class Collection:
    requests: list[Request]
    qrels: dict[str, dict[str, int]]

    @classmethod
    def load(cls, folder: Path, run: str = "bm25.run", limit: int | None = None) -> "Collection":
        corpus, found = read_corpus(folder / "corpus.jsonl"), read_run(folder / run)
        qrels = read_qrels(folder / "qrels.txt")
        requests = [
            Request(
                id=query_id,
                query=topic.query,
                candidates=[
                    corpus[doc_id].model_copy(update={"score": score})
                    for doc_id, score in found[query_id].items()
                ],
            )
            for query_id, topic in list(read_queries(folder / "queries.tsv").items())[:limit]
        ]
        return cls(requests, {request.id: qrels[request.id] for request in requests})

    def ndcg_at_10(self, orders: dict[str, list[str]]) -> float:
        """The mean over all queries, given each one's document IDs, best first."""
        run = {
            query_id: {doc_id: float(-rank) for rank, doc_id in enumerate(order)}
            for query_id, order in orders.items()
        }
        measure = ir_measures.nDCG @ 10
        return ir_measures.calc_aggregate([measure], self.qrels, run)[measure]
