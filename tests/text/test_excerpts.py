"""The default cut keeps what bears on the query, in any script."""

import pytest

from listwise import Budget, Reranker
from listwise.text.excerpts import best_first
from tests.support.helpers import llm, passages

# A query, the sentence that answers it in other forms of its words, and filler.
LANGUAGES = {
    "en": ("when does the pool reopen?", "Pools reopened in May.", "The council met again. "),
    "de": ("Frist für Kündigung", "Die Mietkündigungsfrist ist kurz.", "Der Rat tagte für uns. "),
    "fr": ("ete a Geneve", "L'été à Genève est doux.", "Le conseil a siégé hier. "),
    "ru": ("работа бассейна", "Бассейн работает в мае.", "Совет собрался снова. "),
    "ar": ("افتتاح مسبح", "وافتتاح المَسبح في مايو؟", "اجتمع المجلس مرة أخرى؟ "),
    "hi": ("पुस्तकालय कब खुलेगा", "पुस्तकालयों को मई में खोलेंगे।", "परिषद की बैठक फिर हुई। "),
    "th": ("สระว่ายน้ำเปิดเมื่อไร", "เทศบาลจะเปิดสระว่ายน้ำในเดือนหน้า", "สภาประชุมกันอีกครั้ง "),
    "zh": ("游泳池什么时候开放", "市游泳池五月开放。", "委员会再次开会。"),
    "ja": ("プールの再開はいつ", "市民プールは五月に再開します。", "議会はまた開かれた。"),
    "ko": ("수영장 개장일", "수영장은 오월에 개장합니다.", "의회가 다시 열렸습니다. "),
}


@pytest.mark.parametrize("sentences", [300, 20_000])
@pytest.mark.parametrize("language", LANGUAGES)
def test_an_llm_is_shown_an_answer_deep_in_a_long_passage(server, language, sentences):
    query, answer, filler = LANGUAGES[language]
    text = f"{filler * sentences}{answer} {filler * sentences}"
    result = Reranker(llm(server, max_passage_tokens=200)).rerank(query, [text, "short"])
    assert answer in server.calls[0].passages[0]
    assert result.items[0].cut.tokens_after <= 200


def test_the_best_stretch_comes_first_and_gaps_are_marked():
    text = "Nothing here. The pool is large. Nor here. The pool reopens soon. The end."
    assert best_first(text, "pool reopens", 60, " … ") == (
        "… The pool reopens soon. … The pool is large. … Nothing here."
    )


def test_a_text_that_matches_nothing_keeps_its_start_and_its_lines():
    text = "".join(f"def f{n}():\n    return {n}\n" for n in range(100))
    assert text.startswith(best_first(text, "天空", 300, " … "))


def test_only_passages_that_the_model_saw_count_as_cut(server):
    long, cutting = passages(100, words=300), llm(server, max_passage_tokens=50)
    result = Reranker(cutting, budget=Budget(max_calls=1, reduce_depth=True)).rerank("q", long)
    assert [item.truncated for item in result.items] == [True] * 20 + [False] * 80
    refused = Reranker(cutting, budget=Budget(max_calls=1)).rerank("q", long)
    assert not any(item.truncated or item.cut for item in refused.items)
