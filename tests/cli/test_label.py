"""`listwise label`, with a stand-in for the judge. The people's grades here are synthetic."""

import csv
import io
import json
import re

import pytest

from listwise.evaluation import Dataset, Experiment
from listwise.files import read_corpus, read_qrels, read_queries
from listwise.files.grades import read_grades
from listwise.text.safety import for_prompt
from tests.evaluation.samples import experiment_file, line, lines, write_lines
from tests.support.server import error, perfect


@pytest.fixture
def trial(server, tmp_path):
    """Its variant reverses twelve candidates, of which value=2 and up are the answers."""

    def make(records=None, **parts):
        path = experiment_file(tmp_path, server, "[variants.llm]", **{"top": "cutoff = 3"} | parts)
        write_lines(tmp_path / "judged.jsonl", records or lines(8, 12, judgments=None))
        return path

    return make


@pytest.fixture
def judge(server):
    return "--model", "judge", "--base-url", server.url


def stored(path):
    return list(read_grades(path.with_name("trial-grades.jsonl")))


def judged(server):
    return [call for call in server.calls if call.body["model"] == "judge"]


def rows_of(sheet):
    return list(csv.reader(io.StringIO(sheet.read_text(encoding="utf-8-sig"))))


def fill_in(sheet, grade_of, separator=",", encoding="utf-8"):
    header, *rows = rows_of(sheet)
    text = io.StringIO()
    filled = [[key, grade_of(passage), query, passage] for key, _, query, passage in rows]
    csv.writer(text, delimiter=separator).writerows([header, *sorted(filled)])
    sheet.write_text(text.getvalue(), encoding=encoding, errors="replace", newline="")


def test_it_grades_the_pool_once_and_leads_to_a_recommendation(command, server, trial, judge):
    path = trial()
    assert command("label", path, *judge, "--dry-run").code == 0
    assert (server.calls, list(path.parent.glob("trial-*"))) == ([], [])
    assert command("label", path, *judge).code == 0
    assert {each.doc_id for each in stored(path)} == {"d0", "d1", "d2", "d9", "d10", "d11"}
    assert {(e.by, e.name, e.prompt) for e in stored(path)} == {("model", "judge", "grade@1")}
    command("label", path, *judge)
    assert len(judged(server)) == len(stored(path)) == 48
    report = command("experiment", path).out
    assert report.startswith("Ship llm.\n")
    assert "100% of the graded top results are model-labelled, by judge" in report
    assert "A positive has grade 2 or more" in report


@pytest.mark.parametrize(
    "bad", ['{"grade": 4}', '{"grade": 2.0}', '{"grade": true}', "2", error(400)]
)
def test_a_failed_pair_stays_unjudged_until_the_next_run(command, server, trial, judge, bad):
    async def failing_one(call):
        if call.body["model"] == "judge" and call.passages == ["value=11"]:
            return bad if isinstance(bad, str) else await bad(call)
        return await perfect(call)

    server.default, path = failing_one, trial(lines(1, 12, judgments=None))
    assert command("label", path, *judge).code == 3
    assert "d11" not in {each.doc_id for each in stored(path)}
    server.default = perfect
    assert (command("label", path, *judge).code, stored(path)[-1].doc_id) == (0, "d11")


def test_filters_and_visible_fields_hold(command, server, trial, judge, tmp_path):
    record = line(1, 3, judgments=None, identity={"tenant": "ours"})
    record["candidates"][0] |= {"title": "HIDDEN", "metadata": {"owner": "HIDDEN"}}
    record["candidates"][1] |= {"text": "HIDDEN", "tenant": "theirs"}
    path = trial([record], defaults='fields = ["text"]')
    command("label", path, "--sheet", sheet := tmp_path / "s.csv")
    command("label", path, *judge)
    assert len(judged(server)) == len(rows_of(sheet)) - 1 == 2
    assert "HIDDEN" not in sheet.read_text() + json.dumps([call.body for call in server.calls])


@pytest.mark.parametrize(("separator", "encoding"), [(",", "utf-8-sig"), (";", "cp1252")])
def test_a_sheet_survives_a_spreadsheet(command, trial, tmp_path, separator, encoding):
    texts = [
        "=1+1",
        "+A1",
        " -2; =B2",
        "@SUM(A1)",
        'é "quoted",\nand 天 on two lines',
        "x" * 50_000,
    ]
    candidates = [{"id": f"00{n}", "text": text} for n, text in enumerate(texts)]
    path = trial([{"id": "007", "query": "=cmd()", "candidates": candidates}], top="")
    command("label", path, "--sheet", sheet := tmp_path / "ann.csv")
    cells = [cell for row in rows_of(sheet)[1:] for cell in row]
    assert not any(re.search(r"(^|;)\s*[=+@-]", each) or len(each) > 32_767 for each in cells)
    fill_in(sheet, lambda passage: "" if "xxx" in passage else " 2,0", separator, encoding)
    for _ in range(2):
        assert command("label", path, "--from-sheet", sheet, "--by", "ann").code == 0
    assert [(e.query_id, e.doc_id, e.grade, e.name) for e in stored(path)] == [
        ("007", f"00{n}", 2, "ann") for n in range(5)
    ]


def test_the_pairs_that_matter_most_come_first_and_no_variant_is_named(command, trial, tmp_path):
    command("label", trial(lines(1, 5, judgments=None)), "--sheet", sheet := tmp_path / "s.csv")
    passages = [row[-1] for row in rows_of(sheet)[1:]]
    assert (set(passages[:2]), passages[-1]) == ({"value=0", "value=4"}, "value=2")
    assert "llm" not in sheet.read_text()


def test_a_bad_sheet_changes_nothing_and_a_filled_one_is_not_overwritten(command, trial, tmp_path):
    command("label", path := trial(), "--sheet", sheet := tmp_path / "s.csv")
    assert "holds no grade" in " ".join(command("label", path, "--from-sheet", sheet).err.split())
    fill_in(sheet, lambda passage: "yes" if passage == "value=9" else 1)
    ran = command("label", path, "--from-sheet", sheet)
    assert (ran.code, "the grade 'yes' is not" in ran.err) == (2, True)
    assert not path.with_name("trial-grades.jsonl").exists()
    assert command("label", path, "--sheet", sheet).code == 2


@pytest.mark.parametrize(("agrees", "finding"), [(True, "better"), (False, "unreliable")])
def test_people_outrank_the_judge_and_check_it(command, trial, judge, tmp_path, agrees, finding):
    command("label", path := trial(), *judge)
    command("label", path, "--sheet", sheet := tmp_path / "s.csv", "--check", 24)

    def grade(passage):
        theirs = min(3, int(passage.removeprefix("value=")))
        return theirs if agrees else 3 - theirs

    fill_in(sheet, grade)
    command("label", path, "--from-sheet", sheet)
    command("label", path, *judge, "--check", 50)
    experiment = Experiment.from_file(path)
    grades = {(c.id, d): each for c in experiment.dataset.cases for d, each in c.judgments.items()}
    assert all(grades[e.query_id, e.doc_id] == e.grade for e in stored(path) if e.by == "person")
    report = experiment.run()
    assert (report.judges[0].share, report.judges[0].checked) == (0.5, 24)
    assert (report.comparisons[0].finding, bool(report.recommendation.variant)) == (finding, agrees)


def test_a_judge_that_is_a_contestant_is_named(command, server, trial):
    command("label", path := trial(), "--model", "stand-in", "--base-url", server.url)
    assert "stand-in is also a contestant, in llm" in command("experiment", path).out


def test_a_grade_lapses_with_its_text_and_a_cut_line_does_no_harm(command, trial, judge, tmp_path):
    command("label", path := trial(records := lines(1, 3, judgments=None)), *judge)
    with path.with_name("trial-grades.jsonl").open("a") as file:
        file.write('{"format":1,"query_')
    records[0]["candidates"][0]["text"] = "value=3"
    assert "has changed since: 1." in Experiment.from_file(trial(records)).dataset.notes[0]
    command("label", path, *judge)
    assert Experiment.from_file(path).dataset.cases[0].judgments["d0"] == 3


def test_beside_yes_and_no_a_models_grade_is_yes_or_no(command, trial, judge):
    command("label", path := trial(lines(1, 4, judgments={"d0": 1})), *judge)
    [case] = Experiment.from_file(path).dataset.cases
    assert case.judgments == {"d0": 1, "d1": 0, "d2": 1, "d3": 1}


def test_plain_requests_can_be_graded_too(command, judge, tmp_path):
    requests, grades = (
        write_lines(tmp_path / "r.jsonl", lines(2, judgments=None)),
        tmp_path / "g.jsonl",
    )
    assert "--grades" in command("label", requests, *judge).err
    assert command("label", requests, *judge, "--grades", grades).code == 0
    assert Dataset.load(requests, grades=grades).provenance.model_of("q0", "d5") == "judge"


def test_with_gpt_4os_recorded_grades_the_gpt_4o_mini_run_is_preferred(
    command, server, data, tmp_path
):
    folder = data / "dl19"
    corpus, queries = read_corpus(folder / "corpus.jsonl"), read_queries(folder / "queries.tsv")
    recorded = {
        (for_prompt(queries[q].query.text), for_prompt(corpus[d].text)): grade
        for q, grades in read_qrels(folder / "llm-labels" / "gpt-4o.txt").items()
        for d, grade in grades.items()
        if q in queries and d in corpus
    }

    async def gpt_4o(call):
        query = call.prompt.split("\n")[0].removeprefix("Query: ")
        grade = recorded.get((query, call.passages[0]))
        return await error(400)(call) if grade is None else json.dumps({"grade": grade})

    files = {"run": "bm25.run", "queries": "queries.tsv", "corpus": "corpus.jsonl"}
    (path := tmp_path / "dl19.toml").write_text(
        "".join(f"data.{key} = {json.dumps(str(folder / name))}\n" for key, name in files.items())
        + f"variants.gpt-4o-mini.run = {json.dumps(str(folder / 'llm-runs/gpt-4o-mini.run'))}"
    )
    server.default = gpt_4o
    command("label", path, "--model", "gpt-4o", "--base-url", server.url)
    report = command("experiment", path).out
    assert report.startswith("Ship gpt-4o-mini.\n")
    assert "100% of the graded top results are model-labelled, by gpt-4o." in report
    assert ("also a contestant" in report, "favour LLM rankers" in report) == (False, True)


def test_a_grade_lapses_with_its_query_even_if_the_passage_is_gone(command, trial, judge):
    command("label", trial(records := lines(2, 4, judgments=None)), *judge)
    records[0] |= {"query": "another question", "candidates": records[0]["candidates"][:2]}
    assert [case.id for case in Experiment.from_file(trial(records)).dataset.cases] == ["q1"]


def test_a_whole_grade_with_words_after_it_is_not_skipped(command, trial, judge):
    command("label", path := trial(lines(1, 3, judgments=None)), *judge)
    grades = path.with_name("trial-grades.jsonl")
    grades.write_text(grades.read_text().replace("}\n", "} # checked\n", 1))
    ran = command("experiment", path)
    assert (ran.code, "trial-grades.jsonl:1" in ran.err.replace("\n", "")) == (2, True)


def test_beside_grades_up_to_two_a_models_grade_goes_up_to_two(command, trial, judge):
    command("label", path := trial(lines(1, 4, judgments={"d0": 2})), *judge)
    [case] = Experiment.from_file(path).dataset.cases
    assert case.judgments == {"d0": 2, "d1": 0, "d2": 1, "d3": 2}


def test_a_better_judge_replaces_a_poor_one(command, server, trial, judge, tmp_path):
    async def contrary(call):
        if call.body["model"] != "poor":
            return await perfect(call)
        return json.dumps({"grade": 3 - min(3, int(call.passages[0].removeprefix("value=")))})

    server.default, poor = contrary, ("--model", "poor", "--base-url", server.url)
    command("label", path := trial(), *poor)
    command("label", path, "--sheet", sheet := tmp_path / "s.csv", "--check", 24)
    fill_in(sheet, lambda passage: min(3, int(passage.removeprefix("value="))))
    command("label", path, "--from-sheet", sheet)
    assert "No pair is left" in command("label", path, *poor).err
    command("label", path, *judge, "--check", 24)
    report = Experiment.from_file(path).run()
    assert [(e.model, e.share, e.checked, e.agrees_poorly) for e in report.judges] == [
        ("judge", 0.5, 24, False),
        ("poor", 0, 24, True),
    ]
    assert report.recommendation.variant == "llm"


def test_graders_see_what_the_experiment_allows_or_what_is_named(command, trial, tmp_path):
    record = line(1, 3, judgments=None)
    record["candidates"][0]["title"] = "HEADING"
    path, sheet = trial([record], defaults='fields = ["text"]'), tmp_path / "s.csv"
    (named := tmp_path / "named.toml").write_text('fields = ["title", "text"]')
    command("label", path, "--sheet", sheet, "--settings", named)
    assert "HEADING" in sheet.read_text()

    (tmp_path / "a.run").write_text("q1 Q0 d0 1 1.0 a\n")
    path.write_text(
        'data.path = "judged.jsonl"\ndefaults.fields = ["text"]\nvariants.a.run = "a.run"'
    )
    assert command("label", path, "--sheet", sheet, "--overwrite").code == 0
    assert "HEADING" not in sheet.read_text()

    named.write_text('filters.statuses = ["published"]')
    ran = command("label", path, "--sheet", sheet, "--overwrite", "--settings", named)
    assert (ran.code, "its own filters" in ran.err) == (2, True)


def test_a_variant_that_falls_back_is_reported(command, server, trial, tmp_path):
    server.default = error(400)
    ran = command("label", trial(lines(2, judgments=None)), "--sheet", tmp_path / "s.csv")
    assert (ran.code, "Queries on which llm fell back" in ran.err) == (3, True)
