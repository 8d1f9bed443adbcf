"""A PyTerrier transformer. It needs no Java."""

import re
from collections.abc import Mapping
from typing import Any

from listwise.errors import needs_extra
from listwise.integrations.adapter import Adapter, MetadataKeys, Retrieved
from listwise.reranker import Reranker
from listwise.types.result import Result

with needs_extra("pyterrier"):
    import pandas as pd
    import pyterrier as pt

# Wide enough to survive trec_eval's single precision, and a run file with six decimals.
_SCORE_GAP = 2e-6


class ListwiseRerank(Adapter, pt.Transformer):
    """Reranks each query of a result frame. The columns of a row are its metadata."""

    def __init__(
        self,
        reranker: Reranker | None = None,
        *,
        top_n: int | None = None,
        metadata_keys: MetadataKeys | None = None,
        text_field: str = "text",
    ) -> None:
        super().__init__(reranker, top_n=top_n, metadata_keys=metadata_keys)
        self.text_field = text_field

    def transform(self, inp: pd.DataFrame) -> pd.DataFrame:
        pt.validate.result_frame(inp, ["query", self.text_field])
        frame = _in_first_stage_order(inp)
        queries = [rows for _, rows in frame.groupby("qid", sort=False, dropna=False)]
        # PyTerrier inspects a transformer with an empty frame, which must not load a model.
        results = list(self._rerank_many(map(self._request_for, queries))) if queries else []

        positions = [
            rows.index[item.index]
            for rows, result in zip(queries, results, strict=True)
            for item in result.items
        ]
        ranked = frame.loc[positions].reset_index(drop=True)
        if "retrieval_score" not in ranked:
            ranked["retrieval_score"] = ranked.get("score", float("nan"))
        outcomes = [(item, result) for result in results for item in result.items]
        ranks = [item.rank - 1 + pt.model.FIRST_RANK for item, _ in outcomes]
        return ranked.assign(
            score=pd.Series([s for each in results for s in _falling_scores(each)], dtype=float),
            rank=pd.Series(ranks, dtype="int64"),
            rerank_status=pd.Series([result.status for _, result in outcomes], dtype=object),
            rerank_reason=pd.Series([result.reason for _, result in outcomes], dtype=object),
        )

    def __repr__(self) -> str:
        return f"ListwiseRerank({self.reranker!r}, top_n={self.top_n})"

    def _request_for(self, rows: pd.DataFrame) -> dict[str, Any]:
        records = rows.astype(object).where(rows.notna(), None).to_dict("records")
        documents = (
            Retrieved(row["docno"], row[self.text_field], row.get("score"), row, _source(row))
            for row in records
        )
        return self._request(records[0]["query"], documents) | {"id": str(records[0]["qid"])}


def _source(row: Mapping[Any, Any]) -> str:
    """`pt.text.sliding` names a document's passages DOCNO%p0, DOCNO%p1 and so on."""
    return "" if row["docno"] is None else re.sub(r"%p\d+$", "", str(row["docno"]))


def _in_first_stage_order(frame: pd.DataFrame) -> pd.DataFrame:
    """A copy, with queries in the order they came. PyTerrier promises no order for the rows."""
    frame = frame.reset_index(drop=True)
    query_order = pd.Series(pd.factorize(frame["qid"], use_na_sentinel=False)[0])
    if "rank" in frame:
        frame = frame.sort_values("rank", kind="stable")
    elif "score" in frame:
        frame = frame.sort_values("score", ascending=False, kind="stable")
    return frame.loc[query_order[frame.index].sort_values(kind="stable").index]


def _falling_scores(result: Result) -> list[float]:
    """Scores from 0 to 1 with no ties, since evaluation sorts by score and breaks ties by docno."""
    count = len(result.items)
    return [
        (item.score + (count - item.rank) * _SCORE_GAP) / (1 + (count - 1) * _SCORE_GAP)
        for item in result.items
    ]
