"""Every way to a model passes through `score`, the validator and the ledger."""

import json
import textwrap

import pytest

from listwise import LLM, Budget, Reranker, Scorer, Verdict
from tests.support.helpers import QUICK, ROOT, SAMPLE, Answering, ids, llm, passages, run_python
from tests.support.server import answer, error, raw


class Reversing(LLM):
    async def score(self, query, candidates):
        return Verdict(order=(await super().score(query, candidates)).order[::-1])


class Prefixing(LLM):
    async def score(self, query, candidates):
        return await super().score(f"As a lawyer: {query}", candidates)


class Wrapping(Scorer):
    def __init__(self, inner):
        self.inner = inner

    async def score(self, query, candidates):
        return await self.inner.score(query, candidates)


def test_a_subclass_of_llm_has_the_last_word(server):
    result = Reranker(Reversing("m", base_url=server.url)).rerank("q", passages(3))
    assert (ids(result), result.usage.calls) == (["d0", "d1", "d2"], 1)
    assert result.usage.input_tokens > 0


def test_a_subclass_can_change_what_is_asked(server):
    result = Reranker(Prefixing("m", base_url=server.url)).rerank("why?", passages(3))
    assert (ids(result), result.usage.calls) == (["d2", "d1", "d0"], 1)
    assert "As a lawyer: why?" in server.calls[0].prompt


def test_a_subclass_that_changes_the_query_still_notices_a_change_of_model(server):
    server.script.append(answer(model="earlier"))
    result = Reranker(Prefixing("m", base_url=server.url)).rerank("q", passages(30))
    assert (result.reason, result.revisions.model_answered) == ("model_changed", "earlier")


@pytest.mark.parametrize("kind", ["subclass", "wrapper"])
def test_calls_made_on_the_side_count_against_the_budget(server, kind):
    server.default = error(500)
    own = Prefixing("m", base_url=server.url, retries=QUICK)
    scorer = own if kind == "subclass" else Wrapping(llm(server))
    result = Reranker(scorer, budget=Budget(max_calls=2)).rerank("q", passages(3))
    assert (result.reason, len(server.calls)) == ("over_budget", 2)
    assert [call.outcome for call in result.calls] == ["server_error"] * 2


def test_windows_on_two_scales_are_a_fallback():
    def mixed(window):
        is_first = "d29" in window
        scores = dict.fromkeys(window, 7.0 if is_first else 0.5)
        return Verdict(scores=scores, scale="logit" if is_first else "unit")

    result = Reranker(Answering(mixed)).rerank("q", passages(30))
    assert (result.status, result.reason) == ("fallback", "bad_score")


NEW_SCORER = """
    import json
    from typing import Literal

    from listwise.scorers.registry import SCORERS
    from listwise.scorers.remote import RemoteScorer, RemoteSession, RemoteSettings
    from listwise.transport.attempts import Question
    from listwise.transport.http import HttpClient
    from listwise.types.declaring import flag
    from listwise.types.verdict import Verdict

    class GraderSettings(RemoteSettings):
        kind: Literal["grader"] = "grader"
        strictness: int = flag(1, "How harshly it grades.")

    class Grades(Question):
        def __init__(self, request, ids):
            self.request, self.ids = request, ids

        def read(self, reply):
            return Verdict(scores=dict(zip(self.ids, json.loads(reply.text))))

    class GraderSession(RemoteSession):
        def question(self, window):
            request = self.scorer.settings.model_dump(include={"model", "strictness"})
            request |= {"query": self.query, "texts": [each.text for each in window]}
            return Grades(request, [each.id for each in window])

    class Grader(RemoteScorer):
        settings_type = GraderSettings

        def open(self, request):
            return GraderSession(self, request)

        def connect(self):
            return HttpClient(f"{self.settings.url}/grade", self.settings.key())

    SCORERS["grader"] = Grader

    from listwise.cli import main
    main()
"""


def test_a_new_remote_scorer_gets_retries_recording_settings_and_the_command(server, tmp_path):
    async def grade(call):
        count = len(call.body["texts"])
        return await raw(json.dumps([n / count for n in range(count)]))(call)

    server.script.append(error(503))
    server.default = grade
    (settings := tmp_path / "grader.toml").write_text('kind = "grader"\nmodel = "g"\n')

    def run(*flags):
        arguments = ["rerank", SAMPLE, "--settings", settings, "--strictness", 3, *flags]
        ran = run_python("-c", textwrap.dedent(NEW_SCORER), *arguments, cwd=ROOT)
        assert ran.returncode == 0, ran.stderr
        return json.loads(ran.stdout.splitlines()[0])

    live = run("--base-url", server.url, "--record", tmp_path / "calls", "--concurrency", 1)
    assert [call["outcome"] for call in live["calls"]] == ["server_error", "ok"]
    assert live["items"][0]["index"] == len(live["items"]) - 1
    assert server.calls[0].body["strictness"] == 3
    replayed = run("--replay", tmp_path / "calls")
    assert (replayed["items"], replayed["calls"]) == (live["items"], live["calls"])
