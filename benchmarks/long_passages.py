"""What each choice of `keep` costs and saves when passages do not fit the cross-encoder.

python benchmarks/long_passages.py --data DATA/scifact
"""

import argparse
import time
from collections import Counter, defaultdict
from pathlib import Path

from collection import Collection

from listwise import CrossEncoder, Reranker

KEEPS = ("head", "head_tail", "best_match", "best_chunk")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a collection's folder")
    parser.add_argument("--max-tokens", type=int, default=128)
    parser.add_argument("--depth", type=int, default=20)
    parser.add_argument("--queries", type=int, help="how many, from the first")
    parser.add_argument("--precision", choices=["fp32", "int8"], default="int8")
    options = parser.parse_args()

    collection = Collection.load(options.data, limit=options.queries)
    rerankers = {
        (keep, max_tokens): Reranker(
            CrossEncoder(precision=options.precision, max_tokens=max_tokens, keep=keep),
            depth=options.depth,
            on_failure="raise",
        )
        for keep, max_tokens in [*((keep, options.max_tokens) for keep in KEEPS), ("head", 512)]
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

    print("| `keep` | `max_tokens` | Passages cut | nDCG@10 | Time |\n|---|---|---|---|---|")
    for setting in rerankers:
        print(
            f"| `{setting[0]}` | {setting[1]} | {cut[setting] / seen[setting]:.0%} "
            f"| {collection.ndcg_at_10(orders[setting]):.4f} "
            f"| {seconds[setting] / seconds['head', options.max_tokens]:.1f}x |"
        )


if __name__ == "__main__":
    main()
