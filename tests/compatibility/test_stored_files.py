"""What users stored with a release must open, whole, in every later one.

The folders beside this file were written by those releases. Never edit or regenerate them.
"""

import json
from pathlib import Path

from listwise import Reranker, Settings
from listwise.files import read_requests
from listwise.files.results import read_results
from listwise.policies import Threshold

STORED = Path(__file__).with_name("format-1")


def test_fixtures_settings_and_a_prompt_file_still_give_the_stored_results():
    settings = Settings.from_file(STORED / "settings.toml")
    [(_, request)] = read_requests(STORED / "twelve.jsonl")
    good, bad = read_results(STORED / "results.jsonl")
    for stored, prompt in ((good, None), (bad, "brackets@1")):
        [replayed] = settings.overridden(prompt=prompt).build().rerank_many([request])
        assert (replayed.status, replayed.calls) == (stored.status, stored.calls)
        assert [item.id for item in replayed.items] == [item.id for item in stored.items]
    assert (good.status, bad.reason) == ("reranked", "cut_off")


def test_results_open_whole():
    path = STORED / "results.jsonl"
    for line, result in zip(path.read_text().splitlines(), read_results(path), strict=True):
        assert result.model_dump(mode="json", exclude_unset=True) == json.loads(line)


def test_a_calibration_still_applies_to_its_model():
    reranker = Reranker(policies=[Threshold.load(STORED / "calibration.json")])
    assert reranker.rerank("Why is the sky blue?", ["Cats purr."]).insufficient_evidence
