"""Rerank a file of requests with Ray Data. Needs `ray[data]`, and no key.

On a cluster, call `ray.init()` in place of `start_local_ray()`, and read and write shared storage.
"""

import json
import os
from pathlib import Path
from unittest import mock

# Both are read when Ray is imported. The second, despite its name, applies on Linux too: it makes
# Ray take the loopback address, and not look up its own by way of a public one.
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"

import ray

from listwise import CrossEncoder, Reranker

REQUESTS = Path(__file__).with_name("sample.jsonl")
WORKERS = 2


class RerankBatch:
    """Ray makes one for each worker, so that a model is loaded once and serves many batches."""

    def __init__(self, reranker):
        self.reranker = reranker

    def __call__(self, batch):
        results = self.reranker.rerank_many(map(json.loads, batch["request"]))
        return {"result": [result.model_dump_json() for result in results]}


def start_local_ray():
    # With the dashboard and usage statistics off, Ray still starts the dashboard's process, which
    # then asks the clouds' metadata addresses where it is running. No setting prevents that.
    with mock.patch("ray._private.node.Node.start_api_server"):
        ray.init(
            address="local",
            include_dashboard=False,
            num_cpus=WORKERS,
            resources={"TPU": 0},  # Ray asks a metadata address about any TPU that it finds
            object_store_memory=100 * 2**20,
        )


def main():
    start_local_ray()
    requests = [{"request": line} for line in REQUESTS.read_text(encoding="utf-8").splitlines()]
    results = ray.data.from_items(requests).map_batches(
        RerankBatch,
        fn_constructor_args=[Reranker(CrossEncoder(threads=1), top_n=3)],
        compute=ray.data.ActorPoolStrategy(size=WORKERS),
        num_cpus=1,
        batch_size=2,
    )
    # Batches finish in any order; query_id ties a result to its request.
    for row in results.iter_rows():
        result = json.loads(row["result"])
        print(result["query_id"], result["status"], *(item["id"] for item in result["items"]))
    ray.shutdown()


if __name__ == "__main__":
    main()
