import random
import tracemalloc

import ir_measures
import pytest

from listwise import UsageError
from listwise.evaluation import Dataset, evaluate
from listwise.policies import Filters
from tests.evaluation.samples import collection, dataset, line, lines, perfect, write_lines


def test_a_beir_folder(tmp_path):
    judged = Dataset.load(collection(tmp_path))
    assert [case.id for case in judged.cases] == ["q1", "q2", "q3"]
    assert judged.notes == (
        "Queries of the run left out for having no judgments: 1.",
        "Judged queries that the run lacks, which score 0: 1.",
    )
    report = evaluate(judged, perfect())
    assert [row.measures["MRR"] for row in report["reranked"].queries] == [1, 1 / 3, 0]
    assert [(s.tag, s.queries) for s in report["reranked"].slices] == [("odd", 1), ("odd", 2)]
    assert len(Dataset.load(tmp_path, limit=2).cases) == 2


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("second.run", "q1 Q0 d0 1 1 x\n", "several runs"),
        ("first.run", "q1 Q0 gone 1 1 x\n", "lacks 1 of the documents .* such as 'gone'"),
        ("first.run", "1 Q0 d0 1 1 x\n", "no query ID in common"),
        ("first.run", "", "holds no rows"),
        ("first.run", "q1 Q0 d0 1 high x\n", "first.run:1: the score 'high'"),
        ("qrels.txt", "q1 0 d0 2000000000\n", "has a grade over"),
    ],
)
def test_a_faulty_collection_is_explained(tmp_path, name, text, message):
    (collection(tmp_path) / name).write_text(text)
    with pytest.raises(UsageError, match=message):
        Dataset.load(tmp_path)


def test_a_missing_split_lists_the_others(tmp_path):
    with pytest.raises(UsageError, match="Set split to one of: test"):
        Dataset.load(collection(tmp_path), split="dev")


def test_without_texts_only_runs_are_scored(tmp_path):
    folder = collection(tmp_path)
    judged = Dataset.load(qrels=folder / "qrels" / "test.tsv", run=folder / "first.run")
    assert evaluate(judged).variants[0].measures["MRR"] == pytest.approx((1 / 3 + 1) / 3)
    with pytest.raises(UsageError, match="needs the texts"):
        evaluate(judged, perfect())


def test_inline_judgments(tmp_path):
    path = write_lines(
        tmp_path / "j.jsonl", [line(1, tags={"year": 2026}), line(2, judgments=None)]
    )
    judged = Dataset.load(path, identity={"tenant": "ours"})
    [case] = judged.cases
    assert (case.tags, case.request.identity.tenant) == ({"year": "2026"}, "ours")
    assert judged.notes == ("Queries left out for having no judgments: 1.",)
    with pytest.raises(UsageError, match=r"j\.jsonl:2: the query 'q1' appears again"):
        Dataset.load(write_lines(path, [line(1), line(1)]))
    log = Dataset.load(write_lines(path, [line(n, judgments=None) for n in (1, 2, 1)]))
    assert (len(log.cases), log.has_grades) == (2, False)
    assert log.notes == ("Lines left out for repeating an earlier query: 1.",)


def trec_evals_ndcg(qrels, run):
    found = ir_measures.pytrec_eval.iter_calc(
        [ir_measures.nDCG @ 10], qrels, ir_measures.read_trec_run(str(run))
    )
    return {each.query_id: pytest.approx(each.value) for each in found}


def test_tied_and_nearly_tied_scores_are_read_as_trec_eval_does(tmp_path):
    draw, pairs = random.Random(0), [(f"q{q}", f"d{d}") for q in range(20) for d in range(15)]
    scores = [1, 2, 2 + 1e-10, -3, 1e300]
    run, qrels = tmp_path / "run", tmp_path / "qrels"
    run.write_text("".join(f"{q} Q0 {d} {d[1:]} {draw.choice(scores)} x\n" for q, d in pairs))
    qrels.write_text("".join(f"{q} 0 {d} {draw.randrange(-1, 4)}\n" for q, d in pairs))
    report = evaluate(Dataset.load(run=run, qrels=qrels))
    ours = {row.id: row.measures["nDCG@10"] for row in report.variants[0].queries}
    assert ours == trec_evals_ndcg(ir_measures.read_trec_qrels(str(qrels)), run)
    assert "tied scores" in report.notes[0]


def test_trec_eval_reads_our_runs_in_our_order(tmp_path):
    records = lines(3, 30, judgments={"d0": 3, "d1": 1, "d19": 2})
    for candidate in records[0]["candidates"]:
        candidate["text"] = "value=1"  # equal scores, which trec_eval would order by ID
    reranked = evaluate(dataset(records), perfect(depth=20))["reranked"]
    reranked.save_run(tmp_path / "run")
    theirs = trec_evals_ndcg({each["id"]: each["judgments"] for each in records}, tmp_path / "run")
    assert {row.id: row.measures["nDCG@10"] for row in reranked.queries} == theirs


@pytest.mark.parametrize("odd", ["two words", "tab\there", "nul\0", "wide\u00a0space"])
def test_an_id_that_a_run_cannot_hold_is_scored_but_not_written(tmp_path, odd):
    record = line(1, candidates=[{"id": odd, "text": "t"}], judgments={odd: 1})
    first = evaluate(dataset([record])).variants[0]
    assert first.measures["MRR"] == 1
    with pytest.raises(UsageError, match="which a TREC run cannot"):
        first.save_run(tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_scoring_a_run_takes_little_memory_for_each_row(tmp_path):
    def peak(queries):
        run, qrels = tmp_path / "run", tmp_path / "qrels"
        rows = (f"q{n // 200} Q0 d{n} 0 {-n} x\n" for n in range(queries * 200))
        run.write_text("".join(rows))
        qrels.write_text("".join(f"q{q} 0 d{q * 200 + 1} 1\n" for q in range(queries)))
        tracemalloc.start()
        try:
            assert evaluate(Dataset.load(run=run, qrels=qrels)).variants[0].measures["MRR"] == 0.5
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    evaluate(dataset(lines(2)))  # imports what it needs
    assert (peak(50) - peak(25)) / (25 * 200) < 450


@pytest.mark.parametrize("has_corpus", [True, False])
def test_filters_see_a_collections_scores(tmp_path, has_corpus):
    collection(tmp_path)
    if not has_corpus:
        (tmp_path / "corpus.jsonl").unlink()
    filters = Filters(predicates={"middle": lambda candidate, _: candidate.score != 8})
    report = evaluate(Dataset.load(tmp_path), filters=filters)
    assert report.variants[0].queries[0].ranking == ("d0", "d2")
    assert report.filtered == {"middle": 2}
