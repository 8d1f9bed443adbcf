"""What a report advises, with grades and without."""

import json
import tomllib

import pytest

from listwise import RerankAPI, Reranker, Scorer, Settings, Verdict
from listwise.evaluation import Dataset, Experiment, Gate, Options, evaluate, render_html
from listwise.evaluation.findings import Judge
from listwise.evaluation.statistics.judges import caveats
from listwise.testing import FailingScorer
from tests.evaluation.samples import dataset, experiment_file, idle, lines, perfect
from tests.support.helpers import llm


class Priced(Scorer):
    """A perfect judge, except on the queries that it is told to miss."""

    def __init__(self, cost, misses=()):
        self.cost, self.misses = cost, {f"query {n}" for n in misses}

    async def score(self, query, candidates):
        ids = [each.id for each in candidates]
        return Verdict(order=ids if query in self.misses else ids[::-1], cost=self.cost)


def advice(variants, queries=30, **options):
    named = {name: Reranker(each) for name, each in variants.items()}
    return evaluate(dataset(lines(queries)), named, Options(**options)).recommendation


def test_of_equals_the_cheapest_is_shipped():
    found = advice({"dear": Priced(0.02), "cheap": Priced(0.01)})
    assert (found.headline, found.is_sure) == ("Ship cheap.", True)


def test_a_cheaper_one_must_not_be_shown_worse():
    assert advice({"dear": Priced(0.02), "cheap": Priced(0.01, range(15))}).variant == "dear"
    close = advice({"dear": Priced(0.02), "cheap": Priced(0.01, range(2))})
    assert (close.variant, close.best, close.is_sure) == ("cheap", "dear", False)
    assert "graded queries would tell cheap from dear" in close.reasons[1]


def test_keeping_the_first_stage_is_an_answer():
    assert advice({"useless": Priced(0.01, range(30))}).headline == "Keep the first stage."
    assert advice({"good": Priced(0.01)}, queries=3).headline.endswith("the evidence is thin.")


@pytest.mark.parametrize(
    ("scorer", "limits", "why"),
    [
        (Priced(0.02), {"max_cost": 0.01}, "a query costs $0.02"),
        (Priced(0.02), {"max_latency": 1e-9}, "one query in twenty takes"),
        (FailingScorer("timeout"), {}, "it fell back on 100%"),
    ],
)
def test_a_limit_or_fallbacks_rule_a_variant_out(scorer, limits, why):
    found = advice({"it": scorer}, **limits)
    assert (found.variant, found.is_sure) == ("first-stage", bool(limits))
    assert f"it is ruled out: {why}" in " ".join(found.reasons)


def test_an_unknown_price_is_not_taken_for_free(server):
    assert advice({"own": llm(server), "paid": Priced(5.0)}).variant == "paid"
    assert advice({"own": llm(server)}, max_cost=1).variant == "first-stage"


def test_the_settings_are_printed_and_build_that_variant(server, tmp_path):
    path = experiment_file(tmp_path, server, "[variants.a]\ndepth = 40")
    from_file = Experiment.from_file(path).run()
    in_code = evaluate(dataset(lines()), Reranker(llm(server, record=tmp_path), depth=40))
    for report in (from_file, in_code):
        table = tomllib.loads(report.recommendation.settings)
        assert {"format", "model", "base_url", "depth"} <= table.keys()
        assert table.keys().isdisjoint({"record", "kind", "prompt", "deadline"})
        assert Settings.from_table(table).build().settings.depth == 40
    page = render_html(from_file)
    assert page.index("Ship a.") < page.index("Quality against latency") < page.index("End to end")


@pytest.mark.parametrize(
    ("queries", "gate", "expected"),
    [(4, Gate(), "inconclusive"), (4, Gate(strict=True), "failed"), (30, Gate(), "passed")],
)
def test_a_gate_needs_evidence_to_pass(queries, gate, expected):
    report = evaluate(dataset(lines(queries)), {"same": idle()}, Options(gate=gate))
    assert report.gate == expected


def test_with_no_grades_it_compares_and_claims_nothing(tmp_path):
    records = lines(4, judgments={})
    records[2]["candidates"].reverse()
    report = evaluate(
        dataset(records), {"a": perfect(), "b": idle()}, Options(order_sensitivity=True)
    )
    assert (report.measure, report.comparisons, report.recommendation.variant) == (None, (), None)
    assert [each.same_first for each in report.overlaps] == [0.25, 1, 0.25]
    assert report.most_different == ("q0", "q1", "q3")
    assert all(not each.measures and each.best_ndcg is None for each in report.variants)
    page = render_html(report)
    assert ("Where they differ most" in page, "listwise label" in page) == (True, True)
    assert "nDCG" not in page + json.dumps(report.model_dump(mode="json"))


@pytest.mark.parametrize(("model", "kappa"), [("gpt-4o", 0.363), ("llama-3.2", 0.097)])
def test_agreement_with_nists_grades(data, model, kappa):
    labels = data / "dl19" / "llm-labels" / f"{model}.txt"
    run = {"gpt-4o-mini": data / "dl19" / "llm-runs" / "gpt-4o-mini.run"}
    report = evaluate(Dataset.load(data / "dl19", model_qrels=labels), run)
    [judge] = report.judges
    assert (judge.model, round(judge.kappa, 3), judge.share) == (model, kappa, 0)
    assert report["first-stage"].measures["nDCG@10"] == pytest.approx(0.5058, abs=1e-4)


def test_being_ahead_by_luck_is_not_being_sure():
    found = advice({"cheap": Priced(0.01, range(3)), "dear": Priced(0.02, range(3, 7))})
    assert (found.variant, found.best, found.is_sure) == ("cheap", "cheap", False)
    assert "dear may be better by as much as" in found.reasons[1]


def test_results_with_no_grade_leave_the_choice_open():
    records = lines(30, 30, judgments={f"d{n}": n % 2 for n in range(10)})
    found = evaluate(dataset(records), {"other": Reranker(Priced(0.01))}).recommendation
    assert (found.variant, found.is_sure) == ("first-stage", False)
    assert "may decide this choice" in found.reasons[-1]


def test_with_nothing_relevant_nothing_is_recommended():
    report = evaluate(dataset(lines(30, judgments={"d0": 0})), {"it": Reranker(Priced(0.01))})
    assert report.recommendation.variant is None


def test_a_variant_ruled_out_for_an_unknown_cost_leaves_doubt(server):
    assert not advice({"own": llm(server)}, max_cost=1).is_sure


def test_a_price_of_zero_means_free(server):
    service = RerankAPI("reranker", base_url=server.url, price_per_search=0)
    for free in (llm(server, price=(0, 0)), service):
        found = advice({"own": free, "paid": Priced(0.001)}, max_cost=0.01)
        assert (found.variant, found.is_sure) == ("own", True)


def test_an_unchecked_judge_is_mentioned_only_if_its_grades_count():
    unchecked = {"model": "m", "checked": 3, "kappa": None, "agrees_poorly": False}
    assert not list(caveats([Judge(share=0, contestants=(), **unchecked)]))
    assert "--check 50" in next(caveats([Judge(share=0.5, contestants=(), **unchecked)]))
