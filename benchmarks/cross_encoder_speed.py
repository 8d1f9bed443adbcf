"""The cross-encoder's speed and quality beside sentence-transformers', query by query in turn.

    python benchmarks/cross_encoder_speed.py --data DATA/dl19

With --backends-python, the interpreter of an environment that has
sentence-transformers[onnx,openvino], those two back ends take part as well.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from collection import Collection
from huggingface_hub import try_to_load_from_cache

from listwise import CrossEncoder, Request, Reranker

# Some libraries' threads spin for a while after their work, at the next contender's expense.
SETTLE_SECONDS = 0.1
NO_NETWORK = {"HF_HUB_OFFLINE": "1", "ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}

Timed = tuple[float, list[float]]
Contender = Callable[[Request], Timed]


class Rival:
    def __init__(self, python: str, folder: Path, backend: str) -> None:
        self._process = subprocess.Popen(
            [python, Path(__file__).with_name("cross_encoder_rival.py"), folder, backend],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | NO_NETWORK,
            text=True,
        )
        self.name = f"sentence-transformers {self._answer()}, {backend}"

    def run(self, request: Request, **options: int) -> Timed:
        pairs = [
            (request.query.text, " ".join(filter(None, (each.title, each.text))))
            for each in request.candidates
        ]
        line = json.dumps({"pairs": pairs, "options": options})
        print(line, file=self._process.stdin, flush=True)
        answer = self._answer()
        return answer["seconds"], answer["logits"]

    def best_batch_size(self, sizes: list[int], sample: list[Request]) -> int:
        if len(sizes) == 1:
            return sizes[0]
        seconds = dict.fromkeys(sizes, 0.0)
        for request in sample:
            for size in sizes:
                seconds[size] += self.run(request, batch_size=size)[0]
        print(
            self.name, {size: round(total, 2) for size, total in seconds.items()}, file=sys.stderr
        )
        return min(sizes, key=seconds.__getitem__)

    def _answer(self):
        return json.loads(self._process.stdout.readline() or sys.exit("A rival failed; see above."))


def run_ours(reranker: Reranker, request: Request) -> Timed:
    started = time.perf_counter()
    result = reranker.rerank(request.query, request.candidates)
    seconds = time.perf_counter() - started
    return seconds, [item.model_score for item in sorted(result.items, key=lambda item: item.index)]


def gather_contenders(options: argparse.Namespace, sample: list[Request]) -> dict[str, Contender]:
    """The first is the baseline."""
    ours: dict[str, Contender] = {}
    for precision in ("fp32", "int8"):
        encoder = CrossEncoder(precision=precision, keep="head")  # as the rivals cut
        reranker = Reranker(encoder, on_failure="raise")
        reranker.rerank("warm", ["up"] * 8)
        ours[f"listwise, {precision}"] = partial(run_ours, reranker)
    if options.no_rivals:
        return ours

    folder = Path(try_to_load_from_cache(encoder.revisions().model, "config.json")).parent
    rivals = [Rival(sys.executable, folder, "torch")]
    if options.backends_python:
        rivals += [Rival(options.backends_python, folder, name) for name in ("onnx", "openvino")]
    theirs: dict[str, Contender] = {f"{rivals[0].name}, defaults": rivals[0].run}
    for rival in rivals:
        size = rival.best_batch_size(options.batch_sizes, sample)
        theirs[f"{rival.name}, batch size {size}"] = partial(rival.run, batch_size=size)
    return theirs | ours


def report(collection: Collection, timings: dict[str, list[Timed]]) -> None:
    baseline = next(iter(timings.values()))
    print(
        "| | Seconds a query | Speed | nDCG@10 | Largest logit difference |\n|---|---|---|---|---|"
    )
    for name, runs in timings.items():
        # Medians, because another process on the machine slows some contenders more than others.
        seconds = statistics.median(taken for taken, _ in runs)
        speed = statistics.median(
            base[0] / run[0] for base, run in zip(baseline, runs, strict=True)
        )
        orders, difference = {}, 0.0
        for request, (_, logits), (_, expected) in zip(
            collection.requests, runs, baseline, strict=True
        ):
            best_first = sorted(range(len(logits)), key=lambda index: -logits[index])
            orders[request.id] = [request.candidates[index].id for index in best_first]
            difference = max(
                difference, *(abs(a - b) for a, b in zip(logits, expected, strict=True))
            )
        print(
            f"| {name} | {seconds:.2f} | {speed:.2f}x "
            f"| {collection.ndcg_at_10(orders):.4f} | {difference:.2g} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a collection's folder")
    parser.add_argument("--queries", type=int, default=50, help="how many, from the first")
    parser.add_argument("--backends-python")
    parser.add_argument("--no-rivals", action="store_true", help="compare int8 with fp32 only")
    parser.add_argument(
        "--batch-sizes",
        type=int,
        nargs="+",
        default=[1, 2, 4, 8, 16],
        help="each rival runs at the one that is fastest for it on the first two queries",
    )
    options = parser.parse_args()

    collection = Collection.load(options.data, limit=options.queries)
    contenders = list(gather_contenders(options, collection.requests[:2]).items())
    timings: dict[str, list[Timed]] = {name: [] for name, _ in contenders}
    for turn, request in enumerate(collection.requests):
        first = turn % len(contenders)
        for name, run in contenders[first:] + contenders[:first]:
            time.sleep(SETTLE_SECONDS)
            timings[name].append(run(request))
        print(request.id, *(f"{runs[-1][0]:.2f}" for runs in timings.values()), file=sys.stderr)
    report(collection, timings)


if __name__ == "__main__":
    main()
