import time

import pytest

from listwise import CrossEncoder, Reranker, Scorer, Verdict
from listwise.errors import CAUSES
from listwise.testing import FailingScorer, ScriptedScorer, check_scorer
from tests.support.helpers import ids, passages, run_python


@pytest.mark.parametrize(
    "script", [["d2", "d0"], {"d2": 0.9, "d0": 0.4}, lambda _, each: "102".index(each.id[1]) / 2]
)
def test_a_script_is_an_order_scores_or_a_function(script):
    assert ids(Reranker(ScriptedScorer(script)).rerank("q", passages(3))) == ["d2", "d0", "d1"]


@pytest.mark.parametrize("cause", CAUSES)
def test_every_cause_can_be_injected(cause):
    result = Reranker(FailingScorer(cause, after=1), on_failure="partial").rerank("q", passages(30))
    assert (result.status, result.reason) == ("partial", cause)


class Overlap(Scorer):
    async def score(self, query, candidates):
        words = set(query.split())
        return Verdict(
            scores={c.id: len(words & set(c.text.split())) / len(words) for c in candidates}
        )


@pytest.mark.parametrize("scorer", [Overlap, CrossEncoder])
async def test_good_scorers_conform(scorer):
    assert check_scorer(scorer()) is None


class ByText(Overlap):
    async def score(self, query, candidates):
        return await super().score(query, list({c.text: c for c in candidates}.values()))


class WorstFirst(Overlap):
    async def score(self, query, candidates):
        scores = (await super().score(query, candidates)).scores
        return Verdict(order=sorted(scores, key=scores.get))


class Blocking(Overlap):
    async def score(self, query, candidates):
        time.sleep(0.3 * (len(candidates) == 1))  # noqa: ASYNC251
        return await super().score(query, candidates)


@pytest.mark.parametrize(
    ("scorer", "problem"),
    [
        (ByText, "equal texts: omitted_id"),
        (WorstFirst, "best first"),
        (Blocking, "blocked the event loop"),
    ],
)
def test_faulty_scorers_are_told_what_is_wrong(scorer, problem):
    with pytest.raises(AssertionError, match=problem):
        check_scorer(scorer())


def test_the_pytest_fixture_replays_unless_told_to_record(server, tmp_path):
    (tmp_path / "test_app.py").write_text(
        "from listwise import Reranker\n"
        "def test_search(listwise_llm):\n"
        f"    reranker = Reranker(listwise_llm('m', base_url='{server.url}'))\n"
        "    assert reranker.rerank('q', ['value=1', 'value=2']).items[0].id == '1'\n"
    )

    def run(*flags):
        only_ours = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return run_python("-m", "pytest", "-p", "listwise", *flags, cwd=tmp_path, env=only_ours)

    assert "ReplayMiss" in run().stdout
    assert (run("--listwise-record").returncode, run().returncode, len(server.calls)) == (0, 0, 1)
