"""What users stored with a release must open, whole, in every later one.

The folders beside this file were written by those releases. Never edit or regenerate them. Their
recordings are real replies of SmolLM2-135M on llama-server, and their grades are model-labelled.
"""

import json
import os
import shutil
from pathlib import Path

import jsonschema
import pytest

from listwise import Reranker, Settings
from listwise.evaluation import Experiment, Report
from listwise.files import read_requests
from listwise.files.results import read_results
from listwise.policies import Threshold
from tests.test_schemas import stored as schema

STORED = Path(__file__).with_name("format-1")
RECORDED = ["cut/default", "cut/head_tail", "cut/best_match", "reask/default"]


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(STORED, tmp_path / "stored")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_fixtures_settings_and_a_prompt_file_still_give_the_stored_results():
    settings = Settings.from_file(STORED / "settings.toml")
    [(_, request)] = read_requests(STORED / "twelve.jsonl")
    good, bad = read_results(STORED / "results.jsonl")
    for stored, prompt in ((good, None), (bad, "brackets@1")):
        [replayed] = settings.overridden(prompt=prompt).build().rerank_many([request])
        assert (replayed.status, replayed.calls) == (stored.status, stored.calls)
        assert [item.id for item in replayed.items] == [item.id for item in stored.items]
    assert (good.status, bad.reason) == ("reranked", "cut_off")


@pytest.mark.parametrize("mode", ["replay", "record"])
@pytest.mark.parametrize("name", RECORDED)
def test_cut_passages_and_reasks_are_answered_from_their_recordings(copy, server, name, mode):
    folder, before = (copy / name).parent, contents(copy)
    settings = Settings.from_file(copy / f"{name}.toml")
    reranker = settings.overridden(base_url=server.url, **{mode: str(folder / "calls")}).build()
    requests = [request for _, request in read_requests(folder / "requests.jsonl")]
    results = zip(reranker.rerank_many(requests), read_results(copy / f"{name}.jsonl"), strict=True)
    for replayed, stored in results:
        assert [c.model_copy(update={"reused": None}) for c in replayed.calls] == [*stored.calls]
        assert [i.model_dump() for i in replayed.items] == [i.model_dump() for i in stored.items]
        assert len(stored.calls) == 2 or any(item.cut for item in stored.items)
    assert (server.calls, contents(copy)) == ([], before)


@pytest.mark.parametrize("name", ["results", "resume/default", "resume/settings", *RECORDED])
def test_results_open_whole(name):
    path = STORED / f"{name}.jsonl"
    for line, result in zip(path.read_text().splitlines(), read_results(path), strict=True):
        assert result.model_dump(mode="json", exclude_unset=True) == json.loads(line)
        jsonschema.validate(json.loads(line), schema("result"))


@pytest.mark.parametrize("name", ["resume/default", "resume/settings", *RECORDED[:3]])
def test_a_result_file_resumes(command, copy, name):
    output, settings = copy / f"{name}.jsonl", copy / f"{name}.toml"
    *kept, last = output.read_text().splitlines(keepends=True)
    output.write_text("".join(kept))
    flags = ["--settings", settings] if settings.exists() else []
    ran = command("rerank", output.with_name("requests.jsonl"), *flags, "-o", output, "--resume")
    assert ran.code == 0, ran.err
    *untouched, added = output.read_text().splitlines(keepends=True)
    assert untouched == kept
    assert json.loads(added)["resume_key"] == json.loads(last)["resume_key"]


def test_a_report_opens_whole():
    stored = json.loads((STORED / "experiment/report.json").read_text())
    assert Report.model_validate(stored).model_dump(mode="json", exclude_unset=True) == stored
    jsonschema.validate(stored, schema("report"))


@pytest.mark.parametrize("replay", [True, False])
def test_an_experiment_replays_and_resumes_with_no_new_call(copy, replay):
    stored = Report.model_validate_json((copy / "experiment/report.json").read_bytes())
    before = contents(copy)
    report = Experiment.from_file(copy / "experiment/experiment.toml").run(replay=replay)
    for name in ("llm", "shortlist"):
        assert report[name].measures == stored[name].measures
        assert report[name].operation.input_tokens == stored[name].operation.input_tokens
    assert (report.gate_failures, contents(copy)) == ((), before)


def test_a_saved_haystack_pipeline_loads_and_ranks():
    os.environ["HAYSTACK_TELEMETRY_ENABLED"] = "False"
    haystack = pytest.importorskip("haystack")
    saved = (STORED / "haystack.yaml").read_text()
    pipeline = haystack.Pipeline.loads(saved, allowed_modules=["listwise.*"])
    texts = {"cats": "Cats purr.", "air": "Air scatters blue light.", "sea": "The sea is blue."}
    documents = [haystack.Document(key, text, meta={"file": "f"}) for key, text in texts.items()]
    ranked = pipeline.run({"query": "Why does air look blue?", "documents": documents})
    assert [each.id for each in ranked["default"]["documents"]] == ["air", "sea"]
    assert [each.id for each in ranked["tuned"]["documents"]] == ["air"]


def test_a_calibration_still_applies_to_its_model():
    reranker = Reranker(policies=[Threshold.load(STORED / "calibration.json")])
    assert reranker.rerank("Why is the sky blue?", ["Cats purr."]).insufficient_evidence
