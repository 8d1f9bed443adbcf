"""Quality, latency and memory of the local scorers, over a collection's first stage.

    python benchmarks/scorers.py --data DATA/dl19

Each scorer has a process of its own, and they take turns query by query. Late interaction meets a
query first with no vectors at all, and then with all of them stored. With --vectors, the store is
kept in that folder, and what it already holds is not indexed again.
"""

import argparse
import asyncio
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

from collection import Collection, first_stage_orders

from listwise import CrossEncoder, LateInteraction, Request, Reranker
from listwise.text.fields import View

FP32, INT8 = "Cross-encoder, fp32", "Cross-encoder, int8"
STORED, UNSEEN = "Late interaction, stored vectors", "Late interaction, first sight"


@cache
def reranker_for(name: str, vectors: Path, precision: str) -> Reranker:
    if name in (FP32, INT8):
        scorer = CrossEncoder(precision="int8" if name == INT8 else "fp32")
    else:
        scorer = LateInteraction(vectors=vectors, precision=precision)
    reranker = Reranker(scorer, on_failure="raise", deadline=3600)
    reranker.warm_up()
    return reranker


def rank(name: str, vectors: Path, precision: str, request: Request) -> tuple[float, list[str]]:
    reranker = reranker_for(name, vectors, precision)
    if name == UNSEEN:
        for file in vectors.glob("*"):
            file.unlink()
    started = time.perf_counter()
    result = reranker.rerank(request.query, request.candidates)
    return time.perf_counter() - started, [item.id for item in result.items]


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def index(requests: list[Request], vectors: Path, precision: str) -> str:
    passages = {each.id: View().passage(each) for asked in requests for each in asked.candidates}
    scorer = LateInteraction(vectors=vectors, precision=precision)
    scorer.load()
    started = time.perf_counter()
    new = asyncio.run(scorer.index(list(passages.values())))
    seconds = time.perf_counter() - started
    size = sum(file.stat().st_size for file in vectors.iterdir())
    each = f", {size / new / 1e3:.1f} KB each" if new == len(passages) else ""
    return (
        f"Indexed {new} of {len(passages)} passages in {seconds:.0f} s: {size / 1e6:.1f} MB{each}."
    )


def compare(options: argparse.Namespace, scratch: Path) -> None:
    names = [STORED, *([] if options.only_late else [FP32, INT8]), UNSEEN]
    # Started before the data is read, because a process inherits its parent's peak memory.
    spawn = multiprocessing.get_context("spawn")
    processes = {name: ProcessPoolExecutor(1, spawn) for name in names}
    for process in processes.values():
        process.submit(peak_megabytes).result()

    collection = Collection.load(options.data, limit=options.queries)
    requests = [
        each.model_copy(update={"candidates": each.candidates[: options.depth]})
        for each in collection.requests
    ]
    vectors = options.vectors or scratch / "stored"
    print(index(requests, vectors, options.precision), end="\n\n", flush=True)

    seconds: dict[str, list[float]] = {name: [] for name in names}
    orders: dict[str, dict[str, list[str]]] = {name: {} for name in names}
    for turn, request in enumerate(requests):
        for name in names if turn < options.first_sights else names[:-1]:
            folder = scratch / "unseen" if name == UNSEEN else vectors
            taken, order = (
                processes[name].submit(rank, name, folder, options.precision, request).result()
            )
            seconds[name].append(taken)
            orders[name][request.id] = order
    if any(order != orders[STORED][query] for query, order in orders[UNSEEN].items()):
        sys.exit("Fresh vectors gave another order than stored ones.")

    given = first_stage_orders(requests)
    print("| | nDCG@10 | Median latency | Against fp32 | Peak memory |\n|---|---|---|---|---|")
    print(f"| First stage | {collection.ndcg_at_10(given):.4f} | | | |")
    for name in sorted(filter(seconds.get, names)):
        ratios = [
            ours / base for ours, base in zip(seconds[name], seconds.get(FP32, []), strict=False)
        ]
        cells = [
            name,
            f"{collection.ndcg_at_10(orders[STORED if name == UNSEEN else name]):.4f}",
            f"{statistics.median(seconds[name]):.3f} s",
            f"{statistics.median(ratios):.3f}x" if ratios else "",
            f"{processes[name].submit(peak_megabytes).result():,.0f} MB",
        ]
        print("|", " | ".join(cells), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a collection's folder")
    parser.add_argument("--queries", type=int, help="how many, from the first")
    parser.add_argument("--depth", type=int, default=100)
    parser.add_argument("--vectors", type=Path, help="a folder that keeps them between runs")
    parser.add_argument("--first-sights", type=int, default=3, help="on how many queries")
    parser.add_argument("--precision", choices=["fp32", "int8"], default="fp32", help="ColBERT's")
    parser.add_argument("--only-late", action="store_true", help="leave out the cross-encoder")
    with tempfile.TemporaryDirectory() as scratch:
        compare(parser.parse_args(), Path(scratch))


if __name__ == "__main__":
    main()
