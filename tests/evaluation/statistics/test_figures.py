import math

import pytest

from listwise import Budget, Reranker, Shortlist, Sliding, UsageError
from listwise.evaluation import Dataset, Options, evaluate, render_html
from listwise.policies import Filters, SourceCap
from listwise.testing import FailingScorer, ScriptedScorer
from tests.evaluation.samples import (
    by_value,
    collection,
    dataset,
    idle,
    line,
    lines,
    perfect,
    write_lines,
)
from tests.support.helpers import llm
from tests.support.server import after, error


def test_recall_grows_with_depth():
    positives = {f"d{rank - 1}": 1 for rank in (2, 18, 47, 80)}
    report = evaluate(dataset([line(1, 100, judgments=positives)]), perfect(depth=20))
    recall = {point.depth: point.recall for point in report.recall_curve}
    assert [recall[depth] for depth in (10, 20, 50, 100)] == [0.25, 0.5, 0.75, 1]
    assert report["reranked"].candidate_recall == 0.5
    gains = [1 / math.log2(rank + 1) for rank in range(1, 5)]
    assert report["reranked"].best_ndcg == pytest.approx(sum(gains[:2]) / sum(gains))


def test_each_kind_of_query_counts_where_it_should():
    records = [
        line("found", 4),
        line("too-deep", 6),
        line("no-positive", 4, judgments={"d0": 0}),
        line("empty", candidates=[]),
    ]
    report = evaluate(dataset(records), perfect(depth=4))
    reranked = report["reranked"]
    assert reranked.measures["MRR"] == pytest.approx((1 + 1 / 6 + 0 + 0) / 4)
    assert report.without_positive == ("qno-positive",)
    assert reranked.candidate_recall == pytest.approx(1 / 3)
    assert reranked.conditional.queries == 1
    assert reranked.conditional.measures["MRR"] == 1
    assert reranked.conditional.first_stage["MRR"] == 0.25
    assert reranked.unjudged_rate == pytest.approx(9 / 14)


@pytest.mark.parametrize(
    ("on_failure", "mrr"), [("first_stage", (1 + 3 / 6) / 4), ("empty", 1 / 4)]
)
def test_fallbacks_stay_in_the_mean(on_failure, mrr):
    scorer = FailingScorer("refusal", after=1, script=["d5"])
    reranked = evaluate(dataset(lines(4)), Reranker(scorer, on_failure=on_failure))["reranked"]
    assert reranked.measures["MRR"] == pytest.approx(mrr)
    assert reranked.operation.fallback_by_cause == {"refusal": 0.75}


def test_the_relevance_level_changes_binary_measures_only():
    judged = dataset([line(1, judgments={"d0": 1, "d3": 2, "d4": -1})])
    loose, strict = (
        evaluate(judged, options=Options(relevance_level=n)).variants[0] for n in (1, 2)
    )
    assert (loose.measures["MRR"], strict.measures["MRR"]) == (1, 0.25)
    assert (loose.measures["P@10"], strict.measures["P@10"]) == (0.2, 0.1)
    assert loose.measures["nDCG@10"] == strict.measures["nDCG@10"]


def test_a_further_measure_decides():
    report = evaluate(dataset(lines()), perfect(), Options(measures=["MRR@3", "AP"]))
    assert list(report["reranked"].measures) == ["MRR@3", "AP", "nDCG@10", "MRR", "P@10"]
    assert report.comparisons[0].difference == 1


@pytest.mark.parametrize(
    "name", ["ndcg ten", "P", "P@0", "P@2.5", "NumRet", "AP(rel=0)", "", "R@'a'"]
)
def test_an_unknown_measure_is_refused(name):
    with pytest.raises(UsageError, match="Unknown measure"):
        evaluate(dataset(lines(1)), options=Options(measures=[name]))


def test_slices():
    records = [line(1, 2, tags={"kind": "short"}), line(2, 4, tags={"kind": "long"}), line(3, 5)]
    slices = evaluate(dataset(records)).variants[0].slices
    assert {s.value: s.measures["MRR"] for s in slices} == {
        "short": 0.5,
        "long": 0.25,
        "(none)": 0.2,
    }
    with pytest.raises(UsageError, match="No query has the tag 'knid'"):
        evaluate(dataset(records), options=Options(slices=["knid"]))


def test_usage_and_truncation(server):
    records = lines(2, 4)
    records[0]["candidates"][0]["text"] += " word" * 300
    scorer = llm(server, price=(1, 2), max_passage_tokens=100)
    spent = evaluate(dataset(records), Reranker(scorer))["reranked"].operation
    assert (spent.calls, spent.output_tokens, spent.truncation_rate) == (2, 40, 1 / 8)
    assert spent.cost == pytest.approx((spent.input_tokens + 2 * 40) / 1e6)
    assert evaluate(dataset(records), Reranker(llm(server)))["reranked"].operation.cost is None


def test_a_failed_call_does_not_make_the_price_unknown(server):
    server.script.append(error(400))
    spent = evaluate(dataset(lines(3)), Reranker(llm(server, price=(1, 2))))["reranked"].operation
    assert spent.cost > 0
    assert spent.fallback_by_cause == {"bad_request": pytest.approx(1 / 3)}


@pytest.mark.parametrize(("slots", "turns"), [(1, 3), (8, 2)])
def test_replayed_latency_is_the_recorded_one(server, tmp_path, slots, turns):
    server.default = after(0.2)

    def latency(**folder):
        scorer = llm(server, max_concurrency=slots, **folder)
        report = evaluate(dataset(lines(1, 40)), Reranker(scorer, schedule="dealt"))
        assert report["reranked"].operation.calls == 3
        return report["reranked"].operation.latency_p50

    live, replayed = latency(record=tmp_path), latency(replay=tmp_path)
    assert 0.2 * turns <= replayed <= live


def test_a_deadline_met_only_by_recorded_answers_is_noted(server, tmp_path):
    server.default = after(0.3)
    judged = dataset(lines(1))
    assert not evaluate(judged, Reranker(llm(server, record=tmp_path))).notes
    [note] = evaluate(judged, Reranker(llm(server, replay=tmp_path), deadline=0.25)).notes
    assert "would have fallen back live: 1" in note


def test_recall_follows_a_depth_that_the_budget_lowered():
    reranker = perfect(budget=Budget(max_calls=1, reduce_depth=True))
    reranked = evaluate(dataset(lines(1, 30)), reranker)["reranked"]
    assert (reranked.depth, reranked.candidate_recall) == (20, 0)


def test_what_a_shortlist_loses_is_told_apart():
    reranker = perfect(shortlist=Shortlist(3, ScriptedScorer(max_window=None)))
    reranked = evaluate(dataset(lines(2)), reranker)["reranked"]
    assert (reranked.candidate_recall, reranked.shortlist_recall) == (1, 0)


def test_forbidden_candidates_count_nowhere_and_show_nowhere(tmp_path):
    record = line(1, 3, identity={"tenant": "ours"}, judgments={"d0": 1, "SECRET": 3})
    record["candidates"].insert(0, {"id": "SECRET", "text": "SECRET", "tenant": "theirs"})
    (tmp_path / "old.run").write_text("q1 Q0 SECRET 1 2 old\nq1 Q0 d0 2 1 old\n")
    report = evaluate(dataset([record]), {"new": perfect(), "old": tmp_path / "old.run"})
    assert report["first-stage"].measures["nDCG@10"] == report["old"].measures["nDCG@10"] == 1
    assert report.filtered == {"tenant": 1}
    assert report.regressions
    report.variants[0].save_run(tmp_path / "first.run")
    written = report.as_json() + render_html(report) + (tmp_path / "first.run").read_text()
    assert "SECRET" not in written


def test_the_corpus_says_which_unretrieved_documents_are_forbidden(tmp_path):
    folder = collection(tmp_path)
    hidden = [{"_id": each, "text": "value=9", "status": "draft"} for each in ("judged", "other")]
    write_lines(folder / "corpus.jsonl", [{"_id": f"d{n}", "text": "t"} for n in range(3)] + hidden)
    (folder / "qrels.txt").write_text("q1 0 d0 1\nq1 0 judged 1\n")
    (folder / "old.txt").write_text("q1 Q0 other 1 2 old\nq1 Q0 d0 2 1 old\n")
    judged, old = Dataset.load(folder), {"old": folder / "old.txt"}
    assert evaluate(judged, old)["old"].queries[0].ranking == ("d0",)
    assert evaluate(judged, old)["old"].candidate_recall == 1
    assert evaluate(judged, old, filters=Filters(statuses={"draft"}))["old"].candidate_recall == 0.5


def test_restricted_candidates_need_an_identity():
    record = line(1, candidates=[{"id": "a", "text": "a", "tenant": "ours"}])
    with pytest.raises(UsageError, match="Query 'q1': Candidate 0 belongs to a tenant"):
        evaluate(dataset([record]))


def test_variants_must_share_their_filters():
    with pytest.raises(UsageError, match="b has filters of its own"):
        evaluate(dataset(lines()), {"a": idle(), "b": idle(filters=Filters(statuses={"draft"}))})


def test_coverage_is_set_against_relevance_lost():
    record = line(1, judgments={"d5": 1, "d4": 1})
    for candidate, source in zip(record["candidates"], "xyzaaa", strict=True):
        candidate["source_id"] = source
    reranked = evaluate(dataset([record]), perfect(policies=[SourceCap(limit=1)], top_n=3))[
        "reranked"
    ]
    effect = reranked.policies
    assert (effect.sources_before, effect.sources_after) == (1, 3)
    assert (effect.positives_before, effect.positives_after) == (2, 1)
    assert effect.measures_before["nDCG@10"] == 1 > reranked.measures["nDCG@10"]


def test_order_sensitivity_tells_a_reader_from_a_parrot():
    variants = {"reader": Reranker(ScriptedScorer(by_value), depth=8), "parrot": idle(depth=8)}
    judged = dataset(lines(4, 10, judgments={"d7": 1}))
    report = evaluate(judged, variants, Options(order_sensitivity=True))
    assert [(r.overlap, r.measures["MRR"]) for r in report["reader"].reorderings] == [(1, 1)] * 2
    backwards, shuffled = report["parrot"].reorderings
    assert (backwards.overlap, backwards.measures["MRR"], shuffled.echo_rate) == (0, 1, 1)
    assert (report["reader"].operation.echo_rate, report["parrot"].operation.echo_rate) == (0, 1)
    again = evaluate(judged, variants, Options(order_sensitivity=True))
    assert again["parrot"].reorderings == report["parrot"].reorderings


def test_the_report_says_when_the_depth_was_lowered_or_answers_were_reused(server, tmp_path):
    budget = Budget(max_calls=1, reduce_depth=True)
    reranker = Reranker(llm(server, record=tmp_path), schedule=Sliding(2), budget=budget)
    first, again = (evaluate(dataset(lines(3)), reranker) for _ in range(2))
    spent = again["reranked"].operation
    assert (spent.depth_reduced_rate, spent.calls, spent.reused_calls) == (1, 3, 3)
    assert spent.input_tokens == first["reranked"].operation.input_tokens
    assert "fewer candidates than asked on 100.0%" in render_html(again)
