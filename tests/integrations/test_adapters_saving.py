"""Each framework's own way to save a component and load it again."""

import importlib
import json
import os

import pytest

from listwise import Reranker, Settings
from listwise.policies import MMR, Filters
from listwise.testing import ScriptedScorer
from tests.support.helpers import llm

os.environ["HAYSTACK_TELEMETRY_ENABLED"] = "False"  # read when Haystack is imported

KEY = "sk-not-a-real-key"
PACKAGES = {"langchain": "langchain_core", "llamaindex": "llama_index.core", "haystack": "haystack"}
WAYS = [
    ("langchain", "model_dump_json", "model_validate_json"),
    ("llamaindex", "model_dump_json", "model_validate_json"),
    ("llamaindex", "to_json", "from_json"),
    ("llamaindex", "to_dict", "from_dict"),
    ("haystack", "to_dict", "from_dict"),
]

pytestmark = pytest.mark.parametrize(("framework", "save", "load"), WAYS)


@pytest.fixture
def adapter(framework):
    pytest.importorskip(PACKAGES[framework])
    return importlib.import_module(f"listwise.integrations.{framework}").ListwiseRerank


def test_a_round_trip_keeps_every_setting_and_no_key(adapter, save, load, server, monkeypatch):
    monkeypatch.setenv("RERANK_KEY", KEY)
    reranker = Reranker(
        llm(server, api_key_env="RERANK_KEY"),
        schedule="dealt",
        filters=Filters(require_tenant=True),
        policies=[MMR()],
    )
    reranker.rerank(
        "q", [{"text": f"value={n}", "tenant": "a"} for n in (1, 2)], identity={"tenant": "a"}
    )
    keys = {"tenant": "org", "status": None}
    stored = json.dumps(getattr(adapter(reranker, top_n=2, metadata_keys=keys), save)())
    assert KEY not in stored

    loaded = getattr(adapter, load)(json.loads(stored))
    assert (loaded.top_n, loaded.metadata_keys) == (2, keys)
    assert Settings.of(loaded.reranker) == Settings.of(reranker)
    assert loaded.reranker.settings.filters == reranker.settings.filters


def test_the_default_makes_a_round_trip(adapter, save, load):
    loaded = getattr(adapter, load)(getattr(adapter(), save)())
    assert Settings.of(loaded.reranker) == Settings.of(Reranker())


def test_a_key_or_code_is_refused(adapter, save, load, server):
    for reranker, advice in [
        (Reranker(llm(server, api_key=KEY)), "api_key_env"),
        (Reranker(backup=llm(server, api_key=KEY)), "api_key_env"),
        (Reranker(ScriptedScorer()), "is code"),
    ]:
        with pytest.raises(ValueError, match=advice) as refusal:
            getattr(adapter(reranker), save)()
        assert KEY not in str(refusal.value)
