import json
from importlib.util import find_spec
from tempfile import TemporaryDirectory

import pytest

from listwise import Reranker
from tests.support.helpers import ROOT, SAMPLE, ids, run_python


@pytest.mark.skipif(not find_spec("ray"), reason="Ray is not installed")
def test_ray_workers_rank_as_one_process_does():
    # Not tmp_path: Ray keeps its sockets here, and their paths must be short.
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        ran = run_python(ROOT / "examples" / "with_ray.py", env={"RAY_TMPDIR": folder})
    assert ran.returncode == 0, ran.stderr

    requests = list(map(json.loads, SAMPLE.read_text(encoding="utf-8").splitlines()))
    with Reranker(top_n=3) as reranker:
        results = list(reranker.rerank_many(requests))
    expected = [" ".join([result.query_id, "reranked", *ids(result)]) for result in results]
    printed = [line for line in ran.stdout.splitlines() if " reranked " in line]
    assert sorted(printed) == sorted(expected)
