import re

import pytest

from listwise import LLM, Reranker, UsageError
from listwise.scorers.llm.constraints import grammar
from listwise.scorers.llm.prompts import built_in_prompts, load_prompt
from tests.support.helpers import ids, llm, passages

OWN = '''name = "mine"
version = 2
reply = "ranking"
user = """
Find: {{ query }}
{% for passage in passages %}
[{{ passage.label }}] {{ passage.text }}
{% endfor %}"""
'''


def test_released_prompts_never_change():
    assert {name: load_prompt(name).digest for name in built_in_prompts()} == DIGESTS


DIGESTS = {
    "brackets@1": "f60321a91e90538f8671ff79f06d7fb9",
    "grade@1": "dee9e258a7546c0e1853c52a497beebf",
    "rank@1": "e80d6e772013ab5b2328704a0d17434e",
    "score@1": "1730b9c32ff7be0905a5c82a0a009b1d",
}


def test_a_users_own_prompt_is_sent_and_named(server, tmp_path):
    (path := tmp_path / "mine.toml").write_text(OWN)
    result = Reranker(llm(server, prompt=path)).rerank("q", passages(2))
    assert ids(result) == ["d1", "d0"]
    assert server.calls[0].body["messages"] == [
        {"role": "user", "content": "Find: q\n[1] value=0\n[2] value=1\n"}
    ]
    assert (result.revisions.prompt, result.revisions.prompt_version) == ("mine", "2")


def test_a_prompt_saved_on_windows_is_the_same_prompt(tmp_path):
    (tmp_path / "clean.toml").write_text(OWN)
    (tmp_path / "windows.toml").write_text(OWN, encoding="utf-8-sig", newline="\r\n")
    assert load_prompt(tmp_path / "windows.toml") == load_prompt(tmp_path / "clean.toml")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{{ query }}", "{{ qurey }}", "'qurey' is undefined"),
        ("{{ query }}", "{{ query.__class__.__mro__ }}", "unsafe"),
        ("{{ passage.text }}", "", "every passage"),
        ("{% endfor %}", "", "faulty template"),
        ('"ranking"', '"poem"', "reply: Input should be"),
        ("version = 2", "version = 2\nformat = 2", "format"),
        ("version = 2", "version =", "line 2"),
    ],
)
def test_a_faulty_prompt_is_refused_when_it_is_loaded(tmp_path, old, new, message):
    (path := tmp_path / "mine.toml").write_text(OWN.replace(old, new))
    with pytest.raises(UsageError, match=message):
        load_prompt(path)


def test_an_unknown_prompt_lists_the_known_ones():
    with pytest.raises(UsageError, match="rank@1, score@1"):
        LLM("openai/x", prompt="rank@9")


def test_the_grammar_admits_exactly_the_permutations():
    rules = dict(line.split(" ::= ") for line in grammar("brackets", 4).strip().split("\n"))

    def sentences(rule):
        for text, then in re.findall(r'"([^"]*)" ?(\w*)', rules[rule]):
            yield from (text + rest for rest in (sentences(then) if then else [""]))

    admitted = list(sentences("root"))
    assert len(set(admitted)) == len(admitted) == 24
    assert all(sorted(each.split(" > ")) == ["[1]", "[2]", "[3]", "[4]"] for each in admitted)
    assert grammar("ranking", 11) is None
