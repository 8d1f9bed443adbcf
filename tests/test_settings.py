import inspect
import json
import shutil

import pytest

from listwise import LLM, Budget, CrossEncoder, Reranker, Settings, Shortlist, UsageError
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
    settings = Settings.from_table(Settings.of(reranker).as_table()).build().settings
    assert (settings.shortlist.size, settings.shortlist.fuse, settings.max_depth) == (9, True, None)
    assert settings.scorer.settings.options == {"temperature": None}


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


def test_arguments_take_the_forms_of_a_settings_file():
    policies = ["mmr", {"kind": "mmr", "weight": 0.5}]
    settings = Reranker(budget={"max_calls": 3}, policies=policies).settings
    assert (settings.budget, settings.policies) == (Budget(max_calls=3), (MMR(), MMR(weight=0.5)))


@pytest.mark.parametrize(
    "wrong",
    [{"budget": 3}, {"policies": ["best"]}, {"policies": MMR()}, {"filters": []}, {"dept": 1}],
)
def test_an_argument_of_the_wrong_kind_is_named(wrong):
    with pytest.raises(UsageError, match=next(iter(wrong))):
        Reranker(**wrong)


@pytest.mark.parametrize(
    ("made", "name", "default"),
    [(Reranker, "deadline", 60), (LLM, "prompt", "rank@1"), (CrossEncoder, "precision", "fp32")],
)
def test_help_shows_the_arguments(made, name, default):
    assert inspect.signature(made).parameters[name].default == default
