"""`listwise eval`, `experiment`, `explain` and `calibrate`."""

import json
import socket
import sys

import pytest

from listwise.evaluation import Report
from tests.evaluation.samples import EXAMPLE, collection, experiment_file, line, lines, write_lines
from tests.support.helpers import run_python
from tests.support.server import error


@pytest.fixture
def model(server):
    return ["--model", "stand-in", "--base-url", server.url]


@pytest.fixture
def judged(tmp_path):
    return write_lines(tmp_path / "judged.jsonl", lines(10))


def test_other_commands_do_not_load_the_evaluation():
    loaded = "{'scipy', 'ir_measures', 'listwise.evaluation'} & set(sys.modules)"
    assert run_python("-c", f"import sys, listwise.cli; print({loaded})").stdout == "set()\n"


def test_a_missing_extra_is_named(command, judged, monkeypatch):
    monkeypatch.setitem(sys.modules, "ir_measures", None)
    assert 'pip install "ir-measures' in " ".join(
        command("eval", judged, "--no-rerank").err.split()
    )


def test_eval_writes_every_form(command, model, judged, tmp_path):
    to = tmp_path / "new"
    outputs = ["--json", to / "r.json", "--html", to / "r.html", "--runs", to]
    ran = command("eval", judged, *model, *outputs)
    assert ran.code == 0
    assert "reranked: Better than first-stage" in ran.out
    report = Report.model_validate_json((to / "r.json").read_text())
    assert report["reranked"].measures["MRR"] == 1
    assert (to / "reranked.run").read_text().startswith("q0 Q0 d5 1 6 reranked\n")
    again = json.loads(command("eval", judged, "--score", to / "reranked.run", "--json", "-").out)
    assert again["variants"][1]["measures"] == report["reranked"].measures


def test_the_page_has_the_models_input_without_a_recording(command, model, tmp_path):
    path = write_lines(tmp_path / "judged.jsonl", lines(1, judgments={"d0": 1}))
    command("eval", path, *model, "--html", tmp_path / "r.html")
    assert "[6] value=5" in (tmp_path / "r.html").read_text()


def test_eval_of_trec_files_alone(command, tmp_path):
    folder = collection(tmp_path)
    ran = command("eval", "--qrels", folder / "qrels/test.tsv", "--run", folder / "first.run")
    assert (ran.code, "0.4444" in ran.out) == (0, True)


def test_nothing_is_overwritten_or_paid_for_by_accident(command, server, model, judged, tmp_path):
    kept = tmp_path / "kept"
    kept.write_text("mine")
    spaced = write_lines(tmp_path / "spaced.jsonl", [line(1, id="two words")])
    for arguments, message in [
        ([judged, "--json", kept], "--overwrite"),
        ([judged, "--html", judged, "--overwrite"], "one of the inputs"),
        ([judged, "--html", tmp_path, "--overwrite"], "Cannot write"),
        ([judged, "--runs", kept], "Cannot write"),
        ([judged, "--json", tmp_path / "x", "--html", tmp_path / "x"], "one path"),
        ([spaced, "--runs", tmp_path / "runs"], "holds a space"),
        ([judged, "--no-rerank"], "only runs would be scored"),
        ([judged, "--cutoff", 0], "cutoff"),
        ([tmp_path / "gone.jsonl"], "No such file"),
        ([tmp_path / "gone", "--split", "dev"], "not a folder"),
    ]:
        ran = command("eval", *arguments, *model)
        assert (ran.code, message in ran.err) == (2, True), ran.err
    assert "Dry run" in command("eval", judged, *model, "--dry-run").out
    assert (kept.read_text(), server.calls) == ("mine", [])
    assert command("eval", judged, *model, "--json", kept, "--overwrite").code == 0


def test_tags_cannot_act_on_the_terminal(command, tmp_path):
    path = write_lines(tmp_path / "judged.jsonl", [line(1, tags={"[red]": "\x1b[2J"})])
    shown = command("eval", path, "--no-rerank").out
    assert "[red]" in shown
    assert "\x1b" not in shown


def test_exit_codes_of_an_experiment(command, server, tmp_path):
    path = experiment_file(
        tmp_path, server, "[variants.old]\n[variants.new]\ndepth = 2", top='baseline = "old"'
    )
    assert command("experiment", path).code == 0
    gated = command("experiment", path, "--gate", "--json", tmp_path / "r.json")
    assert (gated.code, "new: Worse than old" in gated.err) == (1, True)
    assert json.loads((tmp_path / "r.json").read_text())["gate_failures"]
    server.default = error(400)
    path = experiment_file(tmp_path, server, '[variants.new]\nprompt = "score@1"')
    assert command("experiment", path).code == 3
    assert command("experiment", path, "--gate").code == 1


def test_the_example_replays_with_no_server(command, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it used the network"))
    ran = command("experiment", EXAMPLE, "--replay", "--json", "-")
    report = Report.model_validate_json(ran.out)
    assert ran.code == 0
    assert [report[name].revisions.prompt_version for name in ("v1", "v2")] == ["1", "2"]
    assert report["v2"].operation.calls == report.query_count == 12
    assert report["v2"].operation.latency_p50 > 0.5


def test_explain(command, server, model, judged):
    assert "name one with --query" in command("explain", judged, "d0", *model).err
    change = ["--in-passage", "value=0", "value=9", "--show-calls"]
    ran = command("explain", judged, "d0", "--query", "q3", *model, *change)
    assert "Before: rank 6. After: rank 1." in ran.out
    assert [call.prompt in ran.out for call in server.calls] == [True, True]


def test_explain_in_a_collection(command, model, tmp_path):
    ran = command("explain", collection(tmp_path), "d2", "--query", "q1", *model)
    assert "Rank 3 of 3, with the score 7" in ran.out


def test_a_calibration_is_saved_and_then_applied(command, model, judged, tmp_path):
    scoring = [*model, "--prompt", "score@1"]
    ran = command("calibrate", judged, *scoring, "--precision", 0.9, "-o", tmp_path / "t.json")
    assert (ran.code, "Threshold: 0.05" in ran.out) == (0, True)
    settings = tmp_path / "listwise.toml"
    settings.write_text('[[policies]]\nkind = "threshold"\nfile = "t.json"\n')
    first = command("rerank", judged, *scoring, "--settings", settings).out.splitlines()[0]
    assert [item["id"] for item in json.loads(first)["items"]] == ["d5"]
    assert "gives only an order" in command("rerank", judged, *model, "--settings", settings).err


def test_a_target_out_of_reach_saves_nothing(command, model, tmp_path):
    path = write_lines(tmp_path / "judged.jsonl", lines(10, judgments={"d4": 1}))
    ran = command("calibrate", path, *model, "--prompt", "score@1", "-o", tmp_path / "t.json")
    assert (ran.code, "cannot be reached" in ran.err, "50.0%" in ran.err) == (1, True, True)
    assert not (tmp_path / "t.json").exists()


def test_queries_without_a_corpus_choose_and_slice_what_is_scored(command, model, tmp_path):
    (collection(tmp_path) / "corpus.jsonl").unlink()
    (tmp_path / "some.tsv").write_text("query\tqid\tkind\nwhy\tq1\ta\nhow\tq2\tb\n")
    ran = command("eval", tmp_path, "--queries", tmp_path / "some.tsv", "--json", "-")
    [first] = json.loads(ran.out)["variants"]
    assert [each["measures"]["MRR"] for each in first["slices"]] == [1 / 3, 1]
    assert (ran.code, "no corpus" in ran.err) == (0, True)
    assert "needs the texts" in command("eval", tmp_path, *model).err
