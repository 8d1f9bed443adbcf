"""`listwise export`."""

import json
from pathlib import Path

import pytest

from listwise.evaluation import Dataset
from listwise.evaluation.training import Manifest, folder
from tests.evaluation.samples import line, write_lines


def records(**extra):
    def about(number):
        return [{"id": f"d{n}", "text": f"value={n} topic {number}"} for n in range(6)]

    return [line(number, candidates=about(number), **extra) for number in range(10)]


def contents(path):
    return {each.name: each.read_bytes() for each in path.iterdir()}


@pytest.fixture
def export(command, server, tmp_path):
    def run(*flags, data=None):
        data = data or write_lines(tmp_path / "judged.jsonl", records())
        model = ["--model", "stand-in", "--base-url", server.url]
        return command("export", data, "-o", tmp_path / "out", *model, *flags)

    return run


def test_it_writes_rows_and_a_part_for_eval(export, command, tmp_path):
    ran, out = export("--format", "flagembedding"), tmp_path / "out"
    assert ran.code == 0
    assert "close to a positive" in ran.out
    train = [json.loads(each) for each in (out / "train.jsonl").read_text().splitlines()]
    assert len(train) == 8
    assert list(train[0]) == ["query", "pos", "neg", "pos_scores", "neg_scores"]
    assert [text.split()[0] for text in train[0]["neg"]] == [f"value={n}" for n in range(4)]
    manifest = Manifest.model_validate_json((out / "manifest.json").read_text())
    cases = Dataset.load(out / "held-out.jsonl").cases
    assert tuple(case.id for case in cases) == manifest.held_out_ids
    assert not {case.asked.query.text for case in cases} & {row["query"] for row in train}
    report = json.loads(command("eval", out / "held-out.jsonl", "--no-rerank", "--json", "-").out)
    assert report["variants"][0]["measures"]["MRR"] == pytest.approx(1 / 6)


def test_a_models_grades_stay_a_models(export, tmp_path):
    ran, out = export("--judged-by", "judge-1"), tmp_path / "out"
    assert "In train.jsonl, 16 of 40 passages are model-labelled, by judge-1." in ran.out
    assert "--grades" in ran.out
    details = json.loads((out / "details.jsonl").read_text().splitlines()[0])
    assert details["positives"][0]["graded_by_model"] == "judge-1"
    assert not Dataset.load(out / "held-out.jsonl").has_grades
    held = Dataset.load(out / "held-out.jsonl", grades=out / "held-out-grades.jsonl")
    assert [held.provenance.model_of(case.id, "d5") for case in held.cases] == ["judge-1"] * 2
    export("--overwrite")
    assert not (out / "held-out-grades.jsonl").exists()


def test_nothing_is_paid_for_or_replaced_unasked(export, server, tmp_path):
    assert "Dry run" in export("--dry-run").out
    assert not (tmp_path / "out").exists()
    export()
    first, calls = contents(tmp_path / "out"), len(server.calls)
    assert "--overwrite" in export("--seed", 1).err
    assert "one of the inputs" in export("--overwrite", data=tmp_path / "out/held-out.jsonl").err
    assert "flagembedding" in export("--format", "csv").err
    assert len(server.calls) == calls
    assert export("--overwrite").code == 0
    assert contents(tmp_path / "out") == first


def test_a_full_disk_leaves_the_earlier_export_whole(export, tmp_path, monkeypatch):
    export()
    first, write = contents(tmp_path / "out"), folder._write

    def fill_up(path: Path, lines):
        if path.name == "details.jsonl":
            raise OSError(28, "No space left on device")
        write(path, lines)

    monkeypatch.setattr(folder, "_write", fill_up)
    assert "No space left" in export("--overwrite", "--seed", 1).err
    assert contents(tmp_path / "out") == first


def test_a_recorded_teacher_replays(export, server, tmp_path):
    export("--record", tmp_path / "calls", "--distill")
    first, calls = contents(tmp_path / "out"), len(server.calls)
    assert export("--replay", tmp_path / "calls", "--distill", "--overwrite").code == 0
    assert (contents(tmp_path / "out"), len(server.calls)) == (first, calls)


def test_a_teacher_that_fails_on_one_query_is_reported(export, server):
    async def answer(call):
        return "no idea" if "query 3" in call.prompt else call.perfect_answer()

    server.default = answer
    ran = export()
    assert ran.code == 3
    assert "the teacher failed with invalid_json: 1." in ran.out


def test_a_log_with_no_grades_is_distilled(export, tmp_path):
    log = write_lines(tmp_path / "log.jsonl", records(judgments=None))
    assert "--distill" in export(data=log).err
    assert "8 queries have no grades" in export("--distill", data=log).out


@pytest.mark.parametrize(("flags", "level"), [([], 2), (["--relevance-level", 1], 1)])
def test_grades_from_label_make_a_positive_from_2(export, tmp_path, flags, level):
    log = write_lines(tmp_path / "log.jsonl", records(judgments=None))
    grades = [
        {"query_id": f"q{n}", "doc_id": doc_id, "grade": grade, "by": "model", "name": "judge"}
        for n in range(10)
        for doc_id, grade in {"d5": 3, "d4": 1}.items()
    ]
    ran = export("--grades", write_lines(tmp_path / "grades.jsonl", grades), *flags, data=log)
    manifest = Manifest.model_validate_json((tmp_path / "out/manifest.json").read_text())
    assert manifest.options.relevance_level == level
    assert manifest.train.positives == {2: 8, 1: 16}[level]
    assert f"--relevance-level {level}" in ran.out


def test_the_next_step_names_fields_that_eval_would_not_read(export, tmp_path):
    assert "fields =" not in export().out
    (tmp_path / "teacher.toml").write_text('format = 1\nfields = ["text", "metadata.area"]\n')
    ran = export("--overwrite", "--settings", tmp_path / "teacher.toml")
    assert "fields = ['text', 'metadata.area']" in ran.out


def test_held_out_grades_mean_what_they_meant(export, tmp_path):
    given = [("d5", 3, "model"), ("d4", 1, "person"), ("d0", 0, "person"), ("d1", 0, "model")]
    grades = write_lines(
        tmp_path / "grades.jsonl",
        [
            {"query_id": f"q{n}", "doc_id": doc_id, "grade": grade, "by": by, "name": f"a {by}"}
            for n in range(10)
            for doc_id, grade, by in given
        ],
    )
    data = write_lines(tmp_path / "plain.jsonl", records(judgments=None))
    assert export("--grades", grades, data=data).code == 0
    out = tmp_path / "out"
    held = Dataset.load(out / "held-out.jsonl", grades=out / "held-out-grades.jsonl")
    assert [case.judgments for case in held.cases] == [{d: grade for d, grade, _ in given}] * 2
    assert held.relevance_level == 2
