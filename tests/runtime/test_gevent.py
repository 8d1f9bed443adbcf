"""As `gunicorn -k gevent` runs an application: patched before its import, or after a fork."""

import textwrap

import pytest

from tests.support.helpers import run_python
from tests.support.server import after

PROGRAM = """
    import os, sys
    from gevent import monkey

    when, url = sys.argv[1:]
    if when == "first":
        monkey.patch_all()
    from listwise import LLM, Reranker

    rerankers = [Reranker(LLM("m", base_url=url), deadline=20), Reranker(deadline=20)]
    if when == "after warm-up":
        for each in rerankers:
            each.rerank("sky", ["value=1", "value=2 sky"])
    if when != "first":
        if child := os.fork():
            sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        monkey.patch_all()
    import gevent

    if when == "first":
        rerankers[0].rerank("sky", ["value=1", "value=2"])  # with no other greenlet

    def best(reranker):
        return reranker.rerank("sky", ["value=1", "value=2 sky"]).items[0].id

    for _ in range(2):
        requests = [gevent.spawn(best, each) for each in rerankers * 4]
        print(*(each.get() for each in requests), flush=True)
"""


@pytest.mark.parametrize("when", ["first", "after import", "after warm-up"])
def test_greenlets_rerank_side_by_side(server, when):
    server.default = after(0.3)
    ran = run_python("-W", "ignore", "-c", textwrap.dedent(PROGRAM), when, server.url, timeout=90)
    assert (ran.returncode, ran.stdout.split(), ran.stderr) == (0, ["1"] * 16, "")
    assert server.most_in_flight == 4
