"""Which passages become negatives, and what the rows say of them."""

import json
import math
from dataclasses import replace

import pytest

from listwise import Budget, Reranker, Shortlist, Verdict
from listwise.errors import UsageError
from listwise.evaluation import Dataset
from listwise.evaluation.training import Export, ExportOptions
from listwise.scorers.local.reading import _join
from listwise.testing import FailingScorer, ScriptedScorer
from tests.evaluation.samples import collection, dataset, perfect
from tests.support.helpers import Answering


def asked(texts, judgments, query="how long are backups kept", **extra):
    candidates = [
        {"id": key, **(each if isinstance(each, dict) else {"text": each})}
        for key, each in texts.items()
    ]
    line = {"id": query, "query": query, "candidates": candidates, "judgments": judgments}
    return line | extra


def plain(ids, judgments, **extra):
    return asked({each: f"text {each}" for each in ids}, judgments, **extra)


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def export(tmp_path):
    def run(records, teacher=None, **options):
        data = records if isinstance(records, Dataset) else dataset(records)
        teacher = teacher or Reranker(ScriptedScorer({"p": 1.0}))
        options = ExportOptions(**{"held_out": 0} | options)
        run.manifest = Export(data, teacher, options).write(tmp_path / "out", overwrite=True)
        run.rows = read(tmp_path / "out/train.jsonl")
        run.details = read(tmp_path / "out/details.jsonl")
        return [[each["id"] for each in line["negatives"]] for line in run.details]

    return run


def scoring(scores, scale="logit", **settings):
    def answer(window):
        return Verdict(scores={each: scores[each] for each in window}, scale=scale)

    return Reranker(Answering(answer), **settings)


def test_no_copy_of_a_positive_is_a_negative_even_if_it_is_graded_so(export):
    text = "Backups are kept for 35 days, and then deleted from every region for good."
    texts = {
        "case": text.upper(),
        "spacing": text.replace(" ", "\u00a0 \n"),
        "titled": {"title": "Mirror", "text": text},
        "quoted": f"From the manual: {text} See also billing.",
        "p": text,
        "other": "Invoices are sent monthly.",
        "again": "invoices are sent  monthly",
        "blank": " ",
    }
    assert export([asked(texts, {"p": 1, "case": 0})]) == [["other"]]
    left_out = {"copy_of_positive": 4, "duplicate": 1, "no_text": 1}
    assert export.manifest.passages_left_out == left_out


def test_a_graded_passage_that_differs_in_one_fact_stays(export):
    text = "After you close the account we keep all of your backups in each region for {} days"
    texts = {"p": text.format(35), "old": text.format(14), "unjudged": text.format(7)}
    assert export([asked(texts, {"p": 1, "old": 0})]) == [["old"]]


def test_a_repeated_querys_positive_is_no_negative(export):
    records = [
        plain("pab", {"p": 1}, query="How long are my backups kept?"),
        asked({"copy": "TEXT A", "n": "else"}, {"copy": 1}, query="how long are my bakups kept"),
        plain("pab", {"p": 1}, query="Who pays the invoice?"),
    ]
    teacher = Reranker(ScriptedScorer({"p": 1.0, "copy": 1.0}))
    assert export(records, teacher) == [["b"], ["n"], ["a", "b"]]
    assert export.manifest.passages_left_out == {"positive_of_repeat": 1}


@pytest.mark.parametrize(
    ("scale", "above", "positive", "near", "far"),
    [
        ("unit", 0.95, 0.9, 0.87, 0.5),
        ("logit", 9.0, 8.0, 7.7, 1.0),
        ("logit", -2.0, -4.0, -4.2, -9.0),
        ("logit", 3.0, 0.0, -0.3, -9.0),
        ("logit", 0.0, 0.0, 0.0, -1.0),
    ],
)
def test_unjudged_passages_near_the_positive_are_left_out(
    export, scale, above, positive, near, far
):
    scores = {"a": above, "j": above, "n": near, "f": far, "p": positive}
    records = [plain("ajnfp", {"p": 1, "j": 0})]
    assert export(records, scoring(scores, scale), format="flagembedding") == [["j", "f"]]
    assert export.manifest.passages_left_out == {"close_to_positive": 2}
    [row] = export.rows
    assert (row["pos_scores"], row["neg_scores"]) == ([positive], [above, far])


def test_the_weakest_positive_sets_the_bar(export):
    scores = {"p": 9.0, "a": 5.0, "q": 2.0, "f": -5.0}
    assert export([plain("paqf", {"p": 2, "q": 1})], scoring(scores)) == [["f"]]
    assert export.rows[0]["labels"] == [2, 1, 0]


def test_an_order_alone_screens_and_distills(export):
    teacher = Reranker(ScriptedScorer(list("apnfg")))
    assert export([plain("gfnap", {"p": 1})], teacher, distill=True) == [["g", "f"]]
    assert export.rows[0]["scores"] == pytest.approx([-math.log(rank) for rank in (2, 5, 4)])
    assert export.details[0]["positives"][0]["teacher_score"] is None


def test_the_teacher_sees_a_positive_beyond_the_depth_whatever_its_settings(export):
    scorer = ScriptedScorer({"p": 0.8, "a": 0.9, "b": 0.1})
    teacher = Reranker(scorer, depth=2, top_n=1)
    assert export([plain("abcp", {"p": 1}, top_n=1)], teacher) == [["b"]]
    assert scorer.windows == [["a", "b", "p"]]


def test_a_positive_that_was_not_retrieved_comes_from_the_corpus(export, tmp_path):
    folder = collection(tmp_path / "data")
    (folder / "qrels/test.tsv").write_text("q1\td3\t1\n")
    assert export(Dataset.load(folder), Reranker(ScriptedScorer({"d3": 1.0})), negatives=2)
    assert export.rows[0]["docs"] == ["value=3", "value=0", "value=1"]
    assert export.manifest.passages_left_out == {"not_needed": 1}


def test_a_fallback_never_passes_for_the_teacher(export):
    records = [plain("pabc", {"p": 1}, query=query) for query in ("first", "other")]
    backup = ScriptedScorer({"p": 1.0})
    teacher = Reranker(FailingScorer("schema", after=1), backup=backup)
    assert len(export(records, teacher)) == 1
    assert export.manifest.teacher_failures == {"schema": 1}
    assert export.manifest.queries_left_out == {"teacher_failed": 1}
    assert backup.windows == []


@pytest.mark.parametrize(
    "teacher",
    [
        Reranker(FailingScorer("schema", after=1), on_failure="partial"),
        Reranker(ScriptedScorer(), shortlist=Shortlist(5, FailingScorer("schema"))),
        Reranker(ScriptedScorer(), budget=Budget(max_calls=1)),
    ],
)
def test_nor_does_an_order_that_is_only_partly_its_own(export, teacher, tmp_path):
    with pytest.raises(UsageError, match="The teacher failed"):
        export([plain(["p", *map(str, range(40))], {"p": 1})], teacher)
    assert not (tmp_path / "out").exists()


def test_hidden_candidates_and_fields_reach_no_file(export, tmp_path):
    def record(query):
        texts = {
            "p": {"title": "T", "text": query, "metadata": {"area": "A", "owner": "SECRET"}},
            "SECRET-1": {"text": "SECRET", "tenant": "globex"},
            "SECRET-2": {"text": f"old {query}", "status": "draft"},
            "copy": f"Old {query}",
            "n": {"text": "fine", "source_id": "SECRET", "tenant": "SECRET-acme"},
        }
        judgments = {"p": 1, "SECRET-2": 1}
        return asked(texts, judgments, query=query, identity={"tenant": "SECRET-acme"})

    shown = []
    scorer = ScriptedScorer(lambda _, each: shown.append(each) or float(each.id == "p"))
    teacher = Reranker(scorer, fields=["text", "title", "metadata.area"])
    assert export([record("one"), record("two")], teacher, held_out=0.5) == [["n"], ["n"]]
    query = export.rows[0]["query"]
    assert export.rows[0]["docs"][0] == f"T A {query}"
    assert export.rows[0]["docs"][0] in [_join(each.fields) for each in shown]
    assert not any("SECRET" in path.read_text() for path in (tmp_path / "out").iterdir())
    assert export.manifest.passages_left_out == {"filtered": 4, "copy_of_positive": 2}


def test_without_grades_only_distilling_makes_sense(export):
    records = [asked({f"d{n}": f"value={n}" for n in (100, 900, 890)}, {})]
    with pytest.raises(UsageError, match=r"listwise label.*--distill"):
        export(records, perfect())
    assert export(records, perfect(), distill=True, format="triplets") == [["d100"]]
    assert export.rows[0]["positive"] == "value=900"
    assert export.rows[0]["score"] == pytest.approx(0.8)
    assert export.manifest.train.teachers_positives == 1


def test_any_text_stays_on_its_line(export):
    export([asked({"p": "a\u2028b\x85c\nd", "n": "größer"}, {"p": 1})])
    assert export.rows[0]["docs"] == ["a\u2028b\x85c\nd", "größer"]


def test_the_dataset_says_what_is_a_positive_unless_the_options_do(export):
    data = replace(dataset([plain("pab", {"p": 2, "a": 1, "b": 0})]), relevance_level=2)
    assert export(data) == [["a", "b"]]
    assert export(data, relevance_level=1) == [["b"]]


POLICY = "Backups are kept for 35 days, and then deleted. Ask support to restore one before that."


def test_a_part_of_a_positive_is_a_negative_only_if_it_is_graded_so(export):
    texts = {
        "p": POLICY,
        "start": POLICY[:40],
        "end": POLICY[48:],
        "n": "Backups are kept off site",
    }
    assert export([asked(texts, {"p": 1, "end": 0})]) == [["end", "n"]]
    assert export.manifest.passages_left_out == {"copy_of_positive": 1}


def test_a_passage_that_holds_a_whole_positive_is_no_negative_even_if_it_is_graded_so(export):
    texts = {"p": POLICY, "marked up": f"<p>{POLICY}</p>", "n": "else"}
    assert export([asked(texts, {"p": 1, "marked up": 0})]) == [["n"]]


def test_a_near_copy_of_a_repeated_querys_positive_is_no_negative(export):
    records = [
        asked({"p": "35 days", "quoted": f"Manual: {POLICY[:-6]}", "n": "else"}, {"p": 1}, id="1"),
        asked({"p": POLICY, "n": "else"}, {"p": 1}, id="2"),
    ]
    assert export(records) == [["n"], ["n"]]
    assert export.manifest.passages_left_out == {"positive_of_repeat": 1}


def test_a_query_typed_without_accents_is_a_repeat(export):
    records = [
        plain("pan", {"p": 1}, query="café fermé"),
        asked({"p": "text à", "n": "else"}, {"p": 1}, query="cafe ferme"),
    ]
    assert export(records) == [["n"], ["n"]]


def test_a_logged_deadline_does_not_bind_the_teacher(export):
    assert export([plain("pa", {"p": 1}, deadline=1e-6)]) == [["a"]]
