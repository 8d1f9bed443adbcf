import pickle

import pytest

pytest.importorskip("llama_index.core")

from llama_index.core.schema import MetadataMode, NodeWithScore, TextNode

from listwise import Reranker, UsageError
from listwise.integrations.llamaindex import ListwiseRerank
from listwise.policies import Filters
from listwise.testing import ScriptedScorer


@pytest.mark.parametrize("mode", [MetadataMode.LLM, MetadataMode.EMBED])
def test_the_text_for_later_models_is_unchanged(mode):
    node = TextNode(
        text="Whales sing.",
        metadata={"page": 3, "path": "a.pdf"},
        excluded_llm_metadata_keys=["path"],
        excluded_embed_metadata_keys=["page"],
    )
    rerank = ListwiseRerank(Reranker(ScriptedScorer()))
    [ranked] = rerank.postprocess_nodes([NodeWithScore(node=node, score=2)], query_str="whales")
    assert ranked.get_content(mode) == node.get_content(mode)


def test_the_query_is_required():
    with pytest.raises(UsageError, match="query_str"):
        ListwiseRerank().postprocess_nodes([])


def test_pickling_never_drops_the_filters():
    reranker = Reranker(filters=Filters(predicates={"none": lambda candidate, identity: False}))
    rerank = ListwiseRerank(reranker)
    with pytest.raises((AttributeError, pickle.PicklingError), match="lambda"):
        pickle.dumps(rerank)
    assert rerank.reranker is reranker
