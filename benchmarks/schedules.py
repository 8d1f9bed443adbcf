"""Compares schedules on DL19 with a SIMULATED judge, and shortlists with recorded LLM orders.

The judge sorts a window by utility + boost * grade + position bias + noise * Gumbel().
"""

import argparse
import json
import logging
import math
import random
import statistics
from pathlib import Path

from collection import Collection

from listwise import Reranker, Scorer, ScorerFailure, Shortlist, Verdict
from listwise.files import read_run
from listwise.testing import ScriptedScorer

PROFILES = {"fitted": (0.0, 0.5), "strong": (0.5, 0.7)}  # boost, noise
FIRST_STAGES = {"BM25": "bm25.run", "SPLADE++": "splade.run"}


class SimulatedJudge(Scorer):
    def __init__(self, merits, noise, seed, lost_call=None):
        self.merits, self.noise, self.chance = merits, noise, random.Random(seed)
        self.calls, self.lost_call = 0, lost_call

    async def score(self, query, candidates):
        self.calls += 1
        if self.calls == self.lost_call:
            raise ScorerFailure("timeout")
        felt = {}
        for position, each in enumerate(candidates):
            gumbel = -math.log(self.chance.expovariate(1))
            felt[each.id] = self.merits[each.id] + 0.5 - position / 19 + self.noise * gumbel
        return Verdict(order=sorted(felt, key=felt.get, reverse=True))


def variants(picker):
    return {
        "sliding": {},
        "dealt": {"schedule": "dealt"},
        "consensus": {"schedule": "consensus"},
        "consensus, one final lost": {"schedule": "consensus", "on_failure": "partial"},
        "shortlist=20": {"shortlist": Shortlist(20, picker)},
        "shortlist=20, fused": {"shortlist": Shortlist(20, picker, fuse=True)},
        "shortlist=20, consensus": {"shortlist": Shortlist(20, picker), "schedule": "consensus"},
    }


def order_of(result):
    return [item.id for item in result.items]


def cross_encoder_orders(collection):
    """The real cross-encoder, run once. Every seed then reuses its order."""
    with Reranker() as reranker:
        return {each.query_id: order_of(each) for each in reranker.rerank_many(collection.requests)}


def simulate(collection, picked, utilities, seeds):
    """For each variant: mean nDCG@10 over profiles and seeds, calls, rounds."""
    figures = {}
    for name in variants(ScriptedScorer()):
        means = []
        for (boost, noise), seed in ((p, s) for p in PROFILES.values() for s in range(seeds)):
            orders = {}
            for request in collection.requests:
                grades = collection.qrels[request.id]
                merits = {
                    doc: u + boost * grades.get(doc, 0) for doc, u in utilities[request.id].items()
                }
                lost_call = 6 + seed % 4 if "lost" in name else None
                judge = SimulatedJudge(merits, noise, f"{seed} {request.id}", lost_call)
                settings = variants(ScriptedScorer(picked[request.id], max_window=None))[name]
                result = Reranker(judge, **settings).rerank(
                    request.query, request.candidates, top_n=10
                )
                orders[request.id] = order_of(result)
            means.append(collection.ndcg_at_10(orders))
        figures[name] = (statistics.mean(means), result.usage.calls, result.usage.rounds)
    return figures


def recorded_shortlists(collection, picked, folder):
    """The cross-encoder's top 20 in the order that a real LLM gave all 100. It is an estimate."""
    for path in sorted(folder.glob("*.run")):
        recorded = {query_id: list(docs) for query_id, docs in read_run(path).items()}
        orders = {}
        for request in collection.requests:
            shortlist = Shortlist(20, ScriptedScorer(picked[request.id], max_window=None))
            reranker = Reranker(ScriptedScorer(recorded[request.id]), shortlist=shortlist)
            orders[request.id] = order_of(reranker.rerank(request.query, request.candidates))
        alone, shortlisted = map(collection.ndcg_at_10, (recorded, orders))
        print(f"  recorded {path.stem:12} alone {alone:.4f}, after the shortlist {shortlisted:.4f}")


def plot(by_first_stage, path):
    import matplotlib.pyplot as plt

    figure, rows = plt.subplots(
        2, 2, figsize=(8, 5.5), sharex=True, sharey="row", layout="constrained"
    )
    for row, (first_stage, figures) in zip(rows, by_first_stage.items(), strict=True):
        row[0].set_ylabel(f"nDCG@10 over {first_stage}")
        for axes, column in zip(row, (1, 2), strict=True):
            for name, marker in zip(
                ("sliding", "dealt", "consensus", "shortlist=20"), "osD^", strict=True
            ):
                axes.plot(figures[name][column], figures[name][0], marker, markersize=8, label=name)
            axes.set(xticks=range(1, 10), xlim=(0.5, 9.5))
            axes.margins(y=0.15)
            axes.grid(alpha=0.25)
    rows[1][0].set_xlabel("LLM calls (cost)")
    rows[1][1].set_xlabel("Rounds (latency)")
    rows[0][1].legend(frameon=False)
    figure.suptitle("100 candidates of DL19, simulated judge")
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds dl19/")
    parser.add_argument("--seeds", type=int, default=16)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    folder = arguments.data / "dl19"
    utilities, results = json.loads((folder / "judge.json").read_text()), {}
    for first_stage, run in FIRST_STAGES.items():
        collection = Collection.load(folder, run)
        picked = cross_encoder_orders(collection)
        print(f"{first_stage}: the cross-encoder alone {collection.ndcg_at_10(picked):.4f}")
        results[first_stage] = figures = simulate(collection, picked, utilities, arguments.seeds)
        for name, (ndcg, calls, rounds) in figures.items():
            gain = ndcg - figures["sliding"][0]
            print(f"  simulated {name:26} {ndcg:.4f} ({gain:+.4f}), {calls} calls, {rounds} rounds")
        if first_stage == "BM25":
            recorded_shortlists(collection, picked, folder / "llm-runs")
    if arguments.plot:
        plot(results, arguments.plot)
