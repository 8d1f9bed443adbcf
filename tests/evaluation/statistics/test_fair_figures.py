"""What must not be mistaken for quality: outages, and a query that finds itself."""

import pytest

from listwise import Budget, Reranker, ScorerFailure
from listwise.evaluation import Dataset, Gate, Options, evaluate, render_html
from listwise.testing import FailingScorer, ScriptedScorer
from tests.evaluation.samples import by_value, dataset, line, lines, perfect, write_lines
from tests.support.helpers import llm


def failing_on_eight(cause):
    def score(query, passage):
        if int(query.split()[1]) < 8:
            raise ScorerFailure(cause)
        return by_value(query, passage)

    return Reranker(ScriptedScorer(score))


def compare(baseline, variant, **options):
    options = Options(baseline="old", gate=Gate(max_drop=0.01), **options)
    return evaluate(dataset(lines(100, 12)), {"old": baseline, "new": variant}, options)


@pytest.mark.parametrize("cause", ["server_error", "connection", "timeout", "rate_limited"])
def test_an_outage_makes_no_verdict_on_quality(cause):
    for pair in [(failing_on_eight(cause), perfect()), (perfect(), failing_on_eight(cause))]:
        report = compare(*pair)
        found = report.comparisons[-1]
        assert (found.finding, found.difference, found.left_out) == ("no_difference", 0, 8)
        assert "left out for an outage: 8" in found.verdict
        assert (report.gate_failures, report.regressions) == ((), ())
        assert min(report[name].measures["nDCG@10"] for name in ("old", "new")) == 0.92
        assert "outage" in render_html(report)


@pytest.mark.parametrize("cause", ["omitted_id", "invalid_json", "context_overflow"])
def test_a_variants_own_failures_count_against_it(cause):
    found = compare(perfect(), failing_on_eight(cause)).comparisons[-1]
    assert (found.finding, found.difference, found.left_out) == ("worse", -0.08, 0)


def test_an_outage_throughout_is_no_verdict_whatever_is_allowed():
    report = compare(perfect(), Reranker(FailingScorer("connection")), max_fallback_rate=1)
    assert report.comparisons[-1].finding == "unreliable"


def arguana(folder, qrels="a\t0\tb\t1\n"):
    texts = {"a": "value=9", "b": "value=5", "c": "value=1"}
    write_lines(folder / "corpus.jsonl", [{"_id": k, "text": text} for k, text in texts.items()])
    (folder / "queries.tsv").write_text("a\tan argument\n")
    (folder / "qrels.txt").write_text(qrels)
    (folder / "first.run").write_text("a Q0 a 1 3 x\na Q0 b 2 2 x\na Q0 c 3 1 x\n")
    return Dataset.load(folder)


def test_a_query_that_retrieves_itself_is_scored_as_in_beir(tmp_path):
    report = evaluate(arguana(tmp_path), {"model": perfect(), "run": tmp_path / "first.run"})
    for variant in report.variants:
        assert (variant.measures["nDCG@10"], variant.queries[0].ranking) == (1, ("b", "c"))
    assert report.recall_curve[0].recall == 1
    assert any("retrieved themselves: 1" in note and "BEIR" in note for note in report.notes)


def test_an_id_that_is_the_querys_by_chance_still_counts(tmp_path):
    judged_relevant = evaluate(arguana(tmp_path, qrels="a\t0\ta\t1\n"))
    inline = evaluate(dataset([line(0, id="d0")]))
    assert judged_relevant.variants[0].measures["nDCG@10"] == 1
    assert inline.variants[0].queries[0].ranking[0] == "d0"
    assert judged_relevant.notes == inline.notes == ()


def test_the_truncation_rate_is_of_the_passages_that_were_read(server):
    long = [{"id": f"d{n}", "text": f"value={n}" + " word" * 300} for n in range(100)]
    budget = Budget(max_calls=1, reduce_depth=True)
    reranker = Reranker(llm(server, max_passage_tokens=50), budget=budget)
    report = evaluate(dataset([line(0, candidates=long)]), reranker)
    assert report["reranked"].operation.truncation_rate == 1
