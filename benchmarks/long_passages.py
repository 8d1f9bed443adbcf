"""What each choice of `keep` costs and saves when passages do not fit the cross-encoder.

python benchmarks/long_passages.py --data DATA/qmsum
"""

import argparse
import time
from collections import Counter, defaultdict
from pathlib import Path

from collection import Collection, first_stage_orders

from listwise import CrossEncoder, Reranker

KEEPS = ("best_first", "head", "head_tail", "best_match", "best_chunk")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a collection's folder")
    parser.add_argument("--max-tokens", type=int, default=512)
    parser.add_argument("--depth", type=int, default=10)
    parser.add_argument("--queries", type=int, help="how many, from the first")
    parser.add_argument("--precision", choices=["fp32", "int8"], default="int8")
    options = parser.parse_args()

    collection = Collection.load(options.data, limit=options.queries)
    rerankers = {
        keep: Reranker(
            CrossEncoder(precision=options.precision, max_tokens=options.max_tokens, keep=keep),
            depth=options.depth,
            deadline=600,
            on_failure="raise",
        )
        for keep in KEEPS
    }
    for reranker in rerankers.values():
        reranker.warm_up()

    orders, seconds, seen, cut = defaultdict(dict), Counter(), Counter(), Counter()
    for request in collection.requests:
        for setting, reranker in rerankers.items():
            started = time.perf_counter()
            items = reranker.rerank(request.query, request.candidates).items
            seconds[setting] += time.perf_counter() - started
            orders[setting][request.id] = [item.id for item in items]
            seen[setting] += sum(item.seen for item in items)
            cut[setting] += sum(item.truncated for item in items)

    print("| `keep` | Passages cut | nDCG@10 | Time |\n|---|---|---|---|")
    given = first_stage_orders(collection.requests)
    print(f"| First stage | | {collection.ndcg_at_10(given):.4f} | |")
    for setting in rerankers:
        print(
            f"| `{setting}` | {cut[setting] / seen[setting]:.0%} "
            f"| {collection.ndcg_at_10(orders[setting]):.4f} "
            f"| {seconds[setting] / seconds['head']:.1f}x |"
        )


if __name__ == "__main__":
    main()
