import json
import shutil

import pytest

from listwise import LLM, Reranker, Settings, Shortlist, UsageError
from listwise.policies import MMR, Filters, Scale, Threshold
from listwise.storage import PROMPTS
from listwise.testing import ScriptedScorer
from tests.support.helpers import ids

EVERYTHING = """
model = "stand-in"
prompt = "mine.toml"
record = "calls"
schedule = "dealt"
window = 4
fields = ["text", "metadata.year"]
keep = "head_tail"
price = [1, 2]
options = { seed = 7 }
budget = { max_calls = 5 }
evidence = { max_passages = 1 }
filters = { statuses = ["live"], predicates = { odd = "tests.test_settings:is_odd" } }

[[policies]]
kind = "threshold"
file = "calibration.json"

[[policies]]
kind = "source_cap"
limit = 1
"""


def is_odd(candidate, identity):
    return int(candidate.id) % 2 == 1


def test_a_file_sets_everything_and_its_paths_are_beside_it(server, tmp_path):
    shutil.copy(PROMPTS / "score/1.toml", tmp_path / "mine.toml")
    scale = Scale.of(
        LLM("stand-in", prompt="score@1", keep="head_tail", options={"seed": 7}).revisions()
    )
    Threshold(min_score=0.25, scale=scale).save(tmp_path / "calibration.json")
    (tmp_path / "listwise.toml").write_text(EVERYTHING)
    from_file = (
        Settings.from_file(tmp_path / "listwise.toml").overridden(base_url=server.url).build()
    )
    stored_again = Settings.from_table(
        json.loads(json.dumps(Settings.of(from_file).as_table()))
    ).build()

    candidates = [{"text": f"value={n}0", "source_id": n // 4, "status": "live"} for n in range(8)]
    for reranker in (from_file, stored_again):
        result = reranker.rerank("q", candidates)
        assert (ids(result), result.filtered) == (["7", "3"], {"odd": 4})
        assert [each.id for each in result.evidence.citations] == ["7"]
    assert server.calls[0].body["seed"] == 7
    assert len(server.calls) == len(list((tmp_path / "calls").glob("call-*"))) == 1


def test_a_shortlist_and_a_removed_option_survive_being_stored():
    reranker = Reranker(
        LLM("openai/x", options={"temperature": None}), shortlist=Shortlist(9, fuse=True)
    )
    pipeline = Settings.from_table(Settings.of(reranker).as_table()).build().pipeline
    assert (pipeline.shortlist.size, pipeline.shortlist.fuse, pipeline.depth) == (9, True, None)
    assert pipeline.scorer.settings.options == {"temperature": None}


@pytest.mark.parametrize(
    "reranker",
    [
        Reranker(LLM("openai/x", api_key="sk-1")),
        Reranker(ScriptedScorer()),
        Reranker(policies=[MMR(similarity=lambda one, other: 0)]),
        Reranker(filters=Filters(predicates={"mine": lambda candidate, identity: True})),
    ],
)
def test_a_key_or_nameless_code_cannot_be_stored(reranker):
    with pytest.raises(UsageError):
        Settings.of(reranker)
